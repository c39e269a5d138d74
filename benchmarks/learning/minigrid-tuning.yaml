# Each method tries three values of its weight on exploration, on seeds that the comparison does not use.
envs: MiniGrid-MultiRoom-N7-S4-v0
seeds: [100, 101]
frames: 150k
baseline: ppo
base:
  group_size: 32  # A run is one process, and acts fastest in one group.
methods:
  oppo-noveld: {algo: oppo, bonus: noveld, grid: {oppo.beta: [0.03, 0.1, 0.3]}}
  ppo-noveld: {algo: ppo, bonus: noveld, grid: {bonus.beta: [0.03, 0.1, 0.3]}}
  ppo-e3b: {algo: ppo, bonus: e3b, grid: {bonus.beta: [0.03, 0.1, 0.3]}}
  ppo-episodic-count: {algo: ppo, bonus: episodic_count, grid: {bonus.beta: [0.015, 0.05, 0.15]}}
  ppo: {algo: ppo, grid: {ppo.entropy: [0.003, 0.01, 0.03]}}
