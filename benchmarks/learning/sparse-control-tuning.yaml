# Each method tries three values of its weight on exploration, on a seed that the comparison does not use.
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
