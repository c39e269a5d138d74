"""A plan lists the small matrix products that make up a convolution or one of its two gradients, for the kernels.

A *tile* is 8 rows by 32 columns of the result, which is what the registers hold. It is the sum, over the steps of its
*runs*, of a column of 8 words from one operand times a row of 32 words from the other. A *word* is one fp32 number,
or two bf16 numbers that are neighbours in the sum. Padding is never stored or multiplied: its steps are left out.

                      rows             columns            summed over
    forward           8 images         32 outputs         taps and inputs
    inputs' gradient  8 images         32 inputs          taps and outputs
    weight's gradient 8 inputs         32 outputs         pixels, and the images in a word
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from oppo_actors.nn.conv_stack import Geometry

ROWS, COLUMNS = 8, 32
TILE_FIELDS = (
    *("result", "result_stride"),  # Where it goes, and how far apart its rows are, in numbers.
    *("start", "start_stride"),  # Likewise for the values from which its sum starts.
    *("left", "left_stride", "left_step", "right", "right_step"),  # In words.
    *("first_run", "end_run"),
)


class ConvPlan(NamedTuple):
    tiles: np.ndarray  # [tiles, TILE_FIELDS]
    runs: np.ndarray  # [runs, 3]: what is added to a tile's `left` and `right`, and the number of steps.


@cache
def forward(geometry: Geometry, per_word: int) -> ConvPlan:
    output, tap, pixel = _connections(geometry)
    reads, writes = (geometry.side**2, geometry.inputs // per_word), (geometry.output_side**2, geometry.outputs)
    return _over_images(output, tap, pixel, geometry.kernel**2, reads, writes)


@cache
def inputs_gradient(geometry: Geometry, per_word: int) -> ConvPlan:
    output, tap, pixel = _connections(geometry)
    reads, writes = (geometry.output_side**2, geometry.outputs // per_word), (geometry.side**2, geometry.inputs)
    return _over_images(pixel, tap, output, geometry.kernel**2, reads, writes)


@cache
def weight_gradient(geometry: Geometry) -> ConvPlan:
    """Plan a sum into [taps, inputs, outputs], from the inputs and the gradient of as many images as fill a word."""
    output, tap, pixel = _connections(geometry)
    inputs, outputs, taps = geometry.inputs, geometry.outputs, geometry.kernel**2
    steps = geometry.stride * inputs, outputs
    runs, ends = _runs(tap, taps, pixel * inputs, output * outputs, 1, steps)
    column, tap, row = np.mgrid[:outputs:COLUMNS, :taps, :inputs:ROWS].reshape(3, -1)
    place = (tap * inputs + row) * outputs + column
    return _plan(runs, place, outputs, place, outputs, row, 1, steps[0], column, steps[1], ends[tap], ends[tap + 1])


def _connections(geometry: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List every output pixel with each tap of the kernel and the input pixel under it, all numbered row by row."""
    side, output_side, kernel = geometry.side, geometry.output_side, geometry.kernel
    y, x, down, right = np.indices((output_side, output_side, kernel, kernel)).reshape(4, -1)
    row, column = y * geometry.stride + down - geometry.padding, x * geometry.stride + right - geometry.padding
    inside = (row >= 0) & (row < side) & (column >= 0) & (column < side)
    return (y * output_side + x)[inside], (down * kernel + right)[inside], (row * side + column)[inside]


def _over_images(
    written: np.ndarray, tap: np.ndarray, read: np.ndarray, taps: int, reads: tuple[int, int], writes: tuple[int, int]
) -> ConvPlan:
    """Plan for 8 images of `reads` = (pixels, words) each, and weights packed as [channels / 32, taps, words, 32]."""
    (pixels_read, words), (pixels, channels) = reads, writes
    runs, ends = _runs(written, pixels, read * words, tap * words * COLUMNS, words, (1, COLUMNS))
    column, pixel = np.mgrid[:channels:COLUMNS, :pixels].reshape(2, -1)
    result, left = (pixel * channels + column, pixels * channels), (0, pixels_read * words, 1)
    return _plan(runs, *result, column, 0, *left, column * taps * words, COLUMNS, ends[pixel], ends[pixel + 1])


def _runs(
    owner: np.ndarray, owners: int, left: np.ndarray, right: np.ndarray, length: int, steps: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Group the runs by owner, joining each to one that it continues. Owner i has those from ends[i] to ends[i + 1]."""
    order = np.argsort(owner, kind="stable")
    owner, left, right = owner[order], left[order], right[order]
    continues = (np.diff(owner) == 0) & (np.diff(left) == length * steps[0]) & (np.diff(right) == length * steps[1])
    first = np.flatnonzero(np.append(True, ~continues))
    runs = np.stack([left[first], right[first], length * np.diff(first, append=len(owner))], 1)
    return runs, np.searchsorted(owner[first], np.arange(owners + 1))


def _plan(runs: np.ndarray, *fields: np.ndarray | int) -> ConvPlan:
    return ConvPlan(np.stack(np.broadcast_arrays(*fields), 1).astype(np.int32), runs.astype(np.int32))
