"""Where the workers run: in this process, or on Ray."""
