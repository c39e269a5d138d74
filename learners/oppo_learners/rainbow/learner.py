"""Rainbow's learner adds each round to the replay, and then makes the updates that the replay ratio asks for."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.cuda_graph import Step, checked_graph, cuda_graph
from oppo_actors.determinism import load_module, seeded, to_arrays
from oppo_actors.devices import place, upload
from oppo_actors.rollout.segment import Segment
from oppo_actors.streams import Purpose, stream
from oppo_learners.learner import Learner, LearnerParts, UpdateResult
from oppo_learners.rainbow.loss import cross_entropy, expected_values, importance_weights, priority, target_distribution
from oppo_learners.rainbow.policy import QNetwork, epsilon
from oppo_learners.rainbow.replay import Replay
from oppo_learners.rainbow.replay_log import ReplayLog
from oppo_learners.rainbow.settings import RainbowExperiment, RainbowSettings
from oppo_learners.rainbow.support import fitted_radius, radius_of, resize

DRAWN_AT_ONCE = 256  # The random numbers of this many updates go to the device together.
VALUED_TRANSITIONS = 256  # The largest value, to which the support is fitted, is sought among this many.


def events(start: int, stop: int, settings: RainbowSettings) -> Iterator[Literal["update", "copy_target"]]:
    """Yield in order what falls due between steps `start` and `stop`, counted over the whole run as in Dopamine."""
    for step in range(max(start, settings.min_replay_steps) + 1, stop + 1):
        if step % settings.steps_per_update == 0:
            yield "update"
        if step % settings.target_every_steps == 0:
            yield "copy_target"


class RainbowLearner(Learner[RainbowExperiment]):
    _network: QNetwork

    def __init__(self, parts: LearnerParts[RainbowExperiment]) -> None:
        experiment, env, hardware = parts.experiment, parts.env, parts.hardware
        network = QNetwork(experiment, env, hardware.bf16, parts.network_source)
        super().__init__(parts, network)
        with seeded(stream(experiment.seed, Purpose.TARGET_INIT)):  # Dopamine's target starts out different.
            self._target = target = QNetwork(experiment, env, hardware.bf16, parts.network_source)
        place(target.requires_grad_(False).eval(), hardware)
        if hardware.bf16:  # The target is rounded to bf16 once at each copy, and not at every update.
            target.hidden.bfloat16()
        if hardware.bf16 and network.hidden.product is not functional.linear:  # Only the CPU kernel reads the copies.
            self._optimizer.keep_bf16_copies([each for each in network.hidden.parameters() if each.ndim == 2])
        self.replay = Replay(experiment, env, hardware.device)
        self._log = ReplayLog(self.replay)
        # An update's random numbers are copied into these, because a CUDA graph reads only tensors that never move.
        self._uniform = torch.zeros(experiment.rainbow.batch_size, dtype=torch.float64, device=self._device)
        self._noise = torch.zeros(2, network.noise_size, device=self._device)
        self._graph: Step | None = None
        # A graph would freeze whatever a user's network decides in Python.
        is_captured = self._device.type == "cuda" and self._world.size == 1 and not self._is_own_network
        self.capture = cuda_graph if is_captured else None

    def _update(self, segment: Segment, reward: Tensor, bonus: Tensor | None, round_: int) -> UpdateResult:
        experiment, rainbow = self._experiment, self._experiment.rainbow
        if bonus is not None:
            reward = reward + experiment.bonus.beta * self._bonus_decay * bonus
            reward = reward.clamp(-1, 1) if experiment.bonus.clip_total else reward
        if self._world.rank == 0:
            self._log.add(round_, segment, reward.numpy())
        else:  # The first learner's log serves all.
            self.replay.add(segment, reward.numpy())

        start, stop = round_ * experiment.steps_per_round, (round_ + 1) * experiment.steps_per_round
        due = list(events(start, stop, rainbow))
        if rainbow.fits_support and "update" in due:
            self._fit_support()
        rng = stream(experiment.seed, Purpose.LEARN, round_=round_)
        updates, results = self._updates(due.count("update"), rng), []
        for event in due:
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
        if rainbow.fits_support:
            metrics["v_max"] = self._network.support[-1].item()
        return UpdateResult(len(results), metrics)

    @torch.no_grad()
    def _fit_support(self) -> None:
        """Fit the online network's support to the replay.

        The target network keeps a narrower support until the next copy, so that widening changes no target's value.
        A wider one shrinks at once: its values are larger than these rewards can make them.
        """
        middles = torch.full((VALUED_TRANSITIONS,), 0.5, dtype=torch.float64, device=self._device)
        batch = self.replay.at(self.replay.draw(middles))
        logits = self._target.with_noise(batch.next_state, torch.zeros_like(self._noise[0]))
        values = batch.discount * expected_values(logits.softmax(2), self._target.support).amax(1)
        reward, discount = self.replay.rewards_and_discounts()
        radius = fitted_radius(
            radius_of(self._network.support), reward=reward, discount=discount, largest_value=values.abs().max()
        )
        self._world.broadcast(radius)
        resize(self._network.support, radius)
        self._target.support *= (radius / radius_of(self._target.support)).clamp(max=1)

    def _updates(self, count: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """Make `count` updates, each when it is asked for, and yield each one's mean loss and mean target value."""
        for start in range(0, count, DRAWN_AT_ONCE):
            size = min(DRAWN_AT_ONCE, count - start)
            uniforms = upload(rng.random((size, len(self._uniform))), self._device)
            noises = upload(self._network.draw_noise(rng, size, 2), self._device)
            for uniform, noise in zip(uniforms, noises, strict=True):
                self._uniform.copy_(uniform)
                self._noise.copy_(noise)
                if self.capture is not None:  # The first update is made into a graph, which all later ones replay.
                    state = [*self._network.parameters(), *self._optimizer.tensors().values()]
                    state += [*self.replay.priorities.tensors(), self.replay.max_priority]
                    self._graph = checked_graph(self._eager_step, state, self.capture)
                    self.capture = None
                    self._optimizer.clear_gradients()  # A capture that broke off leaves some that were never computed.
                yield (self._graph or self._eager_step)()

    def _eager_step(self) -> Tensor:
        """Sample a batch, take a step and set the new priorities. Nothing in it makes the host wait for the device."""
        size, support = len(self._uniform), self._network.support
        slots, own = self._world.broadcast(self.replay.draw(self._uniform)), self._world.shard(size)
        batch = self.replay.at(slots[own])
        with torch.no_grad():
            next_logits = self._target.with_noise(batch.next_state, self._noise[0])
            target = target_distribution(
                next_logits, reward=batch.reward, discount=batch.discount, support=self._target.support, onto=support
            )
        loss = cross_entropy(self._network.with_noise(batch.state, self._noise[1]), batch.action, target)
        weights = importance_weights(self.replay.priorities.values[slots])
        ((weights[own] * loss).sum() / size).backward()
        self._optimizer.step()
        results = self._world.gather(torch.stack([loss.detach(), expected_values(target, support)], 1), size)
        # A diverged loss must reach the check at the round's end, and not break the sampling first.
        self.replay.reprioritise(slots, priority(results[:, 0]).nan_to_num(1.0, 1.0))
        return results.mean(0)

    def state(self) -> Arrays:
        """Return the state without the replay's contents, which the replay log keeps."""
        replay = {"priorities": self.replay.priorities.values, "max_priority": self.replay.max_priority}
        target = {name: t.float() if t.dtype == torch.bfloat16 else t for name, t in self._target.state_dict().items()}
        return super().state() | prefixed("target", to_arrays(target)) | to_arrays(replay)

    def restore(self, weights: Arrays, state: Arrays) -> None:
        super().restore(weights, state)
        load_module(self._target, under("target", state))
        priorities = torch.tensor(state["priorities"], device=self._device)
        self.replay.priorities.set(torch.arange(len(priorities), device=self._device), priorities)
        self.replay.max_priority.copy_(torch.tensor(state["max_priority"]))

    def inherit(self, weights: Arrays, state: Arrays) -> None:
        super().inherit(weights, state | prefixed("target", under("network", weights)))

    def replicated_state(self) -> Arrays:
        return self.weights() | to_arrays({"priorities": self.replay.priorities.values})

    def take_replay_delta(self) -> tuple[int, dict[int, bytes]]:
        return self._log.take_delta()

    def refill_replay(self, rounds: dict[int, bytes]) -> None:
        self._log.refill(rounds)

    def sampler(self, rng: np.random.Generator) -> Callable[[], object]:
        uniform = torch.from_numpy(rng.random(self._experiment.rainbow.batch_size))
        return lambda: self.replay.at(self.replay.draw(uniform))
