"""The environments: Atari, the bandit tile and Gymnasium."""
