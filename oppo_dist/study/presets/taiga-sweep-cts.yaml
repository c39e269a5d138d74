# Taïga et al. 2020, appendix A.2.2: CTS on Montezuma's Revenge. They chose 0.0005.
envs: montezuma_revenge
seeds: 5
frames: 200M
methods:
  cts:
    preset: taiga-cts
    grid:
      bonus.beta: [0.5, 0.1, 0.05, 0.01, 0.005, 0.001, 0.0005, 0.0001]
