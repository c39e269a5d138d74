"""Environments, bonuses and the playing of groups. Internal: users import `oppo_dist`."""
