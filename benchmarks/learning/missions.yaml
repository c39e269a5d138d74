# PPO with its defaults, with and without the mission.
envs: [MiniGrid-GoToDoor-5x5-v0]
seeds: 3
frames: 120k
methods:
  with-mission: {algo: ppo}
  without-mission: {algo: ppo, missions: false, ppo.normalize_advantages: false}  # As with a mission.
