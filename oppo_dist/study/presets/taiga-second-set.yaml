# Taïga et al. 2020, section 3.4: all 60 games, with the constants tuned on the second training set (figures 5 and 14).
envs: atari-60
seeds: 5
frames: 200M
baseline: epsilon-greedy
tuned_on: second-training-set
base:
  keep_at: [10M, 50M, 100M, 200M]
methods:
  epsilon-greedy: {preset: taiga-epsilon-greedy}
  cts-second-set: {preset: taiga-cts-second-set}
  rnd: {preset: taiga-rnd-second-set}  # The second sweep chose the first one's constants, so these are taiga-60's runs.
