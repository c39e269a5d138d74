# MiniGrid, with the weights that won on MultiRoom on other seeds.
envs: [MiniGrid-MultiRoom-N7-S4-v0, MiniGrid-KeyCorridorS3R3-v0]
seeds: 3
frames: {default: 1M, MiniGrid-MultiRoom-N7-S4-v0: 300k}
baseline: ppo
base:
  group_size: 32  # A run is one process, and acts fastest in one group.
methods:
  oppo-noveld: {algo: oppo, bonus: noveld, oppo.beta: 0.1}
  ppo-noveld: {algo: ppo, bonus: noveld, bonus.beta: 0.03}
  ppo-e3b: {algo: ppo, bonus: e3b, bonus.beta: 0.1}
  ppo-episodic-count: {algo: ppo, bonus: episodic_count, bonus.beta: 0.05}
  ppo: {algo: ppo}
