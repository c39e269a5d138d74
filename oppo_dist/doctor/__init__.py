"""`oppo-dist doctor`: trying, in about a minute, what a long run will need."""
