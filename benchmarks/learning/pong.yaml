# Standard PPO on sticky Pong.
envs: Pong
seeds: 1
frames: 10M
methods:
  ppo: ppo-atari
