"""The sections of a report. Each module turns the results into one section's figures and tables."""
