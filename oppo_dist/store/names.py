"""The names of the files at the top of a run folder."""

CONFIG = "config.yaml"
SUMMARY = "summary.json"
INHERITED = "parent.safetensors"
SUMMARY_ADVICE = "Restore it, or delete it and resume the run, which writes it anew"
