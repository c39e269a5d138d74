import time
from contextlib import closing

import pytest

from oppo_dist import InputError, train
from oppo_dist.errors import RunFailed
from oppo_dist.service import lease
from oppo_dist.service.lease import Lease, live_summary
from oppo_dist.service.redis_link import RedisLink
from oppo_dist.store.folder import Folder
from tests.command_line import invoke
from tests.small_runs import small


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3.0)


def test_a_live_driver_keeps_a_second_one_out(redis_server, tmp_path):
    config = small("ppo", "bandit_tile", "none", 1, redis=redis_server.url)
    folder = Folder(tmp_path)
    with closing(Lease(RedisLink.to(redis_server.url, folder), folder)), pytest.raises(InputError, match="lease"):
        train(config, tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert train(config, tmp_path).summary["status"] == "done"


def test_a_dead_drivers_lease_is_taken_over_once_it_has_run_out(redis_server, tmp_path):
    key = RedisLink.to(redis_server.url, Folder(tmp_path)).prefix + ":lease"
    redis_server.client.hset(key, "holder", "dead")
    redis_server.client.pexpire(key, 1500)
    assert train(small("ppo", "bandit_tile", "none", 1, redis=redis_server.url), tmp_path).summary["status"] == "done"


def test_a_driver_that_was_replaced_writes_nothing_more(redis_server, tmp_path):
    key, written = RedisLink.to(redis_server.url, Folder(tmp_path)).prefix + ":lease", {}

    def files():
        stored = tmp_path.rglob("[!.]*")  # The driver's hidden claim on the folder goes when it ends.
        return {path: path.read_bytes() for path in stored if path.is_file() and "event" not in path.name}

    def replace_driver(_):
        redis_server.client.hset(key, "holder", "another")
        written.update(files())

    with pytest.raises(RunFailed, match="taken over"):
        train(small("ppo", "bandit_tile", "none", 2, redis=redis_server.url), tmp_path, callback=replace_driver)
    assert files() == written
    assert redis_server.client.hget(key, "holder") == b"another"


def test_redis_shows_a_run_while_it_trains(redis_server, tmp_path):
    def look(result):
        while not (shown := live_summary(redis_server.url, Folder(tmp_path))) or shown["frames"] != result.frames:
            time.sleep(0.05)
        assert shown["status"] == "running" and shown["metrics"]["round"] == result.metrics["round"]
        looks.append(shown["frames"])

    looks = []
    train(small("ppo", "bandit_tile", "none", 2, redis=redis_server.url), tmp_path, callback=look)
    assert looks == [256, 512]
    assert live_summary(redis_server.url, Folder(tmp_path)) is None


def test_the_password_comes_from_the_environment_and_a_wrong_one_is_refused(redis_server, tmp_path, monkeypatch):
    command = "train", "--env", "bandit_tile", "--frames", "1", "--runtime", "inline", "--out", tmp_path / "run"
    monkeypatch.delenv("REDISCLI_AUTH", raising=False)
    for url in (redis_server.bare_url, redis_server.url.replace(redis_server.password, "wrong-word")):
        refused = invoke(*command, "--redis", url)
        assert refused.exit_code == 2 and "REDISCLI_AUTH" in refused.stderr and "wrong-word" not in refused.stderr
        assert not (tmp_path / "run").exists()
    monkeypatch.setenv("REDISCLI_AUTH", redis_server.password)
    assert invoke(*command, "--redis", redis_server.bare_url).exit_code == 0
