"""Held-out tasks: those on which a run's agent is evaluated without having trained on them.

An entry of `eval_envs`, and the flags of `oppo-dist eval`, give such a task as changes to the run's own.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from oppo_actors.arguments import infer_types
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.registry import FAMILIES, canonical_name, family_of, open_envs
from oppo_actors.fields import Flat, listed_names
from oppo_actors.levels import ALL_SEEDS, UNSEEN, UNSEEN_SEEDS, levels_in_words
from oppo_actors.sources import Sources, names_file
from oppo_dist.config.environment_choice import plain_settings
from oppo_dist.config.keys import in_open_section, nest, setting_fields
from oppo_dist.config.parsing import parse
from oppo_dist.config.references import EVAL_ENVS, held_out_entries, with_stored_names, with_texts
from oppo_dist.config.task import LEVELS, WRAPPERS, Task, held_out_prefix, held_out_title, is_task_key, task_of
from oppo_dist.config.values import as_input_error, read_value
from oppo_dist.errors import InputError, many, suggestion
from oppo_learners.settings import Experiment

NAME = "name"
"""The key by which an entry gives its task a title."""
MAX_NAME_LENGTH = 80


@dataclass(frozen=True)
class TrainingTask:
    """What a run trains on, from which its held-out tasks take all that they do not change."""

    settings: Flat  # All of the run's, as it stores them.
    experiment: Experiment
    envs: EnvFactory
    sources: Sources

    @cached_property
    def task(self) -> Task:
        return task_of(self.settings)


@dataclass(frozen=True, eq=False)
class HeldOutTask:
    """A task other than the run's own, whose observations and actions fit the run's policy."""

    task: Task
    name: str | None  # The title that the user gave it, if any.
    title: str  # That name, or else how the task differs from the run's, such as `mode=4`.
    unfiltered_envs: EnvFactory  # Play `envs` instead.
    training_envs: EnvFactory | None  # The run's own, if the task has other levels of the same environment.

    @cached_property
    def envs(self) -> EnvFactory:
        """The environments to play, without any level that repeats a training level under another seed.

        Finding those takes a reset for each level, so it is done only when the task is about to be played.
        """
        envs = self.unfiltered_envs
        if self.training_envs is None or self.training_envs.levels == ALL_SEEDS:
            return envs
        training_layouts = set(self.training_envs.layouts())
        if not training_layouts:
            return envs
        layouts = zip(envs.levels, envs.layouts(), strict=True)
        levels = [level for level, layout in layouts if layout not in training_layouts]
        if not levels:
            raise InputError(
                f"{self.title} holds nothing out: each of its {many(len(envs.levels), 'level')} begins exactly as one "
                f"that the run trains on. Train on fewer levels, or on a task that has more layouts than {envs.label}"
            )
        return envs.with_levels(levels)

    def describe(self) -> str:
        """Return the title, with the number of levels that are left out, if any."""
        total = len(self.unfiltered_envs.levels)
        repeats = total - len(self.envs.levels)
        return self.title + (f" (without {repeats:,} of {total:,} that repeat a training level)" if repeats else "")


def read_entry(entry: Flat) -> Flat:
    """Return the changes to a task with each value as its type, as a run stores an entry of `eval_envs`."""
    changes = dict(entry)
    typed = {}
    if NAME in changes:
        typed[NAME] = _read_name(changes.pop(NAME))
    for key in changes:
        _check_is_task_key(key)
    if LEVELS in changes:
        typed[LEVELS] = _read_levels(changes.pop(LEVELS))
    if not (changes or LEVELS in typed):
        raise InputError("an entry changes nothing; give it an env, or a setting such as {levels: unseen}")
    return typed | infer_types(parse(changes))


def held_out_tasks(entries: Sequence[Flat], training: TrainingTask) -> tuple[HeldOutTask, ...]:
    """Return the tasks of `eval_envs`, each once. The run's own is left out, since it is evaluated anyway."""
    entries = with_texts({EVAL_ENVS: list(entries)}, training.sources)[EVAL_ENVS]
    tasks: dict[Task, HeldOutTask] = {}
    for entry in entries:
        if held_out := held_out_task(entry, training):
            tasks.setdefault(held_out.task, held_out)
    prefixes = Counter(held_out_prefix(each.title) for each in tasks.values())
    for prefix, count in prefixes.items():
        if count > 1:
            raise InputError(f"{count} tasks would have the metric {prefix}_score; give each a name of its own")
    return tuple(tasks.values())


