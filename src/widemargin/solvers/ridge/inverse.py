"""How much of the matrix to factor.

Each choice follows from counts of operations and the memory allowed, never from a clock or from
the memory that happens to be free, so a fit always gives the same bits.
"""

from collections.abc import Callable

import numpy as np

from widemargin.gram.base import FLOAT64, Gram
from widemargin.runtime.arrays import Floats
from widemargin.solvers.ridge import cholesky, nystrom
from widemargin.solvers.ridge.cholesky import Cholesky
from widemargin.solvers.ridge.nystrom import Nystrom
from widemargin.solvers.ridge.panels import PANEL
from widemargin.solvers.ridge.product import STREAMING_COST, Product
from widemargin.solvers.ridge.system import System

# In products with the matrix: what the first preconditioner may cost, and an exact inverse.
_FIRST_BUDGET, _EXACT_BUDGET = 14, 30
_ALWAYS_EXACT = 1200  # rows
_STEPS_TO_JUDGE = 6
_GROWTH = 3  # of the cost, from one preconditioner to the next
_LEAST_RANK = 32


class Inverse:
    """An inverse of the system's matrix, exact or low-rank, and the product that goes with it.

    Together they keep to `memory` bytes. `n_solves` is how many searches will share them.
    """

    def __init__(
        self, system: System, gram: Gram, memory: float, n_solves: int, give_up: Callable[[], bool]
    ) -> None:
        self._system, self._gram, self._give_up = system, gram, give_up
        self._n_solves, self._count = n_solves, len(system.rows)
        self._factor: Cholesky | Nystrom | None = None
        count = self._count
        fits = count <= PANEL or cholesky.entries(count) * gram.dtype.itemsize <= memory
        if fits and count <= _ALWAYS_EXACT:
            self._make_exact()
            return
        self._exact_cost = cholesky.cost(gram, count) if fits else np.inf
        self.product = Product(system, gram, 0.6 * memory)
        room, step = memory - self.product.size, self.product.cost * n_solves
        ranks = [_LEAST_RANK, *range(PANEL, count // 2, PANEL)]
        self._ranks = ranks[:1] + [r for r in ranks[1:] if nystrom.size(gram, count, r) <= room]
        if self._exact_cost <= _EXACT_BUDGET * step + Product(system, gram).cost:
            self._make_exact()
        else:
            self._factor = Nystrom(system, gram, self._ranks[-1])
            self._factor.grow(self._rank_for(_FIRST_BUDGET * step), give_up)
            self._solve_constant()

    @property
    def is_exact(self) -> bool:
        return isinstance(self._factor, Cholesky)

    @property
    def is_singular(self) -> bool:
        return isinstance(self._factor, Cholesky) and self._factor.is_singular

    def solve(self, vectors: Floats) -> Floats:
        """With an intercept, under the condition Σc = 0."""
        assert self._factor is not None
        solved, system = self._factor.solve(vectors), self._system
        if system.has_intercept:
            pull = self._solved_constant
            solved -= np.outer(solved @ system.constant / (pull @ system.constant or np.inf), pull)
        return system.project(solved)

    def improve_if_slow(self, history: list[float]) -> bool:
        """Factor more if that costs less than the steps that it should save.

        `history` holds the logarithm of the way still to go, before each step.
        """
        if len(history) <= _STEPS_TO_JUDGE or not isinstance(self._factor, Nystrom):
            return False
        if self._factor.is_complete and self._gram.dtype == FLOAT64:
            return False
        rank, recent = self._factor.rank, history[len(history) // 2 - 1 :]
        rate = max((recent[0] - recent[-1]) / (len(recent) - 1), 1e-6)
        reading = 2 * STREAMING_COST * nystrom.size(self._gram, self._count, rank)
        step = (self.product.cost + reading) * self._n_solves
        # A search speeds up as it goes, so its first rate is not trusted far.
        searching = min(history[-1] / rate, 16 * len(history)) * step
        larger = self._rank_for(max(_GROWTH * self._cost(rank), self._cost(rank + PANEL)))
        growing = self._cost(larger) - self._cost(rank) if larger > rank else np.inf
        if self._exact_cost < min(searching, 3 * growing):
            self._make_exact()
        elif growing < searching / 2:
            self._factor.grow(larger, self._give_up)
            self._solve_constant()
        else:
            return False
        return True

    def _make_exact(self) -> None:
        self._factor, self.product = None, Product(self._system, self._gram)  # frees their memory
        self._factor = Cholesky(self._system, self._gram, self._give_up)
        self._solve_constant()

    def _solve_constant(self) -> None:
        if self._system.has_intercept and self._factor:
            self._solved_constant = self._factor.solve(self._system.constant[None])[0]

    def _cost(self, rank: int) -> float:
        return nystrom.cost(self._gram, self._count, rank)

    def _rank_for(self, cost: float) -> int:
        return max((rank for rank in self._ranks if self._cost(rank) <= cost), default=_LEAST_RANK)
