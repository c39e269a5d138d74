"""Guessing which name a user meant."""

import difflib
import re
from collections.abc import Iterable

SIMILARITY = 0.66
"""As difflib measures it. Two letters in three must match."""


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def near_match(word: str, choices: Iterable[str]) -> str | None:
    """A choice that is spelt almost like `word`, has the same letters or begins with it. None if there is none."""
    typed, known = letters(word[:80]), {letters(choice): choice for choice in choices}
    matches = difflib.get_close_matches(typed, known, n=1, cutoff=SIMILARITY)
    matches += [name for name in known if sorted(name) == sorted(typed)]
    matches += sorted((name for name in known if len(typed) > 2 and name.startswith(typed)), key=len)
    return known[matches[0]] if matches else None
