"""`--set KEY=VALUE`."""

from collections.abc import Iterable

from oppo_actors.fields import Flat
from oppo_dist.config.keys import flatten
from oppo_dist.config.redis_url import quoted
from oppo_dist.config.user_files import parse_yaml
from oppo_dist.errors import InputError


def parse_assignments(assignments: Iterable[str], flags: Flat | None = None) -> Flat:
    """Joined to the settings that other `flags` gave, which they must not contradict. No message shows a password.

    A value is plain text, unless it is null or begins a YAML list or mapping.
    """
    settings = dict(flags or {})
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            got = quoted(assignment.partition(":")[0] + "..." if "@" in assignment else assignment)
            raise InputError(f"--set takes KEY=VALUE, such as --set lr=1e-4, and got {got}")
        is_yaml = text.strip() in ("null", "~") or text.lstrip().startswith(("[", "{"))
        for name, value in flatten({key: parse_yaml(text, f"--set {quoted(key)}") if is_yaml else text}).items():
            if settings.setdefault(name, value) != value:
                values = "" if name == "redis" else f", as {quoted(settings[name])} and as {quoted(value)}"
                raise InputError(f"{quoted(name)} is given twice{values}; give it once")
    return settings
