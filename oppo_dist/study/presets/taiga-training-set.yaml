# Taïga et al. 2020, section 3.3: the ALE's original training set (figures 2b and 9).
envs: training-set
seeds: 5
frames: 200M
baseline: epsilon-greedy
tuned_on: montezuma_revenge
base:
  keep_at: [10M, 50M, 100M, 200M]
methods:
  epsilon-greedy: {preset: taiga-epsilon-greedy}
  noisy-nets: {preset: taiga-noisy}
  cts: {preset: taiga-cts}
  pixelcnn: {preset: taiga-pixelcnn}
  icm: {preset: taiga-icm}
  rnd: {preset: taiga-rnd}
