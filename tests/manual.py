"""The examples in the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.rglob("*.md")))


def code_blocks(text, language):
    """The text of each of a page's blocks in that language."""
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def python_examples(page):
    """The text of each of the page's Python blocks."""
    examples = code_blocks((DOCS / page).read_text(encoding="utf-8"), "python")
    assert examples, f"{page} has no examples"
    return examples


def example_with(marker, language="python"):
    """The one block in the whole manual that holds `marker`, on whichever page it stands."""
    examples = [block for block in code_blocks(MANUAL, language) if marker in block]
    assert len(examples) == 1, f"{len(examples)} examples hold {marker!r}"
    return examples[0]
