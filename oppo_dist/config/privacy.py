"""The one rule for settings that leave the run folder: for a tracker, a report, a probe's page or an export.

The product's own settings are shown. The arguments of a user's code may hold anything, so of their texts only short
ones are shown, and no path, URL or value that is named like a secret. The setting `share` names the exceptions.

A withheld value becomes a mark, such as `<withheld 3fa9c210>`, which differs for different values. The digits are a
keyed hash, and the key stays in the user's home folder: a plain hash would let a reader try out short passwords.
"""

import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from oppo_actors.fields import Flat
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.placement import NOT_STORED
from oppo_dist.config.references import EVAL_ENVS, held_out_entries

MAX_SHOWN_CHARACTERS = 15
WITHHELD = "<withheld"
"""The beginning of each mark."""

_MARK = re.compile(rf"{WITHHELD}( [0-9a-f]{{8}})?>")
_PATH_OR_URL = re.compile(r"(^|[\s=:,;'\"(@])(~\w*|\.\.)?/[\w.]|://|\b[A-Za-z]:\\")
_SECRET = r"pass(word|wd|phrase)|secret|credential|(api|access|private)[_-]?key|(token|auth|authorization|pwd)\b"
_SECRET_NAME = re.compile(_SECRET, re.IGNORECASE)
_SECRET_TEXT = re.compile(rf"({_SECRET})\s*[=:]|\S:\S+@\S", re.IGNORECASE)  # As in a connection string.
_PLAIN_NAME = re.compile(r"_*[A-Za-z]{1,15}\d?(_[A-Za-z]{1,15}\d?|_\d{1,3})*")  # Such as `reward_at_goal_2`.
_URL_LOGIN = re.compile(r"(?<=://)\S*@")
_PASSWORD_IN_TEXT = re.compile(r":([^\s:/@]+)@|=([^\s&;]+)")
_MIN_REPLACED_CHARACTERS = 4  # Shorter texts would match all over a message.


def shareable_settings(settings: Flat, share: Collection[str] = ()) -> Flat:
    """Return flat settings with a mark for each withheld value. `share` adds to the settings' own `share`."""
    share = {*share, *(settings.get("share") or ())}
    return {key: shareable_setting(key, value, share) for key, value in settings.items()}


def shareable_setting(key: str, value: Any, share: Collection[str] = ()) -> Any:
    """Return the value of one setting, such as `env_kwargs.server`, with a mark for each withheld part."""
    if key in NOT_STORED:
        return _mark(value) if value else value
    if key == "env_wrappers":
        return _shareable_wrappers(value, share)
    if key == EVAL_ENVS:
        return [_shareable_entry(entry, share) for entry in held_out_entries(value)]
    if key in setting_fields() or key in ("bonus", "preset") or key.startswith("sha256."):
        return value
    if key in share:
        return _as_json(value)
    return _shareable_argument(key.rpartition(".")[2], value, share)


def shareable(value: Any, share: Collection[str] = ()) -> Any:
    """Return arguments of a user's code as JSON's types, with a mark for each withheld part."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_shareable_name(str(name)): _shareable_argument(str(name), each, share) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [shareable(each, share) for each in value]
    if isinstance(value, str) and not _is_harmless(value):
        return _mark(value)
    return _as_json(value)


def without_secrets(text: str, settings: Flat | None = None) -> str:
    """Return a text, such as an error or a path, without the logins of its URLs and what `settings` withhold."""
    settings = settings or {}
    shown = shareable_settings(settings)
    hidden = set(_texts(list(settings.values()))) - set(_texts(list(shown.values())))
    # A message may quote the password alone, without the connection string that held it.
    hidden |= {"".join(groups) for each in hidden for groups in _PASSWORD_IN_TEXT.findall(each)}
    for key in settings:
        if key not in NOT_STORED and hidden.intersection(_texts(settings[key])):
            text = _without_traces_in_folder_names(text, key)
    for each in sorted(hidden, key=len, reverse=True):
        if len(each) >= _MIN_REPLACED_CHARACTERS:
            escaped = repr(each)[1:-1]
            text = text.replace(each, _mark(each)).replace(escaped, _mark(each))
    return _URL_LOGIN.sub("", text)


def _without_traces_in_folder_names(text: str, key: str) -> str:
    """Withhold what a folder's name can tell of the setting `key`.

    A default folder's name ends with a plain hash of the experiment, against which a reader could try out values.
    The folder of a study's grid point may spell the beginning of the value itself.
    """

    def marked(found: re.Match[str]) -> str:
        return found[1] + _mark(found[2])

    text = re.sub(r"(-seed\d+-)([0-9a-f]{6})\b", marked, text)
    name = re.escape(key.rpartition(".")[2].lower())
    return re.sub(rf"({name}=)([\w=,-]*-[0-9a-f]{{8}})\b", marked, text)


def _shareable_entry(entry: Flat, share: Collection[str]) -> Flat:
    """Apply the rule to the settings of an entry of `eval_envs`. Its name is a title, and so is meant to be shown."""
    return {key: value if key == "name" else shareable_setting(key, value, share) for key, value in entry.items()}


def _shareable_wrappers(wrappers: Any, share: Collection[str]) -> Any:
    """Keep the wrappers' names, however long, and apply the rule to their arguments."""
    if isinstance(wrappers, list | tuple):
        return [_shareable_wrappers(each, share) for each in wrappers]
    if isinstance(wrappers, Mapping):
        return {name: shareable(arguments, share) for name, arguments in wrappers.items()}
    return _as_json(wrappers)


def _shareable_argument(name: str, value: Any, share: Collection[str]) -> Any:
    if name in share:
        return _as_json(value)
    if _SECRET_NAME.search(name) and _as_json(value) not in (None, "") and not isinstance(value, bool):
        return _mark(value)
    return shareable(value, share)


def _shareable_name(name: str) -> str:
    """Return a key of a user's mapping, or a mark if the key itself could be a secret or a path."""
    return name if _PLAIN_NAME.fullmatch(name) or _is_harmless(name) else _mark(name)


def _is_harmless(text: str) -> bool:
    return len(text) <= MAX_SHOWN_CHARACTERS and not _PATH_OR_URL.search(text) and not _SECRET_TEXT.search(text)


def _as_json(value: Any) -> Any:
    """Return the value as JSON's types. A Python object has no text that is known to be safe, so it is withheld."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else f"{WITHHELD}>"


def _texts(value: Any) -> Iterator[str]:
    """Yield each text and each whole number within a value, the keys of its mappings too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _texts([*value.keys(), *value.values()])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, int):
        yield str(value)


def _mark(value: Any) -> str:
    """Return the mark that stands for a withheld value. A mark stays as it is."""
    if isinstance(value, str) and _MARK.fullmatch(value):
        return value
    digest = hmac.digest(_hash_key(), repr(_as_json(value)).encode(), "sha256")
    return f"{WITHHELD} {digest.hex()[:8]}>"


@cache
def _hash_key() -> bytes:
    """Return the user's key, which the first call makes. With no home to write in, it lasts for this process."""
    key = secrets.token_bytes(32)
    with suppress(OSError, RuntimeError):
        state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        path = Path(state_home) / "oppo-dist/withheld.key"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file, suppress(FileExistsError):
                file.write(key)
                os.link(file.name, path)  # Of two processes that get here at once, one wins.
        return path.read_bytes() or key
    return key
