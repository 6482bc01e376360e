"""Compiled loops over rows held in memory. One signature serves dense and sparse rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import borrowing_helper, jit

_PREFETCHED_ENTRIES = 256
_CACHED_VALUES = 2048
_STRIP = 256  # rows


class Store(NamedTuple):
    """A CSR matrix or, if `width` is positive, a flattened dense one. All are read-only."""

    values: Floats
    starts: Indices
    columns: NDArray[np.uint32]
    width: int


@borrowing_helper
def dot(store: Store, row: int, V: Floats, k: int | np.intp) -> float:
    """The row times V[k]."""
    values, starts, columns, width = store
    if width:
        partial = simd.register(V)
        whole = width - width % simd.lanes(partial)
        for j in range(0, whole, simd.lanes(partial)):
            entries = simd.load(values, row * width + j, partial)
            partial = simd.fma(entries, simd.load(V, k * V.shape[1] + j, partial), partial)
        if whole < width:
            entries = simd.load_first(values, row * width + whole, width - whole, partial)
            factors = simd.load_first(V, k * V.shape[1] + whole, width - whole, partial)
            partial = simd.fma(entries, factors, partial)
        return simd.total(partial)
    even = odd = 0.0
    first, stop = starts[row], starts[row + 1]
    for at in range(first, stop - 1, 2):
        even += values[np.uintp(at)] * simd.item(V, k, columns[np.uintp(at)])
        odd += values[np.uintp(at + 1)] * simd.item(V, k, columns[np.uintp(at + 1)])
    if (stop - first) % 2:
        even += values[stop - 1] * simd.item(V, k, columns[stop - 1])
    return even + odd


@borrowing_helper
def add_row(store: Store, row: int, factor: float, V: Floats, k: int | np.intp) -> None:
    """V[k] += factor × the row."""
    values, starts, columns, width = store
    if width:
        like = simd.register(V)
        whole = width - width % simd.lanes(like)
        for j in range(0, whole, simd.lanes(like)):
            at, entries = k * V.shape[1] + j, simd.load(values, row * width + j, like)
            simd.store(V, at, simd.fma(entries, factor, simd.load(V, at, like)))
        for j in range(whole, width):
            V[np.uintp(k), np.uintp(j)] += factor * values[np.uintp(row * width + j)]
    else:
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            V[np.uintp(k), columns[entry]] += factor * values[entry]


@borrowing_helper
def _add_four_rows(
    store: Store,
    index: Indices,
    live: NDArray[np.uintp],
    first: int,
    U: Floats,
    out: Floats,
    k: int,
) -> None:
    """Dense rows. Added singly, each would wait for the last one's sums to be stored."""
    values, _, _, width = store
    like, at = simd.register(out), k * out.shape[1]
    t = np.uintp(first)
    p, q, r, s = live[t], live[t + np.uintp(1)], live[t + np.uintp(2)], live[t + np.uintp(3)]
    a, b, c, d = index[p] * width, index[q] * width, index[r] * width, index[s] * width
    up, uq, ur, us = U[k, p], U[k, q], U[k, r], U[k, s]
    for j in range(0, width, simd.lanes(like)):
        sums = simd.load_first(values, a + j, width - j, like) * up
        sums = simd.fma(simd.load_first(values, b + j, width - j, like), uq, sums)
        sums = simd.fma(simd.load_first(values, c + j, width - j, like), ur, sums)
        sums = simd.fma(simd.load_first(values, d + j, width - j, like), us, sums)
        simd.store(out, at + j, simd.load(out, at + j, like) + sums)


@borrowing_helper
def prefetch_row(store: Store, row: int) -> None:
    """Start loading a row that will be needed out of order."""
    values, starts, columns, width = store
    first = row * width if width else starts[row]
    stop = min(first + width if width else starts[row + 1], first + _PREFETCHED_ENTRIES)
    for at in range(first, stop, 16):
        simd.prefetch(values, at)
        simd.prefetch(values, at + 8)
        if not width:
            simd.prefetch(columns, at)


