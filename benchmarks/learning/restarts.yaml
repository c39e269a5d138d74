# Plain PPO with and without backward restarts, from the searches of restarts-searches.yaml.
# The settings were chosen on seed 100.
envs:
  - {env: deep_sea, env_kwargs.size: 30}
  - {env: MiniGrid-KeyCorridorS3R3-v0, levels: 1}
seeds: 5
frames: 150k
baseline: ppo
base: {algo: ppo, group_size: 32}
methods:
  ppo-restarts: {restart_from: ../../runs/searches, restart_share: 0.8}
  ppo: {}
