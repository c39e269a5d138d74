# Taïga et al. 2020, appendix A.6: RND on the second training set. They chose 0.00005.
envs: second-training-set
seeds: 5
frames: 200M
methods:
  rnd:
    preset: taiga-rnd
    grid:
      bonus.beta: [0.05, 0.01, 0.005, 0.001, 0.0005, 0.0001, 0.00005]
