"""An S3 server on loopback, with an environment in which no client looks for anything else."""

import logging
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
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
class S3Server:
    endpoint: str = ""
    requests: list = field(default_factory=list)
    """The method and the path of each."""
    denied: tuple = ()
    """Methods that are answered with 403."""
    outage: int = 0
    """So many requests to come are answered with 503."""


@contextmanager
def s3_server(host="127.0.0.1", port=0):
    """With one bucket, `s3://runs`."""
    state = S3Server()

    def answer(request, respond):
        state.requests.append((request["REQUEST_METHOD"], request["PATH_INFO"]))
        if state.outage:
            state.outage -= 1
            respond("503 Service Unavailable", [])
            return [b""]
        if request["REQUEST_METHOD"] in state.denied:
            respond("403 Forbidden", [])
            return [DENIED]
        with one_at_a_time:  # moto may close an object that another request is still reading.
            return moto(request, respond)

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
