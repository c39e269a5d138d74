"""The compiled loops of a layer that multiplies each distinct input once for each tap. They check no bounds.

They follow a `Products` plan from `numbering.py`. The work is cut into *pieces*, which threads share: a piece is one
block of outputs and one strip of output channels. Within a piece the taps come in order, so that a large weight
[out, taps, in] is read from memory in a few long runs, and just once.

A ReLU often silences a channel in all the rows that a product has. Such channels are left out: of the inputs in the
forward pass, and of the outputs in the backward pass.
"""

import numpy as np

from oppo_actors.accel.indexed_product import add_product, set_product
from oppo_actors.accel.numbering import PADDING
from oppo_actors.accel.vector_moves import SQUARE, add_vector, copy_lanes, prefetch, transpose_square
from oppo_actors.compiled import compiled, compiled_leaf

CHANNEL_STEP = 16
"""A layer's number of output channels must be a multiple of it."""
BACKWARD_STRIP = 64
"""The most output channels that the backward pass takes at once."""
CACHE_LINE = 16  # In fp32 numbers.
CACHED_WEIGHTS = 100_000  # A weight of at most this many numbers stays in the cache.

PlanArrays = tuple[np.ndarray, np.ndarray, np.ndarray, int]
"""A `Products` as a plain tuple."""


@compiled
def forward(
    outputs: np.ndarray,
    inputs: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    plan: PlanArrays,
    strip: int,
    pieces: tuple[int, int],
) -> None:
    """Write a range of pieces of `outputs` [outputs, out], given `inputs` [inputs, in]. `strip` is one tile wide."""
    listed, ends, slots, block_size = plan
    out_channels, taps, in_channels = weight.shape
    products = np.empty((block_size, strip), np.float32)
    sums = np.empty((block_size, strip), np.float32)
    tap_weight = np.empty((in_channels, strip), np.float32)
    product_rows = np.arange(block_size) * strip
    input_rows = np.empty(block_size, np.int64)
    weight_rows = np.arange(out_channels) * (taps * in_channels)
    columns = np.arange(strip)
    live_channels = np.empty((taps, in_channels), np.int64)
    num_live = np.empty(taps, np.int64)
    any_bits = np.empty(in_channels, np.int32)
    input_bits = inputs.view(np.int32)

    for piece in range(*pieces):
        block, first_channel = divmod(piece * strip, out_channels)
        first_output = block * block_size
        num_outputs = min(block_size, len(outputs) - first_output)
        for row in range(num_outputs):
            copy_lanes(sums, row * strip, bias, first_channel, strip)
        for tap in range(taps):
            count = _list_rows(input_rows, listed, ends, block * taps + tap, in_channels)
            if first_channel == 0 or piece == pieces[0]:  # All the strips of a block have the same inputs.
                numbers = listed[ends[block * taps + tap] : ends[block * taps + tap + 1]]
                num_live[tap] = _list_live_channels(live_channels[tap], any_bits, input_bits, numbers)
            live = live_channels[tap, : num_live[tap]]
            _prefetch_tap(weight, weight_rows[first_channel : first_channel + strip], tap + 2)
            _transpose_tap(tap_weight, weight, first_channel, tap)
            if len(live) < in_channels:
                for row in range(len(live)):
                    copy_lanes(tap_weight, row * strip, tap_weight, live[row] * strip, strip)
            target = (product_rows[:count], columns)
            set_product(products, target, inputs, (input_rows, live), tap_weight[: len(live)], strip)
            for row in range(num_outputs):
                slot = slots[tap, np.uint64(first_output + row)]
                if slot != PADDING:
                    _add_strip(sums, row * strip, products, slot * strip, strip)
        for row in range(num_outputs):
            copy_lanes(outputs, (first_output + row) * out_channels + first_channel, sums, row * strip, strip)


