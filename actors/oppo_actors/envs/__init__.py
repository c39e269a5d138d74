"""This package holds the three families of environments: Atari, the bandit tile and Gymnasium."""
