"""Compiled loops that find the distinct patches of a batch, for `distinct.py`. They check no bounds."""

from typing import NamedTuple

import numpy as np

from oppo_actors.compiled import compiled

PADDING = -1
"""The number that stands for a place outside the image."""
MAX_WORDS = 1024
HASH_MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=MAX_WORDS, dtype=np.uint64) | np.uint64(1)
"""One for each word of a patch. They affect only speed: patches with the same hash are still compared word by word."""
TRIAL_IMAGES = 4
"""Numbering may give up once it has seen this many images."""


def number_patches(
    words: np.ndarray, outer: np.ndarray, inner: np.ndarray, within: np.ndarray, max_new_share: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Give equal patches the same number, counting in the order in which they first appear.

    `words` is flat and int32, and patch (i, j) is `words[outer[i] + inner[j] + within]`. Return each patch's number,
    [outer, inner], and the distinct patches, [numbers, within].

    `max_new_share` is for when `outer` runs over images. If a larger share of the patches after the first image's
    turn out to be new, give up, and return no distinct patches.
    """
    return _number_patches(words, outer, inner, within, HASH_MULTIPLIERS, max_new_share)


@compiled
def _number_patches(
    words: np.ndarray,
    outer: np.ndarray,
    inner: np.ndarray,
    within: np.ndarray,
    multipliers: np.ndarray,
    max_new_share: float,
) -> tuple[np.ndarray, np.ndarray]:
    count = len(outer) * len(inner)
    size = len(within)
    numbers = np.empty((len(outer), len(inner)), np.int32)
    distinct = np.empty((count + 1, size), np.int32)  # Only the rows in use ever take memory.
    found = 0
    found_in_first = 0
    bits = 1
    while 1 << bits < 2 * count:
        bits += 1
    table = np.full(1 << bits, -1, np.int32)  # A hash table of numbers, with linear probing.
    shift = np.uint64(64 - bits)
    mask = np.uint64(len(table) - 1)

    for i in range(len(outer)):
        for j in range(len(inner)):
            start = outer[i] + inner[j]
            new = np.uint64(found)
            hashed = np.uint64(0)
            for k in range(size):
                word = words[start + within[k]]
                distinct[new, k] = word  # It stays there only if the patch turns out to be new.
                hashed += np.uint64(np.uint32(word)) * multipliers[k]
            slot = hashed >> shift
            while table[slot] >= 0:
                old = np.uint64(table[slot])
                difference = np.int32(0)
                for k in range(size):  # To read the new row, so soon after writing it, would stall the processor.
                    difference |= distinct[old, k] ^ words[start + within[k]]
                if difference == 0:
                    break
                slot = (slot + np.uint64(1)) & mask
            if table[slot] < 0:
                table[slot] = found
                found += 1
            numbers[i, j] = table[slot]
        if i == 0:
            found_in_first = found
        if i + 1 >= TRIAL_IMAGES and found - found_in_first > max_new_share * i * len(inner):
            return numbers, distinct[:0].copy()
    return numbers, distinct[:found].copy()


class Products(NamedTuple):
    """Which inputs each tap of a layer must multiply, and which of those products each output adds.

    The outputs are taken in blocks that fit the cache. For block b and tap t, let g be `b * taps + t`. The tap
    multiplies the inputs `inputs[ends[g]:ends[g + 1]]`, each once, and output i adds product number `slots[t, i]`.
    """

    inputs: np.ndarray
    ends: np.ndarray
    slots: np.ndarray  # [taps, outputs]; PADDING where the tap lies outside the image
    block_size: int

    @property
    def num_blocks(self) -> int:
        return (len(self.ends) - 1) // len(self.slots)


def plan_products(patches: np.ndarray, num_inputs: int, block_size: int) -> Products:
    """Plan a layer, given the numbers of the inputs under each output's taps, [outputs, taps]."""
    inputs, ends, slots = _plan_products(patches, num_inputs, block_size)
    return Products(inputs, ends, slots, block_size)


@compiled
def _plan_products(patches: np.ndarray, num_inputs: int, block_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    outputs, taps = patches.shape
    blocks = -(-outputs // block_size)
    inputs = np.empty(patches.size, np.int32)
    ends = np.zeros(blocks * taps + 1, np.int64)
    slots = np.empty((taps, outputs), np.int16)
    last_listed_at = np.full(num_inputs, -1, np.int64)  # Each input's latest place in `inputs`.
    end = 0
    for block in range(blocks):
        for tap in range(taps):
            start = end
            for output in range(block * block_size, min((block + 1) * block_size, outputs)):
                number = patches[output, tap]
                if number == PADDING:
                    slots[tap, output] = PADDING
                    continue
                if last_listed_at[number] < start:
                    last_listed_at[number] = end
                    inputs[end] = number
                    end += 1
                slots[tap, output] = last_listed_at[number] - start
            ends[block * taps + tap + 1] = end
    return inputs[:end].copy(), ends, slots
