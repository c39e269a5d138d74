"""Measuring this machine: each stage alone, and whole runs."""
