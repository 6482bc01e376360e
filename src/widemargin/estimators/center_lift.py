"""Centres under a linear or polynomial kernel whose values cannot tell the rows apart.

On uneven or distant columns, the differences between rows are lost in the rounding of the kernel's
values. Its explicit features ψ(x) are only the square root of their size, and keep them.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from widemargin.estimators.lift import Frame
from widemargin.formulas import LINEAR, Formula, is_built_in
from widemargin.gram.base import Gram
from widemargin.gram.centers import Centers
from widemargin.kernels.features import degree_of, polynomial_features
from widemargin.runtime.arrays import Floats, Indices, Matrix, to_dense
from widemargin.runtime.team import Team

_SAMPLE = 128
_DISTANT = 1e-4  # the variance in feature space, over the squared length
_LEAST_DIRECTION = 1e-13  # of the strongest; a weaker one is rounding
_LEAST_VARIATION = 1e-9  # of a monomial, over its size
_LEAST_COLUMN = 1e-4  # of their ranges, for columns to count as independent


@dataclass(frozen=True)
class Projection(Frame):
    """Coordinates in the span of the centres."""

    formula: Formula
    centers: Floats  # their ψ

    @classmethod
    def of(cls, formula: Formula, rows: Floats, places: Indices, may_centre: bool) -> "Projection":
        """`rows` is ψ of a sample, in which the coordinates will be uncorrelated."""
        origin = rows.mean(axis=0) * may_centre
        axes = np.linalg.svd(rows[places], full_matrices=False).Vh
        turn = np.linalg.svd((rows - origin) @ axes.T, full_matrices=False).Vh
        return cls(turn @ axes, origin, formula, rows[places])

    def coordinates(self, X: Matrix) -> Floats:
        return (polynomial_features(self.formula, X) - self.origin) @ self.axes.T

    def dual(self, w: Floats) -> Floats:
        """The weights of the centres in each w. They have too few digits to rebuild it."""
        return np.ascontiguousarray(np.linalg.lstsq(self.centers.T, w.T, rcond=0)[0].T, np.float64)


def is_distant(gram: Gram) -> bool:
    """Whether the rows lie close together in feature space, for their distance from its origin."""
    sample = np.arange(min(len(gram.rounding().size), _SAMPLE))
    values = gram.block(sample, sample)[:, : len(sample)]
    return bool(values.mean() > (1 - _DISTANT) * values.diagonal().mean())


def lifted_rows(pool: Centers, team: Team) -> tuple[Floats, Gram]:
    """Their ψ, and a kernel matrix with the same dependent rows but no weak directions."""
    rows = polynomial_features(pool.formula, pool.vectors)
    sizes = np.abs(rows).max(axis=0)
    even, strengths, _ = np.linalg.svd(rows / np.where(sizes, sizes, 1), full_matrices=False)
    plain = Centers.of(LINEAR, even[:, strengths >= _LEAST_DIRECTION * strengths[0]])
    return rows, plain.gram(plain.vectors, team)


def loses_monomials(pool: Centers) -> bool:
    """Whether a column varies so little, for its size, that even ψ rounds its top power away."""
    rows = to_dense(pool.vectors)
    ranges, sizes = np.ptp(rows, axis=0), np.abs(rows).max(axis=0)
    least_share = (ranges[ranges > 0] / sizes[ranges > 0]).min(initial=1)
    return bool(least_share ** degree_of(pool.formula) < _LEAST_VARIATION)


def loses_columns(pool: Centers, rank: int) -> bool:
    """Whether the rows vary in more directions than this many centres span."""
    if not is_built_in(pool.formula):
        return False
    rows = pool.vectors[: 2 * rank + _SAMPLE]
    rows = rows[:, np.unique(rows.indices)].toarray() if sp.issparse(rows) else rows
    ranges = np.ptp(rows, axis=0)
    even = (rows - rows[0])[:, ranges > 0] / ranges[ranges > 0]
    return bool(even.size) and np.linalg.matrix_rank(even, tol=_LEAST_COLUMN) > rank
