"""The proximal point method on the dual, with each of its problems solved by Newton on the primal.

Charging μ (βᵢ − β̄ᵢ)² / (2 costᵢ) for leaving the last dual point β̄ rounds off each kink of the loss
over a band of width μ. The primal is then piecewise quadratic, and only the *free* rows, those
inside their bands, have curvature. Newton's method does not care how the columns are scaled, and
moving β̄ reaches the exact optimum without μ having to reach 0. Rows outside their bands have
their β exactly at a bound.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from widemargin.rows.operator import Rows
from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.problems import Budget, Ending, Model, Point, Verdict
from widemargin.solvers.outcome import Stop

Judge = Callable[[Point], Verdict]
# (state, shift, step) → the rise in the loss's slope, and its curvature, at values + step × shift.
Slope = Callable[[Any, Floats, float], tuple[float, float]]

STEPS_PER_ROUND = 12
_SETTLED_SHARE = 0.1  # of the free rows; if no more change state, the problem is solved well enough
_STIFFEST_START = 1e4  # gain × ‖x‖²; beyond it, separable rows would be found a few at a time
NARROWEST_BAND = 1e-10  # relative to the values, whose rounding it has to stay above
_PATIENCE = 8  # rounds without progress, once there is nothing left to tighten
_ONLY_REDUCTION = 1e-3  # of the residual, where no smoothing is left to make accuracy pointless
_ITERATION_ACCURACY = 0.03  # of a Newton step that is found by conjugate gradients
_FLAT_SLOPE = 0.03  # of the first, where a line search ends
_TIGHTEN = 3  # divides μ; more after an easy round, and less after a hard one
_SAMPLE, _ALL_ROWS = 64, 2000  # up to the second, a sample costs more than it saves


class ProximalNewton(ABC):
    """The outer loops. A subclass knows its loss: how β follows the values, and its curvature."""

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
        """Move the values. Return β's change, and how many rows changed state and are free."""

    @property
    @abstractmethod
    def _beta(self) -> Floats: ...

    def point_at(self, theta: Floats, beta: Floats) -> Point:
        return self._model.point_at(self._linear, theta, beta)

    def rough_solution(self, point: Point, smoothing: float) -> Floats:
        """θ after one round."""
        self.smoothing = smoothing
        self._restart(point)
        self._settle(None)
        return self._theta

    def run(self, point: Point, smoothing: float, judge: Judge) -> Ending:
        self.smoothing = smoothing
        self._restart(point)
        reduction = None if smoothing else _ONLY_REDUCTION
        least_excess, idle, steps = math.inf, 0.0, 0
        while True:
            taken, is_settled, is_stalled = self._settle(reduction)
            steps += taken
            point = self.point_at(self._theta, self._beta.copy())
            self._pull = point.pull.copy()
            verdict = judge(point)
            if ending := self._budget.ending_after_round(point, verdict):
                return ending
            is_smooth_enough = verdict.loss_excess <= 1
            if is_stalled and is_smooth_enough and verdict.certificate.converged:
                return Ending(point, verdict, None)

            narrowest = NARROWEST_BAND * self._size_of_values(point)
            if verdict.excess < least_excess * 0.7:
                least_excess, idle = verdict.excess, 0
            elif is_smooth_enough or not self.smoothing > narrowest:
                idle += 1 if is_settled else 0.02
            if idle > _PATIENCE or math.isnan(verdict.excess):
                return Ending.at(point, verdict, Stop.PRECISION)
            if not is_settled:
                continue
            if is_smooth_enough:
                reduction = 0.3 / verdict.residual_excess
                continue
            reduction = 1e-3 if idle else None
            self.smoothing, steps = tightened(self.smoothing, steps, narrowest), 0
            self._restart(point)

    def _size_of_values(self, point: Point) -> float:
        stride = self._linear.shape[-1] // _SAMPLE + 1
        linear, gradient = self._linear[..., ::stride], point.gradient[..., ::stride]
        return max(float(np.mean(np.abs(linear) + np.abs(gradient))), 1e-100)

    def _restart(self, point: Point) -> None:
        self._theta = point.theta
        self._recentre(point)
        self._pull = self._model.design.transposed_times(self._beta)

    def _settle(self, reduction: float | None) -> tuple[int, bool, bool]:
        """Take Newton steps until the residual falls by `reduction`, or else until few rows change.

        Return the number of steps, whether they sufficed, and whether rounding ended them.
        """
        model = self._model
        residual = model.residual(self._theta, self._pull)
        size = first_size = math.sqrt(np.vdot(residual, residual))
        for taken in range(1, STEPS_PER_ROUND + 1):
            direction = self._direction(residual, _ITERATION_ACCURACY)
            slope = float(np.vdot(residual, direction))
            if not slope < 0:
                return taken, True, True
            shift = model.design.times(direction)
            step = self._line_search(shift, slope, np.vdot(direction, model.ridge * direction))
            change, n_changed, n_free = self._move(shift, step)
            self._theta = self._theta + step * direction
            self._pull += model.design.transposed_times(change)
            residual = model.residual(self._theta, self._pull)
            previous, size = size, math.sqrt(np.vdot(residual, residual))
            if reduction is None:
                if few_changed(n_changed, n_free, step):
                    return taken, True, False
            elif size <= reduction * first_size:
                return taken, True, False
            elif not n_changed and size > previous / 2:
                return taken, True, True
            if self._budget.monitor.out_of_time():
                break
        return taken, False, False


