# εz-greedy against ε-greedy, both with Rainbow's defaults. Neither was tuned.
envs:
  - MountainCar-v0
  - name: Sparse MountainCar
    env: MountainCar-v0
    env_kwargs.max_episode_steps: 1000
    env_wrappers: [goal_only.py:GoalOnly]
    frames: 30k
seeds: 5
frames: 60k
baseline: epsilon-greedy
methods:
  ez-greedy: {algo: rainbow, rainbow.ez_greedy: true}
  epsilon-greedy: {algo: rainbow}
