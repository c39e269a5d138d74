"""What the machines offer, what a run needs of them, and the placement that follows from the two."""
