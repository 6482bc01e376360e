"""The linear kernel, multiplied through its rows instead of its values."""

from typing import Any

import numpy as np

from widemargin.formulas import LINEAR
from widemargin.gram.base import FLOAT64, Gram, Rounding
from widemargin.gram.build import build_gram
from widemargin.rows.stored import StoredRows
from widemargin.rows.survey import survey
from widemargin.runtime.arrays import Floats, Indices, Matrix, Values
from widemargin.runtime.team import Team

_STREAMED_VALUE_COST = 40  # in multiply-adds


class FactoredGram(Gram):
    """K = ZZᵀ, with the unit vector `without`, if there is one, first taken out of Z's rows.

    That centres sparse data without filling it in. Unlike other providers' sums, those of
    `accumulate` agree with the blocks only up to rounding, so this one must not be cached.
    """

    dtype: np.dtype[Any] = FLOAT64

    def __init__(self, Z: Matrix, team: Team, without: Floats | None = None) -> None:
        self._values = build_gram(LINEAR, Z, survey(Z, np.ones(Z.shape[0]), team), FLOAT64, team)
        self._rows, self._without = StoredRows.of(Z, team), without
        self._overlaps = None if without is None else self._rows.times(without)
        self.cost, self.team = self._values.cost, team

    def fill(self, rows: Indices, columns: Indices, out: Values) -> None:
        self._values.fill(rows, columns, out)
        if self._overlaps is not None:
            out[:, : len(columns)] -= np.outer(self._overlaps[rows], self._overlaps[columns])

    def accumulate(self, rows: Indices, weights: Floats, columns: Indices, sums: Floats) -> None:
        combined = self._rows.subset(rows).transposed_times(weights)
        if self._without is not None:
            combined -= np.outer((combined * self._without).sum(axis=1), self._without)
        sums += self._rows.subset(columns).times(combined)

    def product_cost(self, n_rows: int) -> float:
        return 2 * _STREAMED_VALUE_COST * (n_rows * self._rows.row_cost + self._rows.n_columns)

    def rounding(self) -> Rounding:
        return self._values.rounding()
