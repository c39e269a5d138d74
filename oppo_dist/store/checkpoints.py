"""Checkpoints. One counts once its manifest, which is written last, matches the checksums of its files.

The replay's rounds lie apart, in packs that several checkpoints may name. Each pack is written once.
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.numpy

from oppo_actors.arrays import Arrays, decode, encode, prefixed, under
from oppo_dist.errors import InputError
from oppo_dist.snapshot import ReplayNews, Snapshot
from oppo_dist.store.folder import Folder
from oppo_dist.store.totals import Totals

ROOT, PACKS, KEPT, MANIFEST = "checkpoints", "replay", "kept", "manifest.json"
ROUNDS_PER_PACK = 256

log = logging.getLogger(__name__)


def weights_sha256(weights: Arrays) -> str:
    """Over the agent's network alone, so that agents with different bonuses can be compared."""
    digest = hashlib.sha256()
    for name, array in sorted(under("network", weights).items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """A manifest. `files` and `packs` map names to checksums."""

    totals: Totals
    weights_sha256: str
    files: dict[str, str]
    packs: dict[str, str]
    first_replay_round: int

    @property
    def path(self) -> str:
        return f"{ROOT}/{self.totals.frames:015d}"


class Checkpoints:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def newest(self) -> Checkpoint | None:
        """The newest that is whole. If there were some and all are damaged, starting afresh would lose the run."""
        damage = None
        for name in reversed(self._finished()):
            try:
                checkpoint = self._manifest(name)
                self._verify(checkpoint)
                return checkpoint
            except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
                damage = f"checkpoint {name} in {self._folder} is damaged: {error}"
                log.warning("%s; looking for an earlier one", damage)
        if damage:
            raise InputError(f"{damage}, and no earlier one is whole")
        return None

    def weights(self, checkpoint: Checkpoint) -> Arrays:
        return self._tensors(checkpoint, f"weights-{checkpoint.totals.rounds}")

    def kept(self) -> list[int]:
        """The budgets of `keep_at` that the run has reached."""
        return [int(name.partition(".")[0]) for name in self._folder.names(f"{ROOT}/{KEPT}")]

    def kept_weights(self, budget: int) -> Arrays:
        """The weights at the end of the round in which the run reached `budget` frames."""
        return safetensors.numpy.load(self._folder.read(_kept_name(budget)))

    def keep(self, budget: int, weights: Arrays) -> None:
        self._folder.write(_kept_name(budget), safetensors.numpy.save(weights))

    def snapshot(self, checkpoint: Checkpoint) -> Snapshot:
        groups = decode(self._folder.read(f"{checkpoint.path}/groups.arrow"))
        versions = [int(name[8:].partition(".")[0]) for name in checkpoint.files if name.startswith("weights-")]
        return Snapshot(
            rounds=checkpoint.totals.rounds,
            groups={int(group): under(group, groups) for group in {name.partition("/")[0] for name in groups}},
            weights={version: self._tensors(checkpoint, f"weights-{version}") for version in versions},
            learner=self._tensors(checkpoint, "learner"),
            bonus=self._tensors(checkpoint, "bonus"),
        )

    def replay(self, checkpoint: Checkpoint) -> Iterator[dict[int, bytes]]:
        """The rounds that the replay covers, oldest first, a pack at a time."""
        for pack in sorted(checkpoint.packs):
            rounds = decode(self._folder.read(f"{ROOT}/{PACKS}/{pack}"))
            yield {int(k): data.tobytes() for k, data in rounds.items() if int(k) >= checkpoint.first_replay_round}

    def save(self, snapshot: Snapshot, replay: ReplayNews, totals: Totals, previous: Checkpoint | None) -> Checkpoint:
        held = previous.packs if previous else {}
        packs = {name: digest for name, digest in held.items() if _last_round(name) >= replay.first_round}
        new = sorted(replay.new_rounds)
        for rounds in (new[start : start + ROUNDS_PER_PACK] for start in range(0, len(new), ROUNDS_PER_PACK)):
            name = f"{rounds[0]:012d}-{rounds[-1]:012d}.arrow"
            data = encode({str(round_): np.frombuffer(replay.new_rounds[round_], np.uint8) for round_ in rounds})
            packs[name] = self._write(f"{ROOT}/{PACKS}/{name}", data)

        frozen = Totals(**asdict(totals))
        checkpoint = Checkpoint(
            frozen, weights_sha256(snapshot.weights[snapshot.rounds]), {}, packs, replay.first_round
        )
        for name, data in _files(snapshot):
            checkpoint.files[name] = self._write(f"{checkpoint.path}/{name}", data)
        self._folder.write(f"{checkpoint.path}/{MANIFEST}", json.dumps(asdict(checkpoint), indent=1).encode())
        return checkpoint

    def prune(self, newest: Checkpoint | None, keep: int) -> None:
        """Keep `newest` and those just before it. Drop the rest, later ones too, and the packs that no one names."""
        kept: list[Checkpoint] = []
        for name in reversed(self._finished()):
            if newest is not None and int(name) <= newest.totals.frames and len(kept) < keep:
                with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                    kept.append(self._manifest(name))
        for name in self._folder.names(ROOT):
            if name.isdigit() and all(int(name) != checkpoint.totals.frames for checkpoint in kept):
                self._folder.delete(f"{ROOT}/{name}/{MANIFEST}")
                self._folder.delete(f"{ROOT}/{name}")
        for pack in self._folder.names(f"{ROOT}/{PACKS}"):
            if all(pack not in checkpoint.packs for checkpoint in kept):
                self._folder.delete(f"{ROOT}/{PACKS}/{pack}")

    def _finished(self) -> list[str]:
        names = self._folder.names(ROOT)
        return [name for name in names if name.isdigit() and self._folder.exists(f"{ROOT}/{name}/{MANIFEST}")]

    def _manifest(self, name: str) -> Checkpoint:
        fields = json.loads(self._folder.read(f"{ROOT}/{name}/{MANIFEST}"))
        return Checkpoint(**fields | {"totals": Totals(**fields["totals"])})

    def _verify(self, checkpoint: Checkpoint) -> None:
        for root, files in ((checkpoint.path, checkpoint.files), (f"{ROOT}/{PACKS}", checkpoint.packs)):
            for name, digest in files.items():
                if hashlib.sha256(self._folder.read(f"{root}/{name}")).hexdigest() != digest:
                    raise ValueError(f"{name} does not match its checksum")

    def _tensors(self, checkpoint: Checkpoint, name: str) -> Arrays:
        return safetensors.numpy.load(self._folder.read(f"{checkpoint.path}/{name}.safetensors"))

    def _write(self, name: str, data: bytes) -> str:
        self._folder.write(name, data)
        return hashlib.sha256(data).hexdigest()


def _files(snapshot: Snapshot) -> Iterator[tuple[str, bytes]]:
    groups: Arrays = {}
    for group, state in sorted(snapshot.groups.items()):
        groups |= prefixed(str(group), state)
    yield "groups.arrow", encode(groups)
    weights = {f"weights-{version}": arrays for version, arrays in snapshot.weights.items()}
    for name, arrays in (weights | {"learner": snapshot.learner, "bonus": snapshot.bonus}).items():
        yield f"{name}.safetensors", safetensors.numpy.save(arrays)


def _kept_name(budget: int) -> str:
    return f"{ROOT}/{KEPT}/{budget:015d}.safetensors"


def _last_round(pack: str) -> int:
    return int(pack.removesuffix(".arrow").partition("-")[2])
