# The winners of tile-tuning.yaml, and PPO as it comes. With RND, OPPO and PPO won with their defaults.
envs: bandit_tile
seeds: 10
frames: 1M
baseline: ppo
base:
  group_size: 32  # A run is one process, and acts fastest in one group.
methods:
  oppo-count: {preset: oppo-tile-count, oppo.beta: 0.3}
  oppo-cfn: {preset: oppo-tile, bonus: cfn, oppo.beta: 0.1}
  oppo-drnd: {preset: oppo-tile, bonus: drnd, oppo.beta: 3}
  oppo: {preset: oppo-tile}
  rnd: {preset: rnd-tile}
  ppo-tuned: {preset: ppo-tile, ppo.entropy: 0.03}
  ppo: {preset: ppo-tile}
