"""The doctor tries, in about a minute, everything that a long run will need."""
