algo: go_explore
env: montezuma_revenge
frames: 160
seed: 0
env_wrappers: []
num_envs: 1
group_size: 1
rollout_steps: 20
policy_lag: 0
cells: ram
runtime: inline
checkpoint_every: 250000
keep_checkpoints: 1
keep_at: []
loggers: []
share: []
atari:
  protocol: dopamine
  sticky: 0.0
  max_frames: 108000
  full_action_space: false
  mode: null
  difficulty: 0
  observation: pixels
bonus:
  name: none
go_explore:
  repeat: 0.95
  neighbour_weight: 0.0
  key_weight: 0.0
