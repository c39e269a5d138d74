# Each method tries five values of its weight on exploration, on seeds that the comparison does not use.
#
# The mean scores for each grid's values, in order, with the winner starred (13 minutes of a Zen 5 core):
#   oppo-count   0.99*  0.99   0.97  0.84  0.54
#   ppo-count    0.99   0.99*  0.99  0.99  0.40
#   ppo          About 0 with each.
envs: deep_sea
seeds: [100, 101, 102]
frames: 200k  # 10,000 episodes.
baseline: ppo
base:
  env_kwargs.size: 20
  group_size: 32  # A run is one process, and acts fastest in one group.
methods:
  oppo-count: {algo: oppo, bonus: count, grid: {oppo.beta: [0.1, 0.3, 1, 3, 10]}}
  ppo-count: {algo: ppo, bonus: count, grid: {bonus.beta: [0.1, 0.3, 1, 3, 10]}}
  ppo: {algo: ppo, grid: {ppo.entropy: [0.001, 0.003, 0.01, 0.03, 0.1]}}
