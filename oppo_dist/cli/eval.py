"""`oppo-dist eval` plays the episodes of a stored agent or of a study's, prints their scores and may film the first.

For a search, it replays the best path.
"""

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
from oppo_dist.evaluation.agent import StoredAgent, open_agent
from oppo_dist.evaluation.best_path import PathVideo, replay_best_path
from oppo_dist.evaluation.playing import EvaluationRequest, evaluate, on_task, open_held_out
from oppo_dist.evaluation.scores import CONFIDENCE, FORMAT, mean_interval
from oppo_dist.evaluation.studies import StudyEvaluation
from oppo_dist.evaluation.video import Video
from oppo_dist.status.display import format_number
from oppo_dist.store.documents import to_json
from oppo_dist.store.folder import Folder
from oppo_dist.store.search import is_search
from oppo_dist.store.study_index import Condition, StudyIndex, StudyRun, is_study

EvaluationRecord = dict[str, Any]
"""One run's evaluation, as `--json` prints it."""
_Seeds = list[tuple[StudyRun, EvaluationRecord]]
"""The runs of one method on one task, with their records."""

DEFAULT_EPISODES = 32


def read_request(
    env: str | None,
    assignments: list[str],
    at: str | None,
    *,
    episodes: int | None,
    seed: int | None,
    greedy: bool,
    trust: bool,
) -> EvaluationRequest:
    """Return what the flags ask for. `assignments` are those of `--set`, and None means that a flag was not given."""
    changes = with_absolute_paths(parse_assignments(assignments, {"env": env}), Path.cwd())
    if "name" in changes:
        raise InputError("name is no key of a task; only an entry of eval_envs has one")
    is_given = {
        "--env": env is not None,
        "--set": bool(assignments),
        "--episodes": episodes is not None,
        "--seed": seed is not None,
        "--greedy": greedy,
    }
    return EvaluationRequest(
        episodes=episodes or DEFAULT_EPISODES,
        seed=seed or 0,
        greedy=greedy,
        at=None if at is None else _budget(at),
        task_changes=read_entry(changes) if changes else {},
        trust=trust,
        policy_flags=[flag for flag in is_given if is_given[flag]],
    )


def print_evaluation(location: str, request: EvaluationRequest, video_path: Path | None, as_json: bool) -> None:
    folder = Folder(location)
    if is_study(folder) and video_path is None:  # For a video, `open_agent` asks for one of the study's runs.
        _print_study(folder, request, as_json)
        return
    agent = open_agent(folder, request.at, request.trust)
    print_run = _print_search if is_search(agent.run) else _print_policy
    print_run(agent, request, video_path, as_json)


def _print_policy(agent: StoredAgent, request: EvaluationRequest, video_path: Path | None, as_json: bool) -> None:
    held_out = open_held_out(agent, request.task_changes)
    video = None if video_path is None else Video(video_path, on_task(agent, held_out), request.trust)
    _repeat_warnings(agent)
    with _progress_bar(request.episodes) as on_episode:
        record, played = evaluate(agent, held_out, request, on_episode, is_filmed=video is not None)
    print(to_json(record) if as_json else "\n".join(_describe(record)), flush=True)
    if video is not None:
        video.write(played[0], request.seed)
        if not as_json:
            print(f"the first episode, which scored {format_number(played[0].score)}, is in {video.path}")


def _print_search(search: StoredAgent, request: EvaluationRequest, video_path: Path | None, as_json: bool) -> None:
    request.check_suits_search(search.run.folder)
    video = None if video_path is None else PathVideo(video_path, search)
    _repeat_warnings(search)
    record = replay_best_path(search)
    if record["best_score"] is None:
        raise InputError(f"{search.run.folder} had no best path yet at {search.frames:,} frames; search for longer")
    print(to_json(record) if as_json else "\n".join(_describe_path(record)), flush=True)
    if video is not None:
        video.write()
        if not as_json:
            print(f"the path is in {video.path}")


def _repeat_warnings(agent: StoredAgent) -> None:
    for warning in agent.run.last_summary.get("warnings", ()):
        logging.getLogger(__name__).warning("%s", warning)


