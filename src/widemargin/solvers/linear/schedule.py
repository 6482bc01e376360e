"""The loops of `newton`: how long a step is, when steps suffice, and when to smooth less.

Each is built from the operations of one `search`, which it does not look into. So the same loop
runs in Python for `newton`, and is compiled for `sprint`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_STEPS_PER_ROUND = 12
_SETTLED_SHARE = 0.1  # of the loose rows; if no more change state, a problem is solved well enough
_NARROWEST_BAND = 1e-10  # relative to the values, whose rounding it has to stay above
_PATIENCE = 8  # rounds without progress, once there is nothing left to tighten
_ONLY_REDUCTION = 1e-3  # of the residual, where no smoothing is left to make accuracy pointless
_FLAT_SLOPE = 0.03  # of the first, where a line search ends
_TIGHTEN = 3  # divides μ; more after an easy round, and less after a hard one


class Step(NamedTuple):
    length: float  # 0 if none could be taken
    n_changed: int  # rows that changed state
    # The free rows, but no more than show that the margin is soft: by pulling with all their cost,
    # or by outnumbering the unknowns. On a hard margin, less smoothing changes few states, and
    # would only make an unfinished problem stiffer.
    n_loose: int
    residual: float  # its norm, afterwards


class Review(NamedTuple):
    """Of a round. The excesses are as in a `Verdict`."""

    is_over: bool
    is_converged: bool
    loss_excess: float
    residual_excess: float
    size_of_values: float
    residual: float


# (search, the residual's norm, reduction) → the steps, whether they sufficed, whether they stalled.
Settle = Callable[[Any, float, float], tuple[int, bool, bool]]
# (search, shift, step) → the rise in the loss's slope, and its curvature, at values + step × shift.
Slope = Callable[[Any, Any, float], tuple[float, float]]


def rounds_by(
    restart: Callable[[Any, float], float],
    settle: Settle,
    review: Callable[[Any], Review],
    first_reduction: float = _ONLY_REDUCTION,
) -> Callable[[Any, float], float]:
    """`restart` takes the last β as β̄ under a given μ, and returns the residual's norm.

    `first_reduction` ends the first round of a search that needs no smoothing.
    """

    def rounds(search: Any, smoothing: float) -> float:
        """Go on until a review ends the search or rounding does. Return the last μ."""
        residual, reduction = restart(search, smoothing), 0.0 if smoothing else first_reduction
        least_excess, idle, steps = math.inf, 0.0, 0
        while True:
            taken, is_settled, is_stalled = settle(search, residual, reduction)
            is_over, is_converged, loss_excess, residual_excess, size, residual = review(search)
            is_smooth_enough = loss_excess <= 1
            if is_over or (is_stalled and is_smooth_enough and is_converged):
                return smoothing
            excess, narrowest = max(loss_excess, residual_excess), _NARROWEST_BAND * size
            if excess < least_excess * 0.7:
                least_excess, idle = excess, 0.0
            elif is_smooth_enough or not smoothing > narrowest:
                idle += 1.0 if is_settled else 0.02
            if idle > _PATIENCE or math.isnan(excess):
                return smoothing
            steps += taken
            if is_settled and is_smooth_enough:
                reduction = max(0.3 / residual_excess, 1e-300)
            elif is_settled:
                factor = _TIGHTEN**2 if steps <= 2 else _TIGHTEN if steps <= _STEPS_PER_ROUND else 2
                smoothing, steps = min(smoothing, max(smoothing / factor, narrowest)), 0
                residual, reduction = restart(search, smoothing), _ONLY_REDUCTION if idle else 0.0

    return rounds


def settle_by(take_step: Callable[[Any], Step]) -> Settle:
    def settle(search: Any, first: float, reduction: float) -> tuple[int, bool, bool]:
        """Step until the residual falls by `reduction` or, if that is 0, until few rows change."""
        previous = first
        for taken in range(1, _STEPS_PER_ROUND + 1):
            length, n_changed, n_loose, residual = take_step(search)
            if not length:
                return taken, True, True
            if not reduction:
                if n_changed <= _SETTLED_SHARE * n_loose and (length > 0.5 or n_changed == 0):
                    return taken, True, False
            elif residual <= reduction * first:
                return taken, True, False
            elif not n_changed and residual > previous / 2:
                return taken, True, True
            previous = residual
        return _STEPS_PER_ROUND, False, False

    return settle


def line_search_by(slope_at: Slope) -> Callable[[Any, Any, float, float], float]:
    def line_search(search: Any, shift: Any, first_slope: float, ridge: float) -> float:
        """Where the slope, which is piecewise linear and rising, comes close to zero."""
        step, low, high = 1.0, 0.0, math.inf
        low_slope, high_slope = first_slope, math.inf
        for attempt in range(100):
            rise, curvature = slope_at(search, shift, step)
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
