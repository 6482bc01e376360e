"""Newton's view of a loss whose dual variables each have their own box, and its duality gap."""

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.solvers.linear.hessians import WeightedHessian
from widemargin.solvers.linear.newton import ProximalNewton
from widemargin.solvers.linear.problems import Budget, Disagreement, Loss, Model, Point
from widemargin.solvers.linear.schedule import line_search_by

# The rows of the state. β is the *drive* clipped to its box. The drive is updated rather than
# recomputed, or a narrow band would magnify the rounding of the values into it.
_LOWER, _UPPER, _GAIN, _DRIVE, BETA, CURVATURE, CHANGE = range(7)


def new_state(loss: Loss) -> Floats:
    state = np.empty((7, len(loss.linear)))
    state[_LOWER], state[_UPPER] = loss.lower, loss.upper
    return state


class BoxedNewton(ProximalNewton):
    def __init__(self, model: Model, loss: Loss, budget: Budget, is_hard: bool = False) -> None:
        """With `is_hard`, conjugate gradients are tried only where no factor can be had."""
        super().__init__(model, loss.linear, loss.costs, budget)
        self._loss = loss
        self._state = new_state(loss)
        self._hessian = WeightedHessian(model.design, model.ridge, budget.monitor, is_hard)

    @property
    def _beta(self) -> Floats:
        return self._state[BETA]

    def _recentre(self, point: Point) -> None:
        loss = self._loss
        recentre(self._state, point.beta, point.gradient, loss.softness, loss.costs, self.smoothing)

    def _direction(self, residual: Floats, accuracy: float) -> Floats:
        return self._hessian.solve(self._state[CURVATURE], -residual, accuracy)

    def _line_search(self, shift: Floats, first_slope: float, ridge: float) -> float:
        return line_search(self._state, shift, first_slope, ridge)

    def _move(self, shift: Floats, step: float) -> tuple[Floats, int, int]:
        return self._state[CHANGE], *move(self._state, shift, step, len(self._theta))


@jit
def recentre(
    state: Floats, centre: Floats, gradient: Floats, softness: Floats, costs: Floats, width: float
) -> None:
    for i in range(len(centre)):
        pliancy = width / costs[i]
        state[_GAIN, i] = gain = 1 / (softness[i] + pliancy)
        state[_DRIVE, i] = gain * (gradient[i] + pliancy * centre[i])
    for i in range(len(centre)):
        drive, lower, upper = state[_DRIVE, i], state[_LOWER, i], state[_UPPER, i]
        state[BETA, i] = min(max(drive, lower), upper)
        state[CURVATURE, i] = state[_GAIN, i] * ((lower < drive) & (drive < upper))


@borrowing_helper
def _slope(state: Floats, shift: Floats, step: float) -> tuple[float, float]:
    n = len(shift)
    rises = curvatures = zero = simd.register(shift)
    whole = n - n % simd.lanes(zero)
    for i in range(0, whole, simd.lanes(zero)):
        lowers = simd.load(state, _LOWER * n + i, zero)
        uppers = simd.load(state, _UPPER * n + i, zero)
        before, shifts = simd.load(state, _DRIVE * n + i, zero), simd.load(shift, i, zero)
        rates = simd.load(state, _GAIN * n + i, zero) * shifts
        after = before - step * rates
        fall = simd.minimum(simd.maximum(before, lowers), uppers)
        fall = fall - simd.minimum(simd.maximum(after, lowers), uppers)
        rises = simd.fma(shifts, fall, rises)
        rates = simd.if_greater(after, lowers, simd.if_greater(uppers, after, rates, zero), zero)
        curvatures = simd.fma(shifts, rates, curvatures)
    rise, curvature = simd.total(rises), simd.total(curvatures)
    for i in range(whole, n):
        rate = state[_GAIN, i] * shift[i]
        drive = state[_DRIVE, i] - step * rate
        beta = min(max(drive, state[_LOWER, i]), state[_UPPER, i])
        rise += shift[i] * (state[BETA, i] - beta)
        curvature += shift[i] * rate * (beta == drive)
    return rise, curvature


_search = borrowing_helper(line_search_by(_slope))


@jit
def line_search(state: Floats, shift: Floats, first_slope: float, ridge: float) -> float:
    return _search(state, shift, first_slope, ridge)


@jit
def move(state: Floats, shift: Floats, step: float, order: int) -> tuple[int, int]:
    n_changed = n_free = n_spent = 0
    for i in range(len(shift)):
        lower, upper, before = state[_LOWER, i], state[_UPPER, i], state[_DRIVE, i]
        state[_DRIVE, i] = drive = before - step * (state[_GAIN, i] * shift[i])
        beta = min(max(drive, lower), upper)
        is_free = (lower < drive) & (drive < upper)
        n_changed += ((lower < drive) != (lower < before)) | ((drive < upper) != (before < upper))
        n_free += is_free
        n_spent += (beta != 0) & (not is_free)
        state[CHANGE, i] = beta - state[BETA, i]
        state[BETA, i] = beta
        state[CURVATURE, i] = state[_GAIN, i] * is_free
    return n_changed, min(n_free, n_spent + max(n_free - order, 0))


def disagreement(loss: Loss, beta: Floats, gradient: Floats) -> Disagreement:
    return Disagreement(*compare(loss.lower, loss.upper, loss.softness, beta, gradient))


@jit
def compare(
    lower: Floats, upper: Floats, softness: Floats, beta: Floats, gradient: Floats
) -> tuple[float, float, float]:
    value = gap = violation = 0.0
    for i in range(len(beta)):
        g, q = gradient[i], softness[i]
        best = min(max(g / max(q, 1e-300), lower[i]), upper[i])
        value += best * (g - q * best / 2)
        gap += (best - beta[i]) * (g - q * (best + beta[i]) / 2)
        violation = max(violation, abs(g - q * beta[i]) * (best != beta[i]))
    return value, max(gap, 0.0), violation


def balanced(model: Model, loss: Loss, point: Point, totals: Floats | None = None) -> Point:
    """The point with β's sums at the totals that loose intercepts demand: their penalty's slopes.

    Only such a β bounds the optimum usefully. The free variables make it up if they can.
    """
    if not model.offsets.is_loose:
        return point
    if totals is None:
        totals = model.offsets.ridge * point.theta[model.width :] + model.offsets.totals
    beta, is_met = point.beta, True
    for group, total in zip(model.offsets.groups, totals, strict=True):
        own, lower, upper = beta[group], loss.lower[group], loss.upper[group]
        lack = total - float(own.sum())
        if abs(lack) <= 1e-14 * np.abs(own).sum():
            continue
        room = np.minimum(upper - own if lack > 0 else own - lower, np.abs(own) + abs(lack))
        free_room = room * ((lower < own) & (own < upper))
        room = free_room if free_room.sum() >= abs(lack) else room
        is_met &= bool(room.sum() >= abs(lack))
        if room.any():
            beta = beta.copy()
            beta[group] = np.clip(own + lack / room.sum() * room, lower, upper)
    if beta is not point.beta:
        pull = point.pull + model.design.transposed_times(beta - point.beta)
        point = point._replace(beta=beta, pull=pull)
    if is_met and model.offsets.scaling < np.inf:  # it would magnify the rounding of the sums
        point = point._replace(pull=np.concatenate([point.pull[: model.width], totals]))
    return point