@compiled
def channels_with_gradient(outputs_grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the channels of [outputs, out] into those that `backward` must take, and the idle ones, which are all 0.

    Some idle ones stay among the first, whose number must be a multiple of `CHANNEL_STEP`.
    """
    out_channels = outputs_grad.shape[1]
    is_live = np.zeros(out_channels, np.bool_)
    for row in outputs_grad:
        for channel in range(out_channels):
            is_live[channel] |= row[channel] != 0
    idle = np.flatnonzero(~is_live)
    num_idle = min(len(idle) // CHANNEL_STEP * CHANNEL_STEP, out_channels - CHANNEL_STEP)
    is_live[idle[num_idle:]] = True
    return np.flatnonzero(is_live), idle[:num_idle]


@compiled
def backward(
    inputs_grad: np.ndarray,
    weight_grad: np.ndarray,
    share: tuple[int, int],
    idle_channels: np.ndarray,
    outputs_grad: np.ndarray,
    inputs: np.ndarray,
    weight: np.ndarray,
    plan: PlanArrays,
    channels: np.ndarray,
    lanes: int,
) -> None:
    """Write one thread's share of `inputs_grad`, unless that is empty, and of `weight_grad`.

    `outputs_grad` has only the output `channels`. `share` is a range of steps of `CHANNEL_STEP` channels, counted
    through all the blocks. If there is only one block, the rows of `weight_grad` that are neither in that range nor
    among `idle_channels` are left as they are. `lanes` input channels make one tile.
    """
    listed, ends, slots, block_size = plan
    _, taps, in_channels = weight.shape
    out_channels = len(channels)
    has_one_block = len(outputs_grad) <= block_size
    products_grad = np.empty(block_size * BACKWARD_STRIP, np.float32)
    product_rows = np.arange(block_size) * BACKWARD_STRIP
    input_rows = np.empty(block_size, np.int64)
    weight_rows = channels * (taps * in_channels)
    columns = np.arange(max(taps * in_channels, BACKWARD_STRIP))
    some_inputs = np.empty((block_size, lanes), np.float32)
    some_weights = np.empty((BACKWARD_STRIP, lanes), np.float32)

    _clear(inputs_grad.reshape(-1))
    if has_one_block:
        for channel in idle_channels:
            _clear(weight_grad[channel].reshape(-1))
    else:
        _clear(weight_grad.reshape(-1))

    position = share[0] * CHANNEL_STEP
    end = share[1] * CHANNEL_STEP
    while position < end:
        block, first_channel = divmod(position, out_channels)
        strip = min(BACKWARD_STRIP, out_channels - first_channel, end - position)
        position += strip
        first_output = block * block_size
        num_outputs = min(block_size, len(outputs_grad) - first_output)
        strip_rows = weight_rows[first_channel : first_channel + strip]
        for tap in range(taps):
            count = _list_rows(input_rows, listed, ends, block * taps + tap, in_channels)
            _prefetch_tap(weight, strip_rows, tap + 1)
            _prefetch_tap(weight_grad, strip_rows, tap + 1)

            # A product's gradient is the sum of those of the outputs that added it.
            _clear(products_grad[: count * BACKWARD_STRIP])
            for output in range(first_output, first_output + num_outputs):
                slot = slots[tap, np.uint64(output)]
                if slot != PADDING:
                    grad_start = output * out_channels + first_channel
                    _add_strip(products_grad, slot * BACKWARD_STRIP, outputs_grad, grad_start, strip)

            for first in range(0, in_channels, lanes):
                first_column = tap * in_channels + first
                for row in range(count):
                    copy_lanes(some_inputs, row * lanes, inputs, input_rows[row] + first, lanes)
                target = (strip_rows, columns[first_column:])
                transposed = (columns, product_rows[:count])
                if has_one_block:
                    set_product(weight_grad, target, products_grad, transposed, some_inputs[:count], lanes)
                else:
                    add_product(weight_grad, target, products_grad, transposed, some_inputs[:count], lanes)

                if len(inputs_grad):
                    for row in range(strip):
                        copy_lanes(some_weights, row * lanes, weight, strip_rows[row] + first_column, lanes)
                    target = (input_rows[:count], columns[first:])
                    left = (product_rows, columns[:strip])
                    add_product(inputs_grad, target, products_grad, left, some_weights[:strip], lanes)


@compiled_leaf
def _clear(numbers: np.ndarray) -> None:
    for index in range(len(numbers)):
        numbers[index] = 0


@compiled_leaf
def _list_live_channels(live: np.ndarray, any_bits: np.ndarray, input_bits: np.ndarray, numbers: np.ndarray) -> int:
    """Write to `live` the channels that are not 0 in all of the inputs `numbers`, and return how many there are."""
    _clear(any_bits)
    for number in numbers:
        row = input_bits[number]
        for channel in range(len(any_bits)):
            any_bits[channel] |= row[channel]
    count = 0
    for channel in range(len(any_bits)):
        live[count] = channel
        count += any_bits[channel] != 0
    return count


@compiled_leaf
def _list_rows(rows: np.ndarray, listed: np.ndarray, ends: np.ndarray, group: int, in_channels: int) -> int:
    """Write the offsets of the inputs that one tap of one block multiplies, and return how many there are."""
    numbers = listed[ends[group] : ends[group + 1]]
    for row in range(len(numbers)):
        rows[row] = np.int64(numbers[row]) * in_channels
    return len(numbers)


@compiled_leaf
def _transpose_tap(result: np.ndarray, weight: np.ndarray, first_channel: int, tap: int) -> None:
    """Copy one tap's weights for a strip of output channels into `result`, [in, strip]."""
    _, taps, in_channels = weight.shape
    strip = result.shape[1]
    row_size = taps * in_channels
    in_whole_squares = in_channels - in_channels % SQUARE
    for row in range(0, strip, SQUARE):
        start = (first_channel + row) * row_size + tap * in_channels
        for column in range(0, in_whole_squares, SQUARE):
            transpose_square(result, column * strip + row, strip, weight, start + column, row_size)
    for column in range(in_whole_squares, in_channels):
        for row in range(strip):
            result[column, row] = weight[first_channel + row, tap, column]


@compiled_leaf
def _prefetch_tap(weight: np.ndarray, strip_rows: np.ndarray, tap: int) -> None:
    """Have a coming tap's weights fetched meanwhile. The processor does not foresee so many runs at once."""
    _, taps, in_channels = weight.shape
    if tap < taps and weight.size > CACHED_WEIGHTS:
        for row in strip_rows:
            start = row + tap * in_channels
            for offset in range(start, start + in_channels, CACHE_LINE):
                prefetch(weight, offset)


@compiled_leaf
def _add_strip(result: np.ndarray, result_offset: int, source: np.ndarray, source_offset: int, strip: int) -> None:
    for channel in range(0, strip, CHANNEL_STEP):
        add_vector(result, result_offset + channel, source, source_offset + channel, CHANNEL_STEP)
