"""What the problems of one kernel fit share: rows, kernel, threads, memory and the clock."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from widemargin import formulas
from widemargin.estimators.forecast import forecast_dual
from widemargin.estimators.kernel_choice import (
    CONVEXITY_SAMPLE,
    check_size,
    is_convex,
    settle_formula,
)
from widemargin.estimators.lift import Lift
from widemargin.estimators.linear_kernel import LinearKernel
from widemargin.gram.base import FLOAT64, Grams
from widemargin.gram.build import build_gram, build_grams, origin_of
from widemargin.gram.cache import cache_space, is_worth_caching, useful_space
from widemargin.gram.devices import Device
from widemargin.gram.sharded import sharded_grams
from widemargin.kernels.values import GammaResolver
from widemargin.rows.distinct import distinct_rows
from widemargin.rows.shards import Shards
from widemargin.rows.survey import Survey, survey
from widemargin.runtime import memory
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.spaces import Spaces
from widemargin.runtime.team import Team
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.small import SMALL
from widemargin.solvers.dual.solve import Solution, solve
from widemargin.solvers.outcome import Stop

Task = TypeVar("Task")
Result = TypeVar("Result")
Solver = Callable[[Problem], Solution]

_WORTH_SMALL_CACHE = 2e7  # multiply-adds in the matrix
_SMALL_CACHE = 2**20  # bytes; it holds any small problem
_WORTH_THREADS = 2e6  # multiply-adds in a task; below this, threads only queue for the GIL


class _BeyondFloat64(Exception):
    """The kernel's matrix cannot resolve the tolerance, but its feature map may."""


class Training:
    """`row_weights` count as copies of rows. `weights` adds the class weights to them.

    With `may_centre`, the problems do not change when a linear kernel's rows are all moved alike.
    Up to `most_for_float64` rows, the kernel gets no float32 twin.
    """

    def __init__(
        self,
        X: Any,
        targets: NDArray[Any],
        row_weights: Floats,
        weights: Floats,
        formula_of: Callable[[GammaResolver], formulas.Formula],
        may_centre: bool,
        cache_size: float | str,
        settings: Settings,
        team: Team,
        device: Device | None = None,
        most_for_float64: int = SMALL,
    ) -> None:
        self._device, self._most_for_float64 = device, most_for_float64
        self.X, self.settings, self._team, self._cache_size = X, settings, team, cache_size
        counted = np.where(weights > 0, row_weights, 0)
        self.formula, summary = settle_formula(X, counted, formula_of, team)
        fingerprints = summary.fingerprints if summary else None
        self.distinct = distinct_rows(X, targets, weights, fingerprints)
        self._may_centre = may_centre
        self.lift: Lift | None = None
        self._prepare(self.formula, X, summary, may_centre and self.formula == formulas.LINEAR)

    def _prepare(
        self, formula: formulas.Formula, X: Any, summary: Survey | None, centred: bool
    ) -> None:
        rows, team = self.distinct.rows, self._team
        self.origin = origin_of(summary) if centred and summary else None
        if isinstance(X, Shards):
            self.grams = sharded_grams(formula, X, summary, team, centred)
        elif len(rows) <= self._most_for_float64:
            exact = build_gram(formula, X, summary, FLOAT64, team, centred, self._device)
            self.grams = Grams(exact, exact)
        else:
            self.grams = build_grams(formula, X, summary, team, centred, device=self._device)
        check_size(self.grams.fast, rows)
        self.linear = None
        if formula == formulas.LINEAR and not isinstance(X, Shards):
            self.linear = LinearKernel(X, rows, self.origin, self.grams.exact, self.settings)

    def run(
        self, job: Callable[[Task, Solver], Result], tasks: Sequence[Task], sizes: Sequence[int]
    ) -> list[Result]:
        """Do `job` for each task, given how many rows each has. A job may be done twice."""
        results = self._run(job, tasks, sizes)
        if self._wants_lift:
            self.lift = Lift.of(self.formula, self.X, self.distinct, self._may_centre)
            rows = self.lift.coordinates
            summary = survey(rows, np.ones(len(rows)), self._team)
            self._prepare(formulas.LINEAR, rows, summary, centred=False)
            self.settings.monitor.restart()
            results = self._run(job, tasks, sizes)
        return [results[index] for index in range(len(tasks))]

    def _run(
        self, job: Callable[[Task, Solver], Result], tasks: Sequence[Task], sizes: Sequence[int]
    ) -> dict[int, Result]:
        """Large tasks start first. All are dropped once one finds that the rows must be lifted."""
        self._wants_lift = False
        self._n_copies = sum(size**2 for size in sizes) / max(sizes) ** 2  # of the largest task
        workers = min(self._team.size, len(tasks))
        largest = min(max(sizes), self.linear.most_for_kernel) if self.linear else max(sizes)
        budget = 0
        if is_worth_caching(self.grams.exact):
            if largest > SMALL:
                budget = memory.budget(self._cache_size, workers * useful_space(largest)) // workers
            elif largest**2 * self.grams.exact.cost > _WORTH_SMALL_CACHE:
                budget = _SMALL_CACHE
        spaces = Spaces()
        results: dict[int, Result] = {}

        def do(index: int) -> None:
            with spaces.borrow(partial(cache_space, largest, budget)) as space:
                try:
                    if not self._wants_lift:
                        results[index] = job(tasks[index], partial(self._solve, space=space))
                except _BeyondFloat64:
                    self._wants_lift = True

        order = sorted(range(len(tasks)), key=lambda index: -sizes[index])
        is_trivial = max(sizes) ** 2 * self.grams.fast.cost < _WORTH_THREADS
        self._team.map(do, order, threads=1 if is_trivial else len(order))
        return results

    def _solve(self, problem: Problem, space: NDArray[np.uint8]) -> Solution:
        by_kernel = partial(solve, grams=self.grams, settings=self.settings, space=space)
        if self.linear:
            solution = self.linear.solve(problem, by_kernel)
            return self._doubted(problem, solution, self.lift) if self.lift else solution
        forecast_dual(problem, self.grams, self.settings, self._n_copies)
        solution = by_kernel(problem)
        lost_w = solution.stop == Stop.CEILING and problem.may_lose_w
        if (solution.stop == Stop.PRECISION or lost_w) and Lift.is_possible(self.formula, self.X):
            raise _BeyondFloat64
        return solution

    def _doubted(self, problem: Problem, solution: Solution, lift: Lift) -> Solution:
        """Farther out still, even the features lose the digits that the answer rests on."""
        weights = solution.weights
        if weights is None:
            weights = np.einsum("i,ir->r", solution.beta, lift.coordinates[problem.rows])
        tol = self.settings.tol * problem.tolerance_scale(solution.offsets)
        if solution.stop or lift.rounding(weights) <= tol:
            return solution
        certificate = replace(solution.certificate, converged=False)
        return replace(solution, certificate=certificate, stop=Stop.PRECISION)

    def is_convex(self, support: Indices) -> bool:
        rows = self.distinct.rows if len(self.distinct.rows) <= CONVEXITY_SAMPLE else support
        return is_convex(self.formula, self.grams.exact, rows)
