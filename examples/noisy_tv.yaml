envs:
  - name: Plain
    env: MiniGrid-MultiRoom-N7-S4-v0
  - name: Television
    env: MiniGrid-MultiRoom-N7-S4-v0
    env_wrappers:
      - NoisyTV: {action: 6, size: 0.4}
seeds: 3
frames: 150k
base:
  algo: ppo
  group_size: 32
  log_info: tv_share
methods:
  episodic-count: {bonus: episodic_count}
  e3b: {bonus: e3b}
