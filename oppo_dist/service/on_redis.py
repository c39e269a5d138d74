"""The rollout service on Redis: a stream for each round, with an entry for each group."""

import hashlib
import uuid
from typing import NamedTuple

import numpy as np

from oppo_actors.arrays import Arrays, decode, encode
from oppo_actors.rollout.segment import Segment, join_encoded
from oppo_dist.service.base import (
    AnySegment,
    RolloutService,
    RoundKey,
    ServiceLimits,
    redone_differently,
    too_far_ahead,
    with_novelty_if_scored,
)
from oppo_dist.service.redis_link import RedisLink

EXPIRY_SECONDS = 24 * 3600
"""Keys expire after this long, in case their driver died and was never started again."""

# Stores one entry of a round atomically, and answers 'ok', 'different' (from an earlier put) or 'full'.
# KEYS: those of `_RedisKeys`. ARGV: round, entry's name, checksum, data, the most rounds to hold, expiry in seconds.
_PUT = """
local released = redis.call('HGET', KEYS[1], 'released')
if released and tonumber(ARGV[1]) <= tonumber(released) then return 'ok' end
local earlier = redis.call('HGET', KEYS[3], ARGV[2])
if earlier then return earlier == ARGV[3] and 'ok' or 'different' end
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then
    if redis.call('HLEN', KEYS[1]) - (released and 1 or 0) >= tonumber(ARGV[5]) then return 'full' end
end
redis.call('XADD', KEYS[2], '*', ARGV[2], ARGV[4])
redis.call('HSET', KEYS[3], ARGV[2], ARGV[3])
redis.call('HSET', KEYS[1], ARGV[1], 'open')
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, ARGV[6]) end
return 'ok'
"""
# Marks a round as released, and deletes its data. KEYS: those of `_RedisKeys`. ARGV: round, expiry in seconds.
_RELEASE = """
if redis.call('HDEL', KEYS[1], ARGV[1]) == 1 then redis.call('HSET', KEYS[1], 'released', ARGV[1]) end
redis.call('EXPIRE', KEYS[1], ARGV[2])
redis.call('UNLINK', KEYS[2], KEYS[3])
"""
_NOVELTY = "novelty"
"""The name of the entry that holds a round's novelty. A segment's entry is named by its group's number."""


class _RedisKeys(NamedTuple):
    """The keys in Redis that one round uses."""

    ledger: str
    """A hash for the whole attempt. Each round that is held has a field, and `released` is the last one freed."""
    stream: str
    """The round's entries."""
    checksums: str
    """A hash with the checksum of each entry, which shows whether a repeated put is the same."""


class RedisService(RolloutService):
    """A handle on the service, which is sent to every worker.

    Each new service has a random prefix for its keys, so that workers left over from a dead driver cannot write to it.
    """

    def __init__(self, link: RedisLink, limits: ServiceLimits) -> None:
        self._link = link
        self._limits = limits
        self._prefix = f"{link.prefix}:rounds:{uuid.uuid4().hex[:12]}"

    def put(self, key: RoundKey, group: int, segment: AnySegment) -> None:
        if self._put(key, str(group), encode(segment.arrays())) == b"different":
            raise redone_differently(key, group)

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        self._put(key, _NOVELTY, encode({_NOVELTY: novelty}))

    def read(self, key: RoundKey, *, scored: bool = False) -> Segment:
        segments, novelty = self._read(key)
        return with_novelty_if_scored(key, join_encoded(segments), novelty, scored)

    def read_each(self, key: RoundKey) -> list[Arrays]:
        segments, _ = self._read(key)
        return [decode(data) for data in segments]

    def release(self, key: RoundKey) -> None:
        with self._link.client(self._limits.timeout_seconds) as client:
            client.eval(_RELEASE, 3, *self._keys(key), key.round, EXPIRY_SECONDS)

    def clear(self) -> None:
        """Delete all of the run's rounds, those of earlier attempts and drivers too. Call it only with the lease."""
        with self._link.client(self._limits.timeout_seconds) as client:
            for name in client.scan_iter(f"{self._link.prefix}:rounds:*", count=1000):
                client.unlink(name)

    def _read(self, key: RoundKey) -> tuple[list[bytes], np.ndarray | None]:
        """Return a round's encoded segments in group order, and any novelty."""
        with self._link.client(self._limits.timeout_seconds) as client:
            stream = client.xrange(self._keys(key).stream)
        entries = {name.decode(): data for _id, fields in stream for name, data in fields.items()}
        novelty = decode(entries.pop(_NOVELTY))[_NOVELTY] if _NOVELTY in entries else None
        return self._in_group_order(key, {int(group): data for group, data in entries.items()}), novelty

    def _put(self, key: RoundKey, entry: str, data: bytes) -> bytes:
        checksum = hashlib.sha256(data).digest()
        arguments = [key.round, entry, checksum, data, self._limits.max_rounds, EXPIRY_SECONDS]
        with self._link.client(self._limits.timeout_seconds) as client:
            outcome = client.eval(_PUT, 3, *self._keys(key), *arguments)
        if outcome == b"full":
            raise too_far_ahead(key)
        return outcome

    def _keys(self, key: RoundKey) -> _RedisKeys:
        ledger = f"{self._prefix}:{key.attempt}"
        return _RedisKeys(ledger, stream=f"{ledger}:{key.round}", checksums=f"{ledger}:{key.round}:checksums")
