"""For each bonus, a function that scores walks with ours and with RLeXplore's, without the `removed` differences.

All five
    They divide the scores by their running deviation. We leave scaling to the learner.
E3B, RIDE and NGU
    They score the state before the action, and so pay for an episode's first state and never see its last. We store
    the first unpaid, and pay each action for the state that it reaches.
RIDE
    They take the mean square of the change in features, and we its norm. They count only earlier visits, among the 10
    nearest embeddings and with NGU's kernel. We count equal cells, this visit included.
NGU
    Their mean distance is 0 in the first round, and later pools all distances. Ours begins as each step's own mean,
    and later averages the rounds' means. Their multiplier does not centre RND's error, and its moments include the
    round being scored. Ours are from earlier rounds, since an actor sees only its own groups.
RE3
    They score the state before the action, by its 6th nearest neighbour in a memory for each environment that includes
    the current round. We score the next state, by the mean of its 5 nearest in one memory of earlier rounds, and
    divide that distance by its running deviation.
Disagreement
    They take the sample variance of 4 models, and we the population variance of 5.
"""

from enum import Enum

import numpy as np
import torch
from peers.rlexplore_walks import (
    EACH_ROUND,
    ENV,
    ENVS,
    FEATURES,
    ROUNDS,
    STEPS,
    Rollout,
    Table,
    compute,
    our_scores,
    spaces,
    their_scores,
    watch,
)
from rllte.xplore import reward as rlexplore

from oppo_actors.bonuses.disagreement import Disagreement
from oppo_actors.bonuses.e3b import E3B
from oppo_actors.bonuses.ngu import NGU
from oppo_actors.bonuses.re3 import RE3
from oppo_actors.bonuses.ride import RIDE

NGU_NEIGHBOURS = 10
RE3_NEIGHBOURS = 5
RE3_CAPACITY = 1000


class Difference(Enum):
    """A known difference between the two libraries, and how it is removed. Only SCORED_STATE changes our bonus."""

    SCALING = "scaling: turn off their division by the scores' running deviation"
    NEXT_STATE = "next state: give them each episode's first state unpaid, and then the next states"
    DISTANCE = "distance: multiply by D / distance, which turns a mean square into a norm"
    THIS_VISIT = "this visit: turn their factor 1/sqrt(n) into 1/sqrt(n + 1)"
    NEIGHBOURS = "neighbours: raise their k, which caps the count at 10"
    KERNEL = "kernel: narrow it until only equal states count, and set c to 0"
    FIRST_MEAN = "first mean distance: in the first round, replace their 0 by the step's own mean"
    LATER_MEAN = "later mean distance: weigh earlier rounds equally, and not by their number of distances"
    CENTRING = "centring: subtract the mean from RND's error"
    ERROR_MOMENTS = "error moments: take them from earlier rounds only, with a multiplier of 1 in the first"
    SCORED_STATE = "scored state: set our bonus.scored to state"
    SHARED_MEMORY = "shared memory: give them all environments as one"
    EARLIER_ROUNDS = "earlier rounds: call watch after compute, and count the state itself as the nearest"
    MEAN_OF_NEAREST = "mean of the nearest: average the 5 nearest distances, in place of the 6th"
    DEVIATION = "deviation: divide the distance by that of earlier rounds, before the logarithm"
    MODELS = "models: give them our 5, and not the first 4"
    VARIANCE = "variance: multiply by (n - 1) / n, which makes it the population's"


def build(kind, removed, envs=ENVS, **settings):
    """Build their bonus with its defaults, except that it does not whiten what the fixed embedding reads."""
    scaling = "none" if Difference.SCALING in removed else "rms"
    return kind(spaces(envs), latent_dim=FEATURES, obs_norm_type="none", rwd_norm_type=scaling, **settings)


def e3b(walks, removed):
    ours = E3B(ENV, FEATURES)
    theirs = build(rlexplore.E3B, removed)
    ours.encoder = theirs.encoder = Table(walks.embedding)
    rollouts = walks.arrivals() if Difference.NEXT_STATE in removed else walks.rollouts()
    return our_scores(ours, walks), their_scores(theirs, rollouts)


def ride(walks, removed):
    settings = {"k": ROUNDS * STEPS, "sm": np.inf} if Difference.NEIGHBOURS in removed else {}
    settings |= {"kernel_epsilon": 1e-16, "c": 0.0} if Difference.KERNEL in removed else {}
    ours = RIDE(ENV, features=FEATURES)
    theirs = build(rlexplore.RIDE, removed, **settings)
    ours.encoder = theirs.encoder = Table(walks.embedding)
    rollouts = walks.arrivals(backwards=True) if Difference.NEXT_STATE in removed else walks.rollouts()
    scores = their_scores(theirs, rollouts)

    distance = np.linalg.norm(walks.embedding[walks.next_state] - walks.embedding[walks.state], axis=2)
    mean_square = distance**2 / FEATURES
    factor = np.divide(scores, mean_square, out=np.zeros_like(scores), where=distance > 0)
    if Difference.THIS_VISIT in removed:
        factor /= np.hypot(1, factor)
    return our_scores(ours, walks), factor * (distance if Difference.DISTANCE in removed else mean_square)


