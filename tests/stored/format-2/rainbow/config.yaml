algo: rainbow
env: bandit_tile
frames: 640
seed: 0
num_envs: 4
group_size: 2
rollout_steps: 32
policy_lag: 1
network: mlp
mlp_width: 4
gamma: 0.99
lr: 0.001
anneal_frames: null
adam_epsilon: 0.00015
max_grad_norm: null
clip_rewards: false
bootstrap_truncated: true
runtime: inline
device: auto
bonus_device: auto
precision: fp32
learner_threads: 1
checkpoint_every: 250000
keep_checkpoints: 1
keep_at:
- 256
tile:
  map: |
    g.S..G
  high_mean: 0.5
  low_mean: 0.3
  variance: 0.5
  max_steps: 30
bonus:
  name: count
  online: true
  scored: next_state
  beta: 0.1
  root: true
  max_novelty: 1.0
  scaling: none
  clip_total: false
rainbow:
  atoms: 5
  v_min: -10.0
  v_max: 10.0
  n_step: 3
  batch_size: 4
  steps_per_update: 32
  target_every_steps: 48
  min_replay_steps: 64
  replay_capacity: 400
  epsilon: 0.01
  epsilon_decay_steps: 256
  noisy: false
