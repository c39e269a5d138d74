"""Finds the settings that have no effect on a run. A run does not store them, and refuses one that the user gave."""

from collections.abc import Iterator

from oppo_actors.envs.registry import FAMILIES
from oppo_actors.fields import Flat
from oppo_actors.search.cells.registry import unused_cell_settings
from oppo_actors.settings import BACKWARD_KEYS, RESTART_KEYS
from oppo_dist.config.parts import ChosenParts
from oppo_dist.config.placement import RAY_ONLY
from oppo_dist.config.references import checksum_key, reference_label
from oppo_dist.config.refusals import IgnoredSetting
from oppo_learners.encoders.registry import NETWORKS, network_spec
from oppo_learners.registry import algorithms

_Reasons = dict[str, str]
"""Why each key has no effect. A key that ends with a dot, such as `ppo.`, stands for its whole section."""

_NEED_A_BONUS = ("bonus.", "bonus_device", "bonus_anneal_frames", "bonus_half_life_frames", "reward_free")
_OF_BATCHED_TRAINING = ("bonus.epochs", "bonus.minibatches", "bonus.train_fraction")


def effective_settings(values: Flat, chosen: Flat, parts: ChosenParts) -> Flat:
    """Return the `values` that have an effect. Raise `IgnoredSetting` if the user has `chosen` any other."""
    reasons: dict[str, str] = {}
    for patterns in _unused(values, parts):
        for pattern, reason in patterns.items():
            for key in _matching_keys(pattern, values):
                reasons.setdefault(key, reason)
    reasons.pop("bonus.name", None)  # A run with no bonus stores that too.
    for key, value in chosen.items():
        reads_no_picture = key == "pictures" and value is None  # It suits an environment that has no picture.
        if key in reasons and not reads_no_picture:
            raise IgnoredSetting(f"{key} would be ignored, because {reasons[key]}", key)
    return {key: value for key, value in values.items() if key not in reasons}


def _matching_keys(pattern: str, values: Flat) -> list[str]:
    if pattern.endswith("."):
        return [key for key in values if key.startswith(pattern)]
    return [pattern] if pattern in values else []


def _unused(values: Flat, parts: ChosenParts) -> Iterator[_Reasons]:
    """Yield what has no effect. If a key comes with several reasons, the user is shown the first."""
    checksums = set(map(checksum_key, parts.sources))
    yield {key: "no such file is named" for key in values if key.startswith("sha256.") and key not in checksums}
    if parts.algorithm.is_search:
        yield parts.algorithm.unused_settings(values)  # Its reasons say more than those below.
        yield unused_cell_settings(values["cells"], values["go_explore.dynamic"], parts.envs)
    yield from _unused_by_bonus(values, parts)
    yield from _unused_by_network(values, parts)
    yield from _unused_by_placement(values)
    yield from _unused_by_restarts(values, parts)
    for family in FAMILIES:
        if family.kind != parts.envs.kind:
            yield {f"{family.kind}.": f"{parts.envs.label} is not {family.title}"}
    yield _named_by_parts(values, parts)
    algorithm = parts.algorithm
    name = reference_label(algorithm.name, parts.sources)
    optional_keys = ["algo_kwargs.", *(key for other in algorithms().values() for key in other.own_keys)]
    yield {key: f"algo is {name}" for key in optional_keys if key not in algorithm.uses}


def _unused_by_bonus(values: Flat, parts: ChosenParts) -> Iterator[_Reasons]:
    bonus = parts.bonus
    if not bonus.is_on:
        yield dict.fromkeys(_NEED_A_BONUS, "there is no bonus; choose one with --bonus")
    if bonus.source is None:
        yield {"bonus.sha256": f"the bonus is {bonus.label}"}
    if not bonus.observes:
        yield {"bonus.warmup_steps": f"{bonus.label} keeps no input statistics"}
    if not bonus.is_trained and "bonus.lr" not in bonus.fields:
        yield {"bonus.lr": f"the bonus is {bonus.label}"}
    if bonus.kind == "online" or values["bonus.online"]:
        yield dict.fromkeys(_OF_BATCHED_TRAINING, "the bonus learns online")
    if not bonus.is_trained:
        yield dict.fromkeys(_OF_BATCHED_TRAINING, f"{bonus.label} has no loss")
    if not values["bonus.online"]:
        yield {"bonus_device": "the bonus is scored on the env actors"}


def _unused_by_network(values: Flat, parts: ChosenParts) -> Iterator[_Reasons]:
    network = values["network"]
    if not network_spec(network).has_width:
        yield {"mlp_width": f"network is {network}"}
    if network in NETWORKS:
        yield {"network_kwargs.": f"network is {network}, which takes none"}
    if not any(part.is_vector for part in parts.envs.info.layout):
        yield {"normalize_observations": "the observations are pictures, which the networks scale themselves"}


def _unused_by_placement(values: Flat) -> Iterator[_Reasons]:
    if values["eval_every"] is None:
        yield dict.fromkeys(("eval_episodes", "eval_greedy", "eval_envs"), "there is no eval_every")
    if values["start_from"] is None:
        yield dict.fromkeys(("start_from_method", "start_fresh", "parent_sha256"), "there is no start_from")
    if values["runtime"] != "ray":
        yield dict.fromkeys(RAY_ONLY, "runtime is inline, which is one process")


def _unused_by_restarts(values: Flat, parts: ChosenParts) -> Iterator[_Reasons]:
    if parts.algorithm.is_search:
        yield {"restart_from": "a search returns to the states of its own archive"}
    if values["restart_from"] is None:
        yield dict.fromkeys(RESTART_KEYS, "there is no restart_from")
    if values["restart_order"] != "backward":
        yield dict.fromkeys(BACKWARD_KEYS, f"restart_order is {values['restart_order']}")


def _named_by_parts(values: Flat, parts: ChosenParts) -> _Reasons:
    """Return what the environment, the learner and the bonus themselves say that they do not use."""
    spec = parts.bonus.spec
    of_bonus = spec.unused_settings(parts.envs.info) | spec.unused_values(values)
    return parts.envs.unused_settings() | parts.algorithm.unused_settings(values) | of_bonus
