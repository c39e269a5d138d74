"""A search's settings, and a user's function of cells."""

from pathlib import Path

import pytest

from oppo_dist import Config, InputError, RunFailed, train
from oppo_dist.resources import machine
from oppo_dist.resources.archives import archive_bytes
from tests.searches import assert_same_search, small_search, stored_search

EXAMPLE = Path(__file__).parents[3] / "examples" / "room_cells.py"


@pytest.mark.parametrize(
    ("env", "cells", "repeat", "dynamic"),
    [
        ("MontezumaRevenge", "ram", 0.95, None),
        ("Pong", "downscale", 0.95, False),
        ("MiniGrid-Empty-5x5-v0", "state", 0, None),
        ("FrozenLake-v1", "state", 0, None),
        ("MountainCar-v0", "state", 0.95, True),
    ],
)
def test_the_cells_follow_the_environment(env, cells, repeat, dynamic):
    settings = Config(algo="go_explore", env=env).resolved.settings
    assert (settings["cells"], settings["go_explore.repeat"], settings.get("go_explore.dynamic")) == (
        cells,
        repeat,
        dynamic,
    )
    assert Config(algo="go_explore", env=env, cells="Auto").resolved.settings == settings


def test_a_search_has_no_sticky_actions_unless_it_is_given_them():
    assert Config(algo="go_explore", env="Pong").resolved.envs.settings.sticky == 0
    assert Config(algo="go_explore", env="Pong", **{"atari.sticky": 0.25}).resolved.envs.settings.sticky == 0.25


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr": 0.1}, "lr would be ignored, because a search has no network"),
        ({"learners": 2}, "learners would be ignored"),
        ({"bonus": "rnd"}, "takes no bonus"),
        ({"cells": "downscael"}, "downscale"),
        ({"cells": "mine.py"}, "name the function too"),
        ({"cells": "ram"}, "only Montezuma's Revenge and Pitfall"),
        ({"cells": "state"}, "nearly every picture"),
        ({"env": "CartPole-v1", "cells": "downscale"}, "shows no picture"),
        ({"env": "Pitfall", "go_explore.width": 5}, "ignored, because cells is ram"),
        ({"go_explore.refit_steps": 5}, "go_explore.dynamic is off"),
        ({"cells_kwargs.size": 5}, "takes none"),
        ({"algo": "ppo", "cells": "ram"}, "cells would be ignored, because algo is ppo"),
    ],
)
def test_settings_that_a_search_cannot_use_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Config(**{"algo": "go_explore", "env": "Pong"} | settings).resolved  # noqa: B018


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def cell(obs):\n    return 1", "must have a parameter named frame, ram or info"),
        ("def cell(frame, size):\n    return 1", "needs a value for cells_kwargs.size"),
        ("def cell(frame):\n    frame.argmax()", "lack a return statement"),
        ("def key(x):\n    return hash(x.tobytes())\ndef cell(frame):\n    return key(frame)", r"uses hash\(\)"),
        ("calls = []\ndef cell(frame):\n    calls.append(1)\n    return len(calls)", "two different cells"),
        ("import random\ndef cell(frame):\n    return random.random()", "two different cells"),
        ("def cell(frame):\n    return object()", "must return numbers"),
    ],
)
def test_a_function_that_would_give_a_wrong_archive_is_refused(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(InputError, match=message):
        train(small_search("bandit_tile", 1, cells=f"{tmp_path}/mine.py:cell"), tmp_path / "run")


def test_a_users_cells_travel_with_the_run_and_take_arguments(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def rows(frame, ram, info, height=1):\n"
        "    frame[:] = 9\n"
        "    row, column = info['position']\n"
        "    return None if column > 2 else row // height\n"
    )
    settings = {"cells": f"{tmp_path}/mine.py:rows", "cells_kwargs.height": 2, "tile.map": "S...\n....\n....\n...G"}
    config = small_search("bandit_tile", 6, **settings)
    expected = train(config, tmp_path / "whole")
    train(small_search("bandit_tile", 3, **settings), tmp_path / "moved")
    (tmp_path / "mine.py").unlink()
    stored = Config.from_file(tmp_path / "moved/config.yaml").replace(frames=config["frames"])
    assert_same_search(train(stored, tmp_path / "moved"), expected)
    archive, _ = stored_search(config, tmp_path / "moved")
    assert sorted(archive.open_entries["place"]) == [0, 8]


@pytest.mark.parametrize(("survival_steps", "archived_rows"), [(0, 7), (2, 6), (4, 4)])
def test_a_state_that_cannot_survive_is_not_archived(tmp_path, survival_steps, archived_rows):
    """Each step is a row down in Deep Sea, and the eighth row is a dead end."""
    (tmp_path / "mine.py").write_text(
        "def row(info):\n    row, _ = info['position']\n    return row if row < 7 else None\n"
    )
    settings = {"cells": f"{tmp_path}/mine.py:row", "go_explore.survival_steps": survival_steps}
    assert train(small_search("deep_sea", 2, **settings), tmp_path / "run").summary["archive_cells"] == archived_rows


def test_the_example_is_short_and_searches_montezumas_revenge(tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 20
    run = train(small_search("MontezumaRevenge", 4, cells=f"{EXAMPLE}:room_and_items"), tmp_path)
    assert run.summary["archive_cells"] > 5


def test_the_archive_takes_no_more_than_estimated_and_stops_a_run_that_outgrows_the_machine(tmp_path, monkeypatch):
    config = small_search("MontezumaRevenge", 3, cells="downscale", **{"go_explore.dynamic": True})
    metrics = train(config, tmp_path / "run").metrics.to_pylist()[-1]
    estimate_per_cell = archive_bytes(config.resolved) / metrics["steps"]
    assert 0.5 * estimate_per_cell < metrics["archive_bytes"] / metrics["archive_cells"] < estimate_per_cell

    def shrink_machine(result):
        monkeypatch.setattr(machine, "memory_bytes", lambda: 10_000)

    with pytest.raises(RunFailed, match="Resume the run on a larger machine"):
        train(config, tmp_path / "small", callback=shrink_machine)
