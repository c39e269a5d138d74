"""Saving, reading and pruning a run's checkpoints.

A checkpoint is a folder of files. Its manifest lists their checksums and is written last, so a checkpoint counts only
once it is complete.

The replay is stored outside these folders, in files called packs. A pack holds consecutive rounds and is written
once. Every checkpoint whose replay still covers one of those rounds names the pack in its manifest.
"""

import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from oppo_actors.arrays import Arrays, by_prefix, decode, encode, prefixed, under
from oppo_actors.search.briefing import ARCHIVE
from oppo_dist.errors import Damaged
from oppo_dist.store.documents import checksummed_json, reading
from oppo_dist.store.folder import Folder
from oppo_dist.store.record import FORMAT, Record
from oppo_dist.store.totals import Totals, as_stored, with_places_nested

ROOT = "checkpoints"
PACKS = "checkpoints/replay"
KEPT = "checkpoints/kept"
"""The folder of the weights that `keep_at` saves. They are never pruned."""
MANIFEST = "manifest.json"
ROUNDS_PER_PACK = 256

# A file or folder with any other name is the user's, and is never read, overwritten or deleted.
CHECKPOINT_NAME = re.compile(r"\d{15}")
FILE_NAME = re.compile(r"manifest\.json|groups\.arrow|(learner|bonus|weights-\d+)\.safetensors")
PACK_NAME = re.compile(r"\d{12}-\d{12}\.arrow")
KEPT_NAME = re.compile(r"\d{15}\.safetensors")

_GROUPS_FILE = "groups.arrow"
_LEARNER_FILE = "learner.safetensors"
_BONUS_FILE = "bonus.safetensors"


