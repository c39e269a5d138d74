"""The tests that need a GPU, and `make test-gpu`, which runs them with the doctor and the benchmark."""
