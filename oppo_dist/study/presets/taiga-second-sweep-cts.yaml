# Taïga et al. 2020, appendix A.5.1: CTS on the second training set. They chose 0.0001.
envs: second-training-set
seeds: 5
frames: 200M
methods:
  cts:
    preset: taiga-cts
    grid:
      bonus.beta: [0.1, 0.05, 0.01, 0.005, 0.001, 0.0005, 0.0001]
