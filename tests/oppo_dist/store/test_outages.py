"""A passing outage is waited out. One that lasts is an error of its own, and never an absence or damage."""

import itertools
import uuid

import pytest

from oppo_dist.errors import InputError
from oppo_dist.store import bucket_service
from oppo_dist.store.folder import Folder
from tests.bucket_servers import SERVERS

DATA = bytes(range(256)) * 8
OPERATIONS = {
    "read": (lambda folder: folder.read("below/file"), DATA),
    "read what is absent": (lambda folder: folder.read_if_there("absent"), None),
    "find a file": (lambda folder: folder.exists("below/file"), True),
    "find a folder": (lambda folder: folder.exists("below"), True),
    "look for what is absent": (lambda folder: folder.exists("absent"), False),
    "list": (lambda folder: folder.names(), ["below"]),
    "write": (lambda folder: folder.write("below/new", DATA) or folder.read("below/new"), DATA),
    "delete": (lambda folder: folder.delete("below") or folder.names(), []),
    "connect": (lambda folder: Folder(str(folder)).names(), ["below"]),
}
QUICK = [("read", True, 2), ("find a folder", False, 2), ("list", False, 2), ("write", False, 2)]


@pytest.fixture(scope="module", params=SERVERS)
def server(request):
    with SERVERS[request.param]() as server:
        yield server


def filled_folder(server):
    server.reset()
    folder = Folder(f"{server.scheme}://runs/{uuid.uuid4()}")
    folder.write("below/file", DATA)
    server.reset()
    return folder


@pytest.mark.parametrize(
    ("operation", "cuts_answers", "length"),
    [
        # Each client tries a request twice, and pauses for up to a second in between.
        pytest.param(*case, marks=[] if case in QUICK else pytest.mark.long)
        for case in itertools.product(OPERATIONS, [False, True], [2, 3])
    ],
)
def test_an_outage_that_begins_at_any_request_changes_no_answer(server, operation, cuts_answers, length):
    act, expected = OPERATIONS[operation]
    assert act(filled_folder(server)) == expected
    for healthy in range(min(len(server.requests), 3)):
        folder = filled_folder(server)
        server.healthy, server.outage, server.cuts_answers = healthy, length, cuts_answers
        assert act(folder) == expected, healthy
        assert server.outage < length


@pytest.mark.parametrize("operation", ["read what is absent", "look for what is absent", "list"])
def test_an_outage_that_lasts_is_no_absence(server, operation, monkeypatch):
    monkeypatch.setattr(bucket_service, "OUTAGE_SECONDS", 0.1)
    folder = filled_folder(server)
    server.outage = 10**6
    with pytest.raises(OSError, match=f"cannot .* {folder}") as failure:
        OPERATIONS[operation][0](folder)
    assert not isinstance(failure.value, FileNotFoundError)


def test_a_refusal_is_neither_retried_nor_an_absence(server, caplog):
    folder = filled_folder(server)
    server.denied = ("HEAD", "GET")
    for attempt in (folder.read, folder.exists, folder.names):
        with pytest.raises(OSError, match=f"cannot .* {folder}/file") as failure:
            attempt("file")
        assert not isinstance(failure.value, FileNotFoundError)
    assert "trying again" not in caplog.text


def test_a_service_that_never_answered_is_refused(server, monkeypatch):
    monkeypatch.setattr(bucket_service, "FIRST_CONTACT_SECONDS", 0.1)
    server.reset()
    server.outage = 10**6
    with pytest.raises(InputError, match="cannot reach"):
        Folder(f"{server.scheme}://runs/a").names()
