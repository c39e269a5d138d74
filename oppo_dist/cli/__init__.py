"""`main.py` declares the commands and their flags, and the module named after a command does its work."""
