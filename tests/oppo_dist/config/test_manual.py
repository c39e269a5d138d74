"""docs/reference/settings.md says what the code does."""

import re
import shlex

import pytest

import oppo_dist
from docs.generate_settings import PAGE, generate, listed_keys
from oppo_dist import Config
from oppo_dist.config.placement import Placement

TEXT = PAGE.read_text(encoding="utf-8")


def test_the_page_is_what_make_docs_writes():
    assert generate(TEXT) == TEXT, "run `make docs`"


@pytest.mark.parametrize("start", ["| `seed` |", "| `bonus.alpha` | `icm`", "| `ppo-tile` |"])
def test_a_key_or_a_preset_without_a_row_is_noticed(start):
    lines = [line for line in TEXT.splitlines(keepends=True) if not line.startswith(start)]
    with pytest.raises(ValueError, match=start.split("`")[1]):
        generate("".join(lines))


def test_a_wrong_default_or_limit_is_put_right():
    edited = TEXT.replace("`250k` |", "`1` |").replace("| 6.25e-5 |", "| 1 |").replace("| 10 levels |", "| 1 |")
    assert edited != TEXT and generate(edited) == generate(TEXT)


def test_each_key_is_in_its_half():
    sections = {section.partition("\n")[0]: section + "\n" for section in TEXT.split("\n## ")}
    assert listed_keys(sections["The budget"]) == ["frames"]
    assert set(listed_keys(sections["The placement"])) == set(Placement.model_fields)


def test_the_examples_do_what_they_say(dry_run, refused, tmp_path):
    command, file, python, session = re.findall(r"```\w*\n(.*?)```", TEXT, re.DOTALL)
    (tmp_path / "run.yaml").write_text(file)
    exec(python, namespace := {"oppo_dist": oppo_dist})
    assert dry_run(*shlex.split(command)[2:]) == dry_run("run.yaml")
    assert Config.from_file("run.yaml") == namespace["config"]
    typed, message = session.split("\n", 1)
    assert refused(*shlex.split(typed)[3:]) == message
