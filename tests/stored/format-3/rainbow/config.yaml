algo: rainbow
env: bandit_tile
frames: 256
seed: 0
num_envs: 4
group_size: 4
rollout_steps: 32
policy_lag: 1
network: mlp
normalize_observations: false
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
precision: fp32
learner_threads: 1
cpu_kernels: 'on'
checkpoint_every: 250000
keep_checkpoints: 1
keep_at:
- 128
eval_every: null
loggers: []
share: []
start_from: null
tile:
  map: |
    g.S..G
  high_mean: 0.5
  low_mean: 0.3
  variance: 0.5
  max_steps: 30
bonus:
  name: none
rainbow:
  atoms: 5
  v_min: auto
  v_max: auto
  n_step: 3
  batch_size: 4
  steps_per_update: 4
  target_every_steps: 500
  min_replay_steps: 32
  replay_capacity: 512
  epsilon: 0.01
  epsilon_decay_steps: 10000
  noisy: false
pinned:
- rollout_steps
