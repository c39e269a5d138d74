"""`oppo-dist eval` plays the episodes of a stored agent or of a study's, prints their scores and may film the first."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.progress import Progress

from oppo_actors.rollout.evaluation import OnEpisode
from oppo_dist.cli.settings import parse_assignments
from oppo_dist.config.held_out import read_entry
from oppo_dist.config.parsing import with_absolute_paths
from oppo_dist.config.privacy import shareable_setting
from oppo_dist.config.values import read_value
from oppo_dist.errors import InputError, many
from oppo_dist.evaluation.agent import open_agent
from oppo_dist.evaluation.playing import EvaluationRequest, evaluate, on_task, open_held_out
from oppo_dist.evaluation.scores import CONFIDENCE, FORMAT, mean_interval
from oppo_dist.evaluation.studies import StudyEvaluation
from oppo_dist.evaluation.video import Video
from oppo_dist.status.display import format_number
from oppo_dist.store.documents import to_json
from oppo_dist.store.folder import Folder
from oppo_dist.store.study_index import Condition, StudyIndex, StudyRun, is_study

EvaluationRecord = dict[str, Any]
"""One run's evaluation, as `--json` prints it."""


def read_request(
    env: str | None, assignments: list[str], at: str | None, *, episodes: int, seed: int, greedy: bool, trust: bool
) -> EvaluationRequest:
    """Return what the flags ask for. `assignments` are those of `--set`."""
    changes = with_absolute_paths(parse_assignments(assignments, {"env": env}), Path.cwd())
    if "name" in changes:
        raise InputError("name is no key of a task; only an entry of eval_envs has one")
    task_changes = read_entry(changes) if changes else {}
    return EvaluationRequest(episodes, seed, greedy, None if at is None else _budget(at), task_changes, trust)


def print_evaluation(location: str, request: EvaluationRequest, video_path: Path | None, as_json: bool) -> None:
    folder = Folder(location)
    if is_study(folder) and video_path is None:  # For a video, `open_agent` asks for one of the study's runs.
        _print_study(folder, request, as_json)
    else:
        _print_run(folder, request, video_path, as_json)


def _print_run(folder: Folder, request: EvaluationRequest, video_path: Path | None, as_json: bool) -> None:
    agent = open_agent(folder, request.at, request.trust)
    held_out = open_held_out(agent, request.task_changes)
    video = None if video_path is None else Video(video_path, on_task(agent, held_out), request.trust)
    for warning in agent.run.last_summary.get("warnings", ()):
        logging.getLogger(__name__).warning("%s", warning)
    with _progress_bar(request.episodes) as on_episode:
        record, played = evaluate(agent, held_out, request, on_episode, is_filmed=video is not None)
    print(to_json(record) if as_json else "\n".join(_describe(record)), flush=True)
    if video is not None:
        video.write(played[0], request.seed)
        if not as_json:
            print(f"the first episode, which scored {format_number(played[0].score)}, is in {video.path}")


def _print_study(folder: Folder, request: EvaluationRequest, as_json: bool) -> None:
    study = StudyEvaluation(folder, request)
    with _progress_bar(len(study.runs) * request.episodes) as on_episode:
        records = [study.play(run, on_episode) for run in study.runs]
    if as_json:
        print(to_json({"format": FORMAT, "study": str(folder), "runs": records}))
        return
    by_condition: defaultdict[Condition, list[tuple[StudyRun, EvaluationRecord]]] = defaultdict(list)
    for run, record in zip(study.runs, records, strict=True):
        by_condition[study.index.condition_of(run)].append((run, record))
    played = many(request.episodes, "greedy episode" if request.greedy else "episode")
    print(f"mean raw scores, from {played} of each run; the {CONFIDENCE:.0%} intervals are over the seeds")
    for seeds in by_condition.values():
        print(_describe_condition(study.index, seeds))
    if stored := sum(record["stored_in"] is not None for record in records):
        print(f"the held-out scores are stored with {many(stored, 'run')}, and `oppo-dist report` draws them")


@contextmanager
def _progress_bar(episodes: int) -> Iterator[OnEpisode]:
    """Show a bar on a terminal, and yield the function that advances it."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("playing", total=episodes)
        yield lambda _: bar.advance(task)


def _budget(text: str) -> int:
    try:
        return read_value("frames", text)
    except InputError as error:
        raise InputError(f"--at: {error}") from None


def _describe_condition(index: StudyIndex, seeds: list[tuple[StudyRun, EvaluationRecord]]) -> str:
    """Return a line for one method on one task, given the runs of its seeds with their records."""
    run, first = seeds[0]
    point = "".join(f" {key}={shareable_setting(key, value)}" for key, value in run.grid.items())
    played = f"held out, {first['held_out']}" if first["held_out"] else "its own task"
    means = [record["mean"] for _, record in seeds]
    score = format_number(fmean(means))
    if interval := mean_interval(means):
        score += f" ({' to '.join(map(format_number, interval))})"
    return f"{run.method}{point}, trained on {index.title(run)}; {played}: {score}, {many(len(means), 'seed')}"


def _describe(record: EvaluationRecord) -> list[str]:
    """Return the lines that show an evaluation's record to a person."""
    episodes = record["episodes"]
    atari = record["atari"]
    protocol = f" (sticky {atari['sticky']}, cap {atari['max_frames']:,} frames)" if atari else ""
    played = many(len(episodes), "greedy episode" if record["greedy"] else "episode")
    mean = f"mean raw score {format_number(record['mean'])} over {played}"
    if record["interval"]:
        mean += f"; {record['confidence']:.0%} interval {' to '.join(map(format_number, record['interval']))}"
    truncated = sum(episode["truncated"] for episode in episodes)
    wrapped = sum(episode["wrapped"] for episode in episodes)
    details = [f"{name} {format_number(record[name])}" for name in ("median", "min", "max")]
    details.append(f"{truncated} cut at the cap")
    if wrapped:
        details.append(f"{wrapped} in which the game's score counter rolled over")
    if record["rooms"]:
        details.append(f"rooms {record['rooms']}")
    lines = [f"{record['env']}{protocol}, with the weights at {record['frames']:,} frames"]
    if record["held_out"]:
        lines.append(f"held out: {record['held_out']}; the run trained on {record['training_task']}")
    lines += [mean, ", ".join(details)]
    if record["stored_in"]:
        lines.append(f"the scores are stored in {record['stored_in']}")
    return lines
