"""Taking out of a program's output what a user would not want to send: paths, names, addresses and secrets."""

import getpass
import os
import re
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL", re.IGNORECASE)
_MIN_SECRET_CHARACTERS = 6  # Shorter values, such as `1` and `token`, are switches.
_PATH = re.compile(r"(?<![\w.>)\]/])(?:~\w*|\.\.)?/[\w.@+~-][^\s:'\",)]*")
_IN_LIBRARY = re.compile(r".*/(?:site-packages|dist-packages|python3\.\d+)/(.+)")
_PATTERNS = {
    r"\w[\w+.-]*://\S+": "<url>",
    r"(?<![\w.])(?<!==)\d{1,3}(\.\d{1,3}){3}(?!\.?\w)": "<address>",  # What follows == is a version.
    r"(GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*": "<card>",
}


def redacted(text):
    """Return the text for others' eyes. Files of the project and of libraries keep their names within those."""
    secrets = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_CHARACTERS:
            text = text.replace(secret, "<secret>")
    for pattern, mark in _PATTERNS.items():
        text = re.sub(pattern, mark, text)
    text = re.sub(rf"(?<![\w.]){re.escape(str(ROOT))}/", "", text)
    for folder in (str(ROOT), sys.prefix, tempfile.gettempdir(), os.path.expanduser("~")):  # noqa: PTH111
        text = text.replace(folder, re.sub(r"[^\w/.-]", "_", folder))  # A space would end the path early.
    text = _PATH.sub(lambda path: found[1] if (found := _IN_LIBRARY.match(path[0])) else "<path>", text)
    text = _without_word(text, rf"{re.escape(socket.gethostname().partition('.')[0])}(\.[\w-]+)*", "<host>")
    with suppress(KeyError, OSError):  # A container's user may have no name.
        text = _without_word(text, re.escape(getpass.getuser()), "<user>")
    return text


def _without_word(text, pattern, mark):
    return re.sub(rf"(?<![\w<]){pattern}(?!\w)", mark, text)
