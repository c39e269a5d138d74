"""This package measures the speed of this machine, for each stage alone and for whole runs."""
