"""This convolution is for few or small pictures, on which PyTorch's spends most of its time getting ready."""

import math
from functools import lru_cache

import numpy as np

from oppo_actors.accel.tiles import MAX_LANES, MIN_LANES, Table, add_product
from oppo_actors.compiled import compiled


class SmallConv:
    """This convolves fp32 images of one `shape`, [N, H, W, C], without padding, to [pixels, outputs].

    A weight is [taps × C, outputs]. Only the kernel's first `taps`, row by row, count: that is PixelCNN's mask.
    """

    def __init__(self, shape: tuple[int, ...], kernel: tuple[int, int], stride: int, taps: int | None) -> None:
        assert math.prod(shape) < 2**31
        count, height, width, channels = self._shape = shape
        sides = (height - kernel[0]) // stride + 1, (width - kernel[1]) // stride + 1
        self.output_shape = count, *sides, -1
        steps = width * channels, channels
        self._pixels = _offsets((count, *sides), (height * steps[0], stride * steps[0], stride * steps[1]))
        self._under_kernel = _offsets((*kernel, channels), (*steps, 1))[: taps and taps * channels]

    def forward(self, images: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        assert images.shape == self._shape and weight.shape == (len(self._under_kernel), len(bias))
        result = repeated(bias, len(self._pixels))
        _add(result, _plain(*result.shape), images, (self._pixels, self._under_kernel), weight, len(bias))
        return result

    def weight_gradient(self, images: np.ndarray, grad: np.ndarray) -> np.ndarray:
        assert images.shape == self._shape and len(grad) == len(self._pixels)
        result = np.zeros((len(self._under_kernel), grad.shape[1]), np.float32)
        _add(result, _plain(*result.shape), images, (self._under_kernel, self._pixels), grad, grad.shape[1])
        return result

    def bias_gradient(self, grad: np.ndarray) -> np.ndarray:
        result, ones = np.zeros((1, grad.shape[1]), np.float32), np.ones(len(grad), np.float32)
        _add(result, _plain(*result.shape), ones, _plain(1, len(grad)), grad, grad.shape[1])
        return result[0]

    def images_gradient(self, weight: np.ndarray, grad: np.ndarray) -> np.ndarray:
        assert (len(grad), len(weight), grad.shape[1]) == (len(self._pixels), len(self._under_kernel), weight.shape[1])
        result = np.zeros(self._shape, np.float32)
        _add(result, (self._pixels, self._under_kernel), grad, _plain(*grad.shape), weight.T, self._shape[3])
        return result


@lru_cache(maxsize=64)
def small_conv(shape: tuple[int, ...], kernel: tuple[int, int], stride: int = 1, taps: int | None = None) -> SmallConv:
    return SmallConv(shape, kernel, stride, taps)


@compiled
def repeated(row: np.ndarray, count: int) -> np.ndarray:
    """Return so many copies of a row. NumPy is slow to broadcast a short one."""
    flat, filled = np.empty(count * len(row), row.dtype), len(row)
    flat[:filled] = row
    while filled < len(flat):
        source, target = flat[:filled], flat[filled : 2 * filled]
        for place in range(len(target)):
            target[place] = source[place]
        filled *= 2
    return flat.reshape(count, len(row))


def _offsets(counts: tuple[int, ...], steps: tuple[int, ...]) -> np.ndarray:
    outer, middle, inner = (np.arange(0, n * step, step, dtype=np.int32) for n, step in zip(counts, steps, strict=True))
    return np.add.outer(outer, np.add.outer(middle, inner).ravel()).ravel()


@lru_cache(maxsize=64)
def _plain(rows: int, columns: int) -> Table:
    return np.arange(rows, dtype=np.int32) * columns, np.arange(columns, dtype=np.int32)


def _add(result: np.ndarray, at: Table, left: np.ndarray, left_at: Table, right: np.ndarray, run: int) -> None:
    """`run` columns of the result lie side by side."""
    assert left.dtype == right.dtype == np.float32 and run % MIN_LANES == 0
    add_product(result.ravel(), at, left.ravel(), left_at, np.ascontiguousarray(right), math.gcd(run, MAX_LANES))
