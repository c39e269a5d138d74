# Rainbow with the paper's settings, as far as Dopamine's public runs are compared with it.
envs: [Breakout, Amidar, Krull]
seeds: 1
frames: {default: 1M, breakout: 2M}
methods:
  rainbow: taiga-epsilon-greedy
