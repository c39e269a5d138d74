"""The doctor tries, in a few minutes, everything that a long run will need."""
