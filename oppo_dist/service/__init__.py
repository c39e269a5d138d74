"""The rollout service, which carries segments from the actors to the learner."""
