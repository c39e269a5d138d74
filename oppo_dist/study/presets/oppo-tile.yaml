# Imagawa et al. 2019, section 4.1 and appendix B: the bandit tile (figures 2 and 3).
envs: bandit_tile
seeds: 10
frames: 1M  # A step is one frame here.
baseline: ppo
methods:
  oppo-count: {preset: oppo-tile-count}
  oppo: {preset: oppo-tile}
  rnd: {preset: rnd-tile}
  ppo: {preset: ppo-tile}
