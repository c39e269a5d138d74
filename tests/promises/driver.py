"""`oppo-dist train` as a process of its own."""

import os
import signal
import time
import uuid
from contextlib import suppress

import psutil
import yaml

from oppo_dist import train
from tests.command_line import start
from tests.small_runs import assert_same_result


class Driver:
    """`oppo-dist train` with an empty home, and a mark in its environment by which its processes are known."""

    def __init__(self, config, folder):
        self.out, self.home, self._mark = folder / "run", folder / "home", uuid.uuid4().hex
        self.home.mkdir(exist_ok=True)
        (folder / "settings.yaml").write_text(yaml.safe_dump(config.to_dict()))
        self.arguments = "train", str(folder / "settings.yaml"), "--out", str(self.out)
        self.environment = os.environ | {"HOME": str(self.home), "TEST_MARK": self._mark}

    def start(self, **options):
        self.process = start(*self.arguments, env=self.environment, **options)

    def wait_until(self, condition):
        while not condition():
            assert self.process.poll() is None, self.process.stdout.read()
            time.sleep(0.001)

    def wait_for_checkpoint_after(self, frames):
        self.wait_until(lambda: max(self.checkpoints(), default=0) > frames)
        return max(self.checkpoints())

    def stop(self):
        """As by Ctrl-C. Returns all that it printed."""
        self.process.send_signal(signal.SIGINT)
        output = self.process.communicate()[0]
        assert self.process.returncode == 130 and "Traceback" not in output, output
        return output

    def named(self, text):
        """Its processes that have `text` in their program's name."""
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [process] if text in "".join(process.cmdline()[:1]).rpartition("/")[2] else []
        return found

    def checkpoints(self, whole=True):
        with suppress(FileNotFoundError):
            folders = (self.out / "checkpoints").glob("0*")
            return [int(folder.name) for folder in folders if (folder / "manifest.json").exists() == whole]
        return []

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] if process.environ().get("TEST_MARK") == self._mark else []
        return found


def assert_finishes_as_if_undisturbed(config, out, frames):
    finished = config.replace(frames=frames, runtime="inline", checkpoint_every="1B")
    assert_same_result(train(finished, out), train(finished, out.with_name("undisturbed")))
