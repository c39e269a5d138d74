"""Help is drawn by typer and click, whose versions have disagreed."""

import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from oppo_dist.cli.main import app
from tests.command_line import invoke

COMMANDS = get_command(app).commands


@pytest.mark.parametrize(
    "name", ["train", "eval", "export", "study", "report", "list", "status", "doctor", "probe", "bench"]
)
def test_every_command_is_listed_and_has_help(name):
    assert f"\n  {name} " in invoke("--help").stdout
    result = invoke(name, "--help")
    assert result.exit_code == 0 and "Options:" in result.stdout
    assert invoke(name, "-h").stdout == result.stdout
    assert [each.name for each in COMMANDS[name].params if not each.help] == []


@pytest.mark.parametrize("columns", [50, 80])
def test_no_summary_is_cut_off(columns):
    command = get_command(app)
    text = command.get_help(command.context_class(command, terminal_width=columns))
    for name, each in COMMANDS.items():
        summary = each.help.partition("\n\n")[0]
        assert f"{name} {summary}" in " ".join(text.split())


def test_the_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))["project"]
    result = invoke("--version")
    assert (result.exit_code, result.stdout) == (0, f"oppo-dist {project['version']}\n")
