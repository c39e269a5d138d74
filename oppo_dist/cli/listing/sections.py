"""A list as the terminal shows it: titled sections of names, which words can narrow down."""

import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from oppo_actors.spelling import letters_and_digits

MAX_WIDTH = 120  # Longer lines are hard to read, however wide the terminal is.
MAX_NAME_WIDTH = 26  # A longer name has its text on the next line.
INDENT = "  "


@dataclass(frozen=True)
class Entry:
    """A name that the user can type, and what it stands for."""

    name: str
    text: str = ""


@dataclass(frozen=True)
class Section:
    """Entries under one title."""

    title: str
    entries: Sequence[Entry]
    note: str = ""
    """A line after the entries, such as how to install what is missing."""


def matching(sections: Sequence[Section], words: Sequence[str]) -> list[Section]:
    """Return the sections with only the entries that have all the `words`, in their name, text or section's title."""
    parts = re.findall(r"[^\W_]+", " ".join(words).lower())  # So that learning_rate finds "learning rate".
    narrowed = []
    for section in sections:
        wanted = [part for part in parts if not _has_word(section.title, part)]
        entries = [entry for entry in section.entries if all(_mentions(entry, part) for part in wanted)]
        if entries or not wanted:
            narrowed.append(replace(section, entries=entries))
    return narrowed


def _mentions(entry: Entry, word: str) -> bool:
    return word in letters_and_digits(entry.name) or _has_word(entry.text, word)


def _has_word(text: str, start: str) -> bool:
    """Return whether a word of the text begins with `start`. Inside words, `lr` would also find "already"."""
    return re.search(rf"(?<![^\W_]){re.escape(start)}", text, re.IGNORECASE) is not None


def print_sections(sections: Sequence[Section], footer: str = "") -> None:
    """Print the sections. A terminal gets them wrapped, and a pipe gets one line for each entry, which suits grep."""
    width = min(shutil.get_terminal_size().columns, MAX_WIDTH) if sys.stdout.isatty() else None
    paragraphs = [section_lines(section, width) for section in sections]
    if footer:
        paragraphs.append(_wrapped(footer, width))
    print("\n\n".join("\n".join(lines) for lines in paragraphs))


def section_lines(section: Section, width: int | None) -> list[str]:
    """Return a section's lines, of at most `width` characters. With no width, each entry is one line."""
    lines = _wrapped(f"{section.title}:", width)
    longest = max((len(entry.name) for entry in section.entries), default=0)
    if width is not None and not any(entry.text for entry in section.entries):
        lines += _wrapped(", ".join(entry.name for entry in section.entries), width, INDENT)
    else:
        for entry in section.entries:
            lines += _entry_lines(entry, min(longest, MAX_NAME_WIDTH), width)
    return lines + _wrapped(section.note, width, INDENT)


def _entry_lines(entry: Entry, name_width: int, width: int | None) -> list[str]:
    """Return the entry's name, with its text in a column beside it."""
    head = f"{INDENT}{entry.name:<{name_width}}  "
    if width is None or not entry.text:
        return [(head + entry.text).rstrip()]
    margin = " " * (len(INDENT) + name_width + 2)
    first, *rest = _wrapped(entry.text, width, margin)
    if len(head) > len(margin):
        return [head.rstrip(), first, *rest]
    return [head + first.lstrip(), *rest]


def _wrapped(text: str, width: int | None, indent: str = "") -> list[str]:
    """Break the text between words only, so that every name can be copied whole."""
    return textwrap.wrap(
        text,
        width or sys.maxsize,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
