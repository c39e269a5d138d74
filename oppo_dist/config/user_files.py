"""Reading the files that a user names, within limits."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from oppo_dist.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 10
MAX_VALUES = 10_000
"""Counted with every alias expanded."""


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if len(text.encode()) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 1024} KiB")
    return text


def read_yaml(path: Path) -> dict[str, Any]:
    """Every scalar but null stays text, and each setting reads it by its own type.

    YAML's own guesses would make `1e-4` a string, `010` eight and `no` false.
    """
    document = parse_yaml(read_text(path), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold settings, one `key: value` to a line")
    return document


def parse_yaml(text: str, origin: str) -> Any:
    try:
        _check_limits(text)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin}: {error}") from error


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), [*"~nN", ""])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def _check_limits(text: str) -> None:
    """Measure the document from the parser's events, before anything is built."""
    anchored: dict[str, tuple[int, int]] = {}  # The values and the depth of each finished anchor.
    open_nodes: list[tuple[str | None, int]] = []  # The anchor, and the count of values at its start.
    depths, values = [0], 0
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            depths.append(0)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), depth = open_nodes.pop(), depths.pop() + 1
            anchored[anchor or ""] = values - start, depth
            depths[-1] = max(depths[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_nodes):
                raise ValueError(f"the alias *{event.anchor} is inside its own anchor")
            size, depth = anchored.get(str(event.anchor), (1, 0))
            values += size
            depths[-1] = max(depths[-1], depth)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if len(open_nodes) + depths[-1] > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        if values > MAX_VALUES:
            raise ValueError(f"it holds more than the limit of {MAX_VALUES:,} keys and values, aliases expanded")
