"""Emulators of S3 and Cloud Storage on loopback, with environments in which no client looks for anything else."""

import io
import logging
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http.server import ThreadingHTTPServer
from unittest.mock import patch

from werkzeug.serving import make_server

BUCKET = "runs"
DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def client_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@dataclass
class BucketServer:
    scheme: str
    endpoint: str = ""
    requests: list = field(default_factory=list)
    """The method and the path of each."""
    denied: tuple = ()
    """Methods that are answered with 403."""
    outage: int = 0
    """So many requests to come fail, after `healthy` others."""
    healthy: int = 0
    cuts_answers: bool = False
    """Whether a request fails by being carried out and losing the end of its answer. Otherwise it gets a 503."""

    def reset(self):
        self.denied, self.outage, self.healthy, self.cuts_answers = (), 0, 0, False
        self.requests.clear()

    def fails(self, method, path):
        self.requests.append((method, path))
        if self.healthy or not self.outage:
            self.healthy = max(self.healthy - 1, 0)
            return False
        self.outage -= 1
        return True


@contextmanager
def s3_server(host="127.0.0.1", port=0):
    """With one bucket, `s3://runs`."""
    state = BucketServer("s3")

    def answer(request, respond):
        fails = state.fails(request["REQUEST_METHOD"], request["PATH_INFO"])
        if fails and not state.cuts_answers:
            respond("503 Service Unavailable", [])
            return [b""]
        if request["REQUEST_METHOD"] in state.denied:
            respond("403 Forbidden", [])
            return [DENIED]
        with one_at_a_time:  # moto may close an object that another request is still reading.
            body = b"".join(moto(request, respond))
        return [body[: len(body) // 2] if fails else body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server, one_at_a_time = make_server(host, port, answer, threaded=True), threading.Lock()
    state.endpoint = f"http://{host}:{server.port}"
    with patch.dict(os.environ, client_environment(state.endpoint)):
        from moto.server import create_backend_app

        moto = create_backend_app("s3")
        moto.test_client().put(f"/{BUCKET}")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
            server.server_close()


@contextmanager
def gcs_server():
    """With one bucket, `gs://runs`. Clients reach it anonymously."""
    from gcp_storage_emulator.handlers.buckets import create_bucket
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    state, storage, one_at_a_time = BucketServer("gs"), Storage(use_memory_fs=True), threading.Lock()

    class Handler(RequestHandler):
        def answer(self):
            fails = state.fails(self.command, self.path)
            if self.command in state.denied or (fails and not state.cuts_answers):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                return self.send_error(503 if fails else 403)
            socket, self.wfile = self.wfile, io.BytesIO()
            with one_at_a_time:
                getattr(RequestHandler, f"do_{self.command}")(self)
            return socket.write(self.wfile.getvalue()[: -3 if fails else None])

        do_GET = do_POST = do_PUT = do_DELETE = answer

    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
    create_bucket(BUCKET, storage)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, storage)) as server:
        state.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            with patch.dict(os.environ, {"STORAGE_EMULATOR_HOST": state.endpoint}):
                yield state
        finally:
            server.shutdown()


SERVERS = {"s3": s3_server, "gs": gcs_server}
