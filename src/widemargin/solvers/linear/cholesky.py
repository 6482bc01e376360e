"""Newton's systems inside compiled code, where they are too small for LAPACK to pay.

A matrix is a lower triangle, in rows that are padded to whole registers. The padding holds junk.
"""

from typing import Any

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats, aligned
from widemargin.runtime.jit import borrowing_helper, brief_jit, helper

_LANES = simd.REGISTER_BYTES // 8
_BLOCK = 4
_FLOAT64 = np.dtype(np.float64)
_DAMPING, _LEAST_PIVOT = 1e-14, 1e-15  # relative to the diagonal
FLAT = 1e-6  # stands in for no curvature at all; the line search then finds the scale


@brief_jit
def workspace(n_rows: Any, order: int) -> Floats:
    stride = order + -order % _LANES
    space = aligned(n_rows * stride, _FLOAT64)
    for at in range(np.uintp(len(space))):
        space[at] = 0.0
    return space.reshape(n_rows, stride)


@borrowing_helper
def row_times(matrix: Floats, row: int | np.intp, v: Floats) -> float:
    """Over the entries to the left of the diagonal."""
    sums = simd.register(v)
    for j in range(0, row, _LANES):
        entries = simd.load_first(matrix, row * matrix.shape[1] + j, row - j, sums)
        sums = simd.fma(entries, simd.load_first(v, j, row - j, sums), sums)
    return simd.total(sums)


@borrowing_helper
def _add_multiple(out: Floats, row: int, count: int, factor: float, A: Floats, source: Any) -> None:
    """To the first `count` entries of a row, and on to the end of their last register."""
    like = simd.register(out)
    at, start = row * out.shape[1], source * A.shape[1]
    for j in range(0, count, _LANES):
        sums = simd.fma(simd.load(A, start + j, like), factor, simd.load(out, at + j, like))
        simd.store(out, at + j, sums)


@borrowing_helper
def add_outer_product(matrix: Floats, order: int, weight: float, A: Floats, source: Any) -> None:
    """matrix += weight × aaᵀ for the row a = A[source], of which only `order` entries count."""
    for row in range(order):
        if A[source, row]:
            _add_multiple(matrix, row, row + 1, weight * A[source, row], A, source)


@borrowing_helper
def _eliminate_block(factor: Floats, first: int, target: Floats) -> None:
    """Take the rows from `first` on, which are final, out of all rows above them at once."""
    like, stride = simd.register(factor), factor.shape[1]
    p, q, r, s = first, first + 1, first + 2, first + 3
    for row in range(first):
        a, b = -factor[p, row] * factor[p, p], -factor[q, row] * factor[q, q]
        c, d = -factor[r, row] * factor[r, r], -factor[s, row] * factor[s, s]
        target[row] += (a * target[p] + b * target[q]) + (c * target[r] + d * target[s])
        for j in range(0, row + 1, _LANES):
            sums = simd.load(factor, row * stride + j, like)
            sums = simd.fma(simd.load(factor, p * stride + j, like), a, sums)
            sums = simd.fma(simd.load(factor, q * stride + j, like), b, sums)
            sums = simd.fma(simd.load(factor, r * stride + j, like), c, sums)
            sums = simd.fma(simd.load(factor, s * stride + j, like), d, sums)
            simd.store(factor, row * stride + j, sums)


@borrowing_helper
def solve_in_place(matrix: Floats, diagonal: Floats, factor: Floats, target: Floats) -> None:
    """Divide `target` by the matrix plus a diagonal. `factor` is workspace like the matrix.

    This is UᵀDU from the last row up, so that every update is to the start of a row.
    """
    order, like = len(target), simd.register(factor)
    for row in range(order):
        for at in range(row * factor.shape[1], row * factor.shape[1] + row + 1, _LANES):
            simd.store(factor, at, simd.load(matrix, at, like))
    for row in range(order - 1, -1, -1):
        whole = matrix[row, row] + diagonal[row]
        pivot = max(factor[row, row] + diagonal[row], _LEAST_PIVOT * whole) + _DAMPING * whole
        factor[row, row] = inverse = 1 / (pivot if whole > 0 else FLAT)
        first = max(row - (row - order) % _BLOCK, 0)
        for above in range(first, row):
            share = factor[row, above] * inverse
            _add_multiple(factor, above, above + 1, -share, factor, row)
            target[above] -= share * target[row]
        if row == first and first:
            _eliminate_block(factor, first, target)
    _substitute(factor, target)


@borrowing_helper
def _substitute(factor: Floats, target: Floats) -> None:
    for row in range(len(target)):
        target[row] = (target[row] - row_times(factor, row, target)) * factor[row, row]


@helper
def bend_at_walls(factor: Floats, lows: Floats, highs: Floats, step: Floats) -> bool:
    """Follow the step that `solve_in_place` found, and hold each entry at the wall that it meets.

    The others then turn towards their own minimum, which a clipped step would miss by far. Return
    whether they got there before half were held, which costs about as much as a new factor.
    """
    order = len(step)
    rest = order // 2 + 1  # the row of `space` with what is left of the step
    space, held = workspace(rest + 1, order), np.empty(rest, np.intp)
    for j in range(order):
        space[rest, j], step[j] = step[j], 0.0
    for count in range(rest):
        share, first = 1.0, -1
        for j in range(order):
            own = ((highs[j] if space[rest, j] > 0 else lows[j]) - step[j]) / space[rest, j]
            if space[rest, j] != 0 and own < share:
                share, first = max(own, 0.0), j
        for j in range(order):
            step[j] += share * space[rest, j]
        if first < 0:
            return True
        step[first] = highs[first] if space[rest, first] > 0 else lows[first]
        # The inverse's column, less those of the entries that are held already.
        column, held[count] = space[count, :order], first
        column[first] = 1.0
        for row in range(first, 0, -1):
            own = column[row] * factor[row, row]
            for above in range(np.uintp(row)):
                column[above] -= own * factor[np.uintp(row), above]
        _substitute(factor, column)
        for earlier in range(count):
            _add_multiple(space, count, order, -column[held[earlier]], space, earlier)
        pivot, excess = column[first], space[rest, first]
        if not pivot > 0:
            break
        for j in range(order):
            column[j] /= pivot
            space[rest, j] = (1 - share) * (space[rest, j] - excess * column[j])
    return False
