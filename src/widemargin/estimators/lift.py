"""A polynomial kernel's rows in its feature space, for when its matrix is beyond float64.

Far from the origin, the kernel's values are so large that what tells the rows apart is lost in
their rounding. The features are only the square root of that size, and keep it.
"""

from dataclasses import dataclass

import numpy as np

from widemargin.formulas import Formula
from widemargin.kernels.features import count_features, polynomial_features
from widemargin.rows.distinct import DistinctRows
from widemargin.rows.shards import Shards
from widemargin.runtime.arrays import Floats, Matrix, inner
from widemargin.runtime.blas import single_threaded_blas

_MOST_VALUES, _MOST_WORK = 2e7, 2e9  # the decomposition cannot be interrupted


@dataclass(frozen=True)
class Frame:
    """φ(x) = origin + coordinates @ axes. The axes are orthonormal, so problems do not change."""

    axes: Floats
    origin: Floats

    def restore(self, weights: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        """From linear functions of the coordinates to the same functions of φ(x)."""
        weights = np.einsum("or,rf->of", weights, self.axes)
        return weights, intercepts - (weights * self.origin).sum(axis=1)


@dataclass(frozen=True)
class Lift(Frame):
    coordinates: Floats  # uncorrelated columns, which suit the linear solver whatever their scale
    magnitudes: Floats  # of each feature

    @staticmethod
    def is_possible(formula: Formula, X: Matrix) -> bool:
        n_rows, width = X.shape[0], count_features(formula, X.shape[1])
        if width is None or isinstance(X, Shards):
            return False
        return n_rows * width <= min(_MOST_VALUES, _MOST_WORK / max(min(n_rows, width), 1))

    @classmethod
    def of(cls, formula: Formula, X: Matrix, distinct: DistinctRows, may_centre: bool) -> "Lift":
        features = polynomial_features(formula, X[distinct.rows])
        mean, magnitudes = features.mean(axis=0) * may_centre, np.abs(features).max(axis=0)
        features -= mean
        with single_threaded_blas():
            axes = np.linalg.svd(features, full_matrices=False).Vh
            coordinates = np.zeros((X.shape[0], len(axes)))
            coordinates[distinct.copies] = (features @ axes.T)[distinct.owners]
        return cls(axes, mean, coordinates, magnitudes)

    def rounding(self, weights: Floats) -> float:
        """How far the rounding of the features moves this function of the coordinates."""
        terms = np.einsum("r,rf->f", weights, self.axes) * self.magnitudes
        return float(np.finfo(float).eps) * inner(terms, terms) ** 0.5
