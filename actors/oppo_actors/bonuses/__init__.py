"""A bonus gives each transition a novelty, about 1/visits. This package holds the built-in ones and their runners."""
