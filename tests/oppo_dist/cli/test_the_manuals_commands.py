"""The commands in the manual can be typed as they stand."""

import re
import shlex

import pytest
from typer.main import get_command

from oppo_dist.cli.main import app
from tests.manual import DOCS, code_blocks


def commands(page):
    """The arguments of each command in a shell block, and of each `study` of a preset or a file in the prose."""
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    blocks = "".join(code_blocks(text, "sh"))
    lines = re.findall(r"(?:^|&& )oppo-dist (.*?)(?= && | \| |$)", blocks, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines + re.findall(r"`oppo-dist (study [a-z].*?)`", text)]


PAGES = [page for page in [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))] if commands(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(DOCS.parent).as_posix())
def test_each_command_has_the_flags_that_it_needs_and_no_unknown_one(page):
    study_folders = set()
    for name, *arguments in commands(page):
        given = get_command(app).commands[name].make_context(name, list(arguments)).params
        if name == "study" and given["source"]:
            assert given["out"] or given["dry_run"] or given["source"] in study_folders, arguments
            study_folders.add(given["out"])
