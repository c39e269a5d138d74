# Taïga et al. 2020, appendix A.4: RND on Montezuma's Revenge. They chose beta 0.00005 and lr 0.0001.
envs: montezuma_revenge
seeds: 5
frames: 200M
methods:
  rnd:
    preset: taiga-rnd
    grid:
      bonus.beta: [0.05, 0.01, 0.005, 0.001, 0.0005, 0.0001, 0.00005, 0.000005]
      bonus.lr: [0.005, 0.001, 0.0005, 0.0002, 0.0001, 0.00005]
