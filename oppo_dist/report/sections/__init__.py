"""Each module here turns the results into the figures and tables of one section of a report."""
