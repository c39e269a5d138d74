# Each method tries three values of its weight on exploration, on a seed that the comparison does not use.
#
# The scores for each grid's values, in order (4 minutes of a Zen 5 core). The winner, starred, has the best mean of the
# maze's score and a hundredth of the car's:
#                 The car                 The maze
#   oppo-rnd      93.9   93.3*  93.5      0.78  1.00*  0.97
#   ppo-rnd       93.6   93.5*  93.3      0.63  0.97*  0.13
#   ppo          -11.2  -11.5   91.5*     0.91  0.00   0.03*
envs:
  - MountainCarContinuous-v0
  - name: PointMaze
    env: PointMaze_Medium-v3
    env_kwargs:
      continuing_task: false
      maze_map:
        - [1, 1, 1, 1, 1, 1, 1, 1]
        - [1, r, 0, 1, 1, 0, 0, 1]
        - [1, 0, 0, 1, 0, 0, 0, 1]
        - [1, 1, 0, 0, 0, 1, 1, 1]
        - [1, 0, 0, 1, 0, 0, 0, 1]
        - [1, 0, 1, 0, 0, 1, 0, 1]
        - [1, 0, 0, 0, 1, 0, g, 1]
        - [1, 1, 1, 1, 1, 1, 1, 1]
seeds: [100]
frames: {default: 150k, MountainCarContinuous-v0: 80k}
baseline: ppo
base:
  group_size: 32  # A run is one process, and acts fastest in one group.
methods:
  oppo-rnd: {algo: oppo, bonus: rnd, grid: {oppo.beta: [0.3, 1, 3]}}
  ppo-rnd: {algo: ppo, bonus: rnd, grid: {bonus.beta: [0.3, 1, 3]}}
  ppo: {algo: ppo, grid: {ppo.entropy: [0, 0.01, 0.1]}}
