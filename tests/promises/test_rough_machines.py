"""Containers, schedulers and terminals: what they do to a process, and what they leave it to work with."""

import os
import pty
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from oppo_dist import load_run
from tests.command_line import COMMAND, start
from tests.promises.driver import Driver, assert_finishes_as_if_undisturbed
from tests.small_runs import small

LONG = pytest.mark.long


def endless(env="bandit_tile", **more):
    interval = 4 * small("ppo", env, "none", 1, runtime="ray", **more)["frames"]
    return small("ppo", env, "none", 10**6, **{"runtime": "ray", "actors": 1, "checkpoint_every": interval} | more)


@LONG
@pytest.mark.parametrize(
    ("victim", "config"),
    [
        *((name, endless()) for name in ("raylet", "gcs_server", "DashboardAgent", "RuntimeEnvAgent")),
        # A group's state is then large enough to pass through the object store.
        *((name, endless("Pong", num_envs=8, group_size=8)) for name in ("raylet", "Agent")),
    ],
)
def test_a_run_outlives_its_private_ray(tmp_path, victim, config):
    driver = Driver(config, tmp_path)
    driver.start()
    driver.wait_for_checkpoint_after(0)
    first = psutil.Process(driver.process.pid).children(recursive=True)
    driver.named(victim)[0].kill()
    assert any("going back to" in line for line in driver.process.stdout)
    driver.wait_for_checkpoint_after(max(driver.checkpoints()))
    assert "\x1b" not in driver.stop()
    assert psutil.wait_procs(first, timeout=20)[1] == []
    summary = load_run(driver.out).summary
    assert summary["restarts"] == 0 and summary["recoveries"] > 0
    assert_finishes_as_if_undisturbed(config, driver.out, summary["frames"] + 1)


@LONG
def test_a_study_outlives_its_private_ray(tmp_path):
    (file := tmp_path / "study.yaml").write_text(
        "envs: bandit_tile\nseeds: 2\nframes: 200k\nmethods: {ppo: {algo: ppo}}"
    )
    process = start("study", file, "--set", "checkpoint_every=8k", "--out", tmp_path / "study")
    assert any("running" in line for line in process.stdout)
    next(each for each in psutil.Process(process.pid).children() if each.name() == "raylet").kill()
    output = process.communicate()[0]
    assert process.returncode == 0 and "lost its raylet" in output and "\x1b" not in output, output


