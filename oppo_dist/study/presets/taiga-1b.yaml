# Taïga et al. 2020, section 3.5: one billion frames (figures 6, 10 and 11).
envs: [sparse-reward, training-set]
seeds: 5
frames: 1B
baseline: epsilon-greedy
tuned_on: montezuma_revenge
base:
  keep_at: [10M, 50M, 100M, 200M, 500M, 1B]
methods:
  epsilon-greedy: {preset: taiga-epsilon-greedy}
  noisy-nets: {preset: taiga-noisy}
  cts: {preset: taiga-cts}
  pixelcnn: {preset: taiga-pixelcnn}
  icm: {preset: taiga-icm}
  rnd: {preset: taiga-rnd}
