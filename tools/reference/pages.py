"""The generated pages. Each is the template of its name in this folder, with its `$placeholders` filled in."""

from pathlib import Path
from string import Template

from tools.reference import api, settings

TEMPLATES = Path(__file__).parent
REFERENCE = Path(__file__).parents[2] / "docs/reference"


def generated_pages() -> dict[Path, str]:
    """Return the text that each generated page should have, by its path."""
    pages = {}
    for name, parts in {"settings.md": settings.page_parts(), "api.md": api.page_parts()}.items():
        template = Template((TEMPLATES / f"{name}.in").read_text(encoding="utf-8"))
        pages[REFERENCE / name] = template.substitute(parts)
    return pages
