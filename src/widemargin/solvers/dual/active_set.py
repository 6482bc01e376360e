"""An active-set method on one tile, for where SMO crawls and for the last digits.

Its speed does not depend on the conditioning. Each group has one *anchor* that absorbs the sum
constraint, and the *basis* holds free variables whose gradients are level with their anchor's. A
pivot moves the worst violator along the direction that keeps the basis level, until it is level
too and joins the basis, or until some variable meets a bound and leaves. Directions without
curvature run to a bound, so singular and indefinite kernels need no special case.
"""

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats, Indices, Values
from widemargin.runtime.jit import brief_jit, helper, jit
from widemargin.solvers.dual.variables import Variables, find_extremes

_WORK_PER_CALL = 1e8  # multiply-adds, bound by memory
_LEAST_PIVOT = 4e-16  # relative to the kernel values that it was cancelled from
# Places in the array that carries the method's state from one call to the next.
_SIZE, _FACTORED, _ENTERING, _ANCHORS = range(4)


class ActiveSet:
    """Improves `variables` in place, a bounded stretch of work at a time."""

    def __init__(self, tile: Values, variables: Variables) -> None:
        self._K, self._variables = tile.astype(np.float64, copy=False), variables
        self._workspace = new_workspace(len(variables.rows))

    def advance(self, target: float, max_pivots: int) -> tuple[int, bool]:
        """Return the number of pivots made, and whether the violation is now `target` or less."""
        return advance(self._K, self._variables, *self._workspace, target, max_pivots)


@brief_jit
def new_workspace(size: int) -> tuple[Floats, Indices, Indices]:
    """The factor, the basis and the state, before the first pivot."""
    state = np.empty(_ANCHORS + 2, np.intp)
    for place in range(len(state)):
        state[place] = 0 if place < _ENTERING else -1
    return np.empty((size, size + 1)), np.empty(size, np.intp), state


@helper
def _add_multiple(
    out: Floats, start: int | np.intp, stop: int, factor: float, A: Floats, row: int
) -> None:
    for t in range(np.uintp(start), np.uintp(stop)):
        out[t] += factor * simd.item(A, row, t)


@helper
def _project(
    K: Floats, split: int, factor: Floats, basis: Indices, state: Indices, e: int, out: Floats
) -> float:
    """Write variable e's new column of the Cholesky factor. Return its squared pivot."""
    count, anchor = state[_FACTORED], state[_ANCHORS + (e >= split)]
    for k in range(count):
        b, own = basis[k], state[_ANCHORS + (basis[k] >= split)]
        out[k] = (K[e, b] - K[anchor, b]) - (K[e, own] - K[anchor, own])
    pivot = (K[e, e] - K[anchor, e]) - (K[e, anchor] - K[anchor, anchor])
    for k in range(count):
        out[k] /= factor[k, k]
        pivot -= out[k] * out[k]
        _add_multiple(out, k + 1, count, -out[k], factor, k)
    return pivot if pivot > _LEAST_PIVOT * (abs(K[e, e]) + abs(K[anchor, anchor])) else 0.0


@helper
def _extend(factor: Floats, state: Indices, column: Floats, pivot: float) -> None:
    count = state[_FACTORED]
    for k in range(count):
        factor[k, count] = column[k]
    factor[count, count] = np.sqrt(pivot)
    state[_FACTORED] += 1


@helper
def _release(factor: Floats, basis: Indices, state: Indices, variable: int | np.intp) -> None:
    """Take a variable out of the basis, and rotate the factor back into a triangle."""
    count, place = state[_SIZE], state[_SIZE]
    for k in range(count):
        place = k if basis[k] == variable else place
    if place == count:
        return
    for k in range(place, count - 1):
        basis[k] = basis[k + 1]
    state[_SIZE] -= 1
    if place >= state[_FACTORED]:
        return
    state[_FACTORED] -= 1
    count = state[_FACTORED]
    for k in range(count + 1):
        row = factor[k]
        for t in range(np.uintp(max(place, k - 1)), np.uintp(count)):
            row[t] = row[t + np.uintp(1)]
    for k in range(place, count):
        above, below = factor[k], factor[k + 1]
        length = np.sqrt(above[k] * above[k] + below[k] * below[k])
        cos, sin = above[k] / length, below[k] / length
        for t in range(np.uintp(k), np.uintp(count)):
            above[t], below[t] = cos * above[t] + sin * below[t], cos * below[t] - sin * above[t]


@helper
def _back_substitute(factor: Floats, count: int, column: Floats, out: Floats) -> None:
    zero = simd.register(out)
    for k in range(count - 1, -1, -1):
        whole = count - (count - k - 1) % simd.lanes(zero)
        partial = zero
        for t in range(k + 1, whole, simd.lanes(zero)):
            entries = simd.load(factor, k * factor.shape[1] + t, zero)
            partial = simd.fma(entries, simd.load(out, t, zero), partial)
        known = simd.total(partial)
        for t in range(whole, count):
            known += factor[k, t] * out[t]
        out[k] = (column[k] - known) / factor[k, k]


