# OPPO with RND beside plain PPO, both with the default settings.
envs: MontezumaRevenge
seeds: 1
frames: 3M
baseline: ppo
methods:
  oppo: {algo: oppo, bonus: rnd}
  ppo: {algo: ppo}
