import os
import signal
import tempfile
from pathlib import Path

import pytest
import torch

from tests.redis_server import RedisServer

GPU_TESTS = Path(__file__).parent / "gpu"

torch.set_num_threads(1)
os.environ.setdefault("MPLCONFIGDIR", f"{tempfile.gettempdir()}/oppo-dist-matplotlib-{os.getuid()}")  # Not in the home.


def pytest_addoption(parser):
    parser.addoption("--gpu-tests", choices=["cuda", "cpu"], help="run tests/gpu too, on this device")


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.parent == GPU_TESTS and not config.getoption("--gpu-tests") else None


def pytest_configure(config):
    # With a card in sight, `device: auto` would take it, and runs would no longer repeat bit for bit.
    if config.getoption("--gpu-tests") != "cuda":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Under nohup, the tests' processes would inherit an ignored SIGHUP, and the tests that send one would hang.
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
