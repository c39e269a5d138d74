envs: bandit_tile
seeds: 1
frames: 256
base: {tile.map: [g.S..G], tile.max_steps: 30, num_envs: 4, rollout_steps: 32, mlp_width: 4, keep_checkpoints: 1}
methods:
  counts: {bonus: count}
  icm: {algo: rainbow, bonus: icm, rainbow.min_replay_steps: 64, rainbow.steps_per_update: 32, rainbow.replay_capacity: 400}
