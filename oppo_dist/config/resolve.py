"""The one path from the settings that a user gave to those of a run: parse, choose, fill in defaults and validate."""

from dataclasses import dataclass, field
from typing import Any

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.fields import Flat
from oppo_actors.sources import Source, Sources
from oppo_dist.config.algorithm_choice import choose_algorithm
from oppo_dist.config.cells_choice import check_cells
from oppo_dist.config.defaults import with_defaults
from oppo_dist.config.derived import PINNED, is_spelled_out, keys_at_default, read_pinned
from oppo_dist.config.experiment import experiment_of, experiment_settings
from oppo_dist.config.held_out import HeldOutTask, TrainingTask, held_out_tasks, read_entry
from oppo_dist.config.parsing import parse
from oppo_dist.config.parts import choose_parts
from oppo_dist.config.placement import NOT_STORED, Placement
from oppo_dist.config.presets import applicable_settings, find_preset
from oppo_dist.config.redis_url import without_password
from oppo_dist.config.references import BONUS_FILE, EVAL_ENVS, reference_label, with_origins, with_stored_names
from oppo_dist.config.unused import effective_settings
from oppo_dist.config.validation import check_can_learn, check_combination, check_supported
from oppo_dist.errors import InputError
from oppo_learners.algorithm import Algorithm
from oppo_learners.experiment import algorithm_of
from oppo_learners.settings import Experiment


@dataclass(frozen=True)
class Resolved:
    """A run's whole configuration, checked and with every default filled in."""

    settings: Flat
    """The settings that have an effect. `redis` has no password here; only `placement` holds that."""
    experiment: Experiment
    placement: Placement = field(repr=False)
    frames: int
    envs: EnvFactory = field(compare=False)
    sources: Sources = field(repr=False)
    pinned: tuple[str, ...] = field(default=(), compare=False)
    """The keys of the experiment that the user gave although they equal their defaults."""
    derived: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The keys that were given only because the input spells out its defaults, as a run's `config.yaml` does."""
    held_out: tuple[HeldOutTask, ...] = field(default=(), compare=False, repr=False)
    """The tasks of `eval_envs`, without the run's own."""

    @property
    def algorithm(self) -> Algorithm[Any]:
        """The description of the learner, as it was found when the config was resolved."""
        return algorithm_of(self.experiment)

    @property
    def bonus_source(self) -> Source | None:
        """The file of the user's own bonus, or None if the bonus is built in."""
        return self.sources.get(BONUS_FILE)

    def label(self, key: str) -> str:
        """Return a setting such as `bonus.name` as messages show it, with the name of the user's own file."""
        return reference_label(self.settings[key], self.sources)

    def portable(self, settings: Flat) -> Flat:
        """Return `settings` in a form that gives this experiment from any folder, without `address` and `redis`."""
        return with_origins({key: value for key, value in settings.items() if key not in NOT_STORED}, self.sources)


def resolve(user: Flat) -> Resolved:
    """Return the configuration for a user's flat settings, or raise `InputError`. It executes the user's files."""
    # 1. Read the user's files, and each value by its type. A preset's values count as given.
    listed_as_pinned = read_pinned(user.get(PINNED))
    user, sources = with_stored_names({key: value for key, value in user.items() if key != PINNED})
    parsed = parse(user)
    preset = None if user.get("preset") is None else find_preset(str(user["preset"]))

    # 2. Find the learner, the environment, the bonus and the network that the settings name.
    algorithm = choose_algorithm(preset.settings | parsed if preset else parsed, sources)
    given = applicable_settings(preset, parsed, algorithm) | parsed if preset else parsed
    parts = choose_parts(algorithm, given, preset, sources)

    # 3. Fill in the defaults, and find the given values that only repeat one.
    values = with_defaults(given, parts)
    at_default = keys_at_default(given, values, parts)
    derived = at_default - listed_as_pinned if is_spelled_out(user) else set()

    # 4. Validate. A setting without effect is refused if the user chose it, and dropped otherwise.
    chosen = {key: value for key, value in parsed.items() if key not in derived}
    check_supported(chosen, parts)
    values = effective_settings(values, chosen, parts)
    check_combination(values, parts)
    experiment = experiment_of(values, parts.algorithm)
    check_can_learn(experiment, values["frames"], parts.envs.info)
    if parts.algorithm.is_search:
        check_cells(experiment, parts.envs, sources)

    # 5. Find the held-out tasks, which are changes to the run's own.
    held_out: tuple[HeldOutTask, ...] = ()
    if values.get(EVAL_ENVS):
        try:
            values[EVAL_ENVS] = [read_entry(entry) for entry in values[EVAL_ENVS]]
            held_out = held_out_tasks(values[EVAL_ENVS], TrainingTask(values, experiment, parts.envs, sources))
        except InputError as error:
            raise InputError(f"{EVAL_ENVS}: {error}") from None

    return Resolved(
        settings=values | {"redis": values["redis"] and without_password(values["redis"])},
        experiment=experiment,
        placement=Placement(**{key: value for key, value in values.items() if key in Placement.model_fields}),
        frames=values["frames"],
        envs=parts.envs,
        sources=sources,
        pinned=tuple(key for key in experiment_settings(values) if key in at_default and key not in derived),
        derived=frozenset(derived),
        held_out=held_out,
    )
