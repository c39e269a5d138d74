"""The examples in the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def python_examples(page):
    """The text of each of the page's Python blocks."""
    examples = re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert examples, f"{page} has no examples"
    return examples
