"""A run that starts from a parent is identified by the parent's hash. Once begun, it no longer needs the parent."""

import hashlib
from dataclasses import replace

from oppo_dist.config.resolve import Resolved
from oppo_dist.engine.inheritance import Inheritance, inherit
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.names import INHERITED
from oppo_dist.store.parents import open_parent
from oppo_dist.store.reader import StoredRun


def identified(asked: Resolved, stored: StoredRun) -> Resolved:
    """Return the config with `parent_sha256`, so that it can be compared with the run that is in its folder."""
    if asked.placement.start_from is None or asked.experiment.parent_sha256 is not None:
        return asked
    began = stored.record.parent if stored.record else None
    keys = "start_from", "start_from_method"
    is_named_alike = all(stored.settings.get(key) == asked.settings[key] for key in keys)
    try:
        parent = open_parent(asked)
    except InputError:
        if began is None or not is_named_alike:
            raise
        return _with_hash(asked, began.weights_sha256)
    is_same_run = began is not None and is_named_alike and parent.experiment_sha256 == began.experiment_sha256
    if began and is_same_run and parent.frames > began.frames and stored.has_work:  # It has trained on since.
        return _with_hash(asked, began.weights_sha256)
    return _with_hash(asked, parent.weights_sha256)


def branched(asked: Resolved) -> tuple[Resolved, Inheritance | None, list[str]]:
    """Read a new run's parent, if it has one. Return the config with its hash, what it takes, and any warnings."""
    if asked.placement.start_from is None:
        return asked, None, []
    parent = open_parent(asked)
    if asked.experiment.parent_sha256 not in (None, parent.weights_sha256):
        raise InputError(f"{parent.run.folder} has other weights than parent_sha256 names. Remove that key to use them")
    warning = f"the parent is not finished: it has {parent.frames:,} of {parent.run.settings['frames']:,} frames"
    return _with_hash(asked, parent.weights_sha256), inherit(asked, parent), [warning] * parent.is_unfinished


def own_inheritance(config: Resolved, stored: StoredRun) -> Inheritance | None:
    """Return what a run took from its parent, for one that must begin again because it has no checkpoint."""
    if stored.record is None or stored.record.parent is None:
        return None
    file = stored.folder.read_if_there(INHERITED) or b""
    if hashlib.sha256(file).hexdigest() == stored.record.parent.file_sha256:
        return Inheritance(stored.record.parent, file)
    try:
        return branched(config)[1]
    except InputError as error:
        raise Damaged(f"{INHERITED} in {stored.folder} is missing or damaged, and {error}") from None


def _with_hash(config: Resolved, sha256: str) -> Resolved:
    known = {"parent_sha256": sha256}
    return replace(config, settings=config.settings | known, experiment=config.experiment.model_copy(update=known))
