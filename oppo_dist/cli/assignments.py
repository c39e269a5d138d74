"""`--set KEY=VALUE`."""

from collections.abc import Iterable

from oppo_dist.config.keys import Flat, flatten
from oppo_dist.config.user_files import parse_yaml
from oppo_dist.errors import InputError


def parse_assignments(assignments: Iterable[str], flags: Flat | None = None) -> Flat:
    """Joined to the settings that other `flags` gave, which they must not contradict."""
    settings = dict(flags or {})
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as --set lr=1e-4, and got {assignment!r}")
        is_yaml = text.strip() in ("null", "~") or text.lstrip().startswith(("[", "{"))
        for name, value in flatten({key: parse_yaml(text, f"--set {key}") if is_yaml else text}).items():
            if settings.setdefault(name, value) != value:
                raise InputError(f"{name} is given twice, as {settings[name]} and as {value}")
    return settings
