algo: rainbow
env: bandit_tile
frames: 512
seed: 0
num_envs: 8
group_size: 4
rollout_steps: 32
policy_lag: 1
network: mlp
mlp_width: 128
gamma: 0.99
lr: 0.001
anneal_frames: null
adam_epsilon: 0.00015
max_grad_norm: null
clip_rewards: false
bootstrap_truncated: true
runtime: inline
device: auto
precision: fp32
learner_threads: 1
checkpoint_every: 250000
keep_checkpoints: 2
keep_at: []
tile:
  map: |
    ...............
    ...............
    ...............
    ...............
    ...............
    ...............
    ....S..........
    g.............G
    ....S..........
    ...............
    ...............
    ...............
    ...............
    ...............
    ...............
  high_mean: 0.5
  low_mean: 0.3
  variance: 0.5
  max_steps: 100
bonus:
  name: icm
  online: false
  beta: 0.005
  root: false
  max_novelty: null
  scaling: none
  clip_total: false
  lr: 0.0001
  epochs: 1
  minibatches: 4
  train_fraction: 1.0
  alpha: 0.2
rainbow:
  atoms: 51
  v_min: -10.0
  v_max: 10.0
  n_step: 3
  batch_size: 64
  steps_per_update: 4
  target_every_steps: 500
  min_replay_steps: 1000
  replay_capacity: 100000
  epsilon: 0.01
  epsilon_decay_steps: 10000
  noisy: false
