"""`oppo-dist study` shows a study's progress as one live table on a terminal, and as plain lines in a log."""

import time
from collections import Counter
from collections.abc import Collection

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from oppo_dist.api.config import Config
from oppo_dist.errors import RunFailed, many
from oppo_dist.status.display import failure_lines, number, runs_table, short, study_line
from oppo_dist.status.progress import Progress
from oppo_dist.store.folder import Folder
from oppo_dist.store.study_index import StudyIndex
from oppo_dist.study.definition import PRESETS, preset_names
from oppo_dist.study.game_sets import GAME_SETS
from oppo_dist.study.runs import Study

LINE_SECONDS = 30


def print_presets() -> None:
    for name in preset_names():
        about = (PRESETS / f"{name}.yaml").read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{name:<24}{about}")
    print(f"\nThe presets are study files in {PRESETS}\nNamed sets of games: {', '.join(GAME_SETS)}")


def print_dry_run(study: Study, folder: Folder | None, runs_per_gpu: int | None) -> None:
    from oppo_dist.resources import gpus, machine
    from oppo_dist.resources.reservations import GpuNodes, needs_of
    from oppo_dist.study.survey import survey, try_code_of

    if folder is None:
        try_code_of(study)
    progress = survey(study, folder).progress if folder else {}
    width, left = max(len(run.entry.path) for run in study.runs), Counter[str]()
    needs: dict[str, dict[str, None]] = {label: {} for label in study.index.methods}
    card = gpus.try_gpu() if gpus.count() else None
    cores = max(machine.cores() // max(gpus.count(), 1), 1)
    here = GpuNodes(card.memory_bytes, card.is_exclusive, cores) if card and not card.problem else None
    for run in study.runs:
        entry = run.entry
        now = progress.get(entry.path, Progress("waiting", 0, entry.frames))
        left.update(runs=int(now.state != "done"), frames=now.frames_left)
        state = "" if now.state == "waiting" else f"  {now.state} at {now.frames:,}"
        print(f"{entry.path:<{width}}  {entry.frames:>13,} frames{state}")
        without, with_ = (
            needs_of(run.like, has_gpus, runs_per_gpu, here, may_add_actors=run.may_add_actors)
            for has_gpus in (False, True)
        )
        needs[entry.method][f"{without}" if without == with_ else f"{with_} (with no GPU: {without})"] = None

    print(f"\n{_headline(study.index)}")
    for label, count in Counter(run.entry.method for run in study.runs).items():
        print(f"  {label}: {many(count, 'run')}, each {', or '.join(needs[label])}")
    print(f"left to train: {many(left['runs'], 'run')}, {left['frames']:,} frames")
    memory = machine.memory_bytes() / 1e9
    print(f"this machine has {many(machine.cores(), 'core')}, {many(gpus.count(), 'GPU')} and {memory:.1f} GB")
    if card and card.problem:
        print(card.complaint)


def run_with_table(
    study: Study, folder: Folder, address: str | None, parallel: int | None, runs_per_gpu: int | None, doctor: bool
) -> None:
    from oppo_dist.cli.doctor import print_findings
    from oppo_dist.doctor.request import request_before
    from oppo_dist.study.driver import Packing, run_study

    def before_work(configs: Collection[Config]) -> None:
        if doctor:
            print_findings(request_before(configs, folder, address, is_study=True))

    print(f"{_headline(study.index)}, into {folder}", flush=True)
    display = _StudyDisplay(study.index)
    with display.live:
        progress = run_study(study, folder, Packing(address, parallel, runs_per_gpu), display.show, before_work)
    failures = failure_lines(study.index, progress)
    print("\n".join([study_line(study.index, progress), *failures]), flush=True)
    if any(each.state not in ("done", "failed") for each in progress.values()):
        print("interrupted; the same command resumes the study", flush=True)
        raise KeyboardInterrupt
    if failures:
        raise RunFailed(f"{len(failures):,} of {many(len(progress), 'run')} failed; the same command tries them again")
    print(f"results are in {folder}")


def _headline(index: StudyIndex) -> str:
    counts = {"env": len(index.envs), "method": len(index.methods), "seed": len(index.seeds)}
    parts = [many(count, noun) for noun, count in counts.items()]
    parts += ["grid"] if any(method.grid for method in index.methods.values()) else []
    total = sum(run.frames for run in index.runs)
    return f"{index.name}: {' × '.join(parts)} = {many(len(index.runs), 'run')}, {short(total)} frames"


class _StudyDisplay:
    def __init__(self, index: StudyIndex) -> None:
        self._index, self._console = index, Console()
        self.live = Live(console=self._console, auto_refresh=False, transient=True)
        self._states: dict[str, str] = {}
        self._printed = time.monotonic()

    def show(self, progress: dict[str, Progress]) -> None:
        self._print_changes(progress)
        if self._console.is_terminal:
            under_way = [run for run in self._index.runs if progress[run.path].is_live]
            shown = under_way[: max(self._console.height - 8, 1)]
            more = [Text(f"and {len(under_way) - len(shown):,} more")] if len(shown) < len(under_way) else []
            line = Text(study_line(self._index, progress))
            self.live.update(Group(runs_table(shown, progress), *more, line), refresh=True)
        elif time.monotonic() - self._printed >= LINE_SECONDS:
            self._printed = time.monotonic()
            print(study_line(self._index, progress), flush=True)

    def _print_changes(self, progress: dict[str, Progress]) -> None:
        for path, each in progress.items():
            before, self._states[path] = self._states.get(path, each.state), each.state
            is_news = each.state == "failed" or (each.state != "starting" and not self._console.is_terminal)
            if each.state != before and is_news:
                score = "" if each.score is None or each.state != "done" else f", score {number(each.score)}"
                print(f"{path}: {each.state} at {each.frames:,} frames{score}", flush=True)
