"""The agent's network as an RLModule, so that RLlib's ways to deploy a policy work with it."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from oppo_actors.arrays import Arrays, under
from oppo_actors.determinism import load_module
from oppo_actors.envs.action_masks import MASK_KEY
from oppo_actors.envs.actions import ActionSpace, DiscreteActions, action_space_of
from oppo_actors.envs.env_info import EnvInfo, ObservationPart
from oppo_actors.nn.policy_graph import NEXT_STATE, PolicyGraph
from oppo_actors.rollout.history import EpisodeHistory
from oppo_actors.sources import Source
from oppo_actors.streams import Purpose, stream
from oppo_dist.api.policy import checked_batch, checked_masks, hardware_for_playing
from oppo_dist.config.references import NETWORK_FILE
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import InputError
from oppo_dist.rllib.distributions import as_columns, distribution_class
from oppo_dist.store.migrations.rllib_states import upgraded_module_env
from oppo_learners.acting import policy_of
from oppo_learners.building import build_acting_learner
from oppo_learners.experiment import build_experiment

HIDDEN = "hidden"
_MASK_COLUMN_ADVICE = f"give the batch the column {MASK_KEY}"
_PLAIN_FIELDS = (
    *("kind", "frame_shape", "dtype", "stack", "has_atari_frames"),
    *("is_one_hot", "frames_per_step", "wrap_reward", "has_action_masks"),
)
"""The fields of `EnvInfo` that a checkpoint stores as they are."""


class AgentModule(TorchRLModule):
    """An RLModule for inference only. Sampling from `action_dist_inputs` gives the policy that `evaluate` plays."""

    __module__ = "oppo_dist.rllib"  # Checkpoints name the class by this path.

    def setup(self) -> None:
        config: Any = self.model_config
        experiment = build_experiment(**config["experiment"])
        assert self.action_space is not None, "RLlib saves it with the module"
        self._env = _env_info(config["env"], action_space_of(self.action_space))
        self.action_dist_cls = distribution_class(self._env.actions)
        texts = config.get("sources", {})
        sources = {file: Source.from_files(file, texts) for file in texts}
        self._noise = stream(experiment.seed, Purpose.EVALUATE)
        self._action_rng = stream(experiment.seed, Purpose.EVALUATE)
        self._learner = build_acting_learner(experiment, self._env, hardware_for_playing(config), sources)
        self._policy = policy_of(self._learner)
        self.network = self._policy.network.requires_grad_(False)

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return self._policy.initial_memory() if self._policy.is_recurrent else {}

    def choose_actions(self, observations: list[Any], sample: bool, action_masks: list[Any] | None) -> list[Any]:
        """Return the environment's action for each observation: one drawn from the policy, or else its likeliest."""
        if self._policy.is_recurrent:
            raise InputError("the policy is recurrent; use get_module(), and pass each state_out back as state_in")
        space = self._env.actions
        advice = "pass compute_single_action an action_mask, or compute_actions a dict of action_masks"
        batch, masks = self._checked(np.stack(observations), action_masks, advice)
        choose = self._choose_by_logits if isinstance(space, DiscreteActions) else self._choose_by_policy
        return [space.to_env(action) for action in space.unbatch(choose(batch, masks, sample))]

    @torch.no_grad()
    def _choose_by_logits(self, observations: np.ndarray, masks: np.ndarray | None, sample: bool) -> np.ndarray:
        columns, _ = self._step(observations, masks, hidden=None)
        logits = columns[Columns.ACTION_DIST_INPUTS]
        noise = self._action_rng.gumbel(size=logits.shape) if sample else 0  # The Gumbel-max trick.
        return (logits.numpy() + noise).argmax(1)

    def _choose_by_policy(self, observations: np.ndarray, masks: np.ndarray | None, sample: bool) -> np.ndarray:
        history = EpisodeHistory(len(observations), self._env.actions, self._policy.initial_memory())
        self._policy.is_greedy = not sample
        inputs = history.inputs(observations, action_mask=masks)
        return self._policy.act(inputs, self._action_rng).actions

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        if self._policy.is_recurrent:
            return self._forward_sequences(batch)
        observations, masks = self._checked(batch[Columns.OBS], batch.get(MASK_KEY), _MASK_COLUMN_ADVICE)
        columns, _ = self._step(observations, masks, hidden=None)
        return columns

    def _forward_sequences(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Take observations [B, T, ...] and `state_in`, as RLlib's stateful modules do."""
        if Columns.STATE_IN not in batch:
            raise InputError("the policy is recurrent, so the batch needs state_in; start from get_initial_state()")
        hidden: Tensor | None = torch.as_tensor(batch[Columns.STATE_IN][HIDDEN])
        steps = []
        masks = batch.get(MASK_KEY)
        for step, observations in enumerate(np.asarray(batch[Columns.OBS]).swapaxes(0, 1)):
            of_step = None if masks is None else [of_sequence[step] for of_sequence in masks]
            columns, hidden = self._step(*self._checked(observations, of_step, _MASK_COLUMN_ADVICE), hidden)
            steps.append(columns)
        stacked = {name: torch.stack([step[name] for step in steps], 1) for name in steps[0]}
        return stacked | {Columns.STATE_OUT: {HIDDEN: hidden}}

    def _checked(self, observations: Any, action_masks: Any, advice: str) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a caller's observations and masks as the policy takes them. `advice` says how to give masks."""
        batch = checked_batch(observations, self._env)
        return batch, checked_masks(action_masks, self._env, len(batch), advice)

    def _step(
        self, observations: np.ndarray, masks: np.ndarray | None, hidden: Tensor | None
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """Return RLlib's columns for one step of `_checked` inputs, and a recurrent policy's next state."""
        graph = self._graph()
        noise = None
        if graph.noise_size:
            noise = torch.from_numpy(self._noise.standard_normal(graph.noise_size, np.float32))
        legal = None if masks is None else torch.from_numpy(masks)
        results = graph(torch.from_numpy(observations), hidden, noise, legal)
        outputs = {port.name: result for port, result in zip(graph.outputs, results, strict=True)}
        return as_columns(outputs, graph.action_rule, self._env.actions, legal), outputs.get(NEXT_STATE)

    def _graph(self) -> PolicyGraph:
        """Return the policy as a pure function. It is no attribute, or RLlib would save the weights a second time."""
        graph = self._learner.policy_graph()
        assert graph is not None, "every learner that RLlib trains has one"
        return graph


def agent_module(config: Resolved, weights: Arrays) -> AgentModule:
    """Return a module with these weights. Its `model_config` holds all that is needed to build the network again."""
    env = config.envs.info
    low, high = (0, 255) if env.dtype == "uint8" else (-np.inf, np.inf)
    sources: dict[str, str] = {}
    for file, source in config.sources.items():
        if file == NETWORK_FILE:
            sources |= source.files(file)
    module = AgentModule(
        observation_space=spaces.Box(low, high, env.observation_shape, np.dtype(env.dtype).type),
        action_space=env.actions.as_gymnasium(),
        inference_only=True,
        model_config={
            "experiment": config.experiment.model_dump(mode="json"),
            "env": _as_plain_data(env),
            "sources": sources,
            "cpu_kernels": config.placement.cpu_kernels,
        },
    )
    load_module(module.network, under("network", weights))
    return module


def _as_plain_data(env: EnvInfo) -> dict[str, Any]:
    """Describe the observations for a checkpoint, which holds only plain data. RLlib saves the action space."""
    described = {name: getattr(env, name) for name in _PLAIN_FIELDS}
    return described | {"layout": [tuple(part) for part in env.layout]}


def _env_info(described: dict[str, Any], actions: ActionSpace) -> EnvInfo:
    """Undo `_as_plain_data`."""
    described = upgraded_module_env(described)
    return EnvInfo(
        actions=actions,
        layout=tuple(ObservationPart(*part) for part in described["layout"]),
        **{name: described[name] for name in _PLAIN_FIELDS if name in described},
    )
