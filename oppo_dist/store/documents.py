"""JSON files that are always valid, and that show whether they were changed after they were written."""

import hashlib
import json
import math
from typing import Any

CHECKSUM = "checksum"


def to_json(document: Any, indent: int | None = 2) -> str:
    """NaN and the infinities, which JSON lacks, become null."""
    return json.dumps(_finite(document), indent=indent, allow_nan=False)


def sealed(document: dict[str, Any]) -> bytes:
    """The document with a checksum of its content, which spacing and the order of keys do not change."""
    content = json.loads(to_json(document, None))
    return to_json(content | {CHECKSUM: _checksum(content)}).encode() + b"\n"


def unsealed(data: bytes) -> dict[str, Any]:
    """Raises `ValueError` unless it is as it was written. Documents of format 1 have no checksum to compare."""
    document = json.loads(data)
    if not isinstance(document, dict) or not isinstance(document.get("format", 1), int):
        raise ValueError("it does not hold the fields that oppo-dist writes")
    checksum = document.get(CHECKSUM)
    if (checksum is not None or document.get("format", 1) > 1) and checksum != _checksum(document):
        raise ValueError("it was changed, and no longer matches its checksum")
    return document


def format_of(data: bytes) -> int:
    """The format that a document claims, whether or not it is whole. 0 if it claims none."""
    try:
        return int(json.loads(data)["format"])
    except (ValueError, KeyError, TypeError, OverflowError):
        return 0


def _checksum(document: dict[str, Any]) -> str:
    content = {key: value for key, value in document.items() if key != CHECKSUM}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
