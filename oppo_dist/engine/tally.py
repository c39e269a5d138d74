"""A run's totals and score, and the rows that each round adds to its tables. Nothing here writes."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from oppo_actors.envs.measures import episode_columns, ids_name, places_among
from oppo_actors.rollout.group import Episode
from oppo_dist.engine.finished_round import FinishedRound
from oppo_dist.engine.info_columns import InfoColumns
from oppo_dist.engine.plan import Plan
from oppo_dist.store.tables import EPISODES, PLACE_METRICS, from_true_resets
from oppo_dist.store.totals import SCORE_WINDOW, RecentScores, Totals


@dataclass(frozen=True)
class RoundRows:
    """What one round adds to the tables."""

    metrics: dict[str, float]
    """Its row of the metrics table."""
    scalars: dict[str, float]
    """That row without its counters, for TensorBoard."""
    episodes: list[dict[str, Any]]
    """Its rows of the episode table, each with one more key: `step`, the episode's last step within the round."""


class RunTally:
    """Counts a run's rounds on from `totals`. `episodes` is the episode table up to that point."""

    def __init__(self, plan: Plan, totals: Totals, episodes: pa.Table) -> None:
        config = plan.config
        self.totals = copy.deepcopy(totals)
        self.scores = RecentScores(config.experiment.num_envs)
        scored = from_true_resets(episodes)
        self.scores.add(zip(scored["env"].to_numpy().tolist(), scored["score"].to_numpy().tolist(), strict=True))
        self._plan = plan
        self._measures = config.envs.measures
        self._places = places_among(self._measures)
        self._info_columns = InfoColumns(config.placement.log_info, episodes)

    def add(self, round_: FinishedRound, seconds: float) -> RoundRows:
        """Count a round that took `seconds`, and return its rows."""
        totals = self.totals
        if totals.first_reward_frames is None and round_.first_rewarded_step is not None:
            totals.first_reward_frames = self._frames_after(round_.first_rewarded_step)
        episodes = [self._episode_row(episode) for episode in round_.episodes]
        scored = [episode for episode in round_.episodes if not episode.is_restarted]

        totals.rounds += 1
        totals.steps += self._plan.config.experiment.steps_per_round
        totals.frames += self._plan.frames_per_round
        totals.updates += round_.updates
        totals.episodes += len(episodes)
        totals.restarted_episodes += len(episodes) - len(scored)
        totals.seconds += seconds
        totals.latest = {name: None if math.isnan(value) else value for name, value in round_.summary.items()}
        totals.recent_scores = (totals.recent_scores + [episode.score for episode in scored])[-SCORE_WINDOW:]
        self.scores.add((episode.env, episode.score) for episode in scored)
        for name, place in self._places.items():
            totals.add_places(ids_name(place), round_.places[name])

        scalars = {
            "score": self.scores.mean,
            "score_last_100": totals.score_last_100,
            "frames_per_second": self._plan.frames_per_round / seconds,
            **self._place_counts(),
            **round_.metrics,
        }
        metrics = {"round": totals.rounds - 1, **self._counters(), **scalars}
        return RoundRows(metrics, scalars, episodes)

    def summary_fields(self) -> dict[str, Any]:
        totals = self.totals
        return {
            **self._counters(),
            "rounds": totals.rounds,
            "restarted_episodes": totals.restarted_episodes,
            "budget_frames": self._plan.budget_frames,
            "score": self.scores.mean if self.scores.episodes else None,
            "score_episodes": self.scores.episodes,
            "score_last_100": totals.score_last_100 if totals.recent_scores else None,
            **dict.fromkeys(PLACE_METRICS),
            **self._place_counts(),
            **totals.latest,
            "first_reward_frames": totals.first_reward_frames,
            "frames_per_second": totals.frames_per_second if totals.seconds else None,
            "seconds": totals.seconds,
        }

    def close(self) -> None:
        self._info_columns.close()

    def _frames_after(self, step: int) -> int:
        """Return the run's frames once all environments have taken this step of the round that is being added."""
        config = self._plan.config
        return self.totals.frames + (step + 1) * config.experiment.num_envs * config.envs.info.frames_per_step

    def _episode_row(self, episode: Episode) -> dict[str, Any]:
        """Return an episode's row. A column of the table that the family does not measure is None."""
        row: dict[str, Any] = dict.fromkeys(EPISODES.names)
        row |= {
            "step": episode.step,
            "frames": self._frames_after(episode.step),
            "env": episode.env,
            "score": episode.score,
            "length": episode.length,
            "truncated": episode.truncated,
            "wrapped": episode.wrapped,
            "restarted": episode.is_restarted,
            "restart_step": episode.restart_step,
        }
        row |= episode_columns(self._measures, episode.measures)
        return row | self._info_columns.row(episode.info)

    def _counters(self) -> dict[str, int]:
        totals = self.totals
        return {"frames": totals.frames, "steps": totals.steps, "updates": totals.updates, "episodes": totals.episodes}

    def _place_counts(self) -> dict[str, int]:
        """Return how many distinct places the run has reached, for each `Place` that the family declares."""
        return {name: len(self.totals.place_ids.get(ids_name(place), ())) for name, place in self._places.items()}
