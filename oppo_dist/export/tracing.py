"""torch's exporter turns a policy graph into an ONNX model that takes any batch size."""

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
from oppo_actors.nn.policy_graph import OBSERVATIONS, STATE, PolicyGraph
from oppo_actors.sources import describe_error

OPSET = 18  # The oldest that the exporter writes without a conversion.
BATCH = "batch"
EXAMPLE_BATCH = 2  # Tracing would take a size of 1 for a constant.
_BATCHED = OBSERVATIONS, STATE


class NotExportable(Exception):
    """The network cannot be written as ONNX, or would then compute something else. The message gives the cause."""


def traced(graph: PolicyGraph, inputs: Arrays) -> onnx.ModelProto:
    """Return the model, with none of the exporter's notes. `inputs` are examples, by name."""
    examples = {name: torch.tensor(array) for name, array in rows_of(inputs, slice(EXAMPLE_BATCH)).items()}
    try:
        with _silenced(), torch.no_grad():
            names: Any = {"input_names": list(examples), "output_names": [port.name for port in graph.outputs]}
            program: Any = torch.onnx.export(
                _captured(graph.eval(), examples), opset_version=OPSET, verbose=False, **names
            )
            program.rename_axes({program.model.graph.inputs[0].shape[0].value: BATCH})
            model = program.model_proto
            _remove_notes(model)
            onnx.checker.check_model(model)
    except Exception as error:
        raise NotExportable(_cause(error)) from error
    return model


def rows_of(inputs: Arrays, rows: slice) -> Arrays:
    """Return a part of a batch of inputs. Those without a batch axis stay whole."""
    return {name: array[rows] if name in _BATCHED else array for name, array in inputs.items()}


def _captured(graph: PolicyGraph, examples: dict[str, Tensor]) -> torch.export.ExportedProgram:
    """Trace the graph. This is not left to `torch.onnx.export`, which silently falls back on a fixed batch size."""
    batch = torch.export.Dim(BATCH)
    shapes = {name: {0: batch} if name in _BATCHED else None for name in examples}
    try:
        return torch.export.export(graph, (), examples, dynamic_shapes=shapes, strict=False)
    except Exception as error:
        try:  # The strict tracer reads less of Python, but it can follow `len(observations)`.
            return torch.export.export(graph, (), examples, dynamic_shapes=shapes, strict=True)
        except Exception:
            raise error from None


def _cause(error: BaseException) -> str:
    """Return the error in one line. The exporter wraps what it meets in pages of advice for its own developers."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__ is not None:
        error = error.__cause__
    text = describe_error(error).strip()
    if isinstance(error, ImportError) and (error.name or "").startswith("onnxscript"):
        return f"this onnxscript is too old for torch {torch.__version__}; pip install --upgrade onnxscript ({error})"
    if f"Constraints violated ({BATCH})" in text:
        return (
            "what it computes depends on the batch size, as in a loop over the observations or a branch on their number"
        )
    line = re.search(r" \(line \d+\)$", text)  # Of the user's file.
    first = text.removesuffix(line[0] if line else "").splitlines()[0]
    if isinstance(error, GuardOnDataDependentSymNode):
        first = "it branches on a tensor's values, or makes Python numbers of them, and a graph can do neither"
    return first + (line[0] if line else "")


def _remove_notes(message: Any) -> None:
    """Clear the annotations at every depth. The exporter keeps stack traces in them, with this machine's paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(inner)


@contextmanager
def _silenced() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
