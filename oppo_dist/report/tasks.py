"""The tasks of a report: how they are named, and which of them a flag or a CSV file means by a name.

Scores are compared only within one task. Matching a name never imports or runs anything.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from oppo_actors.envs.atari import AtariFactory
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.measures import Achievement, achievements_among
from oppo_actors.envs.minigrid import is_minigrid_id
from oppo_actors.envs.registry import canonical_name, family_of
from oppo_actors.spelling import letters_and_digits
from oppo_dist.config.task import Task, task_titles
from oppo_dist.errors import InputError, suggestion
from oppo_dist.report.options import Value

_STICKY_BY_VERSION = {"-v0": 0.25, "-v4": 0.0, "-v5": 0.25}
"""The chance of a sticky action under each version of the ALE's ids."""


@dataclass(frozen=True)
class ReportedTask:
    """A task as a report shows it. No two in a report share a name, so the name alone identifies one."""

    name: str  # As flags and CSV files spell it: `deep_sea size=10`.
    title: str = field(compare=False)  # As figures and tables print it: `Deep Sea size=10`.
    definition: Task = field(compare=False, repr=False)  # Its settings may hold secrets.
    share: Collection[str] = field(compare=False, default=())  # The arguments that may be shown nonetheless.
    is_tuned_on: bool = field(compare=False, default=False)  # Whether a study lists it under `tuned_on`.

    @property
    def env(self) -> str:
        return self.definition.env

    @property
    def family(self) -> type[EnvFactory]:
        return family_of(self.env)

    @property
    def achievements(self) -> dict[str, Achievement]:
        """By its column of the episodes, each thing that an episode can achieve. Most tasks have none."""
        return achievements_among(self.family.measures)

    @property
    def scores_only_success(self) -> bool:
        """Whether an episode has succeeded exactly if its score is positive."""
        return self.family.scores_only_success(self.env, self.definition.settings)

    @property
    def description(self) -> str:
        """The environment, and all that the task changes in it."""
        return self.definition.describe(self.share)

    @property
    def env_title(self) -> str:
        """The environment's name as figures print it, which is the same for all of its variants."""
        return _env_title(self.env)

    def title_beside(self, other: "ReportedTask") -> str:
        """Return the title without the environment's name if the `other` task shows that, as in `levels=unseen`."""
        return self.title.removeprefix(f"{other.env_title} ") if self.env == other.env else self.title


def reported_tasks(
    tasks: Sequence[Task], names: Mapping[Task, str], tuned_on: Collection[Task] = (), share: Collection[str] = ()
) -> dict[Task, ReportedTask]:
    """Name and title the tasks by what tells them apart. `names` are those that their studies gave them."""
    spelt = task_titles(tasks, names, share)
    printed = task_titles(tasks, {task: names.get(task) or _env_title(task.env) for task in tasks}, share)
    return {task: ReportedTask(spelt[task], printed[task], task, share, task in tuned_on) for task in spelt}


def values_by_task(flag: str, given: Mapping[str, Value], tasks: Sequence[ReportedTask]) -> dict[ReportedTask, Value]:
    """Return a flag's value for each task that has one.

    A key of `given` names one task, or an environment for all of its tasks, or is "" for all tasks. The narrowest wins.
    """
    names = [task.name for task in tasks]
    spellings = [*names, *(task.env for task in tasks)]
    values = {}
    for text, value in given.items():
        name = _usual_spelling(text, spellings) if text else ""
        if text and name not in spellings:
            raise InputError(
                f"{flag} {text!r} is not among the tasks{suggestion(text, names)}. They are {', '.join(names)}"
            )
        values[name] = value
    for_all = dict.fromkeys(tasks, values[""]) if "" in values else {}
    # An environment's name that is also one task's name means that task alone.
    for_env = {task: values[task.env] for task in tasks if task.env in values and task.env not in names}
    return for_all | for_env | {task: values[task.name] for task in tasks if task.name in values}


def task_in_csv(text: str, known: Mapping[str, Task]) -> Task:
    """Return the task that a CSV file's `env` means: the `known` one of that name, or else the plain environment.

    An Atari id such as `PongNoFrameskip-v4` means the plain game, with sticky actions or without as its version says.
    """
    name = _usual_spelling(text, known)
    task = known.get(name) or Task({"env": name})
    if is_atari_id(text, task):
        return Task({"env": task.env, "atari.sticky": _STICKY_BY_VERSION[text.lower()[-3:]]})
    return task


def is_atari_id(text: str, task: Task) -> bool:
    """Return whether a text that names this task is an id of the ALE, with a version."""
    return text.lower()[-3:] in _STICKY_BY_VERSION and task.env in AtariFactory.names()


def _env_title(env: str) -> str:
    """Return an Atari ROM's name as the papers print it. A Gymnasium id stays as it is."""
    if env == "montezuma_revenge":
        return "Montezuma's Revenge"
    return env.replace("_", " ").title() if env.replace("_", "").isalnum() and env.islower() else env


def _usual_spelling(text: str, known: Collection[str]) -> str:
    """Return the `known` name that the text means, or else a built-in environment's, or else the text itself."""
    name = unicodedata.normalize("NFKC", text).strip().removeprefix("ale_py:")
    if name in known:
        return name
    if ":" not in name and not is_minigrid_id(name):  # Looking up either of these would import a module.
        with suppress(ValueError):
            name = canonical_name(name)
    alike = {other for other in known if _letters_and_numbers(other) == _letters_and_numbers(name)}
    return alike.pop() if len(alike) == 1 else name


def _letters_and_numbers(name: str) -> tuple[str, list[str]]:
    """Return what tells names apart. Case and punctuation do not, except in numbers: `chain-1.0` is not `chain-10`."""
    return letters_and_digits(name), re.findall(r"(?<==)-|\d+", name)