def first_smoothing(rows: Rows, costs: Floats, band: float, softness: float = 0.0) -> float:
    """`band`, or more where the costs are so high that the problem would start out stiff."""
    if rows.n_rows > _ALL_ROWS:
        sample = np.arange(0, rows.n_rows, rows.n_rows // _SAMPLE + 1)
        rows, costs = rows.subset(sample), costs[sample]
    stiffness = float(costs @ rows.squared_norms()) / len(costs)
    return max(band, stiffness / _STIFFEST_START - softness)


def line_search_by(slope_at: Slope) -> Callable[[Any, Floats, float, float], float]:
    """The same search serves Python, and can be compiled if `slope_at` is."""

    def line_search(state: Any, shift: Floats, first_slope: float, ridge: float) -> float:
        """Where the slope, which is piecewise linear and rising, comes close to zero."""
        step, low, high = 1.0, 0.0, math.inf
        low_slope, high_slope = first_slope, math.inf
        for attempt in range(100):
            rise, curvature = slope_at(state, shift, step)
            slope = first_slope + step * ridge + rise
            if abs(slope) <= _FLAT_SLOPE * -first_slope:
                return step
            if slope < 0:
                low, low_slope = step, slope
            else:
                high, high_slope = step, slope
            curvature += ridge
            step = step - slope / curvature if curvature > 0 else math.inf
            if high == math.inf:
                step = min(step, 16 * low)
            elif not low < step < high:
                share = 0.5 if attempt % 2 else low_slope / (low_slope - high_slope)
                step = low + (high - low) * (share if share > 1e-3 else 1e-3)
            if not low < step < high:
                break
        return low if high < math.inf else 1.0

    return line_search


@register_jitable
def few_changed(n_changed: int, n_free: int, step: float) -> bool:
    """Whether a step shows that the smoothed problem is solved well enough."""
    return n_changed <= _SETTLED_SHARE * n_free and (step > 0.5 or n_changed == 0)


@register_jitable
def tightened(smoothing: float, steps: int, narrowest: float) -> float:
    """The next μ, after one that took so many steps to settle."""
    factor = _TIGHTEN**2 if steps <= 2 else _TIGHTEN if steps <= STEPS_PER_ROUND else 2
    return min(smoothing, max(smoothing / factor, narrowest))
