"""Newton's linear systems: by conjugate gradients while those are cheap, and by Cholesky if not."""

import math
from abc import ABC, abstractmethod

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.linear.cholesky import FLAT
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.row_factor import RowFactor
from widemargin.solvers.linear.systems import Map, factor_cost, inverse_of

CALL_COST = 2e5  # Python's share of one product
_FEWEST_PRODUCTS, _MOST_PRODUCTS = 30, 1000
_DIAGONAL_SHARE = 0.01  # the whole diagonal would scatter the eigenvalues that the ridge clusters
_WORST_ROW_SPACE_CONDITION = 1e11
_CANCELLED = 1e-6  # an entry that has shrunk this much by corrections has lost too many digits


class Hessian(ABC):
    """diag(ridge) + the loss's curvature, which changes from one Newton step to the next."""

    def __init__(self, ridge: Floats, monitor: Monitor, is_hard: bool = False) -> None:
        self._ridge, self._monitor = ridge, monitor
        self._is_hard = is_hard  # whether conjugate gradients have lost to a factor before
        self._row_factor = RowFactor()

    @abstractmethod
    def _curved(self, v: Floats) -> Floats:
        """The loss's curvature times v."""

    @abstractmethod
    def _curved_diagonal(self) -> Floats: ...

    @abstractmethod
    def _direct_method(self) -> tuple[float, Map]:
        """The cost of the cheapest solve by a factor, and that solve."""

    def _solve(self, target: Floats, product_cost: float, accuracy: float) -> Floats:
        cost, solve_directly = self._direct_method()
        affordable = cost / (product_cost + 10 * target.size + CALL_COST)
        if cost < math.inf and (self._is_hard or affordable < _FEWEST_PRODUCTS):
            return solve_directly(target)
        diagonal = self._ridge + _DIAGONAL_SHARE * self._curved_diagonal()
        is_flat = diagonal <= 0  # such as a free intercept with no free rows; it would diverge
        diagonal[is_flat] = FLAT
        limit, curved = int(min(affordable, _MOST_PRODUCTS)), target * ~is_flat
        solution, is_accurate = self._iterate(curved, lambda v: v / diagonal, accuracy, limit)
        self._is_hard |= not is_accurate and cost < math.inf
        return np.where(is_flat, target / FLAT, solution)

    def _iterate(
        self, target: Floats, precondition: Map, accuracy: float, limit: int
    ) -> tuple[Floats, bool]:
        """Preconditioned conjugate gradients. Every iterate is a descent direction."""
        solution, residual = np.zeros_like(target), target.copy()
        direction = precondition(residual)
        size = first_size = np.vdot(residual, direction)
        for done in range(limit):
            image = self._ridge * direction + self._curved(direction)
            curvature = np.vdot(direction, image)
            if not curvature > 0:
                return solution if done else direction, True
            solution += size / curvature * direction
            residual -= size / curvature * image
            scaled = precondition(residual)
            previous, size = size, np.vdot(residual, scaled)
            if size <= accuracy**2 * first_size or self._monitor.out_of_time():
                return solution, True
            direction = scaled + size / previous * direction
        return solution, False

    def _cost_by_rows(self, free: Design, weights: Floats, order: int, rival: float) -> float:
        """Of a factor over the dual variables. Infinite unless it is sound and beats `rival`."""
        cost = factor_cost(order) + free.n_rows**2 * free.row_cost / 4 + 8 * CALL_COST
        if not (order and self._ridge[0] and 2 * cost < rival):
            return math.inf
        condition = (weights * free.squared_norms()).max()
        return cost if condition < _WORST_ROW_SPACE_CONDITION else math.inf

    def _solve_by_woodbury(self, target: Floats, correction: Map) -> Floats:
        """For a unit ridge, the inverse is v − correction(v). Iterations mend the intercepts'."""
        limit = 7 + len(np.atleast_2d(target))
        return self._iterate(target, lambda v: v - correction(v), 1e-8, limit)[0]


class WeightedHessian(Hessian):
    """diag(ridge) + XᵀDX, where D is zero in all but the free rows."""

    def __init__(
        self, design: Design, ridge: Floats, monitor: Monitor, is_hard: bool = False
    ) -> None:
        super().__init__(ridge, monitor, is_hard)
        self._design = design
        self._formed: tuple[Floats, Floats, Map] | None = None  # the last XᵀDX, D and inverse
        self._peak = np.zeros(len(ridge))  # the most that its diagonal has been, since last formed

    def solve(self, weights: Floats, target: Floats, accuracy: float) -> Floats:
        self._weights = weights
        if factor_cost(len(target)) < CALL_COST:
            return self._solve_by_columns(target)
        self._places = places = np.flatnonzero(weights != 0)
        self._free, self._free_weights = self._design.subset(places), weights[places]
        return self._solve(target, 2 * len(places) * self._free.row_cost, accuracy)

    def _curved(self, v: Floats) -> Floats:
        return self._free.transposed_times(self._free_weights * self._free.times(v))

    def _curved_diagonal(self) -> Floats:
        return self._free.normal_diagonal(self._free_weights)

    def _direct_method(self) -> tuple[float, Map]:
        free, count = self._free, self._free.n_rows
        by_columns = factor_cost(free.n_columns) + count * free.outer_cost
        by_rows = self._cost_by_rows(free, self._free_weights, count, by_columns)
        if by_rows < by_columns:
            return by_rows, self._solve_by_rows
        return by_columns, self._solve_by_columns

    def _solve_by_columns(self, target: Floats) -> Floats:
        """Few rows change between steps, so the last matrix is corrected where that is cheaper."""
        weights, matrix = self._weights, None
        is_free = weights != 0
        if self._formed:
            last, last_weights, inverse = self._formed
            changed = np.flatnonzero(weights != last_weights)
            if not len(changed):
                return inverse(target)
            if 2 * len(changed) < np.count_nonzero(is_free):
                change = weights[changed] - last_weights[changed]
                before = last.diagonal().copy()
                for own, sign in ((change > 0, 1), (change < 0, -1)):
                    if own.any():
                        rows = self._design.subset(changed[own])
                        last += sign * rows.normal_matrix(sign * change[own])
                self._peak = np.maximum(self._peak, before)
                is_cancelled = _CANCELLED * self._peak > last.diagonal() + self._ridge
                matrix = None if is_cancelled.any() else last
        if matrix is None:
            places = np.flatnonzero(is_free)
            matrix = self._design.subset(places).normal_matrix(weights[places])
            self._peak = np.zeros(len(target))
        inverse = inverse_of(matrix, self._ridge)
        self._formed = matrix, weights.copy(), inverse
        return inverse(target)

    def _solve_by_rows(self, target: Floats) -> Floats:
        owners, roots = np.arange(self._free.n_rows), np.sqrt(self._free_weights[None])
        correction = self._row_factor.correction(self._free, self._places, owners, roots)
        return self._solve_by_woodbury(target, correction)
