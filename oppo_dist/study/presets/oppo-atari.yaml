# Imagawa et al. 2019, section 4.2 and appendix C: six games (figure 4).
envs: oppo-six
seeds: 5
frames:  # The paper counts steps of four frames: 50M, and 100M on Frostbite.
  default: 200M
  frostbite: 400M
baseline: rnd
methods:
  oppo: {preset: oppo-atari}
  rnd: {preset: rnd-atari}
