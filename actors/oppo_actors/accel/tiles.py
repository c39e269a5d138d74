"""This compiled fp32 matrix product finds its operands through tables of offsets. It checks no bounds.

So a convolution and both its gradients are each one call, with no copy of the pixels under the kernel. It runs on any
processor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from oppo_actors.compiled import compiled

# A tile of the result stays in the registers.
_ROWS, MAX_LANES = (8, 32) if binding.get_host_cpu_features().get("avx512f") else (6, 16)
MIN_LANES = 4
_DEPTH = 256  # So many terms are summed at a time, whose operands stay in the cache.
_I32, _I64 = ir.IntType(32), ir.IntType(64)

Table = tuple[np.ndarray, np.ndarray]
"""Entry (i, j) of a matrix lies at `rows[i] + columns[j]` in a flat array."""


@compiled
def add_product(result: np.ndarray, at: Table, left: np.ndarray, left_at: Table, right: np.ndarray, lanes: int) -> None:
    """Add `left @ right` to `result`. `right` is a plain matrix, and `at` is contiguous in runs of `lanes` columns."""
    for first in range(0, len(right), _DEPTH):
        terms, rows = left_at[1][first : first + _DEPTH], right[first : first + _DEPTH]
        for row in range(0, len(at[0]), _ROWS):
            for column in range(0, right.shape[1], lanes):
                operands = result, at[0], left, left_at[0], terms, rows
                if lanes == MAX_LANES:
                    _add_tile(operands, row, column, at[1][column], MAX_LANES)
                elif lanes == 16:
                    _add_tile(operands, row, column, at[1][column], 16)
                elif lanes == 8:
                    _add_tile(operands, row, column, at[1][column], 8)
                else:
                    _add_tile(operands, row, column, at[1][column], MIN_LANES)


@intrinsic(prefer_literal=True)
def _add_tile(
    _typing: Any, operands: Any, row: Any, column: Any, offset: Any, lanes: Any
) -> tuple[Any, Callable[..., None]]:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        arrays = zip(operands, cgutils.unpack_tuple(builder, values[0]), strict=True)
        result, result_rows, left, left_rows, terms, right = (
            context.make_array(kind)(context, builder, value) for kind, value in arrays
        )
        vector = ir.VectorType(ir.FloatType(), lanes.literal_value)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{vector.count}f32"
        )

        def entry(table: Any, index: Any) -> Any:
            return builder.sext(builder.load(builder.gep(table.data, [index])), _I64)

        def vector_at(array: Any, first: Any, second: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [builder.add(first, second)]), vector.as_pointer())

        rows = [builder.add(values[1], _I64(place)) for place in range(_ROWS)]
        exist = [builder.icmp_signed("<", each, result_rows.nitems) for each in rows]
        # A tile that juts out computes its first row again in place of those that do not exist.
        starts = [entry(left_rows, builder.select(ok, each, rows[0])) for ok, each in zip(exist, rows, strict=True)]
        pointers = [builder.gep(left.data, [start]) for start in starts]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        width = builder.extract_value(right.shape, 1)
        with cgutils.for_range(builder, terms.nitems) as loop:
            term = entry(terms, loop.index)
            factors = builder.load(vector_at(right, builder.mul(loop.index, width), values[2]), align=4)
            for pointer, total in zip(pointers, sums, strict=True):
                one = builder.insert_element(vector(ir.Undefined), builder.load(builder.gep(pointer, [term])), _I32(0))
                spread = builder.shuffle_vector(one, one, ir.VectorType(_I32, vector.count)(None))
                builder.store(builder.call(multiply_add, [spread, factors, builder.load(total)]), total)
        for ok, each, total in zip(exist, rows, sums, strict=True):
            with builder.if_then(ok, likely=True):
                place = vector_at(result, entry(result_rows, each), values[3])
                builder.store(builder.fadd(builder.load(place, align=4), builder.load(total)), place, align=4)

    return types.void(operands, types.int64, types.int64, types.int64, lanes), generate


@intrinsic(prefer_literal=True)
def add_vector(
    _typing: Any, result: Any, to: Any, source: Any, start: Any, lanes: Any
) -> tuple[Any, Callable[..., None]]:
    """Add so many numbers of one contiguous array to another, in one instruction. Offsets are into the flat arrays."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        pointer = ir.VectorType(ir.FloatType(), lanes.literal_value).as_pointer()
        total, term = (
            builder.bitcast(builder.gep(context.make_array(kind)(context, builder, array).data, [offset]), pointer)
            for kind, array, offset in ((result, *values[:2]), (source, *values[2:4]))
        )
        builder.store(builder.fadd(builder.load(total, align=4), builder.load(term, align=4)), total, align=4)

    return types.void(result, types.int64, source, types.int64, lanes), generate
