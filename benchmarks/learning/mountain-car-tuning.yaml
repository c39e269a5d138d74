# The same grid for εz-greedy and ε-greedy, on seeds that mountain-car.yaml does not use.
# The measure is the mean of a run's evaluations, in which neither explores.
#
# Its means over the seeds for each length of ε's decay, with the winner starred (10 minutes of a Zen 5 core):
#                     Raw observations     Normalised
#   ez-greedy         -179  -166  -178     -140*  -154  -162
#   epsilon-greedy    -174  -188  -200     -155*  -164  -184
envs: [MountainCar-v0]
seeds: [100, 101, 102]
frames: 40k
base: {algo: rainbow, eval_every: 4k, eval_episodes: 8}
grid:
  normalize_observations: [false, true]
  rainbow.epsilon_decay_steps: [2000, 10000, 30000]
methods:
  ez-greedy: {rainbow.ez_greedy: true}
  epsilon-greedy: {rainbow.ez_greedy: false}
