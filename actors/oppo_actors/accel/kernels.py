"""These compiled AVX-512 loops carry out the plans of `plans.py`. They check no bounds.

numba has no bf16, so images and weights arrive as their bits: int16 for bf16 and int32 for fp32. Sums are in fp32.
Images may also be uint8 pixels, which become the weights' type a few at a time, in the cache.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from oppo_actors.accel.plans import COLUMNS, ROWS, TILE_FIELDS
from oppo_actors.compiled import compiled

_LANES = 16
_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(_I32, _LANES)


@compiled
def forward(
    results: np.ndarray, images: np.ndarray, weight: np.ndarray, bias: np.ndarray, plan: tuple[Any, Any], floor: float
) -> None:
    """Convolve `images` into `results`, both [N, numbers] with N a multiple of 8. A `floor` of 0 applies a ReLU."""
    temp = np.empty((ROWS, images.shape[1]), weight.dtype)
    for first in range(0, len(images), ROWS):
        _multiply(results[first:], bias, _numbers(images[first : first + ROWS], temp), weight, plan[0], plan[1], floor)


@compiled
def backward(
    gradients: tuple[Any, Any, Any],
    grad: np.ndarray,
    results: np.ndarray,
    images: np.ndarray,
    transposed_weight: np.ndarray,
    plans: tuple[Any, Any],
    relu: bool,
) -> None:
    """Write the images' gradient, unless its array is empty. Add to the weight's and, by pixel, to the bias's."""
    (images_grad, weight_grad, bias_grad), (images_plan, weight_plan) = gradients, plans
    passed, zeros = np.empty_like(grad[:ROWS]), np.zeros(images.shape[1], np.float32)
    left, right = np.empty(images.shape[1], np.int32), np.empty(grad.shape[1], np.int32)
    per_word = 4 // grad.itemsize
    temp = np.empty((per_word, images.shape[1]), grad.dtype)
    for first in range(0, len(images), ROWS):
        for row in range(ROWS):
            _through_relu(passed[row], grad[first + row], results[first + row], relu)
            _add(bias_grad, passed[row])
        if len(images_grad):
            _multiply(images_grad[first:], zeros, passed, transposed_weight, images_plan[0], images_plan[1], -np.inf)
        for row in range(0, ROWS, per_word):
            _as_words(left, _numbers(images[first + row : first + row + per_word], temp))
            _as_words(right, passed[row:])
            words = left.view(temp.dtype), right.view(temp.dtype)
            _multiply(weight_grad, weight_grad, words[0], words[1], weight_plan[0], weight_plan[1], -np.inf)


@compiled
def gather(results: np.ndarray, images: np.ndarray, places: np.ndarray) -> None:
    """Write `images[:, places]` to `results`, three times as fast as PyTorch does."""
    for row in range(len(images)):
        for place in range(len(places)):
            results[row, place] = images[row, places[place]]


@compiled
def adam_step(
    weight: np.ndarray, avg: np.ndarray, avg_sq: np.ndarray, copy: np.ndarray, grad: np.ndarray, constants: np.ndarray
) -> None:
    """Update the weight, its moments and its bf16 copy in one pass over their memory."""
    first_gain, second_decay, second_gain, rate, scale, epsilon = constants
    for place in range(len(weight)):
        gradient = np.int32(grad[place] << 16).view(np.float32)
        mean = avg[place] + first_gain * (gradient - avg[place])
        square = second_decay * avg_sq[place] + second_gain * gradient * gradient
        value = np.float32(weight[place] - rate * mean / (np.sqrt(square) * scale + epsilon))
        avg[place], avg_sq[place], weight[place] = mean, square, value
        bits = value.view(np.int32)
        copy[place] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # This rounds to the nearest, with ties to even.


@compiled
def _numbers(images: np.ndarray, temp: np.ndarray) -> np.ndarray:
    if images.itemsize > 1:
        return images.view(temp.dtype)
    for row in range(len(images)):
        for place in range(images.shape[1]):  # bf16 holds every pixel exactly.
            temp[row, place] = np.float32(images[row, place]).view(np.int32) >> (32 - 8 * temp.itemsize)
    return temp


@compiled
def _through_relu(passed: np.ndarray, grad: np.ndarray, results: np.ndarray, relu: bool) -> None:
    for place in range(len(passed)):
        passed[place] = grad[place] * (not relu or results[place] > 0)


@compiled
def _add(sums: np.ndarray, image: np.ndarray) -> None:
    for place in range(len(sums)):
        sums[place] += np.int32(image[place] << (32 - 8 * image.itemsize)).view(np.float32)


