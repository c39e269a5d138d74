# Which bonuses a noisy television traps. Its remote control is the action `done`, which does nothing else on this task.
# Report with --target 0.6 --window 20k --metric tv_share. Random play watches on a seventh of its steps.
envs:
  - {name: No television, env: MiniGrid-MultiRoom-N7-S4-v0}
  - {name: Noisy television, env: MiniGrid-MultiRoom-N7-S4-v0, env_wrappers: [NoisyTV: {action: 6, size: 0.4}]}
seeds: 3
frames: 150k
base:
  algo: ppo
  group_size: 32  # A run is one process, and acts fastest in one group.
  log_info: tv_share
methods:
  # With their default weights, the first five mostly solve the task within the budget if it has no television.
  episodic-count: {bonus: episodic_count}
  noveld: {bonus: noveld}
  ngu: {bonus: ngu}
  e3b: {bonus: e3b}
  e3b-rnd: {bonus: e3b_rnd}
  icm: {bonus: icm}  # The bonus that Burda et al. trapped.
