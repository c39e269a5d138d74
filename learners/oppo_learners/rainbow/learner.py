"""Rainbow's learner: each round goes into the replay, and is followed by exactly the updates that it pays for."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.determinism import load_module, seeded, to_arrays
from oppo_actors.devices import place
from oppo_actors.rollout.segment import Segment
from oppo_actors.streams import Purpose, stream
from oppo_learners.learner import Learner, LearnerParts, UpdateResult
from oppo_learners.rainbow.policy import QNetwork
from oppo_learners.rainbow.replay import Replay
from oppo_learners.rainbow.replay_log import ReplayLog
from oppo_learners.rainbow.schedule import epsilon, events
from oppo_learners.rainbow.settings import RainbowExperiment
from oppo_learners.rainbow.update import Update


class RainbowLearner(Learner[RainbowExperiment]):
    def __init__(self, parts: LearnerParts[RainbowExperiment]) -> None:
        experiment, env, hardware = parts.experiment, parts.env, parts.hardware
        network = QNetwork(experiment, env, hardware.bf16)
        super().__init__(parts, network)
        with seeded(stream(experiment.seed, Purpose.TARGET_INIT)):  # Dopamine's target starts out different.
            self._target = target = QNetwork(experiment, env, hardware.bf16).requires_grad_(False)
        place(target, hardware)
        if hardware.bf16:  # Rounded once at each copy, not at every update.
            target.hidden.bfloat16()
        if hardware.bf16 and hardware.cpu_kernels and hardware.device.type == "cpu" and env.has_images:
            self._optimizer.keep_bf16_copies([each for each in network.hidden.parameters() if each.ndim == 2])
        self.replay = Replay(experiment, env, hardware.device)
        self._log = ReplayLog(self.replay)
        self.update = Update(network, target, self._optimizer, self.replay, experiment.rainbow.batch_size, self._world)

    def _update(self, segment: Segment, reward: Tensor, bonus: Tensor | None, round_: int) -> UpdateResult:
        experiment, rainbow = self._experiment, self._experiment.rainbow
        if bonus is not None:
            reward = reward + experiment.bonus.beta * bonus
            reward = reward.clamp(-1, 1) if experiment.bonus.clip_total else reward
        if self._world.rank == 0:
            self._log.add(round_, segment, reward.numpy())
        else:  # The first learner's log serves all.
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
        return UpdateResult(len(results), metrics)

    def state(self) -> Arrays:
        """Without the replay's contents, which the log keeps."""
        replay = {"priorities": self.replay.priorities.values, "max_priority": self.replay.max_priority}
        target = {name: tensor.float() for name, tensor in self._target.state_dict().items()}
        return super().state() | prefixed("target", to_arrays(target)) | to_arrays(replay)

    def restore(self, weights: Arrays, state: Arrays) -> None:
        super().restore(weights, state)
        load_module(self._target, under("target", state))
        priorities = torch.tensor(state["priorities"], device=self._device)
        self.replay.priorities.set(torch.arange(len(priorities), device=self._device), priorities)
        self.replay.max_priority.copy_(torch.tensor(state["max_priority"]))

    def replicated_state(self) -> Arrays:
        return self.weights() | to_arrays({"priorities": self.replay.priorities.values})

    def take_replay_delta(self) -> tuple[int, dict[int, bytes]]:
        return self._log.first_round, self._log.take_unsaved()

    def refill_replay(self, rounds: dict[int, bytes]) -> None:
        for round_, encoded in rounds.items():
            self._log.refill(round_, encoded)

    def sampler(self, rng: np.random.Generator) -> Callable[[], object]:
        uniform = torch.from_numpy(rng.random(self._experiment.rainbow.batch_size))
        return lambda: self.replay.sample(uniform)
