"""One evaluation of a stored agent, on its own task or on a held-out one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from oppo_actors.errors import BrokenRule
from oppo_actors.fields import Flat
from oppo_actors.rollout.evaluation import OnEpisode, PlayedEpisode, play_episodes
from oppo_dist.config.held_out import HeldOutTask, TrainingTask, entry_with_wrappers, held_out_task
from oppo_dist.config.references import with_texts
from oppo_dist.config.task import WRAPPERS
from oppo_dist.errors import InputError
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.evaluation.scores import evaluation_record
from oppo_dist.store.checkpoints import weights_sha256
from oppo_dist.store.folder import Folder
from oppo_dist.store.held_out import EvaluationFile, write_evaluation
from oppo_dist.user_code import exit_is_failure

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationRequest:
    """What `oppo-dist eval` is asked to play."""

    episodes: int
    seed: int
    greedy: bool
    at: int | None  # The budget of kept weights, or None for the newest checkpoint's.
    task_changes: Flat  # From `read_entry`, or empty for the run's own task.
    trust: bool
    policy_flags: Sequence[str] = ()  # The flags that were given and that only a policy can follow.

    def check_suits_search(self, folder: Folder) -> None:
        """Raise `InputError` for flags that would have no effect, given that `folder` holds only searches."""
        if self.policy_flags:
            raise InputError(
                f"{' and '.join(self.policy_flags)} cannot be used with {folder}: a search has no policy, only one "
                "fixed path on its own task"
            )


def open_held_out(agent: StoredAgent, changes: Flat, own_wrappers: int = 0) -> HeldOutTask | None:
    """Return the task that `changes` make of the agent's own, ready to play, or None if they make no other.

    The run's last `own_wrappers` wrappers are those of a study's method, and stay whatever the changes are.
    """
    if not changes:
        return None
    settings = agent.run.settings
    if own_wrappers:
        wrappers = with_texts({WRAPPERS: settings[WRAPPERS]}, agent.sources)[WRAPPERS]
        changes = entry_with_wrappers(changes, wrappers[-own_wrappers:])
    with exit_is_failure():
        held_out = held_out_task(changes, TrainingTask(settings, agent.experiment, agent.envs, agent.sources))
        try:
            if held_out:
                held_out.envs.check_new_run()
        except BrokenRule as error:
            raise InputError(str(error)) from None
    return held_out


def on_task(agent: StoredAgent, held_out: HeldOutTask | None) -> StoredAgent:
    """Return the agent with the environments that it is to play."""
    return replace(agent, envs=held_out.envs) if held_out else agent


def evaluate(
    agent: StoredAgent,
    held_out: HeldOutTask | None,
    request: EvaluationRequest,
    on_episode: OnEpisode,
    *,
    is_filmed: bool = False,
) -> tuple[dict[str, Any], list[PlayedEpisode]]:
    """Play the episodes, and return their record with them. Those of a held-out task are stored in the run's folder."""
    policy = agent.policy()
    policy.is_greedy = request.greedy
    policy.records_log_probs = is_filmed  # The bonus that a video plots may read them.
    envs = on_task(agent, held_out).envs
    played = play_episodes(policy, envs, agent.experiment.num_envs, request.episodes, request.seed, on_episode)
    stored_in = _store(agent, held_out, request, played) if held_out else None
    record = evaluation_record(agent, held_out, played, request.seed)
    return record | {"greedy": request.greedy, "stored_in": stored_in}, played


def _store(
    agent: StoredAgent, held_out: HeldOutTask, request: EvaluationRequest, played: list[PlayedEpisode]
) -> str | None:
    """Return where the evaluation was stored, or None if the run's folder cannot be written in."""
    content = EvaluationFile(
        settings=held_out.task.settings,
        frames=agent.frames,
        weights_sha256=weights_sha256(agent.weights),
        seed=request.seed,
        greedy=request.greedy,
        episodes=[episode.as_row(number, request.greedy) for number, episode in enumerate(played)],
    )
    folder = agent.run.folder
    try:
        return str(folder.child(write_evaluation(folder, content)))
    except (OSError, InputError) as error:
        log.warning("the scores cannot be stored in %s, so no report will show them: %s", folder, error)
        return None
