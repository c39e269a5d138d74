"""Rainbow's learner: each round goes into the replay, and is followed by exactly the updates that it pays for."""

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
from oppo_learners.rainbow.networks import QNetwork
from oppo_learners.rainbow.replay import Replay
from oppo_learners.rainbow.schedule import epsilon, events
from oppo_learners.rainbow.update import Update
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
        if hardware.bf16:  # Rounded once at each copy, not at every update.
            target.hidden.bfloat16()
        if hardware.bf16 and hardware.device.type == "cpu" and env.has_images:
            self._optimizer.keep_rounded([each for each in network.hidden.parameters() if each.ndim == 2])
        self.replay = Replay(experiment, env, hardware.device)
        self.journal = Journal(self.replay)
        self.update = Update(network, target, self._optimizer, self.replay, experiment.rainbow.batch_size, self._team)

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
        updates, results = self.update.run(owed.count("update"), rng), []
        for event in owed:
            if event == "update":
                results.append(next(updates))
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
        target = {name: tensor.float() for name, tensor in self._target.state_dict().items()}
        return super().state() | prefixed("target", to_arrays(target)) | to_arrays(replay)

    def restore(self, weights: Arrays, state: Arrays) -> None:
        """Refill the journal first."""
        super().restore(weights, state)
        load_module(self._target, under("target", state))
        priorities = torch.tensor(state["priorities"], device=self._device)
        self.replay.priorities.set(torch.arange(len(priorities), device=self._device), priorities)
        self.replay.max_priority.copy_(torch.tensor(state["max_priority"]))
