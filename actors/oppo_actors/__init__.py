"""This package holds the environments, the bonuses and the actors. It is internal: users import `oppo_dist`."""
