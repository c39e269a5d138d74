# Rainbow's default loop beside Dopamine's. The budget lets the episodes that begin in the first million frames end.
envs: Amidar
seeds: 1
frames: 1040k
base:
  preset: taiga-epsilon-greedy
  precision: fp32
methods:
  one-env: {num_envs: 1, rollout_steps: 4, policy_lag: 0}
  default: {}
