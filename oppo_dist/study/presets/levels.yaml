# How the gap between training and held-out scores closes as PPO trains on more levels.
envs:
  - name: Crossing
    env: MiniGrid-SimpleCrossingS9N3-v0
    grid: {levels: [10, 100, unlimited]}
seeds: 3
frames: 480k
base:
  group_size: 32  # A run is one process, and acts fastest in one group.
  eval_every: 30k
  eval_episodes: 32
  eval_envs: [{levels: unseen}]
methods:
  ppo: {algo: ppo, ppo.entropy: 0.1}  # With the default, it may stop exploring before it has found a goal.
