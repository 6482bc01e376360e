"""A hand of dense rows as one vector, with a lane for each row."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from widemargin.rows.loops import Store
from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import borrowing_helper
from widemargin.solvers.perceptron.orders import HAND


@intrinsic
def _zeros(_: Any) -> Any:
    vector = simd.Vector(types.float64, HAND)
    return vector(), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def _first_not_positive(_: Any, vector: Any, start: Any) -> Any:
    """The first such lane from `start` on, or else 64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, start = values
        flags = builder.fcmp_unordered("<=", vector, vector.type(None))
        bits = builder.zext(builder.bitcast(flags, ir.IntType(HAND)), start.type)
        wanted = builder.and_(bits, builder.shl(start.type(-1), start))
        return builder.cttz(wanted, ir.IntType(1)(0))

    return types.int64(vector, types.int64), generate


@borrowing_helper
def transpose(store: Store, rows: Indices, columns: Floats, squares: Floats) -> None:
    """Write these whole hands, each column by column, and their rows' squared lengths."""
    values, _, _, width = store
    for first in range(0, len(rows), HAND):
        for lane in range(HAND):
            source, target = rows[first + lane] * width, first * width + lane
            for j in range(width):
                columns[np.uintp(target + j * HAND)] = values[np.uintp(source + j)]
        total = _zeros()
        for j in range(width):
            column = simd.load(columns, first * width + j * HAND, total)
            total = simd.fma(column, column, total)
        simd.store(squares, first, total)


@borrowing_helper
def scores(columns: Floats, first: int, weights: Floats, k: Any, bias: float) -> Any:
    """Of the hand that starts at row `first`. Four sums keep the additions from queueing."""
    width, zeros = weights.shape[1], _zeros()
    at, odd = first * width, width % 4
    a, b, c, d = zeros, zeros, zeros, zeros + bias
    for j in range(odd):
        d = simd.fma(simd.load(columns, at + j * HAND, zeros), simd.item(weights, k, j), d)
    for j in range(odd, width, 4):
        here = at + j * HAND
        a = simd.fma(simd.load(columns, here, zeros), simd.item(weights, k, j), a)
        b = simd.fma(simd.load(columns, here + HAND, zeros), simd.item(weights, k, j + 1), b)
        c = simd.fma(simd.load(columns, here + 2 * HAND, zeros), simd.item(weights, k, j + 2), c)
        d = simd.fma(simd.load(columns, here + 3 * HAND, zeros), simd.item(weights, k, j + 3), d)
    return (a + b) + (c + d)


@borrowing_helper
def next_mistake(scores: Any, positives: Floats, first: int, k: Any, start: int) -> int:
    """The first lane from `start` on whose score is wrong for output k, or one past the hand."""
    distances = simd.absolute(simd.load(positives, first, scores) - k)
    return _first_not_positive(scores * simd.if_greater(distances, 0.0, -1.0, 1.0), start)