def held_out_task(entry: Flat, training: TrainingTask) -> HeldOutTask | None:
    """Return the task that an entry from `read_entry` makes of the run's own, or None if it is that very task.

    It executes the user's files and makes an environment. Raise `InputError` if the run's policy cannot play it.
    """
    changes = {key: value for key, value in entry.items() if key != NAME}
    if "env" in changes and not names_file(changes["env"]):
        with as_input_error():
            changes["env"] = canonical_name(changes["env"])
    is_same_env = "env" not in changes or _is_env_of(training.task, changes["env"])
    given, sources = with_stored_names(_inherited(training, changes.get("env"), is_same_env) | changes)

    envs = _open(given, sources, training.experiment)
    _check_have_effect(changes, envs)
    protocol = {f"{envs.kind}.{key}": value for key, value in envs.settings.model_dump().items()}
    task = task_of(given | protocol | envs.stored_settings())
    if task == training.task:
        return None
    _check_policy_fits(training.envs, envs)

    has_other_levels = is_same_env and given.get(LEVELS) != training.experiment.levels
    if has_other_levels:
        envs = _without_training_seeds(envs, given[LEVELS], training.envs)
    name = entry.get(NAME)
    title = name or held_out_title(task, training.task)
    return HeldOutTask(task, name, title, envs, training.envs if has_other_levels else None)


def with_method_wrappers(settings: Flat, of_method: list[Any]) -> Flat:
    """Add the wrappers of a study's method to each entry of `eval_envs` that replaces the run's wrappers."""
    if not (of_method and settings.get(EVAL_ENVS)):
        return settings
    entries = [entry_with_wrappers(entry, of_method) for entry in held_out_entries(settings[EVAL_ENVS])]
    return settings | {EVAL_ENVS: entries}


def entry_with_wrappers(entry: Flat, of_method: list[Any]) -> Flat:
    """Do as `with_method_wrappers` does, for one entry. An entry that keeps the run's wrappers has them already."""
    return entry | {WRAPPERS: [*listed_names(entry[WRAPPERS]), *of_method]} if WRAPPERS in entry else entry


