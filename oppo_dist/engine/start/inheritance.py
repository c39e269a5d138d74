"""Deciding what a new run takes from its parent, and recording why it leaves the rest."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import safetensors.numpy
from torch import nn

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.bonuses.building import build_bonus
from oppo_actors.bonuses.state import learner_only_modules
from oppo_actors.bonuses.state_guard import StateGuard
from oppo_actors.determinism import to_arrays
from oppo_actors.devices import PLAIN_CPU
from oppo_actors.envs.registry import FAMILIES
from oppo_actors.settings import BonusSettings
from oppo_actors.sources import names_file
from oppo_dist.config.experiment import difference_lines
from oppo_dist.config.keys import flatten
from oppo_dist.config.resolve import Resolved
from oppo_dist.config.values import guess_type
from oppo_dist.engine.plan import Inheritance
from oppo_dist.errors import InputError
from oppo_dist.store.names import CONFIG
from oppo_dist.store.parents import ParentRun
from oppo_dist.store.record import Parent
from oppo_learners.building import build_acting_learner, build_policy
from oppo_learners.experiment import algorithm_of
from oppo_learners.own_state.attributes import MODULES, OWN_DATA, OwnState, acting_parts
from oppo_learners.settings import Experiment

_ENV_KEY_PREFIXES = (
    "env",
    "pictures",
    "missions",
    "sha256.env",
    "sha256.wrapper",
    *(f"{each.kind}." for each in FAMILIES),
)
_NETWORK_KEY_PREFIXES = ("algo", "sha256.algo", "network", "mlp_width", "sha256.network", "normalize_observations")
_BONUS_MODEL_KEYS = ("bonus.name", "bonus.sha256", "bonus.online", "bonus.scored")
_BONUS_SCALE_KEYS = ("bonus.scaling", "bonus.gamma", "bonus.root", "bonus.max_novelty", "bonus.episodic")
_NOT_KEPT = "keep_at does not keep it"

# The parts that a run can take, by the names under which its summary lists them.
_VALUES = "values"
_BONUS = "bonus"
_BONUS_NORMALISER = "bonus's normaliser"
_BONUS_VALUES = "bonus's values"

_Verdicts = dict[str, str | None]
"""For each part that the new run has, the reason why it starts afresh, or None if it is carried over."""


def inherit(config: Resolved, parent: ParentRun) -> Inheritance:
    """Return what the run of `config` takes from `parent`. Refuse a parent whose policy does not fit the run."""
    pair = _ParentAndChild(parent, config, _changed_settings(parent.run.experiment, config.experiment))
    _check_action_space(pair)
    learner_state: Arrays = {}
    if parent.checkpoint and (config.experiment.bonus.is_on or pair.has_users_learner):
        learner_state = parent.run.checkpoints.learner(parent.checkpoint)
    verdicts = _judge_parts(pair, has_learner_state=bool(learner_state))
    modules, module_verdicts = _inherited_modules(pair, learner_state)
    verdicts |= module_verdicts
    carried = [part for part, reason in verdicts.items() if reason is None]

    arrays = prefixed("weights/network", _inherited_network(pair, carried))
    arrays |= prefixed(f"learner/{MODULES}", modules)
    _check_interface_names(pair)
    if _BONUS in carried:
        with_normaliser = _why_not_bonus_scale(pair, has_learner_state=bool(learner_state)) is None
        arrays |= _inherited_bonus(parent, learner_state, with_normaliser=with_normaliser)

    file = safetensors.numpy.save(arrays)
    record = Parent(
        weights_sha256=parent.weights_sha256,
        frames=parent.frames,
        experiment_sha256=parent.experiment_sha256,
        method_sha256=parent.method_sha256(config.experiment.env),
        carried=carried,
        not_carried={part: reason for part, reason in verdicts.items() if reason is not None},
        file_sha256=hashlib.sha256(file).hexdigest(),
    )
    return Inheritance(record, file)


@dataclass(frozen=True)
class _ParentAndChild:
    """A parent, and the config of the new run that starts from it."""

    parent: ParentRun
    config: Resolved
    changed: dict[str, tuple[Any, Any]]
    """The parent's value and the new run's, for each setting in which they differ."""

    @property
    def has_users_learner(self) -> bool:
        return names_file(self.config.experiment.algo) or names_file(self.parent.run.experiment.algo)

    def first_change(self, is_relevant: Callable[[str], bool]) -> str | None:
        """Return "KEY differs" for the first changed key that is relevant, or None."""
        return next((f"{key} differs" for key in self.changed if is_relevant(key)), None)

    def env_change(self) -> str | None:
        return self.first_change(lambda key: key.startswith(_ENV_KEY_PREFIXES))


def _changed_settings(parent: Experiment, child: Experiment) -> dict[str, tuple[Any, Any]]:
    before = flatten(parent.model_dump(mode="json"))
    after = flatten(child.model_dump(mode="json"))
    return {
        key: (before.get(key), after.get(key))
        for key in before | after
        if _comparable(before.get(key)) != _comparable(after.get(key))
    }


def _comparable(value: Any) -> Any:
    """Return a setting's value in a form in which the order of a mapping counts, as it does in an experiment."""
    if isinstance(value, dict):
        return [(key, _comparable(each)) for key, each in value.items()]
    if isinstance(value, list):
        return [_comparable(each) for each in value]
    return guess_type(value)


