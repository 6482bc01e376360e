"""One problem, solved for each fold at each cost. Every solution seeds the next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from widemargin.gram.base import FLOAT32, Grams
from widemargin.gram.cache import is_worth_caching
from widemargin.gram.loops import add_rows
from widemargin.gram.repeated import RepeatedGram
from widemargin.runtime.arrays import Floats, Values
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.evidence import offset_and_gap
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.seeds import empty_to, growth, seeded
from widemargin.solvers.dual.small import AIM, SMALL
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.dual.stored import PAUSED, SOLVED, descend_stored
from widemargin.solvers.dual.variables import Variables

_NOISE = 0.5  # of the tolerance; the noise is a generous estimate
_SMALL_AIM = 0.01  # a plain fit takes a small problem to its last digits
_MOST_CORRECTIONS = 4
_LEAST_PAUSES, _VARIABLES_PER_PAUSE = 4, 300  # after which a fold counts as too hard
_LEAST_FOR_THREADS = 2000  # variables


class Path:
    """`problem` has bounds of ±1 and sums to zero. Each row of `weights` scales them for a fold.

    The folds are solved on `stored`, the kernel of the problem's distinct rows, until one proves
    too hard for that. From there on it goes to `solve`.
    """

    def __init__(
        self,
        problem: Problem,
        weights: Floats,
        grams: Grams,
        stored: Values | None,
        settings: Settings,
        solve: Callable[[Problem], Solution],
    ) -> None:
        self._problem, self._grams, self._stored = problem, grams, stored
        self._monitor, self._solve, self._weights = settings.monitor, solve, weights
        count = len(problem.rows)
        self._tol = settings.tol * problem.unit
        self._target = self._tol * (_SMALL_AIM if count <= SMALL else AIM)
        self._betas = np.zeros(weights.shape)
        self._gradients = np.repeat(problem.linear[None], len(weights), axis=0)
        self._exact_at = np.zeros(weights.shape)  # where each gradient was last free of float32
        self._is_stored = [stored is not None] * len(weights)
        self._places = np.arange(count) % (count // 2 if problem.has_twins else count)
        sizes, errors = (each[problem.rows] for each in grams.fast.rounding())
        self._squared_sizes = sizes**2
        self._error = max(errors.mean(), np.finfo(FLOAT32).eps * sizes.mean())
        self.needs_float64 = False  # whether float32 would blur the decision values

    def along(self, costs: Sequence[float]) -> Iterator[tuple[Floats, list[float]]]:
        """For each of the ascending costs, every fold's β and offset, until the time is up."""
        problem, folds = self._problem, list(range(len(self._betas)))
        for level, cost in enumerate(costs):
            if self._monitor.out_of_time():
                return
            bounds = cost * self._weights
            self._lowers, self._uppers = problem.lower * bounds, problem.upper * bounds
            if level:
                self._rescale(cost / costs[level - 1])
                self._advance(folds)
            else:
                self._advance(folds[:1])
                self._copy_first()
                self._advance(folds[1:])
            if self._monitor.out_of_time():
                return
            self.needs_float64 |= self._noise(self._betas).max() > _NOISE * self._tol
            ends = 0, len(problem.rows)
            yield self._betas.copy(), [offset_and_gap(self._variables(f), *ends)[0] for f in folds]

    def _variables(self, fold: int) -> Variables:
        state = self._betas[fold], self._gradients[fold], self._lowers[fold], self._uppers[fold]
        return Variables(self._places, *state, len(self._places))

    def _rescale(self, ratio: float) -> None:
        """The gradient follows β without any kernel work."""
        linear = self._problem.linear
        factors = growth(ratio, self._betas, linear, self._gradients)[:, None]
        self._betas = np.minimum(np.maximum(self._betas * factors, self._lowers), self._uppers)
        self._gradients = linear - factors * (linear - self._gradients)
        self._exact_at *= factors

    def _copy_first(self) -> None:
        """The other folds share most of their rows with the first."""
        first = self._betas[0]
        self._betas[1:] = np.minimum(np.maximum(first, self._lowers[1:]), self._uppers[1:])
        for beta in self._betas[1:]:
            empty_to(0.0, beta)
        if self._stored is None or not self._is_stored[0]:
            self._is_stored = [False] * len(self._betas)
            return
        K = self._stored
        self._exact_at[1:] = self._exact_at[0]
        for beta, gradient in zip(self._betas[1:], self._gradients[1:], strict=True):
            moved, change = (beta != first).nonzero()[0], np.zeros((1, K.shape[1]))
            add_rows(K, self._places[moved], (first - beta)[None, moved], change, 0, K.shape[1])
            gradient[:] = self._gradients[0] + change[0].take(self._places)

    def _advance(self, folds: list[int]) -> None:
        team = self._grams.fast.team
        threads = len(folds) if len(self._places) > _LEAST_FOR_THREADS else 1
        pending = [fold for fold in folds if self._is_stored[fold]]
        for _ in range(_MOST_CORRECTIONS):
            if pending:
                team.map(self._descend, pending, threads)
                noise = self._noise(self._betas - self._exact_at)
                limit = _NOISE / AIM * self._target
                pending = [f for f in pending if self._is_stored[f] and noise[f] > limit]
            if pending and not self._monitor.out_of_time():
                self._correct(pending)
        alone = [fold for fold in folds if fold in pending or not self._is_stored[fold]]
        shares_cache = is_worth_caching(self._grams.exact)
        team.map(self._solve_alone, alone, 1 if shares_cache else threads)

    def _descend(self, fold: int) -> None:
        assert self._stored is not None
        for _ in range(_LEAST_PAUSES + len(self._places) // _VARIABLES_PER_PAUSE):
            ending = descend_stored(self._stored, self._variables(fold), self._target)
            self._grams.fast.team.check()
            if ending != PAUSED or self._monitor.out_of_time():
                break
        self._is_stored[fold] = ending == SOLVED

    def _noise(self, moves: Floats) -> Floats:
        """The error that float32 values leave in each fold's gradient, over these moves."""
        return self._error * np.sqrt(np.einsum("ij,ij,j->i", moves, moves, self._squared_sizes))

    def _correct(self, folds: list[int]) -> None:
        """Recompute these gradients in float64. The small moves that follow need only float32."""
        problem, betas = self._problem, self._betas[folds]
        gram = self._grams.exact
        gram = RepeatedGram(gram, problem.rows) if problem.has_twins else gram
        support = np.flatnonzero(betas.any(axis=0))
        gradients = np.repeat(problem.linear[None], len(folds), axis=0)
        if len(support):
            weights = -betas.take(support, axis=1)
            gram.accumulate(problem.rows[support], weights, problem.rows, gradients)
        self._gradients[folds], self._exact_at[folds] = gradients, betas

    def _solve_alone(self, fold: int) -> None:
        self._is_stored[fold] = False
        if self._monitor.out_of_time():
            return
        whole, own = self._problem, self._weights[fold].nonzero()[0]
        problem = replace(
            whole,
            rows=whole.rows[own],
            linear=whole.linear[own],
            lower=self._lowers[fold, own],
            upper=self._uppers[fold, own],
            start=whole.start[own],
            split=len(own),
        )
        solution = self._solve(seeded(problem, self._betas[fold, own]))
        self._betas[fold, own], self._gradients[fold, own] = solution.beta, solution.gradient
