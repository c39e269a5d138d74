"""The reference of public classes and functions, from their signatures and docstrings.

A class whose docstring has a paragraph "Public: ..." shows the members named there. Any other shows each member that
has a docstring and no leading underscore, except those named in a paragraph "Not public: ...".
"""

import inspect
import keyword
import re
import textwrap
from typing import Any

import oppo_dist
from oppo_actors.bonuses.base import ActorBonus, Bonus
from oppo_dist import learners, wrappers
from oppo_dist.config.explanations import attribute_docstrings

SECTIONS = {
    "runs": [
        "train",
        "load_run",
        "make_env",
        "Config",
        "Run",
        "RoundResult",
        "TrainedPolicy",
        "BestPath",
        "InputError",
        "RunFailed",
    ],
    "bonuses": ["LearnedBonus", "EpisodicBonus", "OnlineBonus", "Transitions"],
    "networks": ["Encoder", "AgentNetwork", "EnvInfo"],
    "learners": ["Learner", "Column"],
}
"""The names in `oppo_dist.__all__`, by the template's placeholder for their section."""

DERIVABLE_LEARNERS = ("PPO", "OPPO", "Rainbow")
"""The built-in learners that have methods for a variant to override."""

BUILT_BY_USERS = ("Config", "Column", "wrappers.NoisyTV")
"""The classes whose constructors are shown. The product builds the others."""

DESCRIBED_IN_GUIDES = {"Transitions": "../guides/own-bonus.md"}
"""The classes whose members a guide describes, beside the examples that use them."""

_PUBLIC = "Public:"
_NOT_PUBLIC = "Not public:"


def page_parts() -> dict[str, str]:
    """Return the text for each placeholder of the template."""
    unlisted = set(oppo_dist.__all__).difference(*SECTIONS.values())
    if unlisted:
        raise ValueError(f"SECTIONS has no place for {sorted(unlisted)}")
    entries = {section: [_entry(name, getattr(oppo_dist, name)) for name in SECTIONS[section]] for section in SECTIONS}
    entries["bonuses"][:0] = [
        f"All three kinds have:\n\n{_member_list(Bonus)}",
        f"The learned and the episodic kind also have:\n\n{_member_list(ActorBonus)}",
    ]
    entries["learners"] += [_entry(f"learners.{name}", getattr(learners, name)) for name in DERIVABLE_LEARNERS]
    entries["wrappers"] = [_entry(f"wrappers.{name}", getattr(wrappers, name)) for name in wrappers.__all__]
    return {section: "\n\n".join(texts) for section, texts in entries.items()}


def _entry(name: str, value: Any) -> str:
    """Return the heading and the text for a function or a class."""
    blocks = [f"### {name}"]
    if inspect.isfunction(value) or name in BUILT_BY_USERS:
        blocks.append(f"`{name}{_signature(value)}`")
    blocks += [text for text in _paragraphs(value.__doc__) if not text.startswith((_PUBLIC, _NOT_PUBLIC))]
    if name in DESCRIBED_IN_GUIDES:
        blocks.append(f"See [its fields]({DESCRIBED_IN_GUIDES[name]}).")
    elif inspect.isclass(value):
        blocks.append(_member_list(value))
    return "\n\n".join(filter(None, blocks))


def _member_list(cls: type) -> str:
    """Return a Markdown list of the public members that a class itself defines."""
    docstrings = _member_docstrings(cls)
    lines = []
    for name in _public_names(cls, docstrings):
        member = getattr(cls, name, None)
        signature = _signature(member) if inspect.isroutine(member) else ""
        lines.append(f"- `{name}{signature}`: {' '.join(_paragraphs(docstrings[name]))}")
    return "\n".join(lines)


def _member_docstrings(cls: type) -> dict[str, str]:
    docstrings = dict(attribute_docstrings(cls))
    for name, member in vars(cls).items():
        is_defined_by_def = inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod)
        if is_defined_by_def and member.__doc__:
            docstrings[name] = member.__doc__
    return docstrings


def _public_names(cls: type, docstrings: dict[str, str]) -> list[str]:
    names = _names_after(_PUBLIC, cls)
    if not names:
        return [name for name in docstrings if not name.startswith("_") and name not in _names_after(_NOT_PUBLIC, cls)]
    undocumented = [name for name in names if name not in docstrings]
    if undocumented:
        raise ValueError(f"these public members of {cls.__name__} need docstrings: {undocumented}")
    return names


def _names_after(label: str, cls: type) -> list[str]:
    """Return the names in the paragraph of a class's docstring that begins with `label`, if it has one."""
    listing = " ".join(text for text in _paragraphs(cls.__doc__) if text.startswith(label))
    return [name for name in re.findall(r"`(\w+)`", listing) if not keyword.iskeyword(name)]


def _signature(function: Any) -> str:
    """Return a function's parameters with their defaults, and without `self` or annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("mappingproxy({})", "{}")


def _paragraphs(docstring: str | None) -> list[str]:
    """Return each paragraph as one line of Markdown. An indented one is an example, and becomes a block of code."""
    paragraphs = []
    for text in inspect.cleandoc(docstring or "").split("\n\n"):
        is_example = text.startswith("    ")
        paragraphs.append(f"```python\n{textwrap.dedent(text)}\n```" if is_example else " ".join(text.split()))
    return paragraphs
