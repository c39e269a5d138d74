"""What a check comes to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from oppo_dist.runtimes.check_process import NotTried, describe


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["pass", "fail", "not tried"]
    detail: str
    advice: str | None = None
    """What to do about a failure."""


def finding_of(check: str, advice: str, attempt: Callable[[], str]) -> Finding:
    """`attempt` returns what it saw, or raises."""
    try:
        return Finding(check, "pass", attempt())
    except NotTried as reason:
        return Finding(check, "not tried", str(reason))
    except Exception as error:
        return Finding(check, "fail", describe(error), advice)