def _print_study(folder: Folder, request: EvaluationRequest, as_json: bool) -> None:
    study = StudyEvaluation(folder, request)
    with _progress_bar(len(study.runs) * request.episodes) as on_episode:
        records = [study.play(run, on_episode) for run in study.runs]
    paths = [study.replay(run) for run in study.searches]
    if as_json:
        print(to_json({"format": FORMAT, "study": str(folder), "runs": records, "searches": paths}))
        return
    if records:
        played = many(request.episodes, "greedy episode" if request.greedy else "episode")
        print(f"mean raw scores, from {played} of each run; the {CONFIDENCE:.0%} intervals are over the seeds")
    for seeds in _by_condition(study.index, study.runs, records):
        print(_describe_condition(study.index, seeds))
    if stored := sum(record["stored_in"] is not None for record in records):
        print(f"the held-out scores are stored with {many(stored, 'run')}, and `oppo-dist report` draws them")
    if paths:
        print("searches: the raw scores of their best paths, replayed from a true reset. They are no policies' scores")
    for seeds in _by_condition(study.index, study.searches, paths):
        print(_describe_searches(study.index, seeds))


def _by_condition(index: StudyIndex, runs: list[StudyRun], records: list[EvaluationRecord]) -> list[_Seeds]:
    by_condition: defaultdict[Condition, _Seeds] = defaultdict(list)
    for run, record in zip(runs, records, strict=True):
        by_condition[index.condition_of(run)].append((run, record))
    return list(by_condition.values())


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


def _describe_condition(index: StudyIndex, seeds: _Seeds) -> str:
    """Return a line for one method on one task."""
    run, first = seeds[0]
    trained = "trained with restarts" if first["search_frames"] else "trained"
    played = f"held out, {first['held_out']}" if first["held_out"] else "its own task"
    scores = _over_seeds([record["mean"] for _, record in seeds])
    return f"{_method_and_point(run)}, {trained} on {index.title(run)}; {played}: {scores}"


def _describe_searches(index: StudyIndex, seeds: _Seeds) -> str:
    """Return a line for one kind of search on one task."""
    run, _ = seeds[0]
    scores = [record["best_score"] for _, record in seeds if record["best_score"] is not None]
    parts = [_over_seeds(scores)] if scores else []
    if len(scores) < len(seeds):
        parts.append(f"no path yet in {many(len(seeds) - len(scores), 'seed')}")
    return f"{_method_and_point(run)}, a search of {index.title(run)}: {'; '.join(parts)}"


def _method_and_point(run: StudyRun) -> str:
    return run.method + "".join(f" {key}={shareable_setting(key, value)}" for key, value in run.grid.items())


def _over_seeds(scores: list[float]) -> str:
    text = format_number(fmean(scores))
    if interval := mean_interval(scores):
        text += f" ({' to '.join(map(format_number, interval))})"
    return f"{text}, {many(len(scores), 'seed')}"


def _env_and_protocol(record: EvaluationRecord) -> str:
    atari = record["atari"]
    return record["env"] + (f" (sticky {atari['sticky']}, cap {atari['max_frames']:,} frames)" if atari else "")


def _describe_path(record: EvaluationRecord) -> list[str]:
    """Return the lines that show the record of a search's best path to a person."""
    details = [f"raw score {format_number(record['best_score'])} in {many(record['best_length'], 'step')}"]
    if record["rooms"]:
        details.append(f"through {many(record['rooms'], 'room')}")
    if not record["best_length"]:
        details.append("since no replayed path scores more than the reset")
    else:
        details.append("to the episode's end" if record["ends_episode"] else "with the episode unfinished")
    return [
        f"{_env_and_protocol(record)}, searched for {record['frames']:,} frames",
        f"the best path, replayed from a true reset: {', '.join(details)}",
        "this is one fixed list of actions that a search found, and no policy's score",
    ]


def _describe(record: EvaluationRecord) -> list[str]:
    """Return the lines that show an evaluation's record to a person."""
    episodes = record["episodes"]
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
    lines = [f"{_env_and_protocol(record)}, with the weights at {record['frames']:,} frames"]
    if record["search_frames"]:
        lines.append(f"trained with restarts, from a search of another {record['search_frames']:,} frames")
    if record["held_out"]:
        lines.append(f"held out: {record['held_out']}; the run trained on {record['training_task']}")
    lines += [mean, ", ".join(details)]
    if record["stored_in"]:
        lines.append(f"the scores are stored in {record['stored_in']}")
    return lines
