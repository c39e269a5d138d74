"""This folder holds PPO, with or without a bonus, and OPPO, whose equations `oppo.py` indexes."""
