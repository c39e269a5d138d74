"""Fills in every setting that the user left out. No default depends on the machine.

From the weakest to the strongest, the defaults are those of each setting's field, of the environment's family, of the
learner, and of the learner and the bonus together. A preset's values count as given.
"""

import math

from oppo_actors.fields import Flat
from oppo_actors.settings import largest_divisor
from oppo_dist.config.algorithm_choice import typed_defaults
from oppo_dist.config.bonus_choice import bonus_settings
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.parts import ChosenParts

_WARMUP_STEPS = 128


def with_defaults(given: Flat, parts: ChosenParts) -> Flat:
    """Return a value for every setting, also for those that have no effect on this run."""
    tuned = parts.bonus.spec.defaults_for(parts.algorithm.family, parts.envs.info)
    given = given | bonus_settings(parts.bonus, given, tuned) | parts.stored_settings

    values = {key: field.default for key, field in setting_fields().items() if not field.is_required()}
    of_learner = typed_defaults(parts.algorithm, parts.algorithm.defaults(parts.envs, given))
    values |= parts.envs.defaults(given) | parts.algorithm.task_defaults | of_learner | given
    # Later defaults read the given values, which is why those are merged in both before and after them.
    values["frames"] = values["anneal_frames"] or values["frames"]
    values["group_size"] = largest_divisor(values["num_envs"], at_most=values["group_size"])
    if parts.bonus.is_on:
        values = _with_bonus_defaults(values, tuned, parts)
        if given.get("bonus.scaling") == "released":
            values |= parts.bonus.spec.released.get(parts.algorithm.family, {})
    return values | given


def _with_bonus_defaults(values: Flat, tuned: Flat, parts: ChosenParts) -> Flat:
    bonus = parts.bonus
    values = values | {
        "bonus.online": bonus.kind == "online",
        "bonus.root": bonus.is_count,
        "bonus.warmup_steps": _WARMUP_STEPS,
        # If an episodic bonus's return went on past an episode's end, a fresh memory would reward ending the episode.
        "bonus.episodic": bonus.kind == "episodic",
        "bonus.minibatches": math.gcd(values["bonus.minibatches"], values["num_envs"]),
    }
    of_learner = parts.algorithm.bonus_defaults(values, parts.envs.info, bonus.is_count, tuned)
    values |= typed_defaults(parts.algorithm, of_learner)
    lr_argument = bonus.fields.get("bonus.lr")
    if lr_argument is not None and isinstance(lr_argument.default, float):
        values["bonus.lr"] = lr_argument.default
    return values
