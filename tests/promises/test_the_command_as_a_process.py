"""What only a whole process shows: signals, leftovers, sockets and a terminal."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from oppo_dist import load_run
from tests.command_line import COMMAND
from tests.promises.driver import Driver, assert_finishes_as_if_undisturbed
from tests.small_runs import small

LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("number", "runtime"),
    [
        (signal.SIGINT, "ray"),
        (signal.SIGTERM, "inline"),
        pytest.param(signal.SIGHUP, "inline", marks=LONG),
        pytest.param(signal.SIGHUP, "ray", marks=LONG),
        pytest.param(signal.SIGTERM, "ray", marks=LONG),
        (signal.SIGINT, "inline"),
    ],
)
def test_a_signal_saves_a_checkpoint_and_leaves_no_process(tmp_path, number, runtime):
    config = small("oppo", "bandit_tile", "rnd", 10**6, runtime=runtime, policy_lag=1, checkpoint_every="1B")
    driver = Driver(config, tmp_path)
    driver.start()
    assert any("frames/s" in line for line in driver.process.stdout)
    everyone = [psutil.Process(driver.process.pid), *psutil.Process(driver.process.pid).children(recursive=True)]
    assert len(everyone) > 4 or runtime == "inline"
    os.killpg(driver.process.pid, number)  # As a terminal does.
    output = driver.process.communicate()[0]

    assert driver.process.returncode == 130 and "the same command resumes" in output and "Traceback" not in output
    assert psutil.wait_procs(everyone, timeout=5)[1] == driver.processes() == []
    assert list(driver.home.iterdir()) == []
    summary = load_run(driver.out).summary
    assert summary["status"] == "interrupted" and summary["checkpoint_frames"] == summary["frames"] > 0
    assert_finishes_as_if_undisturbed(config, driver.out, summary["frames"] + 512)


@pytest.mark.parametrize(
    ("algo", "env", "runtime", "moments"),
    [
        ("rainbow", "bandit_tile", "inline", ["saving"]),
        pytest.param("oppo", "Pong", "ray", ["any", "saving", "any"], marks=LONG),
        pytest.param("rainbow", "Pong", "ray", ["saving", "any", "saving"], marks=LONG),
    ],
)
def test_a_killed_driver_is_resumed_by_the_same_command(tmp_path, algo, env, runtime, moments):
    interval = 4 * small(algo, env, "count", 1)["frames"]
    config = small(algo, env, "count", 10**6, runtime=runtime, checkpoint_every=interval)
    driver, rng, reached = Driver(config, tmp_path), np.random.default_rng(0), 0
    children = []
    for moment in moments:
        driver.start()
        driver.wait_until(lambda: max(driver.checkpoints(), default=0) > reached)  # noqa: B023
        time.sleep(rng.uniform(0, 0.5))
        while moment == "saving":  # Freeze it, to see whether a save is really under way.
            driver.wait_until(lambda: max(driver.checkpoints(whole=False), default=0) > max(driver.checkpoints()))
            driver.process.send_signal(signal.SIGSTOP)
            os.waitpid(driver.process.pid, os.WUNTRACED)
            if max(driver.checkpoints(whole=False), default=0) > max(driver.checkpoints()):
                break
            driver.process.send_signal(signal.SIGCONT)
        children += psutil.Process(driver.process.pid).children(recursive=True)
        driver.process.kill()
        driver.process.wait()
        reached = max(driver.checkpoints())
        assert load_run(driver.out).metrics["frames"][-1].as_py() - reached <= interval
    assert_finishes_as_if_undisturbed(config, driver.out, reached + 2 * interval)
    assert load_run(driver.out).summary["restarts"] == len(moments)
    assert psutil.wait_procs(children, timeout=20)[1] == []


def test_a_private_ray_binds_and_contacts_loopback_alone(tmp_path):
    if not shutil.which("strace"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("strace is not installed")
    driver = Driver(small("ppo", "bandit_tile", "none", 2, runtime="ray", actors=1), tmp_path)
    trace = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,bind,listen,sendto", "-o", tmp_path / "calls"]
    subprocess.run([*trace, *COMMAND, *driver.arguments], env=driver.environment, check=True)

    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if "sa_family=AF_INET" in line]
    assert sum(" connect(" in call for call in calls) > 5
    elsewhere = [call for call in calls if not re.search(r'"(::ffff:)?127\.0\.0\.1"|"::1"', call)]
    # Ray finds a free port by binding port 0 of any address for a moment, without listening.
    assert [call for call in elsewhere if not re.search(r" bind\(.*port=htons\(0\)", call)] == []


def test_a_terminal_gets_a_progress_bar(tmp_path):
    driver = Driver(small("oppo", "MontezumaRevenge", "count", 2), tmp_path)
    screen, terminal = pty.openpty()
    environment = driver.environment | {"TERM": "xterm", "COLUMNS": "120"}
    process, shown = subprocess.Popen([*COMMAND, *driver.arguments], stdout=terminal, env=environment), b""
    os.close(terminal)
    with open(screen, "rb", buffering=0) as stream, suppress(OSError):  # noqa: PTH123
        while piece := stream.read(4096):
            shown += piece
    assert process.wait() == 0
    assert re.search(r"━.*128/128 frames .* frames/s  score 0  novelty .* rooms 1  0:00:00 left", shown.decode())


def test_a_full_disk_is_a_clear_error_and_the_run_resumes(tmp_path):
    """The disk is a small file system in memory, mounted in a namespace of the test's own."""
    namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "mount", "-t", "tmpfs", "none", tmp_path]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    config = small("ppo", "bandit_tile", "none", 40, checkpoint_every=256, keep_checkpoints=99)
    driver = Driver(config, tmp_path)
    driver.out.mkdir()
    script = 'mount -t tmpfs -o size=2m none "$0"; "$@"; status=$?; cp -r "$0" "$0-moved"; exit $status'
    result = subprocess.run(
        [*namespace, "sh", "-c", script, driver.out, *COMMAND, *driver.arguments], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*cannot write .*: No space left on device\n", result.stderr)
    assert json.loads((tmp_path / "run-moved/summary.json").read_text())["checkpoint_frames"] > 0
    assert_finishes_as_if_undisturbed(config, tmp_path / "run-moved", 10 * 256)


def test_a_reader_that_leaves_early_is_no_error_to_report():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        arguments = [*COMMAND, "study", "oppo-tile", "--out", "unused", "--dry-run"]
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        ended = subprocess.run(arguments, stdout=closed, stderr=subprocess.PIPE, env=environment, check=False)
    assert (ended.returncode, ended.stderr) == (1, b"")
