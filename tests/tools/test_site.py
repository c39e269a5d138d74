"""What the site's strict build, which fails on broken links and anchors, does not check."""

import re

from tests.manual import DOCS


def test_every_page_is_in_the_menu_once():
    in_menu = re.findall(r'"([\w/-]+\.md)"', (DOCS.parent / "zensical.toml").read_text(encoding="utf-8"))
    assert sorted(in_menu) == sorted(page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md"))


def test_every_page_that_the_repository_names_exists():
    root = DOCS.parent
    folders = "oppo_dist", "actors", "learners", "cluster", "deploy", "tools"
    files = [*root.glob("*.md"), *(file for name in folders for file in (root / name).rglob("*"))]
    texts = [file.read_text(encoding="utf-8") for file in files if file.suffix in (".md", ".py", ".yaml", ".sbatch")]
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and [page for page in named if not (root / page).exists()] == []
