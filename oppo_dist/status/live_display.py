"""Showing a study's progress while it runs: as one live table on a terminal, and as plain lines in a log."""

import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from oppo_dist.status.display import describe_search, format_number, runs_table, study_progress_line
from oppo_dist.status.progress import Progress, State
from oppo_dist.store.study_index import StudyIndex

SUMMARY_SECONDS = 30
"""How often a log gets a line that sums up the study."""
_SPARE_LINES = 8
"""How many of the terminal's lines are not given to rows of the table."""


class LiveStudyDisplay:
    """Call `show` with each new progress, inside `with display.live`."""

    def __init__(self) -> None:
        self._console = Console()
        self.live = Live(console=self._console, auto_refresh=False, transient=True)
        self._last_states: dict[str, State] = {}
        self._summary_printed_at = time.monotonic()

    def show(self, index: StudyIndex, progress: dict[str, Progress]) -> None:
        self._print_state_changes(progress)
        if self._console.is_terminal:
            self.live.update(self._table_of_live_runs(index, progress), refresh=True)
        elif time.monotonic() - self._summary_printed_at >= SUMMARY_SECONDS:
            self._summary_printed_at = time.monotonic()
            print(study_progress_line(index, progress), flush=True)

    def _table_of_live_runs(self, index: StudyIndex, progress: dict[str, Progress]) -> Group:
        live_runs = [run for run in index.runs if progress[run.path].is_live]
        max_rows = max(self._console.height - _SPARE_LINES, 1)
        parts: list[RenderableType] = [runs_table(index, live_runs[:max_rows], progress)]
        if len(live_runs) > max_rows:
            parts.append(Text(f"and {len(live_runs) - max_rows:,} more"))
        parts.append(Text(study_progress_line(index, progress)))
        return Group(*parts)

    def _print_state_changes(self, progress: dict[str, Progress]) -> None:
        for path, run in progress.items():
            last_state = self._last_states.get(path, run.state)
            self._last_states[path] = run.state
            if run.state != last_state and self._gets_a_line(run.state):
                line = f"{path}: {run.state} at {run.frames:,} frames"
                if run.state == "done" and run.score is not None:
                    line += f", score {format_number(run.score)}"
                elif run.state == "done" and run.search:
                    line += f", {describe_search(run.search)}"
                print(line, flush=True)

    def _gets_a_line(self, state: State) -> bool:
        """Return whether to print a change to this state. A terminal has the table for everything but failures."""
        if self._console.is_terminal:
            return state == "failed"
        return state != "starting"
