"""Euclidean distances between rows that take few, evenly spaced values, such as images.

Two 16-bit levels fit where one float32 does, so the loops run twice as fast, and sum exactly.
"""

import math

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from widemargin.formulas import DECAY, LEVEL_DISTANCE, SQUARED_DISTANCE, Formula, Term
from widemargin.gram.base import FLOAT32, Gram, Rounding
from widemargin.gram.compiled import CompiledGram
from widemargin.rows.packing import Layout
from widemargin.rows.survey import CHUNK_VALUES
from widemargin.runtime.arrays import Floats, Matrix, Values, read_only, spans
from widemargin.runtime.jit import jit
from widemargin.runtime.team import Team

_LEAST_COLUMNS, _LEAST_ROWS = 128, 1000  # below these, the gain is not worth the search
_SAMPLE_VALUES = 2**15
_EPS = float(np.finfo(FLOAT32).eps)


class _QuantisedGram(CompiledGram):
    """For training only: new rows need not lie on the same levels."""

    def __init__(self, term: Term, pairs: Values, error: float, team: Team) -> None:
        super().__init__(term, pairs, Layout(None, pairs.shape[1]), FLOAT32, team)
        self._errors = Rounding(np.ones(len(pairs)), np.full(len(pairs), error))

    def rounding(self) -> Rounding:
        return self._errors

    def against(self, X: Matrix, team: Team) -> Gram:
        raise NotImplementedError


def quantised_gram(formula: Formula, X: Matrix, team: Team) -> Gram | None:
    """The kernel in single precision, if X is on a grid to that precision. A sample proposes it."""
    if not isinstance(formula, Term) or formula.measure != SQUARED_DISTANCE or sp.issparse(X):
        return None
    n_rows, n_columns = X.shape
    if n_columns < _LEAST_COLUMNS or n_rows < _LEAST_ROWS:
        return None
    values = np.unique(X[:: X.size // _SAMPLE_VALUES + 1]).astype(np.float64)
    low, spread = float(values[0]), float(values[-1]) - float(values[0])
    top = math.isqrt((2**31 - 1) // n_columns)  # the highest level whose sums cannot overflow
    if not 0 < spread < 1e30 or (least_gap := float(np.diff(values).min())) < spread / top:
        return None
    step = spread / round(spread / least_gap)
    levels = np.zeros((n_rows, n_columns + n_columns % 2), np.int16)

    def convert(span: slice) -> bool:
        chunk = read_only(np.ascontiguousarray(X[span], dtype=np.float64))
        return _round_to_levels(chunk, low, step, top, _EPS * spread / step, levels[span])

    if not all(team.map(convert, spans(n_rows, CHUNK_VALUES / n_columns))):
        return None
    gamma = formula.gamma * (step**2 if formula.map == DECAY else step)
    error = _EPS * (1 + spread * n_columns**0.5 / formula.length_scale / 4)
    term = formula._replace(measure=LEVEL_DISTANCE, gamma=gamma)
    return _QuantisedGram(term, levels.view(FLOAT32), error, team)


@jit
def _round_to_levels(
    X: Floats, low: float, step: float, top: int, slack: float, out: NDArray[np.int16]
) -> bool:
    """Return whether every value was within `slack` of a level from 0 to `top`."""
    misses, per_step = 0, 1 / step
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            exact = (X[row, column] - low) * per_step
            level = np.rint(min(max(exact, 0.0), top))
            misses += abs(exact - level) > slack
            out[row, column] = np.int32(level)
    return misses == 0
