"""Forward passes over a round, whose rows are numbered by step and then by environment.

A network without memory can take the rows in any order. A recurrent one must take each environment's steps in turn.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oppo_actors.devices import upload
from oppo_actors.nn.inference import evaluating
from oppo_actors.nn.repeats import Notes, taking_notes
from oppo_actors.rollout.transitions import Transitions
from oppo_actors.settings import check_divides
from oppo_learners.encoders.agent_network import AgentNetwork
from oppo_learners.encoders.recurrent import HIDDEN
from oppo_learners.experience import Experience
from oppo_learners.optim.batching import chunk_size, chunks, env_minibatches
from oppo_learners.process_group import ProcessGroup

ValuesOf = Callable[[Any], Tensor]
"""A function that picks the values, [rows] or [rows, K], out of a network's outputs."""


class RoundValues(NamedTuple):
    """The values of a round's states, and two kinds of value to bootstrap from.

    Each is on the CPU, and is [T, N] or, if a state has K values, [T, N, K].
    """

    value: Tensor
    next_value: Tensor
    """0 after a terminal state. After a truncation it is the true last state's, if `bootstrap_truncated` is on."""
    next_value_across_resets: Tensor
    """For a return that ignores episodes: after an episode's end, it is the value of the next one's first state."""


class Chunk(NamedTuple):
    """The rows of one forward pass, taken through the network as far as its heads."""

    rows: Tensor
    transitions: Transitions
    features: Tensor
    next_hidden: Tensor | None  # The recurrent core's state after each row's step.


class _StateValues(NamedTuple):
    """The values [T, N, ...] of a round's states, and the recurrent states from which their successors are valued."""

    value: Tensor
    next_hidden: Tensor | None  # [T × N, size]