def _read_name(value: Any) -> str:
    name = str(value).strip() if isinstance(value, str | int | float) else ""
    if not (name and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise InputError(f"a task's name should be 1 to {MAX_NAME_LENGTH} printable characters, and got {value!r:.60}")
    return name


def _read_levels(value: Any) -> Any:
    """Unlimited levels are read as unseen ones, since they would otherwise include those of the training."""
    if str(value).strip().lower() == UNSEEN:
        return UNSEEN
    return read_value(LEVELS, value) or UNSEEN


def _check_is_task_key(key: str) -> None:
    if is_task_key(key) and not key.startswith("sha256."):
        return
    if key in setting_fields() or in_open_section(key) or key.startswith("bonus."):
        raise InputError(f"{key} is no key of a task, and an agent is evaluated as it was trained")
    known = [NAME, "env_kwargs", *filter(is_task_key, setting_fields())]
    hint = suggestion(key, known, f"an environment's argument is written env_kwargs.{key}")
    raise InputError(f"a task has no key {key!r:.60}{hint}")


def _is_env_of(task: Task, env: str) -> bool:
    """Return whether a task plays this environment. A user's file counts by its text, wherever it lies."""
    stored, _ = with_stored_names({"env": env})
    return all(task.settings.get(key) == value for key, value in stored.items())


def _inherited(training: TrainingTask, env: str | None, is_same_env: bool) -> Flat:
    """Return the settings of the run's task that a held-out one keeps, unless it changes them.

    Another environment keeps only the wrappers and, within one family, the protocol.
    """
    own = training.task.settings
    family = type(training.envs)
    defaults = family.defaults(own) | plain_settings(training.envs)
    derived = {key for key, value in defaults.items() if own.get(key) == value}  # These follow the changes.
    kept = {key: value for key, value in own.items() if key not in derived and not key.startswith("sha256.")}
    if not is_same_env:
        is_same_family = env is not None and family_of(env) is family
        protocol = {key for key in kept if is_same_family and key.startswith(f"{family.kind}.")}
        kept = {key: kept[key] for key in kept if key == WRAPPERS or key in protocol - set(family.variant_keys)}
    return with_texts(kept, training.sources)


def _open(task_settings: Flat, sources: Sources, experiment: Experiment) -> EnvFactory:
    """Return the task's factory. It reads the observations as the run does, by the run's `pictures` for instance."""
    of_method = {key: value for key, value in experiment.model_dump().items() if not is_task_key(key)}
    settings = family_of(task_settings["env"]).defaults(task_settings) | task_settings
    if settings.get(LEVELS) == UNSEEN:
        settings[LEVELS] = list(UNSEEN_SEEDS)
    with as_input_error():
        return open_envs(of_method | nest(settings), sources)


def _without_training_seeds(envs: EnvFactory, levels: Any, training_envs: EnvFactory) -> EnvFactory:
    """Take the run's seeds out of `unseen` levels, and refuse any other value of `levels` that has one of them."""
    if training_envs.levels == ALL_SEEDS:
        return envs
    shared = set(training_envs.levels).intersection(envs.levels)
    if shared and levels != UNSEEN:
        raise InputError(
            f"levels={levels_in_words(levels)} would not be held out: the run trains on {len(shared):,} of them, such "
            f"as the seed {min(shared)}. Give levels={UNSEEN}, or a list of other seeds"
        )
    return envs.with_levels([seed for seed in envs.levels if seed not in shared])


def _check_have_effect(changes: Flat, envs: EnvFactory) -> None:
    for key, reason in envs.unsupported_settings().items():
        if changes.get(key):
            raise InputError(f"{key} is not supported on {envs.label}: {reason}")
    of_others = {f"{each.kind}.": f"{envs.label} is not {each.title}" for each in FAMILIES if each.kind != envs.kind}
    reasons = of_others | envs.unused_settings()
    for key, value in changes.items():
        section, dot, _ = key.partition(".")
        why = reasons.get(key) or reasons.get(section + dot)
        if why and (key, value) != (WRAPPERS, []):
            raise InputError(f"{key} would be ignored, because {why}")


def _check_policy_fits(trained_on: EnvFactory, envs: EnvFactory) -> None:
    """Refuse a task whose observations or actions have another form, or stand for other things, than the run's."""
    ours = trained_on.interface_names()
    theirs = envs.interface_names()
    has_same_form = _form_of_observations(envs.info) == _form_of_observations(trained_on.info)
    if not has_same_form or theirs["entries"] != ours["entries"]:
        problem = f"its observations are {envs.reading}, and the run's are {trained_on.reading}"
    elif ours["actions"] and theirs["actions"] and theirs["actions"] != ours["actions"]:
        problem = f"its actions are {', '.join(theirs['actions'])}, and the run's are {', '.join(ours['actions'])}"
        if envs.frames_per_step > 1:
            problem += ". Atari games share theirs in a run with atari.full_action_space=true"
    elif envs.info.actions != trained_on.info.actions:
        problem = f"its actions are {envs.info.actions.as_gymnasium()}, and the run's are "
        problem += str(trained_on.info.actions.as_gymnasium())
    else:
        return
    raise InputError(f"the run's policy cannot play {envs.label}: {problem}")


def _form_of_observations(info: EnvInfo) -> tuple[Any, ...]:
    return info.dtype, info.stack, [part._replace(name="") for part in info.layout]
