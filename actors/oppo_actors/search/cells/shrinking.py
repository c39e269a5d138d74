"""Compiled loops that shrink grey pictures by area.

All sums are of whole numbers, and exact. So a picture has the same cell on every processor.
"""

import numpy as np

from oppo_actors.compiled import compiled

_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


@compiled
def shrunk(picture: np.ndarray, width: int, height: int, depth: int) -> np.ndarray:
    """Shrink a uint8 picture to [height, width], and map each rounded pixel p to ⌊depth × p / 255⌋.

    Lengths are scaled so that all edges are whole: an old row is `height` high, and a new one `rows` high.
    """
    rows, columns = picture.shape
    levels = np.empty((height, width), np.uint8)
    column_sums = np.empty(columns, np.uint32)
    for y in range(height):
        top = y * rows
        bottom = top + rows
        column_sums[:] = 0
        for row in range(top // height, (bottom - 1) // height + 1):
            row_overlap = np.uint32(min(bottom, (row + 1) * height) - max(top, row * height))
            pixels = picture[row]
            for column in range(columns):
                column_sums[column] += np.uint32(row_overlap * pixels[column])
        for x in range(width):
            left = x * columns
            right = left + columns
            total = 0
            for column in range(left // width, (right - 1) // width + 1):
                total += (min(right, (column + 1) * width) - max(left, column * width)) * column_sums[column]
            rounded = (2 * total + picture.size) // (2 * picture.size)
            levels[y, x] = depth * rounded // 255
    return levels


@compiled
def shrunk_hashes(pictures: np.ndarray, width: int, height: int, depth: int) -> np.ndarray:
    """Return a number for each picture [N, rows, columns], which is equal where they are equal once `shrunk`."""
    hashes = np.zeros(len(pictures), np.uint64)
    for number in range(len(pictures)):
        for level in shrunk(pictures[number], width, height, depth).flat:
            mixed = (hashes[number] + np.uint64(level)) * _HASH_FACTOR
            hashes[number] = mixed ^ (mixed >> np.uint64(32))
    return hashes
