"""The Nyström basis: a few rows, whose kernel values stand for all the others'."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from widemargin.formulas import Formula, is_built_in
from widemargin.gram.base import FLOAT32, FLOAT64, Gram
from widemargin.gram.build import build_gram
from widemargin.rows.operator import Operator
from widemargin.rows.survey import Survey, survey
from widemargin.runtime.arrays import Floats, Indices, Values, count_rows, padded, spans, take_rows
from widemargin.runtime.team import Team
from widemargin.runtime.updates import add_square, subtract_product

# A block has an odd number of strips, since a stride that is a power of two thrashes the cache.
_STRIP, _CACHED_VALUES = 64, 2**18
_ROWS_PER_PRODUCT = 7 * _STRIP
_NEGLIGIBLE = 1e-9  # the products of smaller float32 values would be slow subnormal numbers


class Whitening(NamedTuple):
    """Turns the first r kernel values into their features, and takes their part out of the rest.

    With K = LLᵀ over the centres, `head` is the inverse of L[:r, :r], and `tail` is L[r:, :r].
    Their type is the precision to work in. The part taken out is the smooth bulk of the values,
    whose rounding would drown the rest in a normal matrix.
    """

    head: Values
    tail: Values

    @classmethod
    def of(cls, factor: Floats, rank: int, dtype: np.dtype[Any]) -> "Whitening":
        parts = [lapack.dtrtri(factor[:rank, :rank].T)[0].T, factor[rank:, :rank]]
        if dtype == FLOAT32:
            parts = [np.where(np.abs(part) < _NEGLIGIBLE, 0, part) for part in parts]
        return cls(*(np.ascontiguousarray(part, dtype) for part in parts))

    def apply(self, values: Values) -> None:
        """In place, to values that have a row for each centre."""
        if values.dtype == FLOAT32:
            values += _NEGLIGIBLE
        rank = len(self.head)
        values[:rank] = self.head @ values[:rank]
        subtract_product(values[rank:], self.tail, values[:rank])


class _Block(NamedTuple):
    """Kernel values, with a row for each centre."""

    values: Floats

    def times(self, v: Floats) -> Floats:
        return v @ self.values

    def transposed_times(self, u: Floats) -> Floats:
        return u @ self.values.T


@dataclass(frozen=True)
class Centers:
    formula: Formula
    vectors: Any
    summary: Survey | None
    whitening: Whitening | None = None  # for normal matrices alone

    @classmethod
    def of(cls, formula: Formula, vectors: Any) -> "Centers":
        if not is_built_in(formula):
            return cls(formula, vectors, None)
        if not sp.issparse(vectors):
            vectors = np.ascontiguousarray(vectors, dtype=np.float64)
        return cls(formula, vectors, survey(vectors, np.ones(vectors.shape[0]), Team(1)))

    def subset(self, places: Indices) -> "Centers":
        return replace(self, vectors=take_rows(self.vectors, places))

    def gram(self, X: Any, team: Team, dtype: np.dtype[Any] = FLOAT64) -> Gram:
        """Products need float64: the coefficients of close centres are large, and cancel."""
        return build_gram(self.formula, X, self.summary, dtype, team)

    def operator(self, X: Any, team: Team) -> "KernelRows":
        return KernelRows(self, X, np.arange(count_rows(X)), team)

    def batches(self, X: Any, rows: Indices) -> Iterator[tuple[slice, _Block]]:
        step = (_CACHED_VALUES // count_rows(self.vectors) // _STRIP | 1) * _STRIP
        for span, block in KernelRows(self, X, rows, Team(1)).blocks(step, FLOAT64):
            yield span, _Block(block[:-1])


class KernelRows(Operator):
    """The kernel values between the rows `index` of X and the centres, computed at each use."""

    def __init__(self, centers: Centers, X: Any, index: Indices, team: Team) -> None:
        self._centers, self._X, self._index, self._team = centers, X, index, team
        self.n_rows, self.n_columns = len(index), count_rows(centers.vectors)
        self._all = np.arange(self.n_columns)

    def times(self, v: Floats) -> Floats:
        V = np.array(v, ndmin=2, order="C")
        out = np.zeros((len(V), self.n_rows))
        if self.n_rows:
            self._crossed().accumulate(self._all, V, self._index, out)
        return out if v.ndim > 1 else out[0]

    def transposed_times(self, u: Floats) -> Floats:
        U = np.atleast_2d(u)
        out = np.zeros((len(U), self.n_columns))
        if len(live := np.flatnonzero(U.any(axis=0))):
            gram = self._centers.gram(self._X, self._team)
            crossed = gram.against(self._centers.vectors, self._team)
            crossed.accumulate(self._index[live], U.take(live, axis=1), self._all, out)
        return out if u.ndim > 1 else out[0]

    def normal_matrix(self, weights: Floats) -> Values:
        """Of the values as the centres' `whitening` leaves them, and in its precision."""
        whitening = self._centers.whitening
        dtype = whitening.head.dtype if whitening else FLOAT64
        matrix, roots = np.zeros((self.n_columns + 1,) * 2, dtype), np.sqrt(weights).astype(dtype)
        for span, block in self.blocks(_ROWS_PER_PRODUCT, dtype):
            block[-1] = 1
            if (roots[span] != 1).any():
                block *= roots[span]
            if whitening:
                whitening.apply(block[:-1])
            add_square(matrix, block)
        return matrix

    def blocks(self, step: int, dtype: np.dtype[Any]) -> Iterator[tuple[slice, Values]]:
        """Parts of the transposed matrix, each with a spare last row."""
        crossed = self._crossed(dtype)
        for span in spans(self.n_rows, step):
            columns = self._index[span]
            block = padded(self.n_columns + 1, len(columns), dtype)
            crossed.fill(self._all, columns, block[:-1])
            yield span, block[:, : len(columns)]

    def subset(self, places: Indices) -> "KernelRows":
        return KernelRows(self._centers, self._X, self._index[places], self._team)

    def to_matrix(self) -> Floats:
        return self._crossed().block(self._all, self._index)[:, : self.n_rows].T

    def _crossed(self, dtype: np.dtype[Any] = FLOAT64) -> Gram:
        gram = self._centers.gram(self._centers.vectors, self._team, dtype)
        return gram.against(self._X, self._team)
