"""A real Redis on loopback, with a password."""

import os
import secrets
import shutil
import socket
import subprocess
import time

import pytest
import redis


class RedisServer:
    def __init__(self):
        self._program = shutil.which("redis-server") or shutil.which("valkey-server")
        if self._program is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.password = secrets.token_hex(12)
        self.bare_url = f"redis://127.0.0.1:{self.port}"
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--requirepass", self.password]
        self._process = subprocess.Popen([self._program, *options], stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)
        raise RuntimeError("redis-server did not start")

    def kill(self):
        self._process.kill()
        self._process.wait()
