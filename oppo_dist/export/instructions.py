"""An export's metadata in words, for the command's output and for the model's `doc_string`."""

import json
from collections.abc import Iterator
from typing import Any

from oppo_actors.envs.observations.operations import Description
from oppo_actors.sources import names_file, split_reference
from oppo_dist.config.privacy import WITHHELD


def instructions(metadata: dict[str, Any]) -> str:
    run = metadata["run"]
    sections = {
        "environment": _environment(metadata["environment"], run["env"]),
        "preprocessing": _preprocessing(metadata["preprocessing"]),
        "inputs": map(_port, metadata["inputs"]),
        "outputs": map(_port, metadata["outputs"]),
        "acting": [metadata["action_rule"]["text"], *_actions(metadata["action_space"], metadata["actions"])],
    }
    lines = [
        f"{run['algorithm']} on {run['env']}, with the weights at {run['frames']:,} frames",
        f"weights_sha256 {run['weights_sha256']}",
    ]
    for title, section in sections.items():
        lines += [f"{title}:", *(f"  {line}" for line in section)]
    return "\n".join(lines)


def _environment(environment: dict[str, Any], name: str) -> Iterator[str]:
    """Yield the lines that say how to make the environment without oppo-dist."""
    id_ = environment["id"]
    entry = environment["entry_point"]
    registered = environment["registered_kwargs"]
    if id_:
        module, _ = split_reference(entry)
        yield f"Import {module}, and call gymnasium.make({_arguments(environment['kwargs'], repr(id_))})."
        yield f"If that id is unknown there, it stands for {entry}({_arguments(registered)})."
    else:
        yield f"Make {entry or name}({_arguments(registered | environment['kwargs'])})."
    if limit := environment["max_episode_steps"]:
        yield f"Give it the time limit max_episode_steps={limit}."
    for wrapper in environment["wrappers"]:
        yield f"Wrap it in {wrapper['name']}({_arguments(wrapper['kwargs'], 'env')})."
    names = [entry or "", *(wrapper["name"] for wrapper in environment["wrappers"])]
    if files := [split_reference(each)[0] for each in names if names_file(each)]:
        yield f"The run's folder holds {', '.join(files)}."
    if WITHHELD in json.dumps(environment):
        yield f"{WITHHELD} ...> stands for a long text, a path, a URL, a secret or an object, which you must supply."
    if environment["note"]:
        yield environment["note"]


def _arguments(kwargs: dict[str, Any], *positional: str) -> str:
    return ", ".join([*positional, *(f"{name}={value!r}" for name, value in kwargs.items())])


def _preprocessing(operations: list[Description]) -> Iterator[str]:
    for number, operation in enumerate(operations, 1):
        yield f"{number}. {operation['text']}"
        for part in operation.get("parts", ()):  # A concatenation lists the operations that make each vector.
            yield "   - " + " ".join(inner["text"] for inner in part)


def _port(port: dict[str, Any]) -> str:
    shape = ", ".join(map(str, port["shape"]))
    return f"{port['name']}, {port['dtype']} [{shape}]. {port['meaning']}"


def _actions(space: dict[str, Any], actions: list[dict[str, Any]] | None) -> Iterator[str]:
    """Yield the lines that say what `env.step` takes. Only `Discrete` actions are listed one by one."""
    if actions is None:
        low, high = (json.dumps(space[end]) for end in ("low", "high"))
        yield f"Give env.step a {space['dtype']} array {space['shape']}, from {low} to {high}."
        return
    first_action = actions[0]["env_action"]
    offset = f", plus {first_action}" if first_action else ""
    yield f"Give env.step the action's index, 0 to {len(actions) - 1}{offset}."
    if actions[0]["meaning"] is not None:
        yield ", ".join(f"{action['index']}: {action['meaning']}" for action in actions)
