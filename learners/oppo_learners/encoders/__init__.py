"""The part of a network that turns observations into features, which every learner can use."""
