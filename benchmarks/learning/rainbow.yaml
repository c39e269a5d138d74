# Rainbow with the paper's settings, as far as Dopamine's public runs are compared with it.
#
# Those runs are GAME.json (TensorFlow) and GAME_CNN.json (JAX) in Dopamine's baselines/atari/data. The tolerances, set
# before our runs, were against the TensorFlow mean: 15% on Amidar and Krull, and 35% on Breakout's second million. The JAX
# runs joined the comparison afterwards. The manual's Breakout run had `actors=2` and `learner_threads=2`.
envs: [Breakout, Amidar, Krull]
seeds: 1
frames: {default: 1M, breakout: 2M}
methods:
  rainbow: taiga-epsilon-greedy
