# Taïga et al. 2020, appendix A.3: ICM on Montezuma's Revenge. They chose 0.005 for both.
envs: montezuma_revenge
seeds: 5
frames: 200M
methods:
  icm:
    preset: taiga-icm
    grid:
      bonus.alpha: [0.4, 0.2, 0.1, 0.05, 0.01, 0.005]
      bonus.beta: [2.0, 1.0, 0.5, 0.1, 0.05, 0.01, 0.005, 0.001, 0.0005]
