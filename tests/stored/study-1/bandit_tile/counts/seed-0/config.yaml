algo: oppo
env: bandit_tile
frames: 256
seed: 0
num_envs: 4
group_size: 4
rollout_steps: 32
policy_lag: 0
network: mlp
mlp_width: 4
gamma: 0.99
lr: 0.001
anneal_frames: null
adam_epsilon: 1.0e-08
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
keep_at: []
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
  max_novelty: 1.0
  scaling: none
  gamma: 0.9801
  episodic: false
ppo:
  epochs: 4
  minibatches: 4
  shuffle: false
  gae_lambda: 0.95
  clip: 0.1
  entropy: 0.001
  value_weight: 0.5
  reward_weight: 1.0
  normalize_advantages: false
oppo:
  beta: 1.0
  c: 0.001
  eta2: mean
