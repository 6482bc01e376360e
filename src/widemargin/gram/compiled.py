"""Built-in kernels on packed rows."""

import copy
import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from widemargin.formulas import DECAY, DOT, POWER, SQUARED_DISTANCE, Term
from widemargin.gram.base import FLOAT32, Gram, Rounding
from widemargin.gram.loops import sparse_sizes, sweep
from widemargin.rows.packing import SPARSE_ENTRY_COST, Layout, PackedRows
from widemargin.runtime.arrays import Floats, Indices, Matrix, Values, spans
from widemargin.runtime.team import Team

# In multiply-adds, of which a core does about 100 a nanosecond.
_MAP_COST = 12
_WORK_PER_THREAD = 1.2e7  # less is done before a helper has woken up
_WORK_PER_CALL = 4e9  # for each thread; keeps Ctrl-C prompt

_NO_WEIGHTS = np.empty((0, 0))


class CompiledGram(Gram):
    def __init__(
        self, term: Term, X: Matrix, layout: Layout, dtype: np.dtype[Any], team: Team
    ) -> None:
        self.dtype, self.team = dtype, team
        self._term, self._layout = term, layout
        self._left = self._right = self._pack(X)
        self._no_block = np.empty((0, 0), dtype)
        self._entries_per_row = len(self._left[0].data) / max(X.shape[0], 1)
        width = _MAP_COST + layout.n_dense + SPARSE_ENTRY_COST * self._entries_per_row
        self.cost = width * dtype.itemsize / FLOAT32.itemsize

    def against(self, X: Matrix, team: Team) -> Gram:
        other = copy.copy(self)
        other.team = team
        other._right = other._pack(X)
        return other

    def fill(self, rows: Indices, columns: Indices, out: Values) -> None:
        for chunk in spans(len(rows), self._values_per_call / max(len(columns), 1)):
            self._sweep(rows[chunk], columns, _NO_WEIGHTS, _NO_WEIGHTS, out[chunk])

    def accumulate(self, rows: Indices, weights: Floats, columns: Indices, sums: Floats) -> None:
        if len(rows) * len(columns) <= self._values_per_call:
            self._sweep(rows, columns, weights, sums, self._no_block)
            return
        for chunk in spans(len(rows), max(96, self._values_per_call / len(columns))):
            factors = np.ascontiguousarray(weights[:, chunk])
            for span in spans(len(columns), self._values_per_call / factors.shape[1]):
                part = np.ascontiguousarray(sums[:, span])
                self._sweep(rows[chunk], columns[span], factors, part, self._no_block)
                sums[:, span] = part

    def rounding(self) -> Rounding:
        return self._rounding

    @cached_property
    def _rounding(self) -> Rounding:
        term, (packed, sparse_size) = self._term, self._left
        unit = float(np.finfo(self.dtype).eps) / 2
        summing = 1 + 0.15 * math.sqrt(packed.n_dense + self._entries_per_row)
        size = np.ones(len(packed.dense))
        with np.errstate(over="ignore", invalid="ignore"):
            if term.measure == DOT:
                degree = term.degree if term.map == POWER else 1
                offset = abs(term.coef0) if term.map == POWER else 1
                size = (term.gamma * _squared_norms(packed) + offset) ** (degree / 2)
                return Rounding(size, unit * summing * max(degree, 1) * size)
            growth = summing * size
            if self.dtype == FLOAT32:  # the rows themselves were rounded
                is_gaussian = (term.measure, term.map) == (SQUARED_DISTANCE, DECAY)
                slope = math.sqrt(term.gamma) if is_gaussian else 2 * term.gamma
                growth += 0.7 * slope * np.sqrt(_squared_norms(packed))
            if packed.n_sparse:  # their sizes cancel against their overlap
                growth += summing * term.gamma * sparse_size
                if term.map != DECAY and self.dtype == FLOAT32:
                    growth += term.gamma * np.sqrt(sparse_size / unit)
            return Rounding(size, unit * growth)

    @property
    def _values_per_call(self) -> float:
        return _WORK_PER_CALL / self.cost

    def _pack(self, X: Matrix) -> tuple[PackedRows, Values]:
        packed = self._layout.pack(X, self.dtype, self.team)
        if not packed.n_sparse:
            return packed, packed.data
        return packed, sparse_sizes(self._term.measure, packed.indptr, packed.data)

    def _sweep(
        self, rows: Indices, columns: Indices, weights: Floats, sums: Floats, block: Values
    ) -> None:
        operands = (self._term, *self._left, *self._right, rows, columns, weights, sums, block)
        threads = int(len(rows) * len(columns) * self.cost / _WORK_PER_THREAD)
        self.team.share(partial(sweep, *operands, np.zeros(1, np.intp)), threads)


def _squared_norms(packed: PackedRows) -> Floats:
    norms = np.einsum("ij,ij->i", packed.dense, packed.dense).astype(np.float64)
    if packed.n_sparse:
        norms += sparse_sizes(SQUARED_DISTANCE, packed.indptr, packed.data)
    return norms