@jit
def multiply(store: Store, index: Indices, first: int, stop: int, V: Floats, out: Floats) -> None:
    # A strip of dense rows stays in the cache for all of V. Under sparse ones, a row of V does.
    strip = max(_CACHED_VALUES // store.width, 8) if store.width else max(stop - first, 1)
    for top in range(first, stop, strip):
        for k in range(len(V)):
            for place in range(np.uintp(top), np.uintp(min(top + strip, stop))):
                out[k, place] = dot(store, index[place], V, k)


@jit
def multiply_columns(columns: Floats, first: int, stop: int, V: Floats, out: Floats) -> None:
    """As `multiply`, to the bit, given Xᵀ. Each lane of `dot` becomes a row of partial sums."""
    like = simd.register(V)
    lanes, (width, n_rows) = simd.lanes(like), columns.shape
    sums = np.empty((lanes, _STRIP))
    for top in range(first, stop, _STRIP):
        count = min(_STRIP, stop - top)
        for k in range(len(V)):
            for j in range(max(width, lanes)):
                at, factor = j % lanes * _STRIP, V[k, j] if j < width else 0.0
                start, n_entries = min(j, width - 1) * n_rows + top, count * (j < width)
                for t in range(0, count, lanes):
                    entries = simd.load_first(columns, start + t, n_entries - t, like)
                    before = simd.load(sums, at + t, like) if j >= lanes else like
                    simd.store(sums, at + t, simd.fma(entries, factor, before))
            half = lanes // 2
            while half:
                for at in range(0, half * _STRIP, lanes):
                    pair = simd.load(sums, at, like) + simd.load(sums, at + half * _STRIP, like)
                    simd.store(sums, at, pair)
                half //= 2
            for t in range(np.uintp(count)):
                out[k, np.uintp(top) + t] = sums[0, t]


@jit
def combine(store: Store, index: Indices, first: int, stop: int, U: Floats, out: Floats) -> None:
    """out += U X, where `out` has a register to spare in each row.

    The non-zeros are listed first, as a branch on each would be mispredicted.
    """
    live = np.empty(stop - first, np.uintp)
    for k in range(len(U)):
        count = 0
        for place in range(np.uintp(first), np.uintp(stop)):
            live[np.uintp(count)] = place
            count += U[k, place] != 0
        blocked = count - count % 4 if store.width else 0
        for t in range(0, blocked, 4):
            _add_four_rows(store, index, live, t, U, out, k)
        for t in range(blocked, count):
            add_row(store, index[live[t]], U[k, live[t]], out, k)


@jit
def add_squares(
    store: Store, index: Indices, weights: Floats, by_row: Floats, by_column: Floats
) -> None:
    """Sum the squared entries of each row, and the weighted ones of each column."""
    values, starts, columns, width = store
    for place in range(len(index)):
        row, weight, total = index[place], weights[place], 0.0
        first = np.uintp(row * width if width else starts[row])
        for entry in range(first, np.uintp((row + 1) * width if width else starts[row + 1])):
            square = values[entry] * values[entry]
            by_column[entry - first if width else np.uintp(columns[entry])] += weight * square
            total += square
        by_row[place] = total


@jit
def gather_scaled(store: Store, index: Indices, weights: Floats) -> Floats:
    """Dense rows with a 1 appended, each times the root of its weight."""
    values, _, _, width = store
    like, size = simd.register(weights), len(index) * (width + 1)
    out = np.empty(size + simd.lanes(like))  # a row's last store spills into the next row
    for place in range(len(index)):
        root, first, at = np.sqrt(weights[place]), index[place] * width, place * (width + 1)
        for j in range(0, width, simd.lanes(like)):
            simd.store(out, at + j, simd.load_first(values, first + j, width - j, like) * root)
        out[at + width] = root
    return out[:size].reshape(len(index), width + 1)


@jit
def add_outer_products(store: Store, index: Indices, weights: Floats, out: Floats) -> None:
    """The lower triangle of Σ weight × xxᵀ over sparse rows, each with a 1 appended."""
    values, starts, columns, _ = store
    last = np.uintp(len(out) - 1)
    for place in range(len(index)):
        first, stop = np.uintp(starts[index[place]]), np.uintp(starts[index[place] + 1])
        out[last, last] += weights[place]
        for entry in range(first, stop):
            factor, column = weights[place] * values[entry], columns[entry]
            out[last, column] += factor
            for other in range(first, entry + np.uintp(1)):
                out[column, columns[other]] += factor * values[other]


@jit
def compress(X: Floats) -> tuple[Indices, NDArray[np.uint32], Floats]:
    """The non-zeros of dense rows: how many each row has, their columns and their values."""
    n_rows, width = X.shape
    counts = np.empty(n_rows, np.intp)
    total = 0
    for row in range(n_rows):
        count = 0
        for j in range(width):
            count += X[row, j] != 0
        counts[row] = count
        total += count
    columns, values = np.empty(total + 1, np.uint32), np.empty(total)
    at = np.uintp(0)
    for row in range(n_rows):
        first = at
        for j in range(width):
            columns[at] = j
            at += np.uintp(X[row, j] != 0)
        for entry in range(first, at):
            values[entry] = X[row, columns[entry]]
    return counts, columns[:total], values
