"""A password in `redis` reaches the placement, and nothing that is shown or stored. No test here connects."""

import traceback

import pytest

from oppo_dist import Config, InputError

SECRET = "hunter2"
URL = f"redis://:{SECRET}@127.0.0.1:6379/1"
MALFORMED = [
    f":{SECRET}@127.0.0.1:6379",
    f"http://:{SECRET}@127.0.0.1",
    f"redis://:{SECRET}",
    f"redis://:{SECRET}@",
    f"redis://:{SECRET}@127.0.0.1:port",
    f"redis://:{SECRET}@127.0.0.1/first",
    f"redis://:{SECRET}@[::1",
    f"redis://:{SECRET}/more@127.0.0.1",
    f"redis://user:1/{SECRET}@127.0.0.1",
    f"redis://user:1?{SECRET}@127.0.0.1",
    f"redis://user:1#{SECRET}@127.0.0.1",
    f"redis://:a {SECRET}@127.0.0.1",
    f"unix://:{SECRET}@",
    SECRET,
    [URL],
    {"password": SECRET},
]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (URL, "redis://127.0.0.1:6379/1"),
        (f"rediss://user:{SECRET}@[::1]", "rediss://[::1]"),
        (f"redis://{SECRET}@localhost", "redis://localhost"),
        (f"redis://:a@{SECRET}@localhost", "redis://localhost"),
        (f"redis://localhost?password={SECRET}", "redis://localhost"),
        (f"unix://:{SECRET}@/run/redis.sock", "unix:///run/redis.sock"),
    ],
)
@pytest.mark.parametrize("runtime", ["ray", "inline"])
def test_only_the_placement_holds_the_password(url, shown, runtime):
    config = Config(env="bandit_tile", redis=url, runtime=runtime).replace(seed=1)
    assert config.resolved.placement.redis == url
    assert config["redis"] == shown
    assert not {"redis", "address"} & config.to_dict().keys()
    assert SECRET not in f"{config!r} {config.to_dict()} {config.resolved!r}"


@pytest.mark.parametrize("value", MALFORMED, ids=str)
def test_a_malformed_url_is_refused_unseen(value):
    with pytest.raises(InputError, match="redis should") as refusal:
        Config(env="bandit_tile", redis=value)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--set", f"redis={URL}", "--set", f"redis={URL}2"],
        ["--set", f"redis={SECRET}", "--set", f"REDIS={URL}"],
        ["--set", f"redis=[{URL}"],
        ["--set", URL],
        ["--set", f"redis::{SECRET}@127.0.0.1"],
        ["--set", f"redis:{URL}?a=b"],
        ["--set", f"reddis={URL}"],
        ["--set", f"address={URL}"],
        ["--set", f"tile.map={URL}"],
        ["--seed", "1", "--set", f"seed={URL}"],
        ["--preset", URL],
        ["--bonus", URL],
        [URL],
    ],
    ids=" ".join,
)
def test_a_slip_on_the_command_line_shows_no_password(refused, arguments):
    assert SECRET not in refused("--env", "bandit_tile", *arguments)


@pytest.mark.parametrize(
    "text",
    [
        f"redis: {URL}\nredis: {URL}",
        f"redis: {URL}\nRedis: {URL}",
        f'redis: "{URL}',
        f"redis: {URL}: x",
        f"seed: 1\nredis:{URL}\nlr: 1",
        f"seed: 1\n  redis: {URL}",
        f"env: Pong\n  redis:{URL}",
        f"{URL}: 1",
        f"{URL}: 1\n{URL}: 2",
        f"redis: !{SECRET}",
        f"redis: *{SECRET}",
    ],
)
def test_a_slip_in_a_file_shows_no_password(tmp_path, text):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError) as refusal:
        Config.from_file("run.yaml")
    assert SECRET not in "".join(traceback.format_exception(refusal.value))
