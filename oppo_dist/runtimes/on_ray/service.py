"""The rollout service as a Ray actor. It holds segments by value, so they outlive the actor that played them."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from oppo_actors.arrays import Arrays, decode, encode
from oppo_actors.rollout.segment import Segment, join_encoded
from oppo_dist.errors import Lost
from oppo_dist.interrupts import POLL_SECONDS
from oppo_dist.runtimes.on_ray.quirks import one_line
from oppo_dist.runtimes.on_ray.watch import RayWatch
from oppo_dist.service.base import (
    AnySegment,
    RolloutService,
    RoundKey,
    ServiceLimits,
    redone_differently,
    with_novelty_if_scored,
)
from oppo_dist.service.memory import RoundBuffer

PIECE_BYTES = 90_000
"""A segment is sent in pieces of this size, since Ray sends an argument of under 100 kB within the call itself.

A larger argument would pass through two object stores, which costs twice as much.
"""


class PieceBuffer(RoundBuffer[bytes]):
    """A buffer of encoded segments, which arrive in pieces."""

    def put_pieces(self, key: RoundKey, group: int, *pieces: bytes) -> bytes | None:
        return self.put(key, group, b"".join(pieces))


class RayService(RolloutService):
    """A handle on the service, which is sent to every worker. `buffer` is a `PieceBuffer` that runs as a Ray actor."""

    def __init__(self, buffer: Any, limits: ServiceLimits) -> None:
        self._buffer = buffer
        self._limits = limits

    def put(self, key: RoundKey, group: int, segment: AnySegment) -> None:
        encoded = encode(segment.arrays())
        pieces = (encoded[start : start + PIECE_BYTES] for start in range(0, len(encoded), PIECE_BYTES))
        earlier = self._get(self._buffer.put_pieces.remote(key, group, *pieces))
        if earlier is not None and earlier != encoded:
            raise redone_differently(key, group)

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        self._get(self._buffer.put_novelty.remote(key, novelty))

    def read(self, key: RoundKey, *, scored: bool = False) -> Segment:
        held = self._get(self._buffer.read.remote(key))
        joined = join_encoded(self._in_group_order(key, held.segments))
        return with_novelty_if_scored(key, joined, held.novelty, scored)

    def read_each(self, key: RoundKey) -> list[Arrays]:
        held = self._get(self._buffer.read.remote(key))
        return [decode(data) for data in self._in_group_order(key, held.segments)]

    def release(self, key: RoundKey) -> None:
        self._get(self._buffer.release.remote(key))

    def _get(self, reference: Any) -> Any:
        """Wait for the result of a call to the buffer. Raise `Lost` if the buffer is gone or does not answer."""
        watch = RayWatch()
        # Count short waits and not time, so that a pause of the whole run, as by Ctrl-Z, uses up only one of them.
        waits = math.ceil(self._limits.timeout_seconds / POLL_SECONDS)
        try:
            for _ in range(waits):
                watch.check()
                with suppress(GetTimeoutError):
                    return ray.get(reference, timeout=POLL_SECONDS)
            return ray.get(reference, timeout=POLL_SECONDS)
        except RayTaskError as error:
            raise error.cause from None
        except RayError as error:
            raise Lost(f"the rollout service was lost: {one_line(error)}") from None
