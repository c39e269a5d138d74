# εz-greedy against ε-greedy, each at its best point of mountain-car-tuning.yaml, which is the same for both.
# The measure is the mean of a run's ten evaluations, in which neither explores.
envs: [MountainCar-v0]
seeds: 5
frames: 40k
baseline: epsilon-greedy
tuned_on: MountainCar-v0
base:
  algo: rainbow
  normalize_observations: true
  rainbow.epsilon_decay_steps: 2000
  eval_every: 4k
  eval_episodes: 8
methods:
  ez-greedy: {rainbow.ez_greedy: true}
  epsilon-greedy: {rainbow.ez_greedy: false}
