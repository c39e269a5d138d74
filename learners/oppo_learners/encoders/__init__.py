"""An encoder is the part of a network that turns observations into features. Every learner can use these."""
