# Each method tries five values of its weight on exploration, on seeds that the comparison does not use.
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
