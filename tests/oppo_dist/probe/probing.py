"""Probes with rounds of 4 environments × 8 steps."""

import json
from pathlib import Path

from tests.command_line import invoke

HERE = Path(__file__).parent
ROUND = 32


def named(name, file):
    return f"{HERE / file}:{name}" if name in _classes(file) else name


def _classes(file):
    lines = (HERE / file).read_text().splitlines()
    return [line.split()[1].partition("(")[0] for line in lines if line.startswith("class ")]


def run_probe(bonus, *flags, env="bandit_tile", settings=()):
    sets = [word for each in ("num_envs=4", "group_size=2", "rollout_steps=8", *settings) for word in ("--set", each)]
    return invoke(
        "probe", "--bonus", named(bonus, "made_bonuses.py"), "--env", named(env, "made_envs.py"), *sets, *flags
    )


def probed(bonus, *settings, env="bandit_tile", status=0):
    result = run_probe(bonus, "--json", env=env, settings=settings)
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout, parse_constant=_refuse)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
