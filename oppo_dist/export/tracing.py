"""Tracing a policy graph with torch's exporter, into an ONNX model that takes any batch size."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from oppo_actors.arrays import Arrays
from oppo_actors.envs.action_masks import MASK_KEY
from oppo_actors.nn.policy_graph import OBSERVATIONS, STATE, PolicyGraph
from oppo_actors.sources import describe_error

OPSET = 18  # The oldest ONNX operator set that the exporter writes without a conversion.
BATCH = "batch"
EXAMPLE_BATCH = 2  # The tracer would treat a batch size of 1 as a constant.
_BATCHED = OBSERVATIONS, STATE, MASK_KEY


class NotExportable(Exception):
    """The network cannot be written as ONNX, or would then compute something else. The message gives the cause."""


def traced(graph: PolicyGraph, inputs: Arrays) -> onnx.ModelProto:
    """Return the graph as an ONNX model. `inputs` is a batch of examples, by the inputs' names."""
    examples = {name: torch.tensor(array) for name, array in rows_of(inputs, slice(EXAMPLE_BATCH)).items()}
    try:
        with _silenced(), torch.no_grad():
            program: Any = torch.onnx.export(
                _captured(graph.eval(), examples),
                input_names=list(examples),
                output_names=[port.name for port in graph.outputs],
                opset_version=OPSET,
                verbose=False,
            )
            batch_axis = program.model.graph.inputs[0].shape[0].value
            program.rename_axes({batch_axis: BATCH})
            model = program.model_proto
            _remove_notes(model)
            onnx.checker.check_model(model)
    except Exception as error:
        raise NotExportable(_cause(error)) from error
    return model


def rows_of(inputs: Arrays, rows: slice) -> Arrays:
    """Return some rows of a batch of inputs. An input without a batch axis, such as the noise, stays whole."""
    return {name: array[rows] if name in _BATCHED else array for name, array in inputs.items()}


def _captured(graph: PolicyGraph, examples: dict[str, Tensor]) -> torch.export.ExportedProgram:
    """Trace the graph with a variable batch size.

    `torch.onnx.export` can trace too, but it silently falls back on a fixed batch size when a variable one fails.
    """
    batch = torch.export.Dim(BATCH)
    shapes = {name: {0: batch} if name in _BATCHED else None for name in examples}
    try:
        return torch.export.export(graph, (), examples, dynamic_shapes=shapes, strict=False)
    except Exception as error:
        try:  # The strict tracer supports less of Python, but it can follow `len(observations)`.
            return torch.export.export(graph, (), examples, dynamic_shapes=shapes, strict=True)
        except Exception:
            raise error from None


def _cause(error: BaseException) -> str:
    """Return the error in one line. The exporter wraps the real error in pages of advice for its own developers."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__ is not None:
        error = error.__cause__
    text = describe_error(error).strip()
    if isinstance(error, ImportError) and (error.name or "").startswith("onnxscript"):
        return f"this onnxscript is too old for torch {torch.__version__}; pip install --upgrade onnxscript ({error})"
    if f"Constraints violated ({BATCH})" in text:
        return (
            "what it computes depends on the batch size, as in a loop over the observations or a branch on their number"
        )
    line_of_users_file = re.search(r" \(line \d+\)$", text)
    location = line_of_users_file[0] if line_of_users_file else ""
    if isinstance(error, GuardOnDataDependentSymNode):
        cause = "it branches on a tensor's values, or makes Python numbers of them, and a graph can do neither"
        return cause + location
    return text.removesuffix(location).splitlines()[0] + location


def _remove_notes(message: Any) -> None:
    """Clear the annotations at every depth. The exporter keeps stack traces in them, with this machine's paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            inner_messages = [value] if hasattr(value, "ListFields") else value
            for inner in inner_messages:
                _remove_notes(inner)


@contextmanager
def _silenced() -> Iterator[None]:
    """Drop all that the exporter logs, warns of and prints."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