class Passes(ABC):
    """Cuts one round into minibatches and chunks, and takes those through a network."""

    def __init__(
        self, network: AgentNetwork[Any], experience: Experience, world: ProcessGroup, has_images: bool
    ) -> None:
        self.network = network
        self._segment = experience.segment
        self._transitions = experience.transitions
        self._world = world
        self._has_images = has_images
        self.device = self._transitions.action.device
        self._notes: dict[bytes, Notes] | None = None  # For each chunk, by its rows.
        self._rows: np.ndarray = np.arange(self._segment.size).reshape(self._segment.shape)

    def check_minibatches(self, count: int, shuffle: bool) -> None:
        """Raise `ValueError` unless the round can be cut into `count` equal minibatches."""
        if shuffle and self.network.core is None:
            check_divides("minibatches", count, "num_envs × rollout_steps", self._rows.size)
        else:  # A minibatch then holds whole environments.
            check_divides("minibatches", count, "num_envs", self._rows.shape[1])

    @abstractmethod
    def minibatches(self, count: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        """Return the rows of one epoch's minibatches, shuffled if there is an `rng`.

        A minibatch may be cut further along its first axis, among learners or threads.
        """

    @abstractmethod
    def chunks(self, part: np.ndarray) -> Iterator[Chunk]:
        """Take a minibatch, or a part of one, through the network, one chunk at a time."""

    @abstractmethod
    def _state_values(self, values_of: ValuesOf, recorded: np.ndarray | None) -> _StateValues: ...

    @torch.no_grad()
    def values(self, values_of: ValuesOf, recorded: np.ndarray | None, bootstrap_truncated: bool) -> RoundValues:
        """Value the round's states in eval mode. `recorded` spares a pass, if the actors had the same weights."""
        segment = self._segment
        with evaluating(self.network):
            value, next_hidden = self._state_values(values_of, recorded)

            final_hidden = None
            if next_hidden is not None:
                goes_on = upload(~segment.ended[-1], self.device)
                final_hidden = next_hidden[-len(goes_on) :] * goes_on[:, None]
            final_observations = torch.from_numpy(segment.final_observations()).to(self.device)
            final_mask = None if segment.action_masks is None else upload(segment.action_masks[-1], self.device)
            final_value = self._value_of_step(values_of, final_observations, final_hidden, final_mask)

            across_resets = torch.cat([value[1:], final_value[None]])
            value_axes = (1,) * (across_resets.ndim - 2)
            next_value = across_resets * torch.tensor(~segment.ended).reshape(*segment.shape, *value_axes)
            if bootstrap_truncated:
                for rows in self._row_chunks(self._rows[segment.truncated]):
                    hidden = None if next_hidden is None else next_hidden[rows]
                    last = self._transitions[rows]
                    last_value = self._value_of_step(values_of, last.next_state, hidden, last.next_action_mask)
                    next_value.flatten(0, 1)[rows.cpu()] = last_value
        return RoundValues(value, next_value, across_resets)

    def _value_of_step(
        self, values_of: ValuesOf, observations: Tensor, hidden: Tensor | None, action_mask: Tensor | None
    ) -> Tensor:
        features, _ = self.network.features(observations, hidden)
        return values_of(self.network.legal_outputs(features, action_mask)).cpu()

    def _values_of_chunk(self, values_of: ValuesOf, chunk: Chunk) -> Tensor:
        return values_of(self.network.legal_outputs(chunk.features, chunk.transitions.action_mask))

    def keep_notes(self) -> None:
        """From now on, remember what the network finds out about each chunk. It pays if the same chunks come again."""
        if self._has_images and self.device.type == "cpu":
            self._notes = {}

    def _taking_notes(self, rows: Tensor, transitions: Transitions) -> AbstractContextManager[None]:
        if self._notes is None:
            return nullcontext()
        return taking_notes(transitions.state, self._notes.setdefault(rows.numpy().tobytes(), {}))

    def _row_chunks(self, rows: np.ndarray) -> Iterator[Tensor]:
        return chunks(rows, self.device, images=self._has_images)


class RowPasses(Passes):
    """Passes through a network without memory. A minibatch is a flat array of rows."""

    def minibatches(self, count: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        if rng is None:
            return env_minibatches(self._rows.size, self._rows.shape[1], count)
        return np.split(rng.permutation(self._rows.size), count)

    def chunks(self, part: np.ndarray) -> Iterator[Chunk]:
        for rows in self._row_chunks(part):
            transitions = self._transitions[rows]
            with self._taking_notes(rows, transitions):
                features, _ = self.network.features(transitions.state, None)
            yield Chunk(rows, transitions, features, None)

    def _state_values(self, values_of: ValuesOf, recorded: np.ndarray | None) -> _StateValues:
        if recorded is not None:
            return _StateValues(torch.tensor(recorded), None)
        size = self._rows.size
        own_rows = self._rows.ravel()[self._world.shard(size)]
        own = torch.cat([self._values_of_chunk(values_of, chunk) for chunk in self.chunks(own_rows)])
        return _StateValues(self._world.gather(own, size).cpu().unflatten(0, self._rows.shape), None)


class SequencePasses(Passes):
    """Passes through a recurrent network, from the state with which each actor began the round.

    A minibatch is [environments, T], so that no cut parts an environment's steps.
    """

    def minibatches(self, count: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        by_env = self._rows.T
        return np.split(by_env if rng is None else rng.permutation(by_env), count)

    def chunks(self, part: np.ndarray) -> Iterator[Chunk]:
        steps = part.shape[1]
        envs_per_chunk = max(chunk_size(self.device, images=self._has_images) // steps, 1)
        for start in range(0, len(part), envs_per_chunk):
            envs = part[start : start + envs_per_chunk, 0]  # An environment's first row has the environment's number.
            rows = upload(self._rows[:, envs].ravel(), self.device)
            hidden = upload(self._segment.first_memory[HIDDEN][envs], self.device)
            ended = upload(self._segment.ended[:, envs], self.device)
            transitions = self._transitions[rows]
            with self._taking_notes(rows, transitions):
                features, next_hidden = self.network.unroll(transitions.state, hidden, ended)
            yield Chunk(rows, transitions, features, next_hidden)

    def _state_values(self, values_of: ValuesOf, recorded: np.ndarray | None) -> _StateValues:
        """Recorded values spare nothing here, since the state after each step is needed too."""
        core = self.network.core
        assert core is not None
        # A learner may have no environment of its own, so the number of values is found on a blank row.
        value_shape = values_of(self.network.heads(torch.zeros(1, core.width, device=self.device))).shape[1:]
        values_per_row = math.prod(value_shape)
        both = torch.zeros(self._rows.size, values_per_row + core.hidden_size, device=self.device)
        by_env = self._rows.T
        for chunk in self.chunks(by_env[self._world.shard(len(by_env))]):
            assert chunk.next_hidden is not None
            values = self._values_of_chunk(values_of, chunk).reshape(-1, values_per_row)
            both[chunk.rows] = torch.cat([values, chunk.next_hidden], 1)
        value, next_hidden = self._world.sum(both).tensor_split([values_per_row], 1)
        return _StateValues(value.cpu().reshape(*self._rows.shape, *value_shape), next_hidden)


def passes_over(experience: Experience, network: AgentNetwork[Any], world: ProcessGroup, has_images: bool) -> Passes:
    """Return the kind of passes that suits the network."""
    kind = RowPasses if network.core is None else SequencePasses
    return kind(network, experience, world, has_images)
