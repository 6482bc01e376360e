"""Ridge regression for every fold and every α at once.

All the systems share one kernel matrix, so conjugate gradients run side by side on one product. A
low-rank preconditioner settles the larger alphas. Those that it leaves get full factors, one for
each two decades. BLAS must be kept to one thread meanwhile.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin.gram.base import FLOAT32, FLOAT64, Grams
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.ridge import cholesky
from widemargin.solvers.ridge.fold_inverses import FullInverses, LowRankInverses
from widemargin.solvers.ridge.panels import PANEL, jitter
from widemargin.solvers.ridge.product import Product
from widemargin.solvers.ridge.system import System, norms

_MOST_STEPS, _STEPS_TO_JUDGE = 300, 5
_ROWS_PER_STEP = 100  # a full factor costs about one step for every so many rows
_ALPHAS_PER_FACTOR = 101  # the ratio of the largest to the least
_MOST_DIRECT_ROWS, _MOST_DIRECT_ALPHAS = 600, 8  # for which an exact factor each is quickest
_RANK_PER_ROOT = 8  # of the number of rows


class Folds:
    """Each row of `weights` is a fold's weight for each of `rows`, which is 0 where held out.

    Arrays of vectors have the shape (n_folds, n_alphas, n_targets, n_rows).
    """

    def __init__(
        self,
        rows: Indices,
        weights: Floats,
        has_intercept: bool,
        grams: Grams,
        memory: float,
        give_up: Callable[[], bool],
    ) -> None:
        self._rows, self._weights, self._grams, self._give_up = rows, weights, grams, give_up
        self._roots, self._memory = np.sqrt(weights)[:, None, None, :], memory
        self._systems = [System(rows, np.sqrt(own), 0.0, has_intercept) for own in weights]
        plain = System(rows, np.ones(len(rows)), 0.0, has_intercept=False)
        self._product = Product(plain, grams.exact, memory / 2)

    def solve(
        self, alphas: Floats, targets: Floats, tol: float
    ) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """The coefficients, the intercepts, and whether each fold met `tol` at each α."""
        levels = np.array([system.levels(targets) for system in self._systems])[:, None, :]
        sides = ((targets - levels[..., None]) * self._roots).repeat(len(alphas), axis=1)
        goals, vectors = tol * norms(sides), np.zeros(sides.shape)
        residuals = self._project(sides.copy())

        def search(inverses: Any, chosen: Indices, most_steps: float) -> Indices:
            """Improve these alphas' vectors. Return the alphas that are left."""
            left = residuals[:, chosen]
            vectors[:, chosen] += self._search(
                inverses, alphas[chosen], left, goals[:, chosen] / 2, most_steps
            )
            residuals[:, chosen] = left
            return chosen[(norms(left) > goals[:, chosen] / 2).any(axis=(0, 2))]

        count, open_ = len(self._rows), np.argsort(alphas)
        entries = sum(cholesky.entries(own) for own in np.count_nonzero(self._weights, axis=1))
        has_room = entries * FLOAT64.itemsize <= self._memory / 2
        patience = 10 + count / _ROWS_PER_STEP if has_room else _MOST_STEPS
        is_direct = has_room and count <= _MOST_DIRECT_ROWS and len(alphas) <= _MOST_DIRECT_ALPHAS
        if not is_direct:
            open_ = search(self._low_rank(), open_, patience)
        while has_room and len(open_) and not self._give_up():
            near = open_[
                alphas[open_] <= (1 if is_direct else _ALPHAS_PER_FACTOR) * alphas[open_[0]]
            ]
            middle = math.sqrt(alphas[near[0]] * alphas[near[-1]])
            search(self._full(middle, may_round=not is_direct), near, 60)
            open_ = open_[len(near) :]

        residuals = sides - self._times(vectors, alphas)
        intercepts = np.zeros(goals.shape)
        if self._systems[0].has_intercept:
            intercepts = levels + (residuals * self._roots).sum(-1) / (self._roots**2).sum(-1)
        is_solved: Any = (norms(self._project(residuals)) <= goals).all(axis=-1)
        return vectors * self._roots, intercepts, is_solved

    def _low_rank(self) -> LowRankInverses:
        count = len(self._rows)
        affordable = self._memory / 8 / (FLOAT64.itemsize * count)
        n_panels = max(1, round(min(_RANK_PER_ROOT * count**0.5, affordable) / PANEL))
        rank = min(n_panels * PANEL, count)
        return LowRankInverses(self._rows, self._weights, self._grams.exact, rank)

    def _full(self, alpha: float, may_round: bool) -> FullInverses:
        fast, exact = self._grams
        blur = 10 * jitter(len(self._rows), FLOAT32) * self._systems[0].sizes(exact).max()
        gram = fast if may_round and alpha > blur and 1e-12 < self._weights.max() < 1e12 else exact
        return FullInverses(self._rows, self._weights, gram, alpha, self._give_up)

    def _search(
        self, inverses: Any, alphas: Floats, residuals: Floats, goals: Floats, most_steps: float
    ) -> Floats:
        """Moves that shrink the residuals, in place. An α drops out once done, or too slow."""
        moves, direction = np.zeros((2, *residuals.shape))
        last, live = np.ones(goals.shape), np.arange(len(alphas))
        distances = []  # from the goal, on a log scale, for each α
        for step in range(_MOST_STEPS):
            excess = norms(residuals) / np.maximum(goals, 1e-300)
            distances.append(np.log(np.maximum(excess.max(axis=(0, 2)), 1)))
            is_worthwhile = distances[-1] > 0
            if step >= _STEPS_TO_JUDGE:
                rate = (distances[step // 2] - distances[-1]) / (step - step // 2)
                is_worthwhile &= distances[-1] < rate * most_steps
            if not len(live := live[is_worthwhile[live]]) or self._give_up():
                break
            left, is_open = residuals[:, live], excess[:, live] > 1
            guess = self._project(inverses.solve(left, alphas[live]))
            overlap = (guess * left).sum(axis=-1)
            is_open &= overlap > 0
            guess += (overlap / last[:, live])[..., None] * direction[:, live]
            guess *= is_open[..., None]
            image = self._project(self._times(guess, alphas[live]))
            curvature = (guess * image).sum(axis=-1)
            length = np.divide(overlap, curvature, np.zeros(overlap.shape), where=curvature > 0)
            moves[:, live] += length[..., None] * guess
            residuals[:, live] = left - length[..., None] * image
            direction[:, live], last[:, live] = guess, np.where(is_open, overlap, 1)
        return moves

    def _times(self, vectors: Floats, alphas: Floats) -> Floats:
        """(SKS + αI)u, for each vector u."""
        sums = self._product((vectors * self._roots).reshape(-1, len(self._rows)))
        return sums.reshape(vectors.shape) * self._roots + alphas[:, None, None] * vectors

    def _project(self, vectors: Floats) -> Floats:
        for system, own in zip(self._systems, vectors, strict=True):
            own[:] = system.project(own.reshape(-1, own.shape[-1])).reshape(own.shape)
        return vectors
