# Taïga et al. 2020, appendix A.2.2: PixelCNN on Montezuma's Revenge. They chose beta 0.1 and c 1.
envs: montezuma_revenge
seeds: 5
frames: 200M
methods:
  pixelcnn:
    preset: taiga-pixelcnn
    grid:
      bonus.beta: [5.0, 1.0, 0.5, 0.1, 0.05]
      bonus.c: [5.0, 1.0, 0.5, 0.1, 0.05]