@pytest.mark.parametrize("seconds", [8, pytest.param(100, marks=LONG)])
@pytest.mark.long
def test_a_pause_longer_than_the_timeouts_is_no_failure_and_no_part_of_the_runs_time(tmp_path, seconds):
    driver = Driver(endless(actor_timeout_seconds=6, learner_timeout_seconds=60), tmp_path)
    # As a shell starts a job. After `setsid` its process group would be orphaned, and SIGTSTP would not stop it.
    options = {"env": driver.environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    driver.process = subprocess.Popen([*COMMAND, *driver.arguments], process_group=0, **options)
    driver.wait_for_checkpoint_after(0)
    began, before = time.monotonic(), load_run(driver.out).summary["seconds"]
    os.killpg(driver.process.pid, signal.SIGTSTP)
    os.waitpid(driver.process.pid, os.WUNTRACED)
    time.sleep(seconds)
    os.killpg(driver.process.pid, signal.SIGCONT)
    driver.wait_for_checkpoint_after(driver.wait_for_checkpoint_after(max(driver.checkpoints())))
    driver.stop()
    summary = load_run(driver.out).summary
    assert summary["failures"] == []
    assert summary["seconds"] - before < time.monotonic() - began - seconds


@pytest.mark.parametrize(
    "awaited", ["gcs_server", pytest.param("raylet", marks=LONG), pytest.param("IDLE", marks=LONG)]
)
@pytest.mark.long
def test_sigterm_while_ray_starts_is_an_interruption(tmp_path, awaited):
    driver = Driver(endless(), tmp_path)
    driver.start()
    driver.wait_until(lambda: driver.named(awaited))
    driver.process.terminate()
    output = driver.process.communicate()[0]
    assert driver.process.returncode == 130 and "the same command resumes" in output, output
    assert load_run(driver.out).summary["status"] == "interrupted"
    assert psutil.wait_procs(driver.processes(), timeout=20)[1] == []


def test_a_terminal_that_is_closed_leaves_a_checkpoint(tmp_path):
    driver = Driver(endless(checkpoint_every="1B").replace(runtime="inline"), tmp_path)
    screen, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    process = subprocess.Popen([*COMMAND, *driver.arguments], preexec_fn=lambda: os.login_tty(0), **streams)
    os.close(terminal)
    while b"frames/s" not in os.read(screen, 4096):
        pass
    os.close(screen)
    assert process.wait() == 130
    summary = load_run(driver.out).summary
    assert summary["status"] == "interrupted" and summary["checkpoint_frames"] == summary["frames"] > 0


def test_under_nohup_a_hang_up_is_ignored(tmp_path):
    driver = Driver(endless().replace(runtime="inline"), tmp_path)
    driver.start(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    frames = driver.wait_for_checkpoint_after(0)
    driver.process.send_signal(signal.SIGHUP)
    driver.wait_for_checkpoint_after(frames + 20 * 1024)
    assert driver.stop().count("stopping after this round") == 1


@LONG
@pytest.mark.parametrize("name", [60 * "x", "é"], ids=["long", "accent"])
def test_ray_starts_whatever_the_temporary_folder_is_called(tmp_path, name):
    driver = Driver(small("ppo", "bandit_tile", "none", 2, runtime="ray", actors=1, learners=2), tmp_path)
    (folder := tmp_path / name).mkdir()
    driver.environment["TMPDIR"] = str(folder)
    driver.start()
    output = driver.process.communicate()[0]
    assert driver.process.returncode == 0, output


@pytest.mark.long
def test_a_job_with_an_awkward_tmpdir_logs_no_colour_codes_and_leaves_no_process_when_killed(tmp_path):
    (tmp_path / "loud.py").write_text(
        "import time, oppo_dist\nclass Loud(oppo_dist.OnlineBonus):\n    def update(self, batch):\n"
        "        print('scoring', flush=True)\n        time.sleep(0.3)\n        return batch.action\n"
    )
    driver = Driver(small("ppo", "bandit_tile", f"{tmp_path}/loud.py:Loud", 10**6, runtime="ray", actors=1), tmp_path)
    (folder := tmp_path / ("café " + 60 * "x")).mkdir()
    driver.environment["TMPDIR"] = str(folder)
    driver.start()
    assert "\x1b" not in next(line for line in driver.process.stdout if "scoring" in line)
    everyone = psutil.Process(driver.process.pid).children(recursive=True)
    assert len(driver.named("Agent")) == 2
    driver.process.kill()
    assert psutil.wait_procs(everyone, timeout=30)[1] == []  # Left to themselves, the agents take a minute.


def with_read_only(folders, *command, **options):
    """Run a command in a mount namespace of its own, in which those folders are read-only even to root."""
    namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    script = 'while [ "$1" != -- ]; do mount --bind -o ro "$1" "$1" || exit 99; shift; done; shift; exec "$@"'
    return subprocess.run(
        [*namespace, "sh", "-c", script, "sh", *folders, "--", *command], capture_output=True, text=True, **options
    )


@pytest.mark.long
def test_atari_runs_with_a_read_only_installation_and_home(tmp_path):
    driver, root = Driver(small("ppo", "Pong", "cts", 1), tmp_path), Path(__file__).parents[2]
    environment = {name: value for name, value in driver.environment.items() if "CACHE" not in name}
    result = with_read_only(
        [root / "actors", root / "learners", driver.home], *COMMAND, *driver.arguments, env=environment
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("part", ["", pytest.param("checkpoints", marks=LONG)])
def test_a_read_only_folder_is_refused(tmp_path, part):
    driver = Driver(small("ppo", "bandit_tile", "none", 1), tmp_path)
    driver.out.mkdir()
    if part:
        subprocess.run([*COMMAND, *driver.arguments], check=True)
    result = with_read_only([driver.out / part], *COMMAND, *driver.arguments, "--frames", "1k")
    assert result.returncode == 2 and f"{driver.out / part}: it is read-only" in result.stderr
