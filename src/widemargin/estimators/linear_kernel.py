"""Which solver gets a problem under the linear kernel."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from widemargin.gram.base import Gram
from widemargin.rows.stored import StoredRows, arrange, column_ranges, far_origin
from widemargin.runtime.arrays import Floats, Indices, Matrix
from widemargin.runtime.blas import single_threaded_blas
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.problems import Problem, soft_margin
from widemargin.solvers.dual.small import SMALL
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.linear.kernel_form import solve_with_weights
from widemargin.solvers.outcome import Stop

# Up to these sizes, the kernel solver is the quicker.
_FEW_VARIABLES, _VARIABLES_PER_COLUMN, _MOST_SPARSE_VARIABLES = 500, 8, 4000
_LARGEST_TERM = 1e9  # of Kβ, beyond which it is not worth trying
_SMALL_NOISE = 1e-9
_FOLD_TOL = 0.03
_IDLE_BOUND = 100  # times the largest β; a hard margin's bounds would only slow a fold down
_EVEN_ENOUGH, _MOST_UNEVEN = 1e3, 1e7


class LinearKernel:
    """`origin` is the point that the kernel measures from, if its problems allow one."""

    def __init__(
        self, X: Matrix, kept: Indices, origin: Floats | None, gram: Gram, settings: Settings
    ) -> None:
        self._X, self._kept, self._origin = X, kept, origin
        self._gram, self._settings, self._team = gram, settings, gram.team

    def solve(self, problem: Problem, by_kernel: Callable[[Problem], Solution]) -> Solution:
        """The kernel solver is quicker on few or wide rows, but rounding may drown its answer."""
        if problem.may_lose_w and self._unevenness > _EVEN_ENOUGH:
            finer = min(self._unevenness, _MOST_UNEVEN)
            problem = replace(problem, ceiling=problem.ceiling / finer**2)
        elif self._suits_kernel_solver(problem):
            solution = by_kernel(problem)
            is_noisy = len(problem.rows) <= SMALL and solution.noise > _SMALL_NOISE
            if solution.stop != Stop.PRECISION and (solution.stop or not is_noisy):
                return solution
        with single_threaded_blas():
            solution = solve_with_weights(
                problem, *self._rows_and_shift, self._gram, self._settings
            )
        if solution.stop == Stop.PRECISION and problem.may_lose_w:
            # A huge column that tells the classes apart makes ρ huge, which SMO does not mind.
            second = by_kernel(problem)
            return solution if second.stop else second
        return solution

    def held_out_decisions(
        self, problem: Problem, solution: Solution, scale: float, held: Floats
    ) -> Floats:
        """As `folds.held_out_decisions`, whose cost is not linear in the rows."""
        rows, shift = self._rows_and_shift
        bounds = problem.lower + problem.upper
        signs = np.sign(bounds)
        costs = scale * np.minimum(np.abs(bounds), _IDLE_BOUND * np.abs(solution.beta).max())
        settings = replace(self._settings, tol=_FOLD_TOL, monitor=self._settings.monitor.silent())

        def decide(kept: Floats) -> Floats:
            if len(np.unique(signs[kept > 0])) < 2:  # the full fit has to stand in
                return scale * (problem.linear - solution.gradient + solution.intercept)
            own = np.flatnonzero(kept > 0)
            posed = soft_margin(problem.rows[own], signs[own], (costs * kept)[own])
            fold = solve_with_weights(posed, rows, shift, self._gram, settings)
            assert fold.weights is not None
            values = rows.subset(problem.rows).times(fold.weights)
            return values + (fold.intercept - shift @ fold.weights)

        with single_threaded_blas():
            return np.array(self._team.map(decide, list(1 - held)))

    @property
    def most_for_kernel(self) -> int:
        """The most variables that the kernel solver is given."""
        per_column = _VARIABLES_PER_COLUMN * self._X.shape[1]
        limit = min(per_column, _MOST_SPARSE_VARIABLES) if sp.issparse(self._X) else per_column
        return int(max(_FEW_VARIABLES, limit))

    def _suits_kernel_solver(self, problem: Problem) -> bool:
        if len(problem.rows) > self.most_for_kernel:
            return False
        if problem.has_ceiling:  # its bounds say nothing of the size of β
            return True
        largest = (problem.upper - problem.lower) * self._gram.rounding().size[problem.rows] ** 2
        return bool(largest.max() < _LARGEST_TERM)

    @cached_property
    def _unevenness(self) -> float:
        """The widest column's range over the narrowest's. Classes may differ in the narrowest."""
        ranges = column_ranges(self._X, self._kept)
        return float(ranges.max() / ranges.min()) if len(ranges) else 1.0

    @cached_property
    def _rows_and_shift(self) -> tuple[StoredRows, Floats]:
        """Centring every column would cost a copy, and fill in sparse ones."""
        if self._origin is None:
            return arrange(self._X, self._kept, self._team), np.zeros(self._X.shape[1])
        own_origin = far_origin(self._X, self._kept)
        return arrange(self._X, self._kept, self._team, own_origin), self._origin - own_origin
