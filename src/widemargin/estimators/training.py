"""What the problems of one kernel fit share: rows, kernel, threads, memory and the clock."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from widemargin import formulas
from widemargin.estimators.kernel_choice import (
    CONVEXITY_SAMPLE,
    check_size,
    is_convex,
    settle_formula,
)
from widemargin.estimators.linear_kernel import LinearKernel
from widemargin.gram.base import FLOAT64, Grams
from widemargin.gram.build import build_gram, build_grams, origin_of
from widemargin.gram.cache import is_worth_caching
from widemargin.kernels.values import GammaResolver
from widemargin.rows.distinct import distinct_rows
from widemargin.runtime import memory
from widemargin.runtime.arrays import Floats, Indices, aligned
from widemargin.runtime.team import Team
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.solve import SMALL, Solution, solve

Task = TypeVar("Task")
Result = TypeVar("Result")
Solver = Callable[[Problem], Solution]

_WORTH_THREADS = 1e7  # multiply-adds; below this, threads only queue for the GIL


class Training:
    """`row_weights` count as copies of rows. `weights` adds the class weights to them.

    With `may_centre`, the problems do not change when a linear kernel's rows are all moved alike.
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
    ) -> None:
        self.X, self.settings, self._team, self._cache_size = X, settings, team, cache_size
        counted = np.where(weights > 0, row_weights, 0)
        self.formula, summary = settle_formula(X, counted, formula_of, team)
        fingerprints = summary.fingerprints if summary else None
        self.distinct = distinct_rows(X, targets, weights, fingerprints)
        centred = may_centre and self.formula == formulas.LINEAR
        self.origin = origin_of(summary) if centred and summary else None
        if len(self.distinct.rows) <= SMALL:
            self.grams = Grams(*[build_gram(self.formula, X, summary, FLOAT64, team, centred)] * 2)
        else:
            self.grams = build_grams(self.formula, X, summary, team, centred)
        check_size(self.grams.fast, self.distinct.rows)
        self.linear = None
        if self.formula == formulas.LINEAR:
            self.linear = LinearKernel(
                X, self.distinct.rows, self.origin, self.grams.exact, settings
            )

    def run(
        self, job: Callable[[Task, Solver], Result], tasks: Sequence[Task], sizes: Sequence[int]
    ) -> list[Result]:
        """Do `job` for each task, given how many rows each has. Large ones start first."""
        workers = min(self._team.size, len(tasks))
        room = 0
        if max(sizes) > SMALL and is_worth_caching(self.grams.exact):
            # A cache leaves a third of its space to the caches of its subsets.
            whole_matrix = FLOAT64.itemsize * (max(sizes) + 64) ** 2
            room = min(memory.budget(self._cache_size) // workers, whole_matrix * 3 // 2)
        spaces: list[NDArray[np.uint8]] = []  # reused, since fresh pages are slow

        def do(index: int) -> Result:
            try:
                space = spaces.pop()
            except IndexError:
                space = aligned(room // 8, FLOAT64).view(np.uint8)
            result = job(tasks[index], lambda posed: self._solve(posed, space))
            spaces.append(space)
            return result

        order = sorted(range(len(tasks)), key=lambda index: -sizes[index])
        is_trivial = sum(size**2 for size in sizes) * self.grams.fast.cost < _WORTH_THREADS
        done = map(do, order) if is_trivial else self._team.map(do, order)
        results = dict(zip(order, done, strict=True))
        return [results[index] for index in range(len(tasks))]

    def _solve(self, problem: Problem, space: NDArray[np.uint8]) -> Solution:
        by_kernel = partial(solve, grams=self.grams, settings=self.settings, space=space)
        return self.linear.solve(problem, by_kernel) if self.linear else by_kernel(problem)

    def is_convex(self, support: Indices) -> bool:
        rows = self.distinct.rows if len(self.distinct.rows) <= CONVEXITY_SAMPLE else support
        return is_convex(self.formula, self.grams.exact, rows)
