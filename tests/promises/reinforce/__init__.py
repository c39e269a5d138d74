"""REINFORCE, the smallest learner. A test copies this folder into `oppo_learners`, where its imports then work."""
