"""This package turns run folders into one page of figures and tables. It loads no torch, Ray or bonus file."""