def weights_sha256(weights: Arrays) -> str:
    """Hash the agent's network alone, so that agents with different bonuses can be compared, or a search's archive."""
    checksum = hashlib.sha256()
    for name, array in sorted((under("network", weights) | under(ARCHIVE, weights)).items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(array.tobytes())
    return checksum.hexdigest()


@dataclass(frozen=True)
class RunState:
    """The state of a run's workers at the end of a round, apart from the replay."""

    rounds: int
    groups: dict[int, Arrays]
    """The state of each group of environments, by the group's index."""
    weights: dict[int, Arrays]
    """The last `policy_lag` + 1 versions of the weights. Version k is the weights after k rounds."""
    learner: Arrays
    bonus: Arrays
    """The state of the online bonus. Empty if the run has none."""


@dataclass(frozen=True)
class ReplayDelta:
    """The change in the replay since the last checkpoint."""

    first_round: int
    """The oldest round that the replay still covers."""
    new_rounds: dict[int, bytes]
    """The encoded rounds that were added, by round number."""


@dataclass(frozen=True)
class Checkpoint:
    """The content of a checkpoint's manifest."""

    totals: Totals
    weights_sha256: str
    files: dict[str, str]
    """The checksum of each file in the checkpoint's folder, by name."""
    packs: dict[str, str]
    """The checksum of each of the replay's packs, by name."""
    first_replay_round: int
    record: Record | None = None
    """The run's settings and tables at this checkpoint. Never None in the result of `StoredRun.resume_point`."""
    format: int = FORMAT
    """The format in which the checkpoint was written."""

    @property
    def path(self) -> str:
        return checkpoint_path(self.totals.frames)

    @property
    def kept_budgets(self) -> list[int]:
        """The budgets of `keep_at` whose weights the run had saved by this checkpoint."""
        return kept_budgets(self.record.kept if self.record else {})


_MANIFEST_TYPE = TypeAdapter(Checkpoint)


def checkpoint_path(frames: int) -> str:
    return f"{ROOT}/{frames:015d}"


def kept_name(budget: int) -> str:
    """Return the name of the file that holds the weights kept at `budget` frames."""
    return f"{budget:015d}.safetensors"


def kept_budget(name: str) -> int:
    """Return the budget that a file of kept weights is named for."""
    return int(name.partition(".")[0])


def kept_budgets(names: Iterable[str]) -> list[int]:
    return sorted(kept_budget(name) for name in names)


class Checkpoints:
    """The checkpoints of one run. A read raises `Damaged` if its file is missing or does not match its checksum."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def begun(self) -> list[int]:
        """Return the frame count of each checkpoint that has a folder, complete or not, oldest first."""
        return [int(name) for name in self._folder.names(ROOT) if CHECKPOINT_NAME.fullmatch(name)]

    def finished(self) -> list[int]:
        """Return the frame count of each checkpoint that has a manifest, oldest first."""
        return [frames for frames in self.begun() if self._folder.exists(_manifest_path(frames))]

    def manifest(self, frames: int) -> Checkpoint:
        """Read and check the manifest of the checkpoint at `frames`. The files that it names are not read."""
        path = _manifest_path(frames)
        with reading(self._read(path), f"{path} in {self._folder}") as document:
            totals = with_places_nested(document.get("totals"))
            checkpoint = _MANIFEST_TYPE.validate_python(document | {"totals": totals})
            if checkpoint.totals.frames != frames or _weights_name(checkpoint.totals.rounds) not in checkpoint.files:
                raise ValueError("it describes another checkpoint")
            files_are_known = all(FILE_NAME.fullmatch(name) for name in checkpoint.files)
            packs_are_known = all(PACK_NAME.fullmatch(name) for name in checkpoint.packs)
            if not (files_are_known and packs_are_known):
                raise ValueError("it names a file that no checkpoint has")
        return checkpoint

    def readable(self, candidates: list[int]) -> Iterator[Checkpoint]:
        """Yield the manifests at these frame counts, newest first. Skip those that are missing or damaged."""
        for frames in sorted(candidates, reverse=True):
            with suppress(Damaged):
                yield self.manifest(frames)

    def verify(self, checkpoint: Checkpoint) -> None:
        """Read every file that resuming needs, and raise `Damaged` if one is missing or has changed."""
        for name in checkpoint.files:
            self._read_file(checkpoint, name)
        for name, checksum in checkpoint.packs.items():
            self._read(f"{PACKS}/{name}", checksum)

    def weights(self, checkpoint: Checkpoint) -> Arrays:
        """Return the newest version of the weights."""
        return self._read_tensors(checkpoint, _weights_name(checkpoint.totals.rounds))

    def bonus(self, checkpoint: Checkpoint) -> Arrays:
        """Return the online bonus's state."""
        return self._read_tensors(checkpoint, _BONUS_FILE)

    def learner(self, checkpoint: Checkpoint) -> Arrays:
        """Return the learner's state."""
        return self._read_tensors(checkpoint, _LEARNER_FILE)

    def run_state(self, checkpoint: Checkpoint) -> RunState:
        """Return the workers' state as it was stored. To resume, use `read_run_state`, which also upgrades it."""
        groups = decode(self._read_file(checkpoint, _GROUPS_FILE))
        versions = [_weights_version(name) for name in checkpoint.files if name.startswith("weights-")]
        return RunState(
            rounds=checkpoint.totals.rounds,
            groups={int(group): state for group, state in by_prefix(groups).items()},
            weights={version: self._read_tensors(checkpoint, _weights_name(version)) for version in versions},
            learner=self.learner(checkpoint),
            bonus=self.bonus(checkpoint),
        )

    def replay(self, checkpoint: Checkpoint) -> Iterator[dict[int, bytes]]:
        """Yield the encoded rounds that the replay covers, oldest first, one pack at a time."""
        for name, checksum in sorted(checkpoint.packs.items()):
            pack = decode(self._read(f"{PACKS}/{name}", checksum))
            yield {
                int(round_): data.tobytes()
                for round_, data in pack.items()
                if int(round_) >= checkpoint.first_replay_round
            }

    def keep(self, budget: int, weights: Arrays) -> dict[str, str]:
        """Save the weights for one budget of `keep_at`, and return the file's entry for `Record.kept`."""
        name = kept_name(budget)
        checksum = self._write(f"{KEPT}/{name}", safetensors.numpy.save(weights))
        return {name: checksum}

    def kept_weights(self, kept: dict[str, str], budget: int) -> Arrays:
        """Return the weights at the end of the round in which the run reached `budget` frames.

        `kept` gives the files' checksums, as in `Record.kept`.
        """
        name = kept_name(budget)
        path = f"{KEPT}/{name}"
        try:
            return safetensors.numpy.load(self._read(path, kept[name]))
        except safetensors.SafetensorError as error:
            raise Damaged(f"{path} in {self._folder} is damaged: {error}") from None

    def save(
        self, state: RunState, replay: ReplayDelta, totals: Totals, record: Record, previous: Checkpoint | None
    ) -> Checkpoint:
        """Write the replay's new packs, then the state's files, and last the manifest that makes them count.

        `previous` is the checkpoint that `replay` gives the change since.
        """
        weights = state.weights[state.rounds]
        earlier_packs = previous.packs if previous else {}
        packs = {name: checksum for name, checksum in earlier_packs.items() if _last_round(name) >= replay.first_round}
        for name, data in _encoded_packs(replay.new_rounds):
            packs[name] = self._write(f"{PACKS}/{name}", data)

        files = {}
        for name, data in _encoded_files(state):
            files[name] = self._write(f"{checkpoint_path(totals.frames)}/{name}", data)

        totals_copy = Totals(**asdict(totals))  # The caller goes on changing its own.
        checkpoint = Checkpoint(totals_copy, weights_sha256(weights), files, packs, replay.first_round, record)
        self.write_manifest(checkpoint)
        return checkpoint

    def write_manifest(self, checkpoint: Checkpoint) -> None:
        document = asdict(checkpoint) | {"totals": as_stored(checkpoint.totals)}
        self._folder.write(_manifest_path(checkpoint.totals.frames), checksummed_json(document))

    def withdraw_after(self, frames: int) -> None:
        """Delete the manifests of the checkpoints after `frames`. A run that goes back there computes them again."""
        for begun_frames in self.begun():
            if begun_frames > frames:
                self._folder.delete(_manifest_path(begun_frames))

    def prune(self, newest: Checkpoint | None, keep: int) -> None:
        """Keep `keep` checkpoints, ending with `newest`. Delete all others, and the packs that only those needed."""
        begun = self.begun()
        remaining = []
        if newest is not None:
            earlier = self.readable([frames for frames in begun if frames < newest.totals.frames])
            remaining = [newest, *itertools.islice(earlier, keep - 1)]

        remaining_frames = {checkpoint.totals.frames for checkpoint in remaining}
        for frames in sorted(set(begun) - remaining_frames):
            self._folder.delete(_manifest_path(frames))  # First, so that a half-deleted checkpoint does not count.
            self._folder.delete_matching(checkpoint_path(frames), FILE_NAME)

        needed_packs = {name for checkpoint in remaining for name in checkpoint.packs}
        for name in self._folder.names(PACKS):
            if PACK_NAME.fullmatch(name) and name not in needed_packs:
                self._folder.delete(f"{PACKS}/{name}")

    def _read_tensors(self, checkpoint: Checkpoint, name: str) -> Arrays:
        return safetensors.numpy.load(self._read_file(checkpoint, name))

    def _read_file(self, checkpoint: Checkpoint, name: str) -> bytes:
        return self._read(f"{checkpoint.path}/{name}", checkpoint.files[name])

    def _read(self, path: str, checksum: str | None = None) -> bytes:
        data = self._folder.read_if_there(path)
        if data is None:
            raise Damaged(f"{path} in {self._folder} is missing")
        if checksum is not None and hashlib.sha256(data).hexdigest() != checksum:
            raise Damaged(f"{path} in {self._folder} is damaged: it does not match its checksum")
        return data

    def _write(self, path: str, data: bytes) -> str:
        """Write a file, and return its checksum."""
        self._folder.write(path, data)
        return hashlib.sha256(data).hexdigest()


def _encoded_files(state: RunState) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each of a checkpoint's files. One is encoded at a time, to save memory."""
    groups: Arrays = {}
    for group, group_state in sorted(state.groups.items()):
        groups |= prefixed(str(group), group_state)
    yield _GROUPS_FILE, encode(groups)
    for version, weights in state.weights.items():
        yield _weights_name(version), safetensors.numpy.save(weights)
    yield _LEARNER_FILE, safetensors.numpy.save(state.learner)
    yield _BONUS_FILE, safetensors.numpy.save(state.bonus)


def _encoded_packs(rounds: dict[int, bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each pack for these rounds. A pack is named for its first and last round."""
    numbers = sorted(rounds)
    for start in range(0, len(numbers), ROUNDS_PER_PACK):
        in_pack = numbers[start : start + ROUNDS_PER_PACK]
        arrays = {str(round_): np.frombuffer(rounds[round_], np.uint8) for round_ in in_pack}
        yield f"{in_pack[0]:012d}-{in_pack[-1]:012d}.arrow", encode(arrays)


def _last_round(pack_name: str) -> int:
    return int(pack_name.removesuffix(".arrow").partition("-")[2])


def _manifest_path(frames: int) -> str:
    return f"{checkpoint_path(frames)}/{MANIFEST}"


def _weights_name(version: int) -> str:
    return f"weights-{version}.safetensors"


def _weights_version(name: str) -> int:
    return int(name.removeprefix("weights-").removesuffix(".safetensors"))
