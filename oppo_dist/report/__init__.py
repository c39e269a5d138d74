"""From run folders to one page, with its figures and tables. Nothing here loads torch, Ray or a bonus file."""
