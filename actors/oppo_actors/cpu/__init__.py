"""The same products as PyTorch's layers, arranged as a CPU computes them fastest. `docs/speed.md` has the gains."""
