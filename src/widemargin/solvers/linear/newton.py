"""The proximal point method on the dual, with each of its problems solved by Newton on the primal.

Charging μ (βᵢ − β̄ᵢ)² / (2 costᵢ) for leaving the last dual point β̄ rounds off each kink of the loss
over a band of width μ. The primal is then piecewise quadratic, and only the *free* rows, those
inside their bands, have curvature. Newton's method does not care how the columns are scaled, and
moving β̄ reaches the exact optimum without μ having to reach 0. Rows outside their bands have
their β exactly at a bound.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from widemargin.rows.operator import Rows
from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.problems import Budget, Ending, Judge, Model, Point
from widemargin.solvers.linear.schedule import Review, Step, rounds_by, settle_by
from widemargin.solvers.outcome import Stop

# If gain × ‖x‖² starts large, separable rows are found a few at a time. That matters once there are
# more than a few unknowns, since as many rows may have to be found.
_STIFFEST_START, _FEW_UNKNOWNS, _MOST_SOFTENING = 1e4, 64, 10
_ITERATION_ACCURACY = 0.03  # of a Newton step that is found by conjugate gradients
_SAMPLE, _ALL_ROWS = 64, 2000  # up to the second, a sample costs more than it saves


class ProximalNewton(ABC):
    """The operations that `schedule` asks for. A subclass knows how its β follows the values."""

    def __init__(self, model: Model, linear: Floats, costs: Floats, budget: Budget) -> None:
        self._model, self._linear, self._costs, self._budget = model, linear, costs, budget
        self.smoothing = math.nan  # μ

    @abstractmethod
    def _recentre(self, point: Point) -> None:
        """Take the point's β as β̄, under the current smoothing."""

    @abstractmethod
    def _direction(self, residual: Floats, accuracy: float) -> Floats:
        """Newton's step for θ."""

    @abstractmethod
    def _line_search(self, shift: Floats, first_slope: float, ridge: float) -> float:
        """How far to move the values along `shift`. `ridge` is the penalty's curvature there."""

    @abstractmethod
    def _move(self, shift: Floats, step: float) -> tuple[Floats, int, int]:
        """Move the values. Return β's change, and how many rows changed state and are loose."""

    @property
    @abstractmethod
    def _beta(self) -> Floats: ...

    def point_at(self, theta: Floats, beta: Floats) -> Point:
        return self._model.point_at(self._linear, theta, beta)

    def rough_solution(self, point: Point, smoothing: float) -> Floats:
        """θ after one round."""
        self._point = point
        self._settle(self._restart(smoothing), 0.0)
        return self._theta

    def run(self, point: Point, smoothing: float, judge: Judge) -> Ending:
        self._point, self._judge = point, judge
        self._rounds(smoothing)
        return self._ending

    def _restart(self, smoothing: float) -> float:
        self.smoothing, self._theta = smoothing, self._point.theta
        self._recentre(self._point)
        return self._pulled_by(self._model.design.transposed_times(self._beta))

    def _pulled_by(self, pull: Floats) -> float:
        self._pull, self._residual = pull, self._model.residual(self._theta, pull)
        return math.sqrt(np.vdot(self._residual, self._residual))

    def _step(self) -> Step:
        model = self._model
        direction = self._direction(self._residual, _ITERATION_ACCURACY)
        slope = float(np.vdot(self._residual, direction))
        if not slope < 0:
            return Step(0.0, 0, 0, math.nan)
        shift = model.design.times(direction)
        length = self._line_search(shift, slope, np.vdot(direction, model.ridge * direction))
        change, n_changed, n_loose = self._move(shift, length)
        self._theta = self._theta + length * direction
        residual = self._pulled_by(self._pull + model.design.transposed_times(change))
        is_last = self._budget.monitor.out_of_time()
        return Step(0.0 if is_last else length, n_changed, n_loose, residual)

    def _review(self) -> Review:
        self._point = point = self.point_at(self._theta, self._beta.copy())
        verdict = self._judge(point)
        ending = self._budget.ending_after_round(point, verdict)
        self._ending = ending or Ending.at(point, verdict, Stop.PRECISION)
        stride = self._linear.shape[-1] // _SAMPLE + 1
        sizes = np.abs(self._linear[..., ::stride]) + np.abs(point.gradient[..., ::stride])
        return Review(
            ending is not None,
            verdict.certificate.converged,
            verdict.loss_excess,
            verdict.residual_excess,
            max(float(sizes.sum()) / sizes.size, 1e-100),
            self._pulled_by(point.pull),
        )

    _settle = settle_by(_step)
    _rounds = rounds_by(_restart, _settle, _review)


def stiffness_of(rows: Rows, costs: Floats) -> float:
    """The mean of cost × ‖x‖²: how far a row moves its own value by pulling with all its cost."""
    if rows.n_rows > _ALL_ROWS:
        sample = np.arange(0, rows.n_rows, rows.n_rows // _SAMPLE + 1)
        rows, costs = rows.subset(sample), costs[sample]
    return float(costs @ rows.squared_norms()) / len(costs)


def first_smoothing(stiffness: float, order: int, band: float, softness: float = 0.0) -> float:
    """`band`, or more where the costs are so high that the problem would start out stiff."""
    softening = min(max(order / _FEW_UNKNOWNS, 1), _MOST_SOFTENING) ** 2
    return max(band, softening * stiffness / _STIFFEST_START - softness)