def _judge_parts(pair: _ParentAndChild, has_learner_state: bool) -> _Verdicts:
    experiment = pair.config.experiment
    algorithm = pair.config.algorithm
    fresh_values = "start_fresh names them" if _VALUES in experiment.start_fresh else None
    if fresh_values and not algorithm.has_value_heads:
        raise InputError(f"start_fresh cannot name values, since {algorithm.title} acts by its values")

    verdicts: _Verdicts = {"policy": None}
    if algorithm.has_value_heads:
        verdicts[_VALUES] = fresh_values or _why_not_values(pair)
    if experiment.normalize_observations:
        verdicts["observation normaliser"] = None
    if experiment.bonus.is_on:
        verdicts[_BONUS] = _why_not_bonus(pair)
        why_not_scale = verdicts[_BONUS] or _why_not_bonus_scale(pair, has_learner_state)
        if experiment.bonus.scaling != "none":
            verdicts[_BONUS_NORMALISER] = why_not_scale
        if algorithm.has_value_heads:
            verdicts[_BONUS_VALUES] = fresh_values or why_not_scale
    return verdicts


def _why_not_values(pair: _ParentAndChild) -> str | None:
    """The reward's value head is of use only if both runs have a reward, and learn its value in the same unit."""
    if pair.parent.run.experiment.reward_free:
        return "the parent was reward_free"
    if pair.config.experiment.reward_free:
        return "this run is reward_free"
    return pair.first_change(lambda key: key in pair.config.algorithm.value_settings)


def _why_not_bonus(pair: _ParentAndChild) -> str | None:
    """What a bonus has learned holds only for the same model of the same environment."""
    config = pair.config
    is_online = config.experiment.bonus.online

    def shapes_model(key: str) -> bool:
        is_class_argument = key.startswith("bonus.") and key.removeprefix("bonus.") not in BonusSettings.model_fields
        is_in_saved_optimiser = key == "bonus.lr" and is_online
        return is_class_argument or is_in_saved_optimiser or key in _BONUS_MODEL_KEYS

    if _BONUS in config.experiment.start_fresh:
        return "start_fresh names it"
    if change := pair.first_change(shapes_model) or pair.env_change():
        return change
    if config.bonus_source and (attribute := _unsaved_seeded_attribute(pair, _build_bonus)):
        return f"no checkpoint holds {attribute}, which follows the seed"
    if pair.parent.checkpoint is None:  # `keep_at` saves only what the actors need.
        bonus = _build_bonus(config, config.experiment)
        if is_online or learner_only_modules(bonus):
            return _NOT_KEPT
    return None


def _why_not_bonus_scale(pair: _ParentAndChild, has_learner_state: bool) -> str | None:
    """The normaliser and the value head of a bonus that is carried over hold only if it is scaled as before."""
    if change := pair.first_change(lambda key: key in _BONUS_SCALE_KEYS):
        return change
    if algorithm_of(pair.parent.run.experiment).family != pair.config.algorithm.family:
        return "algo differs"
    if pair.config.experiment.bonus.scaling != "none" and not has_learner_state:
        return _NOT_KEPT
    return None


