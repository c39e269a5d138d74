"""The published scores that ship with the package, and the tasks on which they hold. `data/README.md` credits them."""

import csv
from functools import cache
from importlib.resources import files

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.fields import Flat
from oppo_dist.config.references import stored_files
from oppo_dist.report.achievements import SCORE_BUDGET
from oppo_dist.report.runs import agent_label
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.study.game_sets import GAME_SETS

AGENTS = {
    "epsilon-greedy": "ε-greedy",
    "rnd": "RND",
    "cts": "CTS",
    "pixelcnn": "PixelCNN",
    "icm": "ICM",
    "noisy-nets": "NoisyNets",
}
"""Taïga et al.'s agents, all of them Rainbow, with their names in the paper."""
_AGENT_BY_LABEL = {
    "Rainbow": "epsilon-greedy",
    "Rainbow + noisy nets": "noisy-nets",
    **{f"Rainbow + {title}": name for name, title in BUILT_IN_BONUSES.items() if name in AGENTS},
}

PROTOCOL: Flat = {
    "atari.protocol": "dopamine",
    "atari.sticky": 0.25,
    "atari.max_frames": 108_000,
    "atari.full_action_space": False,
}
"""Taïga et al.'s protocol, which is the default one."""
_USUAL_CHANGES: Flat = {"atari.protocol": "rnd", "atari.sticky": 0.0, "atari.full_action_space": True}
"""The changes to a game under which the field still normalises by the human scores. Any other makes them invalid."""
CREDIT = 'tables 2 to 5 of "On Bonus-Based Exploration Methods in the Arcade Learning Environment" (2020)'
HUMAN_CREDIT = "Wang et al. 2016, as Dopamine lists them, measured with no-op starts and without sticky actions"

_ACHIEVEMENT_SCORES = {"crafter": {"PPO": 4.6, "Rainbow": 4.3, "RND, without rewards": 2.0, "random play": 1.6}}
"""By environment, the official scores that were published with it."""
ACHIEVEMENT_CREDIT = 'Hafner, "Benchmarking the Spectrum of Agent Capabilities" (2022)'


@cache
def published_scores() -> dict[tuple[str, str, int], float]:
    """Return Taïga et al.'s scores by game, agent and frames."""
    return {(row["game"], row["method"], int(row["frames"])): float(row["score"]) for row in _rows("taiga2020_scores")}


@cache
def random_and_human() -> dict[str, tuple[float, float]]:
    """Return the scores of random play and of a human, by game."""
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in _rows("human_random_scores")}


def published_score(task: ReportedTask, agent: str, frames: int) -> float | None:
    """Return a published agent's score, if it was measured on this very task."""
    return None if is_changed_game(task) else published_scores().get((task.env, agent, frames))


def published_achievement_scores(task: ReportedTask, frames: int) -> dict[str, float]:
    """Return the published agents' official scores, if they were measured on this very task and budget."""
    return _ACHIEVEMENT_SCORES.get(task.env, {}) if frames == SCORE_BUDGET and not task.definition.changed else {}


def is_changed_game(task: ReportedTask) -> bool:
    """Return whether Taïga et al. played this game, but under another protocol or without the task's changes."""
    return task.env in GAME_SETS["atari-60"] and bool(task.definition.changed)


def human_range(task: ReportedTask) -> tuple[float, float] | None:
    """Return the game's random and human scores, unless the task changes more than the usual protocols do."""
    is_usual = _USUAL_CHANGES | task.definition.changed == _USUAL_CHANGES
    return random_and_human().get(task.env) if is_usual else None


def published_agent(settings: Flat) -> str | None:
    """Return the published agent with a run's learner and exploration. A run that uses a user's file has none."""
    return None if stored_files(settings) else _AGENT_BY_LABEL.get(agent_label(settings))


def _rows(name: str) -> csv.DictReader:
    return csv.DictReader(files("oppo_dist.report").joinpath(f"data/{name}.csv").read_text("utf-8").splitlines())
