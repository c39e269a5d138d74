# The release of format 2 wrote `sizes/` from this file, and trained two of its runs, one of them halfway.
envs: [deep_sea, "corridor.py:Corridor"]
seeds: 2
frames: {default: 128, deep_sea: 256}
tuned_on: deep_sea
base: {num_envs: 4, rollout_steps: 32, mlp_width: 4, keep_checkpoints: 1}
grid:
  env_kwargs.size: [3, 4]
methods:
  rainbow: {algo: rainbow, rainbow: {min_replay_steps: 64, steps_per_update: 32, replay_capacity: 400}}
  stacked: {algo: ppo, env_wrappers: [{FrameStackObservation: {stack_size: 2}}], grid: {lr: [0.001, 0.01]}}
