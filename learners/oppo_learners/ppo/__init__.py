"""PPO, PPO with a bonus, and OPPO."""
