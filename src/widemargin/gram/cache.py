"""A memo of kernel rows, for kernels that cost more to compute than to read."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from widemargin.gram.base import Gram, RemoteGram, Rounding
from widemargin.gram.loops import add_rows
from widemargin.runtime.arrays import CACHE_LINE, Floats, Indices, Values, padded_length, spans
from widemargin.runtime.jit import jit

_BYTES_PER_TASK, _GATHERED_PER_TASK = 2**22, 2**17
_LEAST_COST = 150  # multiply-adds; cheaper values are quicker to compute again


def is_worth_caching(gram: Gram) -> bool:
    return gram.is_worth_caching if isinstance(gram, RemoteGram) else gram.cost > _LEAST_COST


def useful_space(n_rows: int) -> int:
    """The most bytes that the caches of a problem of so many rows can use."""
    whole_matrix = 8 * (n_rows + 64) ** 2
    return whole_matrix * 3 // 2  # a third goes to subsets


def cache_space(n_rows: int, budget: int) -> NDArray[np.uint8]:
    """Memory for the caches of a problem of so many rows, up to `budget` bytes.

    NumPy allocates it, since it asks for huge pages, which are far quicker to touch first.
    """
    spare = np.empty(min(budget, useful_space(n_rows)), np.uint8)
    return spare[-spare.ctypes.data % CACHE_LINE :]


def with_cache(gram: Gram, columns: Indices, space: NDArray[np.uint8], whole: bool = False) -> Gram:
    """`gram`, kept to these distinct columns, and cached in `space` if that pays.

    `whole` says that every row will be wanted.
    """
    if not is_worth_caching(gram) or not len(space):
        return gram
    if isinstance(gram, RemoteGram):  # `space` is never touched, and so takes no memory
        return gram.cached(columns, len(space))
    return CachedGram(gram, columns, space[: len(space) // 8 * 8].view(gram.dtype), whole)


class CachedGram(Gram):
    """Keeps whole rows, over a fixed set of columns, for as long as there is room.

    Nothing is evicted. Instead each `focus` on fewer columns opens a cache of shorter rows on top
    of this one, in the part of `space` that this one leaves.
    """

    def __init__(self, source: Gram, columns: Indices, space: Values, whole: bool = False) -> None:
        self.dtype, self.cost, self.team = source.dtype, source.cost, source.team
        self.batch = source.batch
        self._source, self._columns = source, columns
        stride = padded_length(len(columns), self.dtype)
        capacity = min(len(columns), len(space) * 2 // 3 // stride)
        self._store = space[: capacity * stride].reshape(capacity, stride)
        self._spare = space[capacity * stride :]
        self._used = 0
        self._places = np.empty(columns.max() + 1, np.intp)
        self._places[columns] = np.arange(len(columns))
        self._slots = np.full(len(columns), -1)  # by place
        self._is_whole = capacity == len(columns) and (whole or capacity <= 4 * source.batch)
        if self._is_whole:  # symmetry halves the work
            source.fill(columns, columns, self._store)
            self._slots, self._used = np.arange(capacity), capacity

    def rounding(self) -> Rounding:
        return self._source.rounding()

    def focus(self, columns: Indices) -> Gram:
        if len(columns) == len(self._columns) and np.array_equal(columns, self._columns):
            self._columns = columns  # later calls are recognised by identity
            return self
        return CachedGram(self, columns, self._spare)

    def block(self, rows: Indices, columns: Indices) -> Values:
        is_store = self._is_whole and rows is columns is self._columns
        return self._store if is_store else super().block(rows, columns)

    def fill(self, rows: Indices, columns: Indices, out: Values) -> None:
        is_tile = rows is columns  # most members of a tile will not move, so it stores no row
        slots = self._slots[self._places[rows]] if is_tile else self._keep(rows)
        missing = np.flatnonzero(slots < 0)
        if len(missing) == len(rows):
            self._source.fill(rows, columns, out)
            return
        places = self._places[columns]
        tasks = spans(len(rows), _GATHERED_PER_TASK / len(columns))
        self.team.map(lambda span: gather(self._store, slots[span], places, out[span]), tasks)
        if len(missing) and is_tile:
            unknown = rows[missing]
            _complete_tile(out, slots, missing, self._source.block(unknown, unknown))
        elif len(missing):
            out[missing] = self._source.block(rows[missing], columns)

    def accumulate(self, rows: Indices, weights: Floats, columns: Indices, sums: Floats) -> None:
        slots = self._keep(rows)
        if slots.min() < 0:
            if 2 * np.count_nonzero(slots < 0) > len(rows):
                self._source.accumulate(rows, weights, columns, sums)
            else:
                super().accumulate(rows, weights, columns, sums)
            return
        stride = self._store.shape[1]
        places = slice(len(columns)) if columns is self._columns else self._places[columns]
        all_sums = np.zeros((len(sums), stride))
        all_sums[:, places] = sums
        add = partial(add_rows, self._store, slots, weights, all_sums)
        width = max(1024, _BYTES_PER_TASK // (len(rows) * self.dtype.itemsize))
        tasks = spans(stride, padded_length(width, self.dtype))
        self.team.map(lambda span: add(span.start, span.stop), tasks)
        sums[:] = all_sums[:, places]

    def _keep(self, rows: Indices) -> Indices:
        """Store as many of these rows as fit. Return their slots, and −1 for the rest."""
        places = self._places[rows]
        new = places[self._slots[places] < 0][: len(self._store) - self._used]
        if len(new):
            first, stop = self._used, self._used + len(new)
            self._source.fill(self._columns[new], self._columns, self._store[first:stop])
            self._slots[new] = np.arange(first, stop)
            self._used = stop
        return self._slots[places]


@jit
def gather(store: Values, slots: Indices, places: Indices, out: Values) -> None:
    """out = store[slots][:, places], with zeros as padding. Negative slots are skipped."""
    for r in range(len(slots)):
        source, target = store[max(slots[r], 0)], out[r]
        for c in range(len(places) if slots[r] >= 0 else 0):
            target[c] = source[np.uintp(places[c])]
        for c in range(len(places), len(target)):
            target[c] = 0


@jit
def _complete_tile(tile: Values, slots: Indices, missing: Indices, corner: Values) -> None:
    """Fill the missing rows from the known ones by symmetry, and from their own `corner`."""
    for known in range(len(slots)):
        if slots[known] >= 0:
            for row in missing:
                tile[np.uintp(row), known] = tile[known, np.uintp(row)]
    for r in range(len(missing)):
        for c in range(len(missing)):
            tile[np.uintp(missing[r]), np.uintp(missing[c])] = corner[r, c]
