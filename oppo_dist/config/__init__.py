"""From what a user types to a checked experiment and placement."""
