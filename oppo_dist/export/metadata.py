"""The metadata of an exported file: how to use it, and which run it came from. See `docs/reference/formats.md`."""

from dataclasses import replace
from typing import Any

import onnx

from oppo_actors.envs.action_descriptions import space_as_data
from oppo_actors.envs.action_masks import MASK_KEY
from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.observations.operations import Cast, Description, description
from oppo_actors.envs.recipe import Construction
from oppo_actors.nn.policy_graph import OBSERVATIONS, PolicyGraph, Port
from oppo_dist.config.experiment import experiment_settings
from oppo_dist.config.keys import nest
from oppo_dist.config.privacy import shareable, shareable_settings
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.store.checkpoints import weights_sha256
from oppo_learners.experiment import algorithm_of

FORMAT = 1
"""The version of the metadata's format, which is not that of run folders."""
_OBSERVATIONS = Port(OBSERVATIONS, "What the preprocessing gives. Do not scale or normalise it: the graph does that.")
_ACTION_MASK = Port(
    MASK_KEY,
    "True for each legal action. Take it from the environment's action_masks(), or else from the entry action_mask of "
    "its observation, or else of its info. The outputs rule out the other actions, and any random one must be legal.",
)


def metadata_of(agent: StoredAgent, graph: PolicyGraph, model: onnx.ModelProto) -> dict[str, Any]:
    """Return the metadata to store in `model`, which is the ONNX form of the agent's `graph`."""
    recipe = agent.envs.recipe()
    ports = {
        port.name: port
        for port in (_OBSERVATIONS, graph.state, graph.noise, _ACTION_MASK, *graph.outputs)
        if port is not None
    }
    return {
        "format": FORMAT,
        "run": {
            "algorithm": algorithm_of(agent.experiment).title,
            "env": agent.experiment.env,
            "frames": agent.frames,
            "weights_sha256": weights_sha256(agent.weights),
            "experiment": nest(experiment_settings(shareable_settings(agent.run.settings))),
            "versions": agent.run.last_summary.get("versions", {}),
        },
        "environment": vars(_shareable(recipe.environment, agent)),
        "preprocessing": preprocessing_of(agent.envs),
        "inputs": [_described_port(value, ports[value.name]) for value in model.graph.input],
        "outputs": [_described_port(value, ports[value.name]) for value in model.graph.output],
        "constants": graph.constants,
        "action_rule": graph.action_rule._asdict(),
        "action_space": space_as_data(agent.envs.info.actions),
        "actions": _listed_actions(agent.envs),
    }


def preprocessing_of(envs: EnvFactory) -> list[Description]:
    """Describe every step from what the environment shows to the network's observation."""
    info = envs.info
    steps = [*envs.recipe().preprocessing, Cast(info.dtype).describe()]
    if info.stack > 1:
        steps.append(_stacking(info))
    return steps


def _listed_actions(envs: EnvFactory) -> list[dict[str, Any]] | None:
    """Describe each of the actions, if they are `Discrete`."""
    actions = envs.info.actions
    if not isinstance(actions, DiscreteActions):
        return None
    meanings = dict(enumerate(envs.action_meanings))
    return [
        {"index": index, "env_action": actions.to_env(index), "meaning": meanings.get(index)}
        for index in range(actions.count)
    ]


def _shareable(environment: Construction, agent: StoredAgent) -> Construction:
    """Withhold the arguments' private values, unless the setting `share` names them. The names of code stay."""
    if environment.entry_point is None:  # A family of the product's own, whose arguments are its settings.
        return environment
    share = agent.run.settings.get("share") or ()
    shared_arguments = [key.removeprefix("env_kwargs.") for key in share]
    for name, value in environment.registered_kwargs.items():
        if str(value) == agent.envs.name:  # Such as ALE's `game`, which tells no more than the environment's name.
            shared_arguments.append(name)
    return replace(
        environment,
        registered_kwargs=shareable(environment.registered_kwargs, shared_arguments),
        kwargs=shareable(environment.kwargs, shared_arguments),
        wrappers=[wrapper | {"kwargs": shareable(wrapper["kwargs"], share)} for wrapper in environment.wrappers],
    )


def _stacking(info: EnvInfo) -> Description:
    """Describe what `FrameStacks` does."""
    shape = list(info.observation_shape)
    text = (
        f"Stack the last {info.stack} of these frames on the first axis, the oldest first, as {shape}. At an episode's "
        f"start the first {info.stack - 1} are all zeros, and not copies of its first frame."
    )
    return description("stack", text, frames=info.stack, padding="zeros", shape=shape)


def _described_port(value: onnx.ValueInfoProto, port: Port) -> dict[str, Any]:
    """Describe one input or output of the model. An axis of any length, such as the batch's, is given by name."""
    tensor = value.type.tensor_type
    return {
        "name": port.name,
        "dtype": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
        "shape": [axis.dim_param or axis.dim_value for axis in tensor.shape.dim],
        "meaning": port.meaning,
    }
