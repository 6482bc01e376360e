"""Putting off the float64 copy of large input of another type or order."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from widemargin.gram.base import Gram, Rounding
from widemargin.runtime.arrays import Floats, Indices, Matrix, Values, spans
from widemargin.runtime.team import Team

_VALUES_AT_ONCE = 2**20


class DeferredGram(Gram):
    """Most fits need float64 only to recheck a few rows, and those are converted as they come.

    Any other use builds the whole matrix. The values are the same either way.
    """

    def __init__(self, build: Callable[[Matrix], Gram], X: Matrix, team: Team) -> None:
        sample = build(X[:1])
        self.dtype, self.cost, self.team = sample.dtype, sample.cost, team
        self._build, self._X = build, X

    @cached_property
    def _whole(self) -> Gram:
        return self._build(self._X)

    def rounding(self) -> Rounding:
        return self._whole.rounding()

    def focus(self, columns: Indices) -> Gram:
        return self._whole

    def fill(self, rows: Indices, columns: Indices, out: Values) -> None:
        self._whole.fill(rows, columns, out)

    def accumulate(self, rows: Indices, weights: Floats, columns: Indices, sums: Floats) -> None:
        if "_whole" in vars(self):
            self._whole.accumulate(rows, weights, columns, sums)
            return
        step = _VALUES_AT_ONCE / self._X.shape[1]
        for chunk in spans(len(rows), step):
            part, factors = self._build(self._X[rows[chunk]]), weights[:, chunk].copy()
            for span in spans(len(columns), step):
                own = sums[:, span].copy()
                crossed = part.against(self._X[columns[span]], self.team)
                crossed.accumulate(
                    np.arange(factors.shape[1]), factors, np.arange(own.shape[1]), own
                )
                sums[:, span] = own
