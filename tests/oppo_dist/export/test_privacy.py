import numpy as np
import pytest

from oppo_dist.export.privacy import LEFT_OUT, shareable


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("levels", "/home/ada/levels"),
        ("levels", "~/levels"),
        ("levels", "../ada/levels"),
        ("levels", r"C:\Users\ada"),
        ("flags", "--fast --levels=/home/ada"),
        ("server", "https://example.org/?key=1"),
        ("server", "ada:hunter2@example.org"),
        ("database", "user=ada password=hunter2"),
        ("db_password", 1234),
        ("API_KEY", "abc"),
        ("hub_token", "abc"),
        ("secrets", ["abc"]),
        ("renderer", object()),
    ],
)
def test_paths_and_secrets_are_left_out_at_any_depth(name, value):
    assert shareable({"wrappers": [{name: value, "size": 3}]}) == {"wrappers": [{name: LEFT_OUT, "size": 3}]}


def test_ordinary_settings_stay():
    settings = {"id": "ALE/Pong-v5", "env": "env.py:Room", "map": "S.#\n..G\n", "num_tokens": 7, "limit": None}
    assert shareable(settings | {"sides": np.arange(2), "high": np.inf}) == settings | {"sides": [0, 1], "high": "inf"}
