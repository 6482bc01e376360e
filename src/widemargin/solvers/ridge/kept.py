"""The matrix of a small system, computed once for both its factor and its products."""

from typing import Any

import numpy as np

from widemargin.gram.base import FLOAT64, Gram, Grams, Rounding
from widemargin.gram.cache import gather
from widemargin.runtime.arrays import Floats, Indices, Values, read_only

_LEAST_ROWS, _MOST_ROWS = 64, 2000
_WORTH_KEEPING = 100  # multiply-adds for each value
_SHARE = 0.25  # of the memory


def kept_if_costly(grams: Grams, rows: Indices, memory: float) -> Grams:
    """The results know only these rows, and multiply only by all of them."""
    count, exact = len(rows), grams.exact
    has_room = FLOAT64.itemsize * count**2 <= _SHARE * memory
    is_costly = exact.product_cost(count) > _WORTH_KEEPING * count**2
    if not (_LEAST_ROWS <= count <= _MOST_ROWS and has_room and is_costly):
        return grams
    matrix, places = exact.block(rows, rows), np.zeros(rows.max() + 1, np.intp)
    places[rows] = np.arange(count)
    kept = _Kept(exact, matrix, places)
    return Grams(kept if grams.fast is exact else _Kept(grams.fast, matrix, places), kept)


class _Kept(Gram):
    """Blocks come in the precision of `source`, and products in that of `matrix`."""

    cost = 50.0

    def __init__(self, source: Gram, matrix: Values, places: Indices) -> None:
        self.dtype: np.dtype[Any] = source.dtype
        self.team, self._source, self._matrix, self._places = source.team, source, matrix, places

    def fill(self, rows: Indices, columns: Indices, out: Values) -> None:
        gather(read_only(self._matrix), self._places[rows], self._places[columns], out)

    def accumulate(self, rows: Indices, weights: Floats, columns: Indices, sums: Floats) -> None:
        sums += weights @ self._matrix[:, : len(self._matrix)]

    def product_cost(self, n_rows: int) -> float:
        return n_rows**2

    def rounding(self) -> Rounding:
        return self._source.rounding()
