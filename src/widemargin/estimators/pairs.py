"""One-vs-one training: a problem for each pair of classes, with the answers side by side."""

import itertools
import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from widemargin.estimators.calibration import Calibration
from widemargin.estimators.labels import Labels
from widemargin.estimators.outcomes import Outcomes
from widemargin.estimators.training import Solver, Training
from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.seeds import carried_over
from widemargin.solvers.dual.small import MEDIUM, SMALL
from widemargin.solvers.dual.small_pairs import solve_small_pairs
from widemargin.solvers.dual.solve import Solution


class Pair(NamedTuple):
    """The rows of two classes. Those of the first come first, and have the sign +1."""

    labels: tuple[Any, Any]
    rows: Indices
    signs: Floats
    weights: Floats
    n_positive: int


class _Formulation(Protocol):
    def _pose(self, pair: Pair, gram: Gram) -> Problem: ...

    def _margin_of(self, pair: Pair, solution: Solution) -> float: ...


class PairFits:
    """Each pair's β, offset and margin as posed, before scaling to a margin of 1."""

    products: Floats  # Kβ on each distinct row, for two classes only

    def __init__(
        self,
        model: _Formulation,
        training: Training,
        labels: Labels,
        calibration: Calibration | None,
    ) -> None:
        self._model, self._training, self._calibration = model, training, calibration
        self._classes, codes = labels.classes, labels.codes[training.distinct.rows]
        order, ends = codes.argsort(kind="stable"), np.bincount(codes).cumsum().tolist()
        self._members = [order[start:stop] for start, stop in itertools.pairwise([0, *ends])]
        n_pairs = math.comb(len(ends), 2)
        # scikit-learn's binary decision is positive for the second class, unlike its pairs'.
        self.sign = -1.0 if n_pairs == 1 else 1.0
        self.coefficients = np.zeros((len(ends) - 1, len(codes)))  # laid out as LIBSVM's
        self.offsets, self.margins = np.empty(n_pairs), np.full(n_pairs, np.nan)
        self.sigmoids, self.outcomes = np.empty((2, n_pairs)), Outcomes(n_pairs)

    def solve_small(self, cost: float, nu: float, is_warm: bool) -> None:
        """Solve at once the pairs that are small and plain. These start cold."""
        training, calibration, linear = self._training, self._calibration, self._training.linear
        found = solve_small_pairs(
            self._members,
            training.distinct.rows,
            cost * training.distinct.weights,
            nu,
            (calibration.held_weights, calibration.prior_counts) if calibration else None,
            training.grams.exact,
            training.settings,
            SMALL if is_warm else min(MEDIUM, linear.most_for_kernel if linear else MEDIUM),
            self.coefficients,
        )
        self.offsets, self.margins = found.offsets, found.margins
        self.sigmoids[:] = found.slopes, found.levels
        self.outcomes.record_small_pairs(found)

    def solve_rest(self, before: Floats | None) -> None:
        """Solve the other pairs one by one, starting from the last fit's coefficients if given."""
        is_unsolved = np.isnan(self.margins)
        self._solve_each(is_unsolved, before)
        if self._training.lift:  # one pair's move to the feature map takes all the others along
            self._solve_each(~is_unsolved, before)

    def _solve_each(self, is_chosen: NDArray[np.bool_], before: Floats | None) -> None:
        if not is_chosen.any():
            return
        pairs = enumerate(itertools.combinations(range(len(self._members)), 2))
        tasks = list(itertools.compress(pairs, is_chosen.tolist()))
        sizes = [len(self._members[a]) + len(self._members[b]) for _, (a, b) in tasks]
        self._training.run(lambda task, solve: self._solve(*task, solve, before), tasks, sizes)

    def _solve(
        self, index: int, classes: tuple[int, int], solve: Solver, before: Floats | None
    ) -> None:
        first, second = classes
        distinct, count = self._training.distinct, len(self._members[first])
        halves = (second - 1, self._members[first]), (first, self._members[second])
        places = np.concatenate([self._members[first], self._members[second]])
        signs = np.ones(len(places))
        signs[count:] = -1
        names = self._classes[first], self._classes[second]
        pair = Pair(names, distinct.rows[places], signs, distinct.weights[places], count)
        problem = self._model._pose(pair, self._training.grams.exact)
        if before is None:
            solution = solve(problem)
        else:
            last = np.concatenate([before[half] for half in halves])
            solution = solve(carried_over(problem, signs * np.abs(last)))

        self.margins[index] = margin = self._model._margin_of(pair, solution)
        self.offsets[index] = solution.intercept
        self.coefficients[halves[0]] = solution.beta[:count]
        self.coefficients[halves[1]] = solution.beta[count:]
        self.outcomes.record(index, solution, self.sign / margin)
        if len(self.margins) == 1:
            self.products = np.empty(len(places))
            self.products[places] = problem.linear - solution.gradient
        if self._calibration:
            sigmoid = self._calibration.fit_pair(classes, places, problem, solution, 1 / margin)
            self.sigmoids[:, index] = sigmoid