@helper
def _worst_violator(variables: Variables, extremes: Floats, state: Indices) -> int:
    """The variable farthest from level in the worst group, which gets an anchor if it has none."""
    _, beta, gradient, lower, upper, split = variables
    group = int(extremes[1, 0] - extremes[1, 1] > extremes[0, 0] - extremes[0, 1])
    top, bottom = extremes[group, 0], extremes[group, 1]
    riser = faller = -1
    for t in range(split * group, len(beta) if group else split):
        riser = t if gradient[t] == top and beta[t] < upper[t] else riser
        faller = t if gradient[t] == bottom and beta[t] > lower[t] else faller
    if state[_ANCHORS + group] < 0:
        state[_ANCHORS + group] = faller
    level = gradient[state[_ANCHORS + group]]
    return riser if top - level > level - bottom else faller


@jit
def advance(
    K: Floats,
    variables: Variables,
    factor: Floats,
    basis: Indices,
    state: Indices,
    target: float,
    max_pivots: int,
) -> tuple[int, bool]:
    _, beta, gradient, lower, upper, split = variables
    size = len(beta)
    column, pull, extremes = np.empty(size), np.empty(size), np.empty((2, 3))
    movers, direction = np.empty(size + 3, np.intp), np.empty(size + 3)
    pivots, work = 0, 0.0
    while work < _WORK_PER_CALL:
        work += (state[_FACTORED] + 20) * (size + state[_FACTORED])
        refactoring = state[_FACTORED] < state[_SIZE]
        if refactoring:
            e = basis[state[_FACTORED]]
        elif not find_extremes(variables, extremes) > target:
            return pivots, True
        elif pivots >= max_pivots:
            break
        else:
            e = state[_ENTERING]
            e = e if e >= 0 else _worst_violator(variables, extremes, state)
            _release(factor, basis, state, e)  # if rounding has tilted it, it enters again
        pivot = _project(K, split, factor, basis, state, e, column)
        if refactoring:
            if pivot:
                _extend(factor, state, column, pivot)
            else:
                _release(factor, basis, state, e)
            continue
        pivots += 1

        count = state[_SIZE]
        _back_substitute(factor, count, column, direction)
        movers[count], direction[count] = e, -1.0
        for k in range(count):
            movers[k] = basis[k]
        n_movers, slope = count + 1, 0.0
        for group in range(2):
            anchor, balance = state[_ANCHORS + group], 0.0
            for k in range(count + 1):
                if (movers[k] >= split) == group:
                    balance -= direction[k]
                    slope += direction[k] * (gradient[movers[k]] - gradient[anchor])
            if anchor >= 0:
                movers[n_movers], direction[n_movers] = anchor, balance
                n_movers += 1

        sign = 1.0 if slope > 0 else -1.0
        state[_ENTERING] = -1
        if count and sign * (gradient[e] - gradient[state[_ANCHORS + (e >= split)]]) > 0:
            state[_SIZE] = state[_FACTORED] = 0  # rounding has spoilt the factor
            continue
        for t in range(size):
            pull[t] = 0.0
        for k in range(n_movers):
            direction[k] *= sign
            _add_multiple(pull, np.intp(0), size, direction[k], K, movers[k])
        curvature = 0.0
        for k in range(n_movers):
            curvature += direction[k] * pull[movers[k]]
        step, blocker, wall = abs(slope) / curvature if curvature > 0 else np.inf, np.intp(-1), 0.0
        for k in range(n_movers):
            bound = upper[movers[k]] if direction[k] > 0 else lower[movers[k]]
            if direction[k] != 0 and (bound - beta[movers[k]]) / direction[k] <= step:
                step, blocker, wall = (bound - beta[movers[k]]) / direction[k], movers[k], bound
        for k in range(n_movers):
            t = movers[k]
            beta[t] = min(max(beta[t] + step * direction[k], lower[t]), upper[t])
        for t in range(size):
            gradient[t] -= step * pull[t]

        if blocker < 0:
            if pivot:
                basis[count] = e
                state[_SIZE] += 1
                _extend(factor, state, column, pivot)
            continue
        beta[blocker] = wall
        state[_ENTERING] = e if lower[e] < beta[e] < upper[e] else -1
        group = int(blocker >= split)
        if blocker == state[_ANCHORS + group]:
            heir, most_room = np.intp(-1), -1.0
            for k in range(count):
                t = basis[k]
                room = min(upper[t] - beta[t], beta[t] - lower[t])
                if (t >= split) == group and room > most_room:
                    heir, most_room = t, room
            state[_ANCHORS + group], state[_FACTORED], state[_ENTERING] = heir, 0, -1
            blocker = heir
        _release(factor, basis, state, blocker)
    return pivots, False
