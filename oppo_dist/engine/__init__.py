"""Training one run: the round loop, its workers, checkpoints and recovery. Start reading at `round_loop.py`."""