@compiled
def _as_words(words: np.ndarray, images: np.ndarray) -> None:
    """Fill `words` with the first image in fp32, or with the first two in bf16, interleaved number by number."""
    if images.itemsize == 4:
        for place in range(len(words)):
            words[place] = images[0, place]
    else:
        for place in range(len(words)):
            words[place] = (images[0, place] & 0xFFFF) | (images[1, place] << 16)


@intrinsic
def _multiply(
    _typing: Any, result: Any, start: Any, left: Any, right: Any, tiles: Any, runs: Any, floor: Any
) -> tuple[Any, Callable[..., None]]:
    """Carry out a plan. It is written in LLVM's own terms, since no compiler keeps a tile in registers by itself."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = [context.make_array(signature.args[i])(context, builder, values[i]) for i in range(6)]
        code = _TileCode(builder, *(array.data for array in arrays))
        with cgutils.for_range(builder, builder.extract_value(arrays[4].shape, 0)) as loop:
            code.tile(loop.index, values[6])

    return types.void(result, start, left, right, tiles, runs, types.float32), generate


class _TileCode:
    """This writes the LLVM instructions for one tile. Its arguments and variables are values in that code."""

    def __init__(self, builder: Any, result: Any, start: Any, left: Any, right: Any, tiles: Any, runs: Any) -> None:
        self._builder, self._result, self._start, self._tiles, self._runs = builder, result, start, tiles, runs
        self._is_bf16, self._rounds = left.type.pointee == _I16, result.type.pointee == _I16
        self._left, self._right = (builder.bitcast(each, _I32.as_pointer()) for each in (left, right))
        places = product(range(ROWS), range(0, COLUMNS, _LANES))
        self._sums = {place: cgutils.alloca_once(builder, _FLOATS) for place in places}

    def tile(self, index: Any, floor: Any) -> None:
        builder = self._builder
        tile = dict(zip(TILE_FIELDS, self._row(self._tiles, index, len(TILE_FIELDS)), strict=True))
        for (row, column), total in self._sums.items():
            start = self._at(self._start, tile["start"], builder.mul(tile["start_stride"], _I64(row)), _I64(column))
            builder.store(self._load(start, _FLOATS), total)
        with cgutils.for_range(builder, tile["end_run"], start=tile["first_run"]) as run:
            left, right, steps = self._row(self._runs, run.index, 3)
            with cgutils.for_range(builder, steps) as step:
                self._step(
                    self._at(self._left, tile["left"], left, builder.mul(step.index, tile["left_step"])),
                    self._at(self._right, tile["right"], right, builder.mul(step.index, tile["right_step"])),
                    tile["left_stride"],
                )
        floors = self._broadcast(floor, _FLOATS)
        for (row, column), total in self._sums.items():
            value = builder.load(total)
            value = builder.select(builder.fcmp_ordered("<", value, floors), floors, value)  # NaN stays NaN.
            if self._rounds:
                value = self._call("x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(_I16, _LANES), value)
            place = self._at(self._result, tile["result"], builder.mul(tile["result_stride"], _I64(row)), _I64(column))
            builder.store(value, builder.bitcast(place, value.type.as_pointer()), align=2)

    def _step(self, left: Any, right: Any, stride: Any) -> None:
        builder = self._builder
        for (row, column), total in self._sums.items():
            word = self._broadcast(builder.load(self._at(left, builder.mul(stride, _I64(row)))), _WORDS)
            words, before = self._load(self._at(right, _I64(column)), _WORDS), builder.load(total)
            if self._is_bf16:
                after = self._call("x86.avx512bf16.dpbf16ps.512", _FLOATS, before, word, words)
            else:
                factors = (builder.bitcast(each, _FLOATS) for each in (word, words))
                after = self._call("fma.v16f32", _FLOATS, *factors, before)
            builder.store(after, total)

    def _row(self, table: Any, index: Any, width: int) -> list[Any]:
        first = self._builder.mul(index, _I64(width))
        return [self._builder.sext(self._builder.load(self._at(table, first, _I64(i))), _I64) for i in range(width)]

    def _at(self, pointer: Any, *offsets: Any) -> Any:
        for offset in offsets:
            pointer = self._builder.gep(pointer, [offset])
        return pointer

    def _load(self, pointer: Any, vector: Any) -> Any:
        return self._builder.load(self._builder.bitcast(pointer, vector.as_pointer()), align=4)

    def _broadcast(self, value: Any, vector: Any) -> Any:
        first = self._builder.insert_element(vector(ir.Undefined), value, _I32(0))
        return self._builder.shuffle_vector(first, first, _WORDS(None))

    def _call(self, name: str, returns: Any, *values: Any) -> Any:
        kind = ir.FunctionType(returns, [value.type for value in values])
        return self._builder.call(cgutils.get_or_insert_function(self._builder.module, kind, f"llvm.{name}"), values)
