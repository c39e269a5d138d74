"""Rainbow's learner: each round goes into the replay, and is followed by exactly the updates that it pays for."""

import numpy as np
import torch
from torch import Tensor

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.envs.base import EnvInfo
from oppo_actors.exact import load_module, place, to_arrays
from oppo_actors.segment import Segment
from oppo_actors.streams import Purpose, stream
from oppo_learners.learner import Hardware, Learned, Learner
from oppo_learners.rainbow.journal import Journal
from oppo_learners.rainbow.loss import cross_entropy, expected_values, importance_weights, priority, target_distribution
from oppo_learners.rainbow.networks import QNetwork
from oppo_learners.rainbow.replay import Replay
from oppo_learners.rainbow.schedule import epsilon, events
from oppo_learners.settings import Experiment


class RainbowLearner(Learner):
    def __init__(
        self,
        experiment: Experiment,
        env: EnvInfo,
        network: QNetwork,
        target: QNetwork,
        bonus: LearnedBonus | None,
        hardware: Hardware,
    ) -> None:
        super().__init__(experiment, env, network, bonus, hardware)
        self._target = target.requires_grad_(False)
        place(target, hardware.device)
        self.replay = Replay(experiment, env, hardware.device)
        self.journal = Journal(self.replay)

    def _update(self, segment: Segment, reward: Tensor, bonus: Tensor | None, round_: int) -> Learned:
        experiment, rainbow = self._experiment, self._experiment.rainbow
        if bonus is not None:
            reward = reward + experiment.bonus.beta * bonus
            reward = reward.clamp(-1, 1) if experiment.bonus.clip_total else reward
        if self._team.rank == 0:
            self.journal.add(round_, segment, reward.numpy())
        else:  # The first learner's journal serves all.
            self.replay.add(segment, reward.numpy())

        start, stop = round_ * experiment.steps_per_round, (round_ + 1) * experiment.steps_per_round
        owed = list(events(start, stop, rainbow))
        rng = stream(experiment.seed, Purpose.LEARN, round_=round_)
        uniform = iter(torch.from_numpy(rng.random((owed.count("update"), rainbow.batch_size))).to(self._device))
        results = []
        for event in owed:
            if event == "update":
                results.append(self._step(next(uniform), rng))
            else:
                self._target.load_state_dict(self._network.state_dict())

        loss, target_value = torch.stack(results).mean(0).tolist() if results else (float("nan"), float("nan"))
        metrics = {
            "loss": loss,
            "target_value": target_value,
            "epsilon": epsilon(start, rainbow),
            "replay_size": float(len(self.replay)),
            "max_priority": self.replay.max_priority.item(),
        }
        return Learned(len(results), metrics)

    def state(self) -> Arrays:
        """Without the replay's contents, which the journal keeps."""
        replay = {"priorities": self.replay.priorities.values, "max_priority": self.replay.max_priority}
        return super().state() | prefixed("target", to_arrays(self._target.state_dict())) | to_arrays(replay)

    def restore(self, weights: Arrays, state: Arrays) -> None:
        """Refill the journal first."""
        super().restore(weights, state)
        load_module(self._target, under("target", state))
        priorities = torch.tensor(state["priorities"], device=self._device)
        self.replay.priorities.set(torch.arange(len(priorities), device=self._device), priorities)
        self.replay.max_priority.copy_(torch.tensor(state["max_priority"]))

    def _step(self, uniform: Tensor, rng: np.random.Generator) -> Tensor:
        size, own, support = len(uniform), self._team.share(len(uniform)), self._target.support
        slots = self.replay.draw(uniform)
        batch = self.replay.at(slots[own])
        with torch.no_grad():
            next_logits = self._target(batch.next_state, rng)
            target = target_distribution(next_logits, reward=batch.reward, discount=batch.discount, support=support)
        loss = cross_entropy(self._network(batch.state, rng), batch.action, target)
        weights = importance_weights(self.replay.priorities.values[slots])
        ((weights[own] * loss).sum() / size).backward()
        self._optimizer.step()
        results = self._team.gather(torch.stack([loss.detach(), expected_values(target, support)], 1), size)
        # A diverged loss must reach the check at the round's end, and not break the sampling first.
        self.replay.reprioritise(slots, priority(results[:, 0]).nan_to_num(1.0, 1.0))
        return results.mean(0)
