"""Methods are chosen, ordered and renamed here, before any run's tables are read."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from oppo_dist.errors import InputError, suggestion
from oppo_dist.report.choices import Choices, read_colour
from oppo_dist.report.file_runs import FileRun
from oppo_dist.report.sources import Sources


@dataclass(frozen=True)
class MethodNames:
    """This finds the method that a flag names."""

    labels: Mapping[str, str]  # For each name that a user may type, the method's label.
    listed: Collection[str]  # The names that an error lists.

    def find(self, flag: str, name: str) -> str:
        if (label := self._label(name)) is None:
            choices = list(map(repr, self.listed))
            nearest = suggestion(name, choices)
            raise InputError(f"{flag} {name!r} is not among the methods{nearest}. They are {', '.join(choices)}")
        return label

    def values(self, flag: str, texts: Collection[str], what: str) -> dict[str, str]:
        """Read each `LABEL=VALUE`. A label may hold `=` too, so the longest one that names a method is taken."""
        values: dict[str, str] = {}
        for text in texts:
            if not (cuts := [at for at, character in enumerate(text) if character == "="]):
                raise InputError(f"{flag} cannot be {text!r}; give LABEL={what}")
            cut = next((at for at in reversed(cuts) if self._label(text[:at]) is not None), cuts[-1])
            label, value = self.find(flag, text[:cut]), " ".join(text[cut + 1 :].split())
            if not (value and value.isprintable()):
                raise InputError(f"{flag} cannot be {text!r}; give LABEL={what}, with printable text after the =")
            if values.setdefault(label, value) != value:
                raise InputError(f"{flag} is given twice for {label!r}")
        return values

    def _label(self, name: str) -> str | None:
        alike = {label for known, label in self.labels.items() if known.lower() == name.strip().lower()}
        return self.labels.get(name, alike.pop() if len(alike) == 1 else None)


@dataclass(frozen=True)
class Selection:
    sources: Sources  # Only the chosen methods' runs, under their new labels.
    order: list[str]  # Those labels. The runs keep their own order, so that this one changes no number.
    names: MethodNames  # A chosen method answers to its old label and its new one.
    colours: dict[str, str]


def select(sources: Sources, choices: Choices) -> Selection:
    found = {run.method: run.method for run in sources.runs}
    in_files = {run.name: run.method for run in sources.runs if isinstance(run, FileRun)}
    renames = MethodNames(in_files | found, found).values("--rename", choices.renames, "NEW")
    names = MethodNames(in_files | {new: old for old, new in renames.items()} | found, found)
    chosen = [names.find("--method", name) for name in choices.methods] or list(found)
    labels = {old: renames.get(old, old) for old in chosen}
    if shared := [new for new, count in Counter(labels.values()).items() if count > 1]:
        both = " and ".join(repr(old) for old, new in labels.items() if new == shared[0])
        raise InputError(f"--rename would call {both} alike, {shared[0]!r}; different methods need different labels")
    colours = {old: read_colour(text) for old, text in names.values("--color", choices.colours, "COLOUR").items()}

    runs = [run for run in sources.runs if run.method in labels]
    studies = [
        replace(study, labels=kept)
        for study in sources.studies
        if (kept := {name: labels[old] for name, old in study.labels.items() if old in labels})
    ]
    return Selection(
        replace(sources, runs=[replace(run, method=labels[run.method]) for run in runs], studies=studies),
        list(labels.values()),
        MethodNames({name: labels[old] for name, old in names.labels.items() if old in labels}, labels.values()),
        {labels[old]: colour for old, colour in colours.items() if old in labels},
    )
