"""Refuses settings that a run cannot apply, that contradict each other, or with which it would learn nothing."""

from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Flat
from oppo_actors.settings import check_divides
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.parts import ChosenParts
from oppo_dist.config.references import reference_label
from oppo_dist.config.refusals import UnsupportedSetting
from oppo_dist.config.values import as_input_error
from oppo_dist.errors import InputError
from oppo_learners.encoders.registry import NETWORKS, network_spec
from oppo_learners.experiment import algorithm_of
from oppo_learners.registry import algorithms
from oppo_learners.settings import Experiment


def check_supported(chosen: Flat, parts: ChosenParts) -> None:
    """Raise `UnsupportedSetting` if the user has `chosen` something that the environment or the learner cannot do."""
    for key, reason in parts.envs.unsupported_settings().items():
        if chosen.get(key):
            raise UnsupportedSetting(f"{key} is not supported on {parts.envs.label}: {reason}", key)
    # A search's keys mean nothing to a policy, nor a policy's to a search, so those are only ignored.
    of_same_kind = [each for each in algorithms().values() if each.is_search == parts.algorithm.is_search]
    of_any_learner = {key for algorithm in of_same_kind for key in algorithm.own_keys}
    of_other_learners = of_any_learner - set(parts.algorithm.uses)
    for key, value in chosen.items():
        is_general = "." not in key  # A key in another learner's own section means nothing here, and is only ignored.
        if key in of_other_learners and is_general and value != setting_fields()[key].default:
            name = reference_label(parts.algorithm.name, parts.sources)
            raise UnsupportedSetting(f"{key} is not supported with algo {name}", key)


def check_combination(values: Flat, parts: ChosenParts) -> None:
    """Raise `InputError` if the network or the bonus does not go with the other effective settings."""
    if "network" in values:
        _check_network(values, parts)
    _check_bonus(values, parts)


def check_can_learn(experiment: Experiment, frames: int, env: EnvInfo) -> None:
    """Refuse pointless training. The last round may end past the learning rate's horizon, but must begin before it."""
    with as_input_error():
        algorithm_of(experiment).check_can_learn(experiment)
    frames_per_round = experiment.steps_per_round * env.frames_per_step
    last_round_start = (frames - 1) // frames_per_round * frames_per_round
    if experiment.anneal_frames and last_round_start >= experiment.anneal_frames:
        raise InputError(
            f"frames ({frames:,}) is past anneal_frames ({experiment.anneal_frames:,}), "
            "where the learning rate reaches 0; lower the one, or raise the other in a new run"
        )


def _check_network(values: Flat, parts: ChosenParts) -> None:
    network = values["network"]
    modality = parts.envs.info.modality
    if modality not in network_spec(network).reads:
        problem = f"network {network} does not fit the observations of {parts.envs.label}"
        suitable = [name for name in parts.algorithm.networks if modality in NETWORKS[name].reads]
        if not suitable:
            raise InputError(f"{problem}, and algo {parts.algorithm.name} has no built-in network for {modality}")
        *others, last = suitable
        choices = f"{', '.join(others)} or {last}" if others else last
        raise InputError(f"{problem}; use {choices}")
    if not network_spec(network).allows_bf16 and values["precision"] == "bf16":
        raise InputError(
            f"precision bf16 would be ignored, because network {network} always computes in fp32; use auto"
        )


def _check_bonus(values: Flat, parts: ChosenParts) -> None:
    bonus = parts.bonus
    if not bonus.is_on:
        return
    is_online = values.get("bonus.online")
    if not bonus.spec.is_neural and values.get("bonus_device") == "cuda":
        raise InputError(f"bonus_device cuda would be ignored, because {bonus.name} always runs on the CPU; use auto")
    if bonus.kind == "online" and is_online is False:
        raise InputError(f"bonus.online cannot be off: {bonus.name} is one model for the whole run")
    if is_online and bonus.kind == "episodic":
        raise InputError(f"bonus.online cannot be on: {bonus.label} keeps a memory of each episode on the actors")
    if is_online and bonus.kind == "learned" and not bonus.is_trained:
        raise InputError(f"bonus.online cannot be on: {bonus.label} has no parameters to train")
    if "bonus.minibatches" in values:
        with as_input_error():
            check_divides("bonus.minibatches", values["bonus.minibatches"], "num_envs", values["num_envs"])
    has_released_scaling = is_online and parts.algorithm.family in bonus.spec.released
    if values.get("bonus.scaling") == "released" and not has_released_scaling:
        raise InputError("bonus.scaling released is only for Rainbow with an online rnd; the nearest is return")