def _inherited_bonus(parent: ParentRun, learner_state: Arrays, *, with_normaliser: bool) -> Arrays:
    prefixes = ("bonus_own/", "visits", "bonus_reward/moments.") if with_normaliser else ("bonus_own/", "visits")
    arrays = prefixed("weights/bonus", under("bonus", parent.weights))
    if parent.checkpoint:
        arrays |= prefixed("online", parent.run.checkpoints.bonus(parent.checkpoint))
    arrays |= prefixed("learner", {name: array for name, array in learner_state.items() if name.startswith(prefixes)})
    return arrays


def _inherited_network(pair: _ParentAndChild, carried: list[str]) -> Arrays:
    """Return the new network's first weights, or refuse if the parent's do not fit it."""
    config = pair.config
    parent = pair.parent
    fresh = to_arrays(_build_network(config, config.experiment).state_dict())
    is_same_family = algorithm_of(parent.run.experiment).experiment_type is config.algorithm.experiment_type
    # Two networks from users' files may be one that was edited, so only their weights can tell.
    may_be_same_network = all(names_file(name) for name in pair.changed.get("network", ()))
    if not (is_same_family and may_be_same_network):
        raise _network_mismatch(pair, "it is another kind of network")

    carried_heads = [_VALUES in carried, _BONUS_VALUES in carried]
    weights = under("network", parent.weights)
    weights = config.algorithm.inherited_network(weights, fresh, carried_heads, parent.run.experiment)
    if "unscaled" in pair.changed.get("pictures", ()):
        raise _network_mismatch(pair, "only one of them scales its pictures")
    if problem := _first_mismatch(weights, fresh):
        raise _network_mismatch(pair, problem)
    has_users_code = names_file(config.experiment.network) or names_file(config.experiment.algo)
    if has_users_code and (attribute := _unsaved_seeded_attribute(pair, _build_acting_parts)):
        raise InputError(
            f"{attribute} is drawn from the seed, and no checkpoint holds it, so the weights of {parent.run.folder} "
            f"would meet another. Give this run the parent's seed, {parent.run.experiment.seed}, or register it as a "
            "buffer and train the parent again"
        )
    return weights


def _inherited_modules(pair: _ParentAndChild, learner_state: Arrays) -> tuple[Arrays, _Verdicts]:
    """Return the parent's weights for the modules that a user's learner has besides its network, with the verdicts.

    A module is carried over if the parent has one of the same name and shapes.
    """
    verdicts: _Verdicts = {}
    if under(OWN_DATA, learner_state):
        verdicts["learner's other attributes"] = "only modules are carried over"
    config = pair.config
    if not names_file(config.experiment.algo):
        return {}, verdicts
    fresh = to_arrays(_build_own_modules(config, config.experiment).state_dict())
    of_parent = under(MODULES, learner_state)
    inherited: Arrays = {}
    for attribute in dict.fromkeys(name.partition(".")[0] for name in fresh):
        theirs = _of_attribute(of_parent, attribute)
        if pair.parent.checkpoint is None:
            reason: str | None = _NOT_KEPT
        elif not theirs:
            reason = "the parent has none"
        else:
            reason = _first_mismatch(theirs, _of_attribute(fresh, attribute))
        if reason is None and (unsaved := _unsaved_seeded_attribute(pair, _build_own_modules)):
            reason = f"no checkpoint holds {unsaved}, which follows the seed"
        verdicts[f"self.{attribute}"] = reason
        if reason is None:
            inherited |= theirs
    return inherited, verdicts


def _of_attribute(weights: Arrays, attribute: str) -> Arrays:
    return {name: array for name, array in weights.items() if name.partition(".")[0] == attribute}


def _first_mismatch(inherited: Arrays, fresh: Arrays) -> str | None:
    """Describe an array that only one network has, or that has another shape in each. Return None if all match."""
    if unmatched := inherited.keys() ^ fresh.keys():
        name = min(unmatched)
        return f"only {'the parent' if name in inherited else 'this run'} has {name}"
    for name in sorted(fresh):
        if inherited[name].shape != fresh[name].shape:
            return f"{name} is {list(inherited[name].shape)} there and {list(fresh[name].shape)} here"
    return None


