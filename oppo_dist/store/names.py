"""The names of the files at the top of a run folder."""

CONFIG = "config.yaml"
SUMMARY = "summary.json"
INHERITED = "parent.safetensors"
"""The run's copy of what it took from its parent, if it has a `start_from`."""
RESTART_POINTS = "restarts.arrow"
"""The run's copy of what it took from a search, if it has a `restart_from`."""

SUMMARY_ADVICE = "Restore it, or delete it and resume the run, which writes it anew"
"""The end of every message about a damaged summary."""
