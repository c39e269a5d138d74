"""Telling which curves are one run, and which are seeds, where neither the files nor the flags give a seed.

Each curve is a seed of its own, except for the monitor files that Stable-Baselines3 writes for the environments of one
run. Taken for seeds, those would each have a fraction of the run's steps.
"""

import itertools
import re
from collections.abc import Collection, Sequence

from oppo_dist.errors import InputError
from oppo_dist.report.csv_files.formats import MONITOR
from oppo_dist.report.csv_files.series import Series
from oppo_dist.report.runs import group_by
from oppo_dist.report.wording import listing

_RANKED_MONITOR = re.compile(r"\d+\.monitor\.csv")  # As `make_vec_env` names them.
_GIVE_SEEDS = "give each file its seed with --csv-seed FILE=N"


def by_seed(curves: Sequence[Series]) -> dict[int, list[Series]]:
    """Group the curves of one method in one task into runs. One without a seed gets the lowest that is free."""
    runs = group_by((each for each in curves if each.seed is not None), lambda each: each.seed or 0)
    # The bootstrap draws runs by their place, so the order of the command's arguments must not change the numbers.
    unseeded = sorted((each for each in curves if each.seed is None), key=lambda each: _natural_order(str(each)))
    _check_distinct_runs(unseeded)
    groups = [[each] for each in unseeded if each.file.format is not MONITOR]
    monitors = (each for each in unseeded if each.file.format is MONITOR)
    for of_folder in group_by(monitors, lambda each: each.path.parent).values():
        groups += _monitor_runs(of_folder)
    free = (seed for seed in itertools.count() if seed not in runs)
    return runs | dict(zip(free, groups, strict=False))


def check_one_run(monitors: Sequence[Series]) -> None:
    """Refuse to take these files for the environments of one run, unless they lie together and ran together."""
    are_monitors = all(each.file.format is MONITOR for each in monitors)
    if not (are_monitors and len({each.path.parent for each in monitors}) == 1 and _ran_together(monitors)):
        raise InputError(
            f"{listing(monitors, 4)} have one method, task and seed, but are not monitor files in one folder that "
            f"were written at the same time; {_GIVE_SEEDS}"
        )


def _monitor_runs(monitors: Sequence[Series]) -> list[list[Series]]:
    """Return the runs among the monitor files of one folder."""
    folder = monitors[0].path.parent
    names = {each.path.name for each in monitors}
    are_ranked = all(map(_RANKED_MONITOR.fullmatch, names))
    if are_ranked and _ran_together(monitors):
        others = sorted(path.name for path in folder.iterdir() if _RANKED_MONITOR.fullmatch(path.name))
        if others := [name for name in others if name not in names]:
            raise InputError(
                f"{folder} also has {listing(others, 4)}. If those are other environments of the same run, name them "
                f"too, or its steps are undercounted. If not, {_GIVE_SEEDS}"
            )
        return [list(monitors)]
    if any(map(_ran_together, itertools.combinations(monitors, 2))):
        raise InputError(
            f"{listing(monitors, 4)} were written at the same time, and could be seeds or the environments of one "
            f"run; {_GIVE_SEEDS}. Files with the same seed are one run"
        )
    return [[each] for each in monitors]


def _ran_together(monitors: Collection[Series]) -> bool:
    clocks = [each.clock for each in monitors if each.clock]
    return max(began for began, _ in clocks) <= min(ended for _, ended in clocks)


def _check_distinct_runs(curves: Sequence[Series]) -> None:
    """Refuse curves that may be one run twice, such as its monitor file and its progress file."""
    by_format = group_by(curves, lambda each: each.file.format.title)
    if len(by_format) > 1:
        firsts = " and ".join(str(of_format[0]) for of_format in by_format.values())
        raise InputError(f"{firsts} are files of different kinds for one method, and may be of one run; {_GIVE_SEEDS}")
    for same in group_by(curves, lambda each: each.file.text).values():
        if len(paths := dict.fromkeys(each.path for each in same)) > 1:
            raise InputError(f"{listing(paths, 4)} are copies of one file, and not seeds; name only one of them")


def _natural_order(text: str) -> list[str | int]:
    """Return a key by which `seed2` comes before `seed10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
