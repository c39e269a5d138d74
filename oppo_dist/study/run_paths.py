"""Where in its study's folder a run lies. Stored studies depend on these names."""

import hashlib
import json
import re
from pathlib import PurePath
from typing import Any

from oppo_dist.config.keys import FILE_TEXTS

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_.+=,-]{0,79}")
_FILE_KEYS = (*FILE_TEXTS, "bonus.name")


def run_path(env: str, label: str, point: dict[str, Any], seed: int) -> str:
    """It depends on nothing else in the study, nor on where the user's files lie, so that a study can grow and move."""
    shown = {key: PurePath(value).name if is_file(key, value) else value for key, value in sorted(point.items())}
    grid = ",".join(f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in shown.items())
    names = [env.lower(), label.lower(), *([grid] if grid else [])]
    return "/".join([*map(_folder_name, names), f"seed-{seed}"])


def is_file(key: str, value: Any) -> bool:
    return key in _FILE_KEYS and isinstance(value, str) and PurePath(value).is_absolute()


def _folder_name(text: str) -> str:
    if _PLAIN_NAME.fullmatch(text):
        return text
    words = re.sub(r"[^a-z0-9_=,]+", "-", text.lower())[:48].strip("-_=,")
    return f"{words}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")
