"""Help is drawn by typer and click, whose versions have disagreed."""

import pytest

from tests.command_line import invoke


@pytest.mark.parametrize(
    "command", ["train", "eval", "export", "study", "report", "status", "doctor", "probe", "bench"]
)
def test_every_command_is_listed_and_has_help(command):
    assert f"\n  {command} " in invoke("--help").stdout
    result = invoke(command, "--help")
    assert result.exit_code == 0 and "Options:" in result.stdout
