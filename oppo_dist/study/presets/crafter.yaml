# Crafter's benchmark with rewards. The report gives its official score. Nothing here was tuned.
envs: [crafter]
seeds: 3
frames: 1M
baseline: ppo
base:
  group_size: 32  # A run is one process, and acts fastest in one group.
methods:
  ppo: {algo: ppo}
  oppo-rnd: {algo: oppo, bonus: rnd}