def _network_mismatch(pair: _ParentAndChild, problem: str) -> InputError:
    config = pair.config
    suspects = (*_NETWORK_KEY_PREFIXES, *config.algorithm.network_settings, *_ENV_KEY_PREFIXES)
    causes = {
        key: values for key, values in pair.changed.items() if key.startswith(suspects) and key in config.settings
    }
    return InputError(
        f"the network of {pair.parent.run.folder} does not fit this run: {problem}. It needs the same network, "
        "observations and actions, and these settings differ:" + difference_lines(causes, "there", "here")
    )


def _build_network(config: Resolved, experiment: Experiment) -> nn.Module:
    return build_policy(experiment, config.envs.info, PLAIN_CPU, config.sources).network


def _build_acting_parts(config: Resolved, experiment: Experiment) -> nn.Module:
    return acting_parts(build_acting_learner(experiment, config.envs.info, PLAIN_CPU, config.sources))


def _build_own_modules(config: Resolved, experiment: Experiment) -> nn.Module:
    return OwnState(build_acting_learner(experiment, config.envs.info, PLAIN_CPU, config.sources)).modules


def _build_bonus(config: Resolved, experiment: Experiment) -> nn.Module:
    return build_bonus(experiment, config.bonus_source, config.envs.info, PLAIN_CPU)


def _unsaved_seeded_attribute(pair: _ParentAndChild, build: Callable[[Resolved, Experiment], nn.Module]) -> str | None:
    """Name an attribute of the user's module that no checkpoint holds, and that differs with the parent's seed.

    A random projection in a plain attribute is one: the parent's weights suit only the parent's draw of it.
    """
    config = pair.config

    def unsaved_attributes(seed: int) -> set[tuple[tuple[str, str, str], bytes]]:
        module = build(config, config.experiment.model_copy(update={"seed": seed}))
        return set(StateGuard(module).unsaved().items())

    seed = config.experiment.seed
    parent_seed = pair.parent.run.experiment.seed
    if seed == parent_seed:
        return None
    # What differs between two builds with one seed, such as a time of creation, does not come from the seed.
    repeatable = unsaved_attributes(seed) & unsaved_attributes(seed)
    seeded = repeatable - unsaved_attributes(parent_seed)
    return min((f"{owner}.{name}" for (_, owner, name), _ in seeded), default=None)


def _check_action_space(pair: _ParentAndChild) -> None:
    """Refuse a parent with another kind of action, or other bounds. Its network could have the right shapes even so."""
    # Only `Discrete` actions have no entry, and the network's shapes tell their number.
    (ours,) = pair.config.envs.interface_names().get("action_space", ["Discrete"])
    (theirs,) = (pair.parent.env_names() or {}).get("action_space", ["Discrete"])
    if theirs != ours:
        raise InputError(
            f"the policy of {pair.parent.run.folder} does not fit this run: its actions are {theirs}, and this run's "
            f"are {ours}. They must have the same kind, shape and bounds"
        )


def _check_interface_names(pair: _ParentAndChild) -> None:
    """Refuse a parent whose network has the right shapes, but whose inputs or outputs stand for other things."""
    folder = pair.parent.run.folder
    ours = pair.config.envs.interface_names()
    theirs = pair.parent.env_names()
    if theirs is None:
        if any(ours.values()) and pair.env_change():
            raise InputError(
                f"{folder} does not record the names of its observations and actions, which must be this run's, and "
                f"its own code is not executed unasked. If you trust it, record them with: oppo-dist train "
                f"{folder.child(CONFIG)} --out {folder}"
            )
        return
    if theirs["entries"] != ours["entries"]:
        kind = "entries"
        advice = "Give them the same keys, in the same order"
    elif theirs["actions"] and ours["actions"] and theirs["actions"] != ours["actions"]:
        kind = "actions"
        advice = "They must be the same, in the same order. Atari games share theirs with atari.full_action_space=true"
    else:
        return
    there = ", ".join(theirs[kind]) or "unnamed"
    here = ", ".join(ours[kind]) or "unnamed"
    raise InputError(
        f"the policy of {folder} does not fit this run: its {kind} are {there}, and this run's are {here}. {advice}"
    )
