# Continuous control with sparse rewards, with the weights that won on another seed. A seed solves a task if its last
# 20k steps score 90 on the car, or 0.9 in the maze. The maze's episodes begin in one corner, and end in the opposite one.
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
seeds: 5
frames: {default: 250k, MountainCarContinuous-v0: 100k}
baseline: ppo
base:
  group_size: 32  # A run is one process, and acts fastest in one group.
methods:
  oppo-rnd: {algo: oppo, bonus: rnd}
  ppo-rnd: {algo: ppo, bonus: rnd}
  ppo-entropy: {algo: ppo, ppo.entropy: 0.1}
  ppo: {algo: ppo}
