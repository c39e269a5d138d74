import os
import signal
import tempfile

import pytest
import torch

from tests.redis_server import RedisServer

torch.set_num_threads(1)
os.environ.setdefault("MPLCONFIGDIR", f"{tempfile.gettempdir()}/oppo-dist-matplotlib-{os.getuid()}")  # Not in the home.


def pytest_configure():
    """Under nohup, the tests' processes would inherit an ignored SIGHUP, and the tests that send one would hang."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)  # A handler is not inherited.


@pytest.fixture(scope="module")
def local_ray():
    """One private Ray for a module's tests, which saves each run from starting its own."""
    from oppo_dist.runtimes.on_ray.loopback import loopback_ray

    with loopback_ray(cpus=2):
        yield


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server
