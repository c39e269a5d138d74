"""The part of a policy's inputs that comes from earlier steps of each episode."""

from collections.abc import Sequence

import numpy as np

from oppo_actors.arrays import Arrays, prefixed
from oppo_actors.envs.action_masks import has_legal_action, is_legal
from oppo_actors.envs.actions import ActionSpace
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.policy import Policy, PolicyInputs, PolicyOutput


class EpisodeHistory:
    """Each episode's length so far, its last action and reward, and the policy's own memory of it."""

    def __init__(self, size: int, actions: ActionSpace, initial_memory: Arrays) -> None:
        self._actions = actions
        self._initial_memory = {name: np.asarray(value) for name, value in initial_memory.items()}
        self.length = np.zeros(size, np.int64)
        self.last_action = np.zeros((size, *actions.shape), actions.dtype)
        self.last_reward = np.zeros(size, np.float32)
        self.memory = {name: np.stack([value] * size) for name, value in self._initial_memory.items()}

    def __len__(self) -> int:
        return len(self.length)

    def inputs(
        self,
        observations: np.ndarray,
        env: np.ndarray | None = None,
        step: int | None = None,
        action_mask: np.ndarray | None = None,
    ) -> PolicyInputs:
        """Return a policy's inputs for the next step. By default the environments are numbered from 0."""
        if env is None:
            env = np.arange(len(self))
        memory = dict(self.memory)
        return PolicyInputs(
            observations, env, step, self.length, self.last_action, self.last_reward, action_mask, memory
        )

    def act(self, policy: Policy, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        """Let the policy choose, and add that step to the history, but for its reward.

        The output shares no array with the inputs, so it stays right when an episode ends and they are cleared.
        """
        actions, extras = policy.act(inputs, rng)
        output = PolicyOutput(np.array(actions), {name: np.array(value) for name, value in extras.items()})
        if inputs.action_mask is not None:
            _check_legal(output.actions, inputs.action_mask, self._actions)
        self._take_replaced_memory(inputs.memory)
        self.last_action[:] = output.actions
        self.length += 1
        return output

    def restart(self, row: int) -> None:
        self.length[row] = 0
        self.last_action[row] = 0
        self.last_reward[row] = 0
        for name, array in self.memory.items():
            array[row] = self._initial_memory[name]

    def arrays(self) -> Arrays:
        """Return the history's own arrays, not copies, under their stored names."""
        steps = {"length": self.length, "last_action": self.last_action, "last_reward": self.last_reward}
        return steps | prefixed("policy", self.memory)

    def keep_only(self, rows: Sequence[int]) -> None:
        self.length = self.length[rows]
        self.last_action = self.last_action[rows]
        self.last_reward = self.last_reward[rows]
        self.memory = {name: array[rows] for name, array in self.memory.items()}

    def _take_replaced_memory(self, memory: Arrays) -> None:
        if memory.keys() != self.memory.keys():
            raise ValueError(
                f"the policy's memory has {sorted(memory)}, but its initial_memory declares {sorted(self.memory)}"
            )
        # Copy first: a policy may have moved one array to another's name.
        replaced = {name: np.array(array) for name, array in memory.items() if array is not self.memory[name]}
        for name, array in replaced.items():
            np.copyto(self.memory[name], array)


def _check_legal(chosen: np.ndarray, masks: np.ndarray, actions: ActionSpace) -> None:
    """Raise `BrokenRule` if a policy has chosen an illegal action, so that no environment ever gets one."""
    legal = is_legal(chosen, masks, actions)
    if legal.all():
        return
    row = legal.argmin()
    if not has_legal_action(masks, actions)[row]:
        raise BrokenRule("an action mask leaves no legal action, and the episode has not ended")
    raise BrokenRule(
        f"the learner chose the action {chosen[row].tolist()}, which the environment's mask forbids. Its act must keep "
        "to inputs.action_mask, as in self.epsilon_greedy(q_values, epsilon, rng, inputs.action_mask) or "
        "self.masked(logits, inputs.action_mask), and its loss must use the masks too. To play without masks, set "
        "action_masks=false"
    )
