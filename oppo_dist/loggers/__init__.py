"""Copies of a run's metrics for other tools to show."""
