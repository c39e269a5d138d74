algo: go_explore
env: deep_sea
frames: 120
seed: 0
env_wrappers: []
levels: null
missions: false
action_masks: false
num_envs: 2
group_size: 2
rollout_steps: 15
policy_lag: 0
cells: state
runtime: inline
checkpoint_every: 250000
keep_checkpoints: 1
keep_at: []
loggers: []
share: []
bonus:
  name: none
go_explore:
  repeat: 0.0
