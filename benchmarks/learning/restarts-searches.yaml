# The searches from which restarts.yaml restarts. Run it first, with --out runs/searches.
envs:
  - {env: deep_sea, env_kwargs.size: 30}
  - {env: MiniGrid-KeyCorridorS3R3-v0, levels: 1}
seeds: 5
frames: 250k
methods:
  go-explore: {algo: go_explore}
