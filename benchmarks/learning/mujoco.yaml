# PPO on MuJoCo, with CleanRL's settings and with the defaults. CleanRL's scores are on the v4 tasks.
envs: [Hopper-v4, HalfCheetah-v4]
seeds: 3
frames: 1M
baseline: cleanrl
methods:
  cleanrl: {preset: ppo-cleanrl}
  defaults: {algo: ppo}
