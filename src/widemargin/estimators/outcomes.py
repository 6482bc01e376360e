"""How each of a fit's problems went."""

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.dual.small_pairs import Findings
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.outcome import Certificate, Stop, certify, worst_of


class Outcomes:
    """Problems may be recorded in any order, from any thread, and again."""

    def __init__(self, count: int) -> None:
        self.steps, self.duals = np.zeros(count), np.zeros(count)
        self.stops: dict[int, Stop | None] = {}
        self.weights: list[Floats | None] = [None] * count  # w, where the solver gave it
        self._certificates: dict[int, Certificate] = {}

    def record(self, index: int, solution: Solution, scale: float = 1.0) -> None:
        self.steps[index], self.duals[index] = solution.steps, solution.certificate.dual
        self._certificates[index], self.stops[index] = solution.certificate, solution.stop
        self.weights[index] = None if solution.weights is None else scale * solution.weights

    def record_small_pairs(self, found: Findings) -> None:
        """Call it first. One certificate stands for them all, since there may be millions."""
        self.steps, self.duals = found.steps, found.duals
        if len(solved := (found.gaps >= 0).nonzero()[0]):
            worst = solved[(found.gaps / np.abs(found.duals))[solved].argmax()]
            violation, dual = found.violations[solved].max(), found.duals[worst]
            self._certificates[worst] = certify(True, violation, dual, found.gaps[worst])

    def certificate(self) -> Certificate:
        return worst_of([self._certificates[index] for index in sorted(self._certificates)])
