"""This package scores and films a trained agent, in one process and without Ray."""
