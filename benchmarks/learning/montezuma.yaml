# PPO with and without the bonus of examples/patch_counts.py. The settings were chosen on seed 100.
envs: MontezumaRevenge
seeds: 1
frames: 10M
baseline: ppo
base:
  algo: ppo
  network: nature
  group_size: 32  # A run is one process, and acts fastest in one group.
  lr: 2.5e-4
  adam_epsilon: 1e-5
  max_grad_norm: 0.5
  ppo: {epochs: 3, minibatches: 16, shuffle: true, normalize_advantages: true, clip: 0.2, entropy: 0.02}
methods:
  ppo-patch-counts: {bonus: ../../examples/patch_counts.py:PatchCounts, bonus_half_life_frames: 4M}
  ppo: {}
