"""Newton's systems for Crammer and Singer's loss. Arrays have a row for each class."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessians import CALL_COST, Hessian
from widemargin.solvers.linear.systems import Map, factor_cost, inverse_of

_ASSEMBLY = 40  # the cost of putting an entry of the matrix in its place, in dense values
_MOST_PRODUCTS = 2**21  # values in a factor of the one product


class JointHessian(Hessian):
    """Each row adds gain × xxᵀ ⊗ (the matrix that centres over its free classes)."""

    def __init__(self, design: Design, ridge: Floats, monitor: Monitor) -> None:
        super().__init__(ridge, monitor)
        self._design = design

    def solve(
        self, is_free: NDArray[np.bool_], gains: Floats, target: Floats, accuracy: float
    ) -> Floats:
        counts = is_free.sum(axis=0)
        self._places = places = np.flatnonzero(counts > 1)
        self._rows, self._is_free = self._design.subset(places), is_free.take(places, axis=1)
        self._gains, self._counts = gains[places], counts[places]
        product_cost = self._rows.row_cost * (self._is_free.size + self._counts.sum())
        direction = self._solve(target, product_cost, accuracy)
        return direction - direction.mean(axis=0)  # the optimum's classes sum to 0

    def _curved(self, v: Floats) -> Floats:
        values = self._rows.times(v) * self._is_free
        centred = (values - values.sum(axis=0) / self._counts) * self._is_free
        return self._rows.transposed_times(self._gains * centred)

    def _curved_diagonal(self) -> Floats:
        """The same for all classes, so that it keeps their sum at 0."""
        weights = self._gains * (self._counts - 1) / len(self._is_free)
        return self._rows.normal_diagonal(weights)

    def _direct_method(self) -> tuple[float, Map]:
        order = len(self._is_free) * self._rows.n_columns
        by_columns = factor_cost(order) + _ASSEMBLY * order**2 + self._forming_cost()
        n_variables = int((self._counts - 1).sum())
        by_rows = self._cost_by_rows(self._rows, self._gains, n_variables, by_columns)
        if by_rows < by_columns:
            return by_rows, self._solve_by_rows
        return by_columns, self._solve_by_columns

    def _forming_cost(self) -> float:
        return float(self._counts @ (self._counts - 1)) / 2 * self._rows.outer_cost

    def _solve_by_rows(self, target: Floats) -> Floats:
        owners, contrasts = _contrasts(self._is_free)
        mixes = contrasts * np.sqrt(self._gains[owners])
        correction = self._row_factor.correction(self._rows, self._places, owners, mixes)
        return self._solve_by_woodbury(target, correction)

    def _solve_by_columns(self, target: Floats) -> Floats:
        n_classes, width = target.shape
        classes, (later, earlier) = np.arange(n_classes), _triangle(n_classes, -1)
        pairs, blocks = self._normal_matrices(later, earlier), np.zeros((n_classes, width) * 2)
        members = (classes[:, None] == later) | (classes[:, None] == earlier)
        blocks[later, :, earlier] = -pairs
        blocks[classes, :, classes] = np.tensordot(members, pairs, 1)
        matrix = blocks.reshape(target.size, target.size)
        # The loss ignores a shift common to all classes. Any curvature there keeps the step's 0.
        common = matrix.diagonal().reshape(target.shape).sum(axis=0) / n_classes**2
        blocks[:, np.arange(width), :, np.arange(width)] += common[:, None, None]
        return inverse_of(matrix, np.tile(self._ridge, n_classes))(target)

    def _normal_matrices(self, later: Indices, earlier: Indices) -> Floats:
        """Over the rows that each pair of classes shares. One product may beat a call for each."""
        rows, width, is_free = self._rows, self._rows.n_columns, self._is_free
        (down, across), weights = _triangle(width, 0), self._gains / self._counts
        size, count = len(down) * rows.n_rows, len(later)
        is_small = max(size, count * rows.n_rows) < _MOST_PRODUCTS
        if is_small and size * (count / 6 + 10) < count * CALL_COST + self._forming_cost():
            columns = rows.times(np.eye(width))
            shared = (is_free[later] & is_free[earlier]) * weights
            triangles = shared @ (columns[down] * columns[across]).T
        else:
            triangles = np.zeros((count, len(down)))
            for first, second, triangle in zip(later, earlier, triangles, strict=True):
                if len(own := np.flatnonzero(is_free[first] & is_free[second])):
                    triangle[:] = rows.subset(own).normal_matrix(weights[own])[down, across]
        places = np.empty((width, width), np.intp)
        places[down, across] = places[across, down] = np.arange(len(down))
        return triangles.take(places, axis=1)


def _contrasts(is_free: NDArray[np.bool_]) -> tuple[Indices, Floats]:
    """Helmert's orthonormal basis of the ways each row's β can move: the rows, and the vectors.

    Each vector sets one free class against all the free classes before it.
    """
    earlier = is_free.cumsum(axis=0) - 1
    owners, classes = np.nonzero((is_free & (earlier > 0)).T)
    counts, every = earlier[classes, owners], np.arange(len(is_free))[:, None]
    vectors = (is_free[:, owners] & (every < classes)) - counts * (every == classes)
    return owners, vectors / np.sqrt(counts * (counts + 1))


@lru_cache(4)
def _triangle(order: int, first_diagonal: int) -> tuple[Indices, Indices]:
    return np.tril_indices(order, first_diagonal)
