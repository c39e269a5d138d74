"""This package holds the agents' networks, losses and learners. It is internal: users import `oppo_dist`."""
