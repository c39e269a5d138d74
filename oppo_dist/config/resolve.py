"""The one path from the settings that a user gave to a run's: parsed, defaulted, validated and resolved."""

from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.registry import canonical_name, family_of, open_envs
from oppo_actors.fields import Flat
from oppo_dist.config.bonus_choice import bonus_settings, choose_bonus
from oppo_dist.config.defaults import with_defaults
from oppo_dist.config.experiment import experiment_of
from oppo_dist.config.keys import FIELDS, nest, refusals
from oppo_dist.config.parsing import parse
from oppo_dist.config.placement import NOT_STORED, Placement
from oppo_dist.config.presets import check_suits, find_preset, inherited
from oppo_dist.config.redis_url import without_password
from oppo_dist.config.validation import check_can_learn, check_combination, effective
from oppo_dist.errors import InputError
from oppo_learners.algorithm import Algorithm
from oppo_learners.registry import ALGORITHMS
from oppo_learners.settings import Experiment


@dataclass(frozen=True)
class Resolved:
    """This is a run's whole configuration, checked and with every default filled in."""

    settings: Flat  # Those that have an effect. Only `placement` holds the password of `redis`.
    experiment: Experiment
    placement: Placement = field(repr=False)
    frames: int
    envs: EnvFactory = field(compare=False)
    bonus_source: str | None
    bonus_origin: str = field(compare=False)  # `bonus.name` as given, with a user's own path and not the run's copy.
    former_defaults: Flat = field(compare=False)  # Format 1's values of the defaults in use that have changed since.

    @property
    def algorithm(self) -> Algorithm[Any]:
        return ALGORITHMS[self.experiment.algo]

    @property
    def bonus_label(self) -> str:
        """Messages call the bonus this. For a user's bonus it is `FILE.py:Class`, with the file's own name."""
        return PurePath(self.bonus_origin).name

    def as_in_format_1(self) -> "Resolved":
        """Return what the same input meant to the release of format 1. A run that began then goes on in that way."""
        settings = self.settings | self.former_defaults
        return replace(self, settings=settings, experiment=experiment_of(settings), envs=self.envs.unnumbered())

    def portable(self, settings: Flat) -> Flat:
        """Return `settings` in a form that gives this experiment from any folder, and that is safe to show."""
        kept = {key: value for key, value in settings.items() if key not in NOT_STORED}
        return kept | {"bonus.name": self.bonus_origin}


def resolve(user: Flat) -> Resolved:
    # 1. Parse the values, and find the preset, the learner, the environment and the bonus that they name.
    typed = parse(user)
    preset = None if user.get("preset") is None else find_preset(str(user["preset"]))
    given = (inherited(preset, typed) if preset else {}) | typed
    algorithm, envs = ALGORITHMS[given.get("algo", FIELDS["algo"].default)], _environment(given)
    if preset:
        check_suits(preset, envs)
    origin = given.get("bonus.name", algorithm.default_bonus)
    bonus = choose_bonus(origin, envs, given.get("bonus.sha256"))
    own = bonus_settings(bonus, given, bonus.spec.tuned.get(algorithm.name, {}))

    # 2. Fill in the defaults.
    values = with_defaults(given | own | {"env": envs.name}, algorithm, envs, bonus)

    # 3. Validate them.
    values = effective(values, typed, algorithm, envs, bonus)
    check_combination(values, algorithm, envs, bonus)
    experiment = experiment_of(values)
    check_can_learn(experiment, values["frames"], envs.info)

    # 4. Resolve them into the records that the rest of the product uses.
    placement = Placement(**{key: value for key, value in values.items() if key in Placement.model_fields})
    shown = values | {"redis": values["redis"] and without_password(values["redis"])}
    former = {key: value for key, value in bonus.spec.format_1.get(algorithm.name, {}).items() if key not in given}
    return Resolved(shown, experiment, placement, values["frames"], envs, bonus.source, origin, former)


def _environment(given: Flat) -> EnvFactory:
    if "env" not in given:
        raise InputError("no environment is given; add --env, such as --env MontezumaRevenge or --env bandit_tile")
    with refusals():
        name = canonical_name(given["env"])
        return open_envs(nest(family_of(name).defaults(given) | given | {"env": name}))
