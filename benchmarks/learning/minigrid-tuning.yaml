# Each method tries three values of its weight on exploration, on seeds that the comparison does not use.
#
# The mean scores for each grid's values, in order, with the winner starred (26 minutes of a Zen 5 core):
#   oppo-noveld          0.40   0.76*  0.33
#   ppo-noveld           0.75*  0.61   0.00
#   ppo-e3b              0.37   0.75*  0.02
#   ppo-episodic-count   0.35   0.75*  0.34
#   ppo                  All 0, so it keeps its default of 0.01.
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