def ngu(walks, removed):
    ours = NGU(ENV, FEATURES)
    theirs = build(rlexplore.NGU, removed)
    assert not hasattr(theirs, "mrs"), "this release keeps the multiplier's ceiling, so the next line can go"
    theirs.mrs = 5.0  # Their constructor drops this argument, and `compute` raises AttributeError without it.
    rnd, counts = theirs.rewards
    ours.encoder = counts.encoder.encoder = Table(walks.embedding)
    ours.rnd.target = rnd.target = Table(walks.rnd_target)
    ours.rnd.predictor = rnd.predictor = Table(np.zeros_like(walks.rnd_target))
    # SCALING is about the episodic part alone.
    rnd.rwd_norm_type = "rms"
    rnd.rwd_norm = type(counts.dist_rms)()

    nearest = nearest_in_episode(walks)
    round_means = [np.concatenate(nearest[steps]).mean() for steps in EACH_ROUND]
    errors = []
    scale = rnd.scale
    scores = []

    def set_mean_distance(step):
        if step < STEPS and Difference.FIRST_MEAN in removed:
            counts.dist_rms.mean = torch.tensor([float(nearest[step].mean())])
        if step >= STEPS and Difference.LATER_MEAN in removed:
            counts.dist_rms.mean = torch.tensor([float(np.mean(round_means[: step // STEPS]))])

    def standardised(error):
        errors.append(error)
        is_centred = Difference.CENTRING in removed
        if Difference.ERROR_MOMENTS not in removed:
            return scale(error) - is_centred * rnd.rwd_norm.mean / rnd.rwd_norm.std
        if len(errors) == 1:
            return torch.zeros_like(error)
        earlier = torch.cat([each[rollout.is_paid] for each, rollout in zip(errors[:-1], rollouts, strict=False)])
        return (error - is_centred * earlier.mean()) / earlier.std(correction=0)

    rnd.scale = standardised
    rollouts = walks.arrivals() if Difference.NEXT_STATE in removed else walks.rollouts()
    for rollout in rollouts:
        watch(theirs, rollout, set_mean_distance)
        scores.append(compute(theirs, rollout))
    return our_scores(ours, walks), np.concatenate(scores)


def nearest_in_episode(walks):
    """Return each step's squared distances from the next states to their nearest earlier ones, by neither library."""
    result = []
    episodes = [[] for _ in range(ENVS)]
    for starts, states, next_states in zip(walks.starts, walks.state, walks.next_state, strict=True):
        found = []
        for env, episode in enumerate(episodes):
            if starts[env]:
                episode[:] = [states[env]]
            squares = np.square(walks.embedding[episode] - walks.embedding[next_states[env]]).sum(1)
            found.append(np.sort(squares)[:NGU_NEIGHBOURS])
            episode.append(next_states[env])
        result.append(np.concatenate(found))
    return result


def re3(walks, removed):
    ours = RE3(ENV, capacity=RE3_CAPACITY)  # Their default, which is small enough for the ring to wrap.
    ours.encoder = Table(walks.embedding)
    ranks = range(RE3_NEIGHBOURS) if Difference.MEAN_OF_NEAREST in removed else [RE3_NEIGHBOURS]
    distance = np.mean([np.expm1(their_re3(walks, removed, rank)) for rank in ranks], axis=0)
    if Difference.DEVIATION in removed:
        deviations = [1, *(distance[: steps.start].std() or 1 for steps in EACH_ROUND[1:])]
        distance /= np.repeat(deviations, STEPS)[:, None]
    return our_scores(ours, walks, "state" if Difference.SCORED_STATE in removed else "next_state"), np.log1p(distance)


def their_re3(walks, removed, rank):
    """Return their log(1 + distance) to the neighbour of this rank. The state itself has rank 0."""
    envs = 1 if Difference.SHARED_MEMORY in removed else ENVS
    is_late = Difference.EARLIER_ROUNDS in removed
    theirs = build(rlexplore.RE3, removed, envs, k=rank - is_late, storage_size=RE3_CAPACITY)
    theirs.random_encoder = Table(walks.embedding)
    rollouts = [Rollout(*(column.reshape(-1, envs) for column in each)) for each in walks.rollouts()]
    if not is_late:
        return their_scores(theirs, rollouts).reshape(-1, ENVS)
    scores = np.zeros((ROUNDS, STEPS, ENVS))  # In the first round, as at rank 0, there is only the state itself.
    for round_ in range(1, ROUNDS) if rank else ():
        watch(theirs, rollouts[round_ - 1])
        scores[round_] = compute(theirs, rollouts[round_]).reshape(STEPS, ENVS)
    return scores.reshape(-1, ENVS)


def disagreement(walks, removed):
    ours = Disagreement(ENV)
    settings = {"ensemble_size": len(ours.models)} if Difference.MODELS in removed else {}
    theirs = build(rlexplore.Disagreement, removed, lr=0.0, **settings)
    ours.features = theirs.random_encoder = Table(walks.embedding)
    for our_model, their_model in zip(ours.models, theirs.ensemble, strict=False):
        their_model.trunk.trunk.load_state_dict(our_model.state_dict())
    scores = their_scores(theirs, walks.rollouts())
    if Difference.VARIANCE in removed:
        scores *= 1 - 1 / theirs.ensemble_size
    return our_scores(ours, walks), scores


def differences(names):
    return [Difference[name] for name in names.split()]


PAIRS = {
    "e3b": (e3b, differences("SCALING NEXT_STATE")),
    "ride": (ride, differences("SCALING NEXT_STATE THIS_VISIT DISTANCE NEIGHBOURS KERNEL")),
    "ngu": (ngu, differences("SCALING NEXT_STATE FIRST_MEAN CENTRING ERROR_MOMENTS LATER_MEAN")),
    "re3": (re3, differences("SCALING SCORED_STATE SHARED_MEMORY EARLIER_ROUNDS MEAN_OF_NEAREST DEVIATION")),
    "disagreement": (disagreement, differences("SCALING MODELS VARIANCE")),
}
