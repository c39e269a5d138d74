"""`oppo-dist train`: what a run is about to do, and its progress as a bar on a terminal or as plain lines in a log."""

import math
import sys
import time
from contextlib import closing
from datetime import timedelta

from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from oppo_dist.api.config import Config
from oppo_dist.api.train import run_to_end
from oppo_dist.cli.doctor import print_findings
from oppo_dist.config.resolve import Resolved
from oppo_dist.doctor.request import request_before
from oppo_dist.engine.launch import Launch
from oppo_dist.engine.listener import RunListener
from oppo_dist.engine.plan import Plan
from oppo_dist.engine.round_result import RoundResult
from oppo_dist.engine.start.code_checks import try_users_code
from oppo_dist.engine.start.default_folder import run_folder
from oppo_dist.engine.start.placing import choose_placement_here
from oppo_dist.engine.start.planning import plan_without_lock
from oppo_dist.errors import many
from oppo_dist.resources.archives import archive_bytes
from oppo_dist.resources.estimates import disk_bytes, replay_size
from oppo_dist.resources.resolved_placement import ResolvedPlacement
from oppo_dist.status.display import describe_outcome, format_number
from oppo_dist.status.progress import progress_of_run
from oppo_dist.store.config_file import settings_yaml
from oppo_dist.store.reader import read_run
from oppo_dist.store.record import Parent, SourceSearch
from oppo_learners.encoders.registry import network_spec

LINE_SECONDS = 10  # Without a terminal, the time between two lines of progress.
RATE_SMOOTHING = 0.2  # The newest round's weight in the running mean of a round's time.


def print_dry_run(config: Config, out: str | None) -> None:
    """Print the `config.yaml` that the run would write and, as comments, what it would do and need."""
    resolved = config.resolved
    plan = plan_without_lock(resolved, run_folder(resolved, out))
    placement = choose_placement_here(plan.config, plan.last_setup)
    env_check = try_users_code(plan.config, is_new=plan.checkpoint is None)
    launch = Launch(plan, placement, env_check)

    print(settings_yaml(resolved.portable(launch.stored_settings), resolved.pinned), end="")
    lines = _describe(launch)
    lines += [f"warning: {warning}" for warning in (*env_check.warnings, *plan.warnings)]
    lines += placement.warnings
    lines += _describe_needs(launch)
    for line in lines:
        print(f"# {line}")


def train_with_progress(config: Config, out: str | None, doctor: bool) -> None:
    folder = run_folder(config.resolved, out)
    display = _RunDisplay(config, doctor)
    try:
        with closing(display):
            run_to_end(config.resolved, folder, display)
    except KeyboardInterrupt:
        saved = f"a checkpoint at {display.saved_frames:,} frames" if display.saved_frames else "nothing to save"
        if display.is_accepted:
            print(f"interrupted, with {saved}; the same command resumes the run", flush=True)
        raise
    end = read_run(folder, lambda run: progress_of_run(run, config.resolved.frames, was_locked=False))
    print(f"done: {end.frames:,} frames, {describe_outcome(end)}")
    print(f"results are in {folder}")


def _describe(launch: Launch) -> list[str]:
    """Return the lines that say what the run will train, where, and from what."""
    plan = launch.plan
    config = plan.config
    experiment = config.experiment
    bonus = f" with {config.label('bonus.name')}" if experiment.bonus.is_on else ""
    normalised = ", normalised" if experiment.normalize_observations else ""
    lines = [
        f"{config.label('algo')}{bonus} on {config.label('env')}, seed {experiment.seed}: "
        f"{plan.budget_frames:,} frames in {many(plan.rounds, 'round')}, into {plan.folder}",
    ]
    if config.algorithm.is_search:
        lines += [*config.envs.protocol_lines(), *_describe_search(config), _describe_actors(launch.placement)]
    else:
        lines += [f"observations: {config.envs.reading}{normalised}", *config.envs.protocol_lines()]
        lines += [_describe_network(config), _describe_placement(launch.placement)]
    if replay_bytes := replay_size(config).bytes:
        lines.append(f"the replay will grow to {replay_bytes / 1e9:.2f} GB")
    if experiment.levels:
        lines.append(f"levels: every episode begins from one of {many(len(config.envs.levels), 'fixed seed')}")
    if config.held_out:
        lines.append(f"also evaluated on: {'; '.join(each.describe() for each in config.held_out)}")
    if trackers := config.placement.loggers:
        lines.append(f"the metrics go to {' and '.join(trackers)} at each checkpoint")
    if plan.parent:
        lines += _describe_parent(plan.parent, config)
    if plan.search:
        lines.append(_describe_restarts(plan.search, config))
    if plan.checkpoint:
        verb = "resuming from" if plan.has_rounds_left else "already trained to"
        lines.append(f"{verb} {plan.frames_done:,} frames")
    return lines


def _describe_network(config: Resolved) -> str:
    settings = config.settings
    width = f" of width {settings['mlp_width']}" if "mlp_width" in settings else ""
    core = f", then a {settings['rnn']} of width {settings['rnn_width']}" if "rnn_width" in settings else ""
    return f"network {config.label('network')}{width} ({network_spec(config.experiment.network).summary}){core}"


def _describe_search(config: Resolved) -> list[str]:
    fitted = ", fitted as the search goes" if config.settings.get("go_explore.dynamic") else ""
    return [
        f"a search from one reset, with no policy; cells: {config.label('cells')}{fitted}",
        f"the archive is expected to stay under {math.ceil(archive_bytes(config) / 1e6):,} MB",
    ]


