# The plain PPO of the preset minigrid, given ten times its budget on MultiRoom.
envs: MiniGrid-MultiRoom-N7-S4-v0
seeds: 3
frames: 3M
methods:
  ppo: {algo: ppo, group_size: 32}
