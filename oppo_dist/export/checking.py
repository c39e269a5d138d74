"""Checking that onnxruntime gives an exported model the policy's own outputs, on observations from real play."""

from contextlib import closing

import numpy as np
import onnxruntime
import torch

from oppo_actors.arrays import Arrays
from oppo_actors.envs.action_masks import MASK_KEY
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.nn.policy_graph import OBSERVATIONS, PolicyGraph
from oppo_actors.rollout.group import Group
from oppo_actors.rollout.policy import Policy
from oppo_actors.streams import Purpose, stream
from oppo_dist.export.tracing import NotExportable, rows_of

STEPS = 128
BATCHES = slice(STEPS), slice(0, 1), slice(STEPS - 1, STEPS), slice(STEPS // 2, STEPS // 2 + 7)
"""The rows of the played steps that are tried as batches. Their sizes differ, as the model must take any."""
TOLERANCE = 1e-4
"""The share of its largest value, or of its `scale`, by which an output may be off. Rounding gives about 1e-6."""


def played_inputs(policy: Policy, graph: PolicyGraph, envs: EnvFactory) -> Arrays:
    """Let the policy play `STEPS` steps, and return what it saw and remembered as one batch of the graph's inputs."""
    rng = stream(0, Purpose.EVALUATE)
    env_rng = np.random.default_rng(0)
    observations = []
    states = []
    masks = []
    with closing(Group(envs.make_batch([0]), policy.initial_memory())) as group:
        group.begin(env_rng)
        for _ in range(STEPS):
            observations.append(group.stacks.observations()[0].copy())
            if graph.state is not None:
                (state,) = group.history.memory.values()
                states.append(state[0].copy())
            if (mask := group.envs.action_mask()) is not None:
                masks.append(mask[0])
            group.step(policy, rng, env_rng)
    inputs = {OBSERVATIONS: np.stack(observations)}
    if graph.state is not None:
        inputs[graph.state.name] = np.stack(states)
    if graph.noise is not None:
        inputs[graph.noise.name] = rng.standard_normal(graph.noise_size, np.float32)
    if masks:
        inputs[MASK_KEY] = np.stack(masks)
    return inputs


def largest_differences(model: bytes, graph: PolicyGraph, inputs: Arrays) -> dict[str, float]:
    """Return how far each of the model's outputs is from the graph's, and raise `NotExportable` if one is too far."""
    batches = [rows_of(inputs, rows) for rows in BATCHES]
    actual = _onnxruntime_outputs(model, graph, batches)
    expected = [_torch_outputs(graph, batch) for batch in batches]
    if not all(np.isfinite(output).all() for outputs in expected for output in outputs):
        raise NotExportable("its outputs hold NaN or infinity")
    if not all(map(np.array_equal, expected[0], _torch_outputs(graph, batches[0]))):
        raise NotExportable("it gives other outputs each time, so it draws random numbers in eval mode")
    unmasked = expected[0]  # The first batch has every row.
    if MASK_KEY in inputs:  # The huge numbers that stand for illegal actions must not widen the tolerance.
        unmasked = _torch_outputs(graph, inputs | {MASK_KEY: np.ones_like(inputs[MASK_KEY])})
    differences = {}
    for index, port in enumerate(graph.outputs):
        of_model = np.concatenate([outputs[index] for outputs in actual])
        of_policy = np.concatenate([outputs[index] for outputs in expected])
        difference = float(np.abs(of_model - of_policy).max()) if of_model.shape == of_policy.shape else np.inf
        limit = TOLERANCE * max(port.scale, np.abs(unmasked[index]).max())
        if not difference <= limit:  # NaN fails too.
            raise NotExportable(
                f"under onnxruntime its {port.name} differ from the policy's by {difference:.2g}, where rounding "
                f"explains at most {limit:.2g}"
            )
        differences[port.name] = difference
    return differences


def _onnxruntime_outputs(model: bytes, graph: PolicyGraph, batches: list[Arrays]) -> list[list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # It need not log its errors, since it also raises them.
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return [session.run([port.name for port in graph.outputs], batch) for batch in batches]
    except Exception as error:  # Its errors have no narrower base class.
        raise NotExportable(f"onnxruntime cannot run its graph: {str(error).splitlines()[0]}") from error


def _torch_outputs(graph: PolicyGraph, inputs: Arrays) -> list[np.ndarray]:
    tensors = {name: torch.tensor(array) for name, array in inputs.items()}
    return [output.numpy() for output in graph(**tensors)]
