"""Bonuses: each gives a transition a novelty, about 1/visits."""
