"""Networks, losses and learners. Internal: users import `oppo_dist`."""