def _describe_actors(placement: ResolvedPlacement) -> str:
    return "one process" if placement.runtime == "inline" else f"{many(placement.actors, 'env actor')} on Ray"


def _describe_placement(placement: ResolvedPlacement) -> str:
    actors = _describe_actors(placement)
    device = f"cuda ({placement.gpu})" if placement.device == "cuda" and placement.gpu else placement.device
    precision = "bf16 if the card has it" if placement.precision == "auto" else placement.precision
    threads = many(placement.learner_threads, "thread")
    return f"{actors}; {many(placement.learners, 'learner')} on {device}, {precision}, {threads}"


def _describe_parent(parent: Parent, config: Resolved) -> list[str]:
    not_carried = [f"{part} ({reason})" for part, reason in parent.not_carried.items()]
    not_carried.append("optimiser")
    if replay_size(config).bytes:
        not_carried.append("replay")
    not_carried.append("schedules")
    return [
        f"from {config.settings['start_from']} at {parent.frames:,} frames, weights {parent.weights_sha256[:12]}",
        f"carried over: {', '.join(parent.carried)}",
        f"not carried over: {', '.join(not_carried)}",
    ]


def _describe_restarts(search: SourceSearch, config: Resolved) -> str:
    experiment = config.experiment
    where = "backward along the best path" if experiment.restart_order == "backward" else "across the archive"
    return (
        f"restarts: {100 * experiment.restart_share:g}% of episodes begin {where} of "
        f"{config.settings['restart_from']}, a search of {search.frames:,} frames, and enter no score"
    )


def _describe_needs(launch: Launch) -> list[str]:
    placement = launch.placement
    gpus = placement.learners if placement.device == "cuda" else int(placement.bonus_device == "cuda")
    where = "on the driver's node" if placement.cluster else "in all"
    lines = ["its devices are chosen again when the cluster has said what it has"] if placement.cluster else []
    return [
        *lines,
        f"asks for {many(placement.actors, 'core')} for acting and {many(gpus, 'GPU')}",
        f"about {placement.memory_bytes / 1e9:.1f} GB of memory {where}",
        f"about {disk_bytes(launch.plan.config, launch.plan.rounds) / 1e9:.2f} GB of disk",
    ]


class _RunDisplay(RunListener):
    """Prints a run's start and progress. With `doctor`, it has the machine checked before any worker starts."""

    def __init__(self, config: Config, doctor: bool) -> None:
        self.is_accepted = False
        self.saved_frames = 0
        self._config = config
        self._doctor = doctor
        self._frames_per_round = config.resolved.experiment.steps_per_round * config.resolved.envs.info.frames_per_step
        self._budget_frames = config.resolved.frames  # The plan rounds it up.
        text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
        self._bar = Progress(BarColumn(bar_width=12), text, disable=not sys.stdout.isatty(), refresh_per_second=2)
        self._task = self._bar.add_task("starting the workers", total=None)
        self._printed_at = -math.inf
        self._round_seconds: float | None = None
        self._evaluation_score: float | None = None

    def accepted(self, plan: Plan) -> None:
        self.is_accepted = True
        self.saved_frames = plan.frames_done
        self._budget_frames = plan.budget_frames
        if self._doctor and plan.has_rounds_left:
            address = plan.config.placement.address
            print_findings(request_before([self._config], plan.folder, address, is_study=False))
        self._bar.start()

    def placed(self, launch: Launch) -> None:
        print("\n".join(_describe(launch)), flush=True)

    def warming_up(self, steps: int) -> None:
        total = self._config.resolved.experiment.bonus.warmup_steps
        self._show(steps, total, f"warm-up: {steps:,}/{total:,} steps per environment, outside the budget")

    def round_finished(self, result: RoundResult) -> bool:
        metrics = result.metrics
        round_seconds = self._smoothed_round_seconds(self._frames_per_round / metrics["frames_per_second"])
        rounds_left = (self._budget_frames - result.frames) / self._frames_per_round
        self._evaluation_score = metrics.get("eval_score", self._evaluation_score)
        parts = [
            f"{result.frames:,}/{self._budget_frames:,} frames",
            f"{self._frames_per_round / round_seconds:,.0f} frames/s",
        ]
        if "best_score" in metrics:
            parts += [f"best path {format_number(metrics['best_score'])}", f"cells {metrics['archive_cells']:,}"]
        else:
            parts.append(f"score {format_number(result.score)}")
        if self._evaluation_score is not None:
            parts.append(f"evaluation {format_number(self._evaluation_score)}")
        if "novelty_mean" in metrics:
            parts.append(f"novelty {format_number(metrics['novelty_mean'])}")
        if "rooms" in metrics:
            parts.append(f"rooms {metrics['rooms']}")
        parts.append(f"{timedelta(seconds=round(rounds_left * round_seconds))} left")
        self._show(result.frames, self._budget_frames, "  ".join(parts))
        return False

    def saved(self, frames: int) -> None:
        self.saved_frames = frames

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _smoothed_round_seconds(self, seconds: float) -> float:
        if self._round_seconds is None:
            self._round_seconds = seconds
            self._printed_at = -math.inf  # The first round gets a line, however soon after the warm-up's it ends.
        self._round_seconds += RATE_SMOOTHING * (seconds - self._round_seconds)
        return self._round_seconds

    def _show(self, done: int, total: int, text: str) -> None:
        self._bar.update(self._task, completed=done, total=total, description=text)
        is_line_due = done == total or time.monotonic() - self._printed_at >= LINE_SECONDS
        if self._bar.disable and is_line_due:
            self._printed_at = time.monotonic()
            print(text, flush=True)
