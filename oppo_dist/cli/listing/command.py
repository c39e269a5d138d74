"""`oppo-dist list TOPIC [WORD]...` finds the topic, narrows it to the words, and prints it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from oppo_actors.fields import Flat
from oppo_dist.cli.listing import parts
from oppo_dist.cli.listing.sections import Entry, Section, matching, print_sections
from oppo_dist.cli.listing.settings import SettingsList
from oppo_dist.config.quoting import quoted
from oppo_dist.errors import InputError, suggestion

TOPICS = {
    "learners": "The algorithms, for --algo",
    "bonuses": "The exploration bonuses, for --bonus",
    "networks": "The built-in networks, for --set network=NAME",
    "environments": "The names and ids, for --env",
    "presets": "The papers' settings, for --preset, and the ready-made studies",
    "settings": "Every key of --set, with its meaning and its default",
}


class PartList(NamedTuple):
    """A topic that needs no run."""

    sections: Callable[[], list[Section]]
    footer: str


PART_LISTS = {
    "learners": PartList(parts.learners, "For a learner of your own, give --algo FILE.py:Class."),
    "bonuses": PartList(parts.bonuses, "Give --bonus one of these, none, or FILE.py:Class."),
    "networks": PartList(parts.networks, "For a network of your own, give --set network=FILE.py:Class."),
    "environments": PartList(
        parts.environments, "--env also takes older versions, other Gymnasium ids, and FILE.py:Name."
    ),
    "presets": PartList(parts.presets, "With --dry-run, train prints a preset's settings, and study its runs."),
}
_OTHER_NAMES = {"algo": "learners", "env": "environments", "bonus": "bonuses", "studies": "presets"}
"""Other words that users type for a topic. Each may also be in the plural, and a topic in the singular."""


def print_list(typed_topic: str | None, words: Sequence[str], run: Flat) -> None:
    """Print a topic's entries that have all the `words`, or with no topic the topics.

    `run` has the flags that choose the settings' defaults.
    """
    if typed_topic is None:
        entries = [Entry(topic, text) for topic, text in TOPICS.items()]
        print_sections([Section("Add a topic", entries)], "Words narrow a list, as in: oppo-dist list settings entropy")
        return
    topic = _find_topic(typed_topic)
    if topic not in PART_LISTS:
        settings = SettingsList(run)
        sections = settings.sections()
        footer = settings.footer()
    elif run:
        raise InputError(f"--algo, --bonus and --env choose the defaults of settings, and do not apply to {topic}")
    else:
        sections = PART_LISTS[topic].sections()
        footer = PART_LISTS[topic].footer

    found = matching(sections, words)
    if not found:
        wanted = " ".join(words)
        names = [entry.name for section in sections for entry in section.entries]
        raise InputError(f"none of the {topic} matches {quoted(wanted)}{suggestion(wanted, names)}")
    print_sections(found, footer)


def _find_topic(typed: str) -> str:
    name = typed.strip().lower()
    for spelling, topic in ({topic: topic for topic in TOPICS} | _OTHER_NAMES).items():
        if name.removesuffix("s") == spelling.removesuffix("s"):
            return topic
    raise InputError(f"there is no list of {quoted(typed)}; choose one of {', '.join(TOPICS)}")
