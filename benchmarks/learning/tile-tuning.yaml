# Each method tries five values of its weight on exploration, on seeds that the comparison does not use.
#
# The mean scores of the last 50,000 steps for each grid's values, in order, by `report --estimator papers` (100 minutes of
# a Zen 3 core). The winner, starred, is the fastest of the best:
#   oppo-count   0.43   0.50*  0.50   0.49   0.48
#   oppo         0.43   0.43   0.50*  0.49   0.43
#   oppo-cfn     0.50*  0.50   0.50   0.49   0.47
#   oppo-drnd    0.50   0.50   0.49   0.50*  0.47
#   rnd          0.30   0.43   0.50*  0.43   0.50
#   ppo          0.30   0.30   0.30   0.42*  0.30
# A seed mostly settles on one goal or the other, so three seeds separate neighbouring values poorly. The noise of the
# reward picks DRND's winner: 0.3 learns sooner than 3. At 0.3, CFN and DRND average 0.465 and 0.478 in the first 200,000
# steps.
envs: bandit_tile
seeds: [100, 101, 102]
frames: 1M
baseline: ppo
base:
  group_size: 32  # A run is one process, and acts fastest in one group.
methods:
  oppo-count: {preset: oppo-tile-count, grid: {oppo.beta: [0.1, 0.3, 1, 3, 10]}}
  oppo: {preset: oppo-tile, grid: {oppo.beta: [0.1, 0.3, 1, 3, 10]}}
  oppo-cfn: {preset: oppo-tile, bonus: cfn, grid: {oppo.beta: [0.1, 0.3, 1, 3, 10]}}
  oppo-drnd: {preset: oppo-tile, bonus: drnd, grid: {oppo.beta: [0.1, 0.3, 1, 3, 10]}}
  rnd: {preset: rnd-tile, grid: {bonus.beta: [0.1, 0.3, 1, 3, 10]}}
  ppo: {preset: ppo-tile, grid: {ppo.entropy: [0.001, 0.003, 0.01, 0.03, 0.1]}}
