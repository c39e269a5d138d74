# Taïga et al. 2020, section 3.2: Montezuma's Revenge (figures 1 and 7).
envs: montezuma_revenge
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
