"""Choosing, ordering, renaming and colouring the methods as the flags say, before any run's tables are read."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from oppo_dist.errors import InputError, suggestion
from oppo_dist.report.labels import relabel, with_restarts
from oppo_dist.report.options import ReportOptions, read_colour
from oppo_dist.report.runs import FoundRun, exploration_labels, group_by
from oppo_dist.report.sources import ReportedStudy, Sources


class Selection(NamedTuple):
    """The chosen methods, under their new labels."""

    sources: Sources  # The runs keep their order, so that the order of the methods changes no number.
    methods: list[str]
    baseline: str
    colours: dict[str, str]  # Only those that the user chose.


class _MethodFinder(NamedTuple):
    """Finds the method that a flag names."""

    labels: Mapping[str, str]  # For each name that a user may type, the method's label.
    listed: Collection[str]  # The names that an error offers.

    def get(self, name: str) -> str | None:
        """Return the label of the method with this name, in any letter case if only one fits."""
        alike = {label for known, label in self.labels.items() if known.lower() == name.strip().lower()}
        return self.labels.get(name, alike.pop() if len(alike) == 1 else None)

    def find(self, flag: str, name: str) -> str:
        label = self.get(name)
        if label is None:
            choices = list(map(repr, self.listed))
            raise InputError(
                f"{flag} {name!r} is not among the methods{suggestion(name, choices)}. They are {', '.join(choices)}"
            )
        return label

    def read_pairs(self, flag: str, texts: Collection[str], value_name: str) -> dict[str, str]:
        """Read each `LABEL=VALUE`. A label may hold `=` too, so the longest one that names a method is taken."""
        values: dict[str, str] = {}
        for text in texts:
            cuts = [at for at, character in enumerate(text) if character == "="]
            if not cuts:
                raise InputError(f"{flag} cannot be {text!r}; give LABEL={value_name}")
            cut = max((at for at in cuts if self.get(text[:at]) is not None), default=cuts[-1])
            label = self.find(flag, text[:cut])
            value = " ".join(text[cut + 1 :].split())
            if not (value and value.isprintable()):
                raise InputError(f"{flag} cannot be {text!r}; give LABEL={value_name}, with printable text after the =")
            if values.setdefault(label, value) != value:
                raise InputError(f"{flag} is given twice for {label!r}")
        return values


def select_methods(sources: Sources, options: ReportOptions) -> Selection:
    """Apply the flags. A method answers to its label, or else to its new label, or else to its name in a CSV file."""
    found = {run.method: run.method for run in sources.runs}  # Each label, as a name for itself.
    csv_names = {run.csv.method: run.method for run in sources.runs if run.csv}
    marked = {run.method: with_restarts(run.method) for run in sources.runs if run.search_frames}
    other_names = csv_names | {new: old for old, new in marked.items()}
    renames = marked | _MethodFinder(other_names | found, found).read_pairs("--rename", options.renames, "NEW")
    finder = _MethodFinder(other_names | {new: old for old, new in renames.items()} | found, found)
    chosen = [finder.find("--method", name) for name in options.methods] or list(found)
    new_labels = {old: renames.get(old, old) for old in chosen}
    for new, olds in group_by(new_labels, lambda old: new_labels[old]).items():
        if len(olds) > 1:
            both = " and ".join(map(repr, olds))
            raise InputError(f"--rename would call {both} alike, {new!r}; different methods need different labels")
    colours = {old: read_colour(text) for old, text in finder.read_pairs("--color", options.colours, "COLOUR").items()}

    def to_new_labels(labels: Mapping[str, str]) -> dict[str, str]:
        """Given names with their old labels, return those of the chosen methods with their new labels."""
        return {name: new_labels[old] for name, old in labels.items() if old in new_labels}

    studies = [ReportedStudy(study.definition, to_new_labels(study.labels)) for study in sources.studies]
    studies = [study for study in studies if study.labels]
    sources = sources._replace(runs=relabel(sources.runs, new_labels), studies=studies)
    methods = list(new_labels.values())
    policies = [run for run in sources.runs if not run.is_search]
    if options.baseline is None:
        baseline = _default_baseline(policies, studies)
    else:
        baseline = _MethodFinder(to_new_labels(finder.labels), methods).find("--baseline", options.baseline)
        if not any(run.method == baseline for run in policies):
            raise InputError(f"--baseline {options.baseline!r} is a search, and no policy is compared with a search")
    return Selection(sources, methods, baseline, {new_labels[old]: colours[old] for old in colours if old in chosen})


def _default_baseline(runs: Sequence[FoundRun], studies: Sequence[ReportedStudy]) -> str:
    """Return a study's baseline, or else the first method with no bonus, noise or restarts, or else the first."""
    methods = [run.method for run in runs]
    named = [labels[study.baseline] for study, labels in studies if study.baseline in labels]
    plain = [run.method for run in runs if run.stored and not (exploration_labels(run.settings) or run.search_frames)]
    candidates = [*(label for label in named if label in methods), *plain, *methods]
    return candidates[0] if candidates else ""
