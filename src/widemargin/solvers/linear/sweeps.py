"""The compiled passes of `coordinates`, and the steps that they take for a loss with boxes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin.rows.loops import add_row, dot, prefetch_row
from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import borrowing_helper, helper, jit
from widemargin.solvers.linear import cholesky

# The tally carries a round from one call to the next. Those before `SWEEPS` start each round at 0.
AT, VISITED, VIOLATION, GAP, ROUND_SWEEPS, SWEEPS, SLOW_SWEEPS, N_ACTIVE, REACH, CREDIT = range(10)

_MOST_SWEEPS_PER_ROUND = 200
_REACH = 0.3  # of the last pass's violation
# Steps overshoot by up to this share, which pays more the more passes a problem turns out to need.
_MOST_BOOST, _HALF_BOOSTED = 0.6, 15
_SLOW = 0.6  # a pass that leaves more of the violation than this
_WORK_PER_CALL = 1e8
_MOST_FREE = 1000  # in a leap
_FORESIGHT = 3
_LEAP_PLIANCY = 1e5  # times that of the passes; the intercept's error shrinks about as much
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)  # Knuth's


@borrowing_helper
def shuffle(places: Indices, count: int, seed: float) -> None:
    state, half = np.uint64(seed) * _INCREMENT, np.uint64(32)
    for t in range(1, count):
        state = state * _MULTIPLIER + _INCREMENT
        other = ((state >> half) * np.uint64(t + 1)) >> half
        places[t], places[other] = places[other], places[t]


@borrowing_helper
def _squared_norm(theta: Floats) -> float:
    sums = simd.register(theta)
    for at in range(0, theta.size, simd.lanes(sums)):
        entries = simd.load_first(theta, at, theta.size - at, sums)
        sums = simd.fma(entries, entries, sums)
    return simd.total(sums)


def passes_by(sweep: Callable[..., Any], leap: Callable[..., Any]) -> Callable[..., bool]:
    """A function that goes on with a round for a bounded time, and says whether it has ended.

    `sweep` visits some places, notes which to keep, and returns their violation and duality gap.
    `leap` may spend the work that the passes have done on a longer step.
    `centres` holds the intercepts as they were before the pass, and then what β adds to them.
    """

    @helper
    def passes(fixed: Any, changing: Any, terms: tuple[float, ...]) -> bool:
        places, keep, theta, beta, centres, tally = changing
        pliancy, memory, visit_cost, most_visits, enough, tol, level = terms
        visits_left, width = int(_WORK_PER_CALL / visit_cost) + 1, theta.shape[1] - centres.shape[2]
        while True:
            at, count = int(tally[AT]), int(tally[N_ACTIVE])
            if at == 0:
                shuffle(places, count, tally[SWEEPS])
                tally[VIOLATION] = tally[GAP] = 0.0
            stop = min(count, at + visits_left)
            boost = 1 + _MOST_BOOST * tally[SLOW_SWEEPS] / (tally[SLOW_SWEEPS] + _HALF_BOOSTED)
            manner = pliancy, tally[REACH], boost, tally[VISITED] == 0
            violation, gap = sweep(fixed, places[at:stop], theta, beta, manner, keep[at:stop])
            tally[VIOLATION] = violation = max(tally[VIOLATION], violation)
            tally[GAP] = gap = tally[GAP] + gap
            visits_left -= stop - at
            tally[AT] = stop if stop < count else 0
            if stop < count:
                return False

            for k in range(len(theta)):
                for g in range(centres.shape[2]):
                    centres[1, k, g] += theta[k, width + g] - centres[0, k, g]
                    theta[k, width + g] = memory * theta[k, width + g] + centres[1, k, g]
                    centres[0, k, g] = theta[k, width + g]
            n_kept = np.intp(0)
            for t in range(count):
                places[n_kept] = places[t]
                n_kept += keep[t]
            is_slow = _REACH * violation > _SLOW * tally[REACH]
            tally[SLOW_SWEEPS] += is_slow
            tally[N_ACTIVE], tally[REACH] = n_kept, _REACH * violation
            tally[VISITED] += count
            tally[SWEEPS] += 1
            tally[ROUND_SWEEPS] += 1
            if tally[VISITED] >= most_visits or tally[ROUND_SWEEPS] >= _MOST_SWEEPS_PER_ROUND:
                return True
            if violation <= level or gap <= (tol * _squared_norm(theta) / 2 if tol else enough):
                return True
            # On a slow way to the last digits, a leap saves many more passes than have been made.
            tally[CREDIT] += count * visit_cost * (_FORESIGHT if is_slow and level else 1)
            leap(fixed, places[:n_kept], changing, terms)

    return passes


@borrowing_helper
def _sweep(
    fixed: Any,
    places: Indices,
    theta: Floats,
    beta: Floats,
    manner: tuple[float, float, float, bool],
    keep: NDArray[np.bool_],
) -> tuple[float, float]:
    store, index, squared_norms, width, split, half, linear, lower, upper, softness = fixed
    pliancy, reach, boost, _ = manner
    violation = gap = 0.0
    first, last = np.intp(0), len(places) - 1
    for t in range(len(places)):
        i = places[t]
        # Each load waits for the one before: the place's numbers, its row's start, and the row.
        later = places[min(t + 6, last)]
        simd.prefetch(index, later)
        simd.prefetch(linear, later)
        simd.prefetch(softness, later)
        simd.prefetch(lower, later)
        simd.prefetch(upper, later)
        simd.prefetch(beta, later)
        simd.prefetch(squared_norms, later)
        simd.prefetch(store.starts, index[places[min(t + 4, last)]])
        prefetch_row(store, index[places[min(t + 2, last)]])
        offset = width + (i >= split)
        value = dot(store, index[i], theta, first) + (theta[0, offset] if pliancy else 0.0)
        if half:  # of a row's two variables, the one that is in use or else the nearer to it
            is_above = (2 * value > linear[i] + linear[i + half]) & (beta[0, i] == 0)
            i += half * (is_above | (beta[0, i + half] != 0))
        slope = linear[i] - softness[i] * beta[0, i] - value
        wall = upper[i] if slope > 0 else lower[i]
        keep[t] = wall != beta[0, i] or abs(slope) <= reach
        if wall == beta[0, i] or slope == 0:
            continue
        violation = max(violation, abs(slope))
        gap += min((wall - beta[0, i]) * slope, slope * slope / (2 * softness[i]))
        moved = beta[0, i] + slope * (boost / (squared_norms[i] + pliancy + softness[i]))
        moved = min(max(moved, lower[i]), upper[i])
        add_row(store, index[i], moved - beta[0, i], theta, first)
        if pliancy:
            theta[0, offset] += pliancy * (moved - beta[0, i])
        beta[0, i] = moved
    return violation, gap


@helper
def _leap(fixed: Any, places: Indices, changing: Any, terms: tuple[float, ...]) -> None:
    """Newton's step for the free variables, which ends the passes' slow approach to the optimum."""
    store, index, _, width, split, half, linear, lower, upper, softness = fixed
    _, _, theta, beta, centres, tally = changing
    pliancy, memory, visit_cost = terms[0], terms[1], terms[2]
    free, count = np.empty(_MOST_FREE + 1, np.intp), 0
    for place in places:
        free[count] = i = place + half * (beta[0, place + half] != 0)
        count += (lower[i] < beta[0, i]) & (beta[0, i] < upper[i])
        if count > _MOST_FREE:
            return
    if count == 0 or tally[CREDIT] < count**2 * (visit_cost / 6 + count / 20) + width:
        return

    # The intercepts are as free to move as their penalty allows, up to a limit.
    looser = min(1 / max(1 - memory, 1e-300), _LEAP_PLIANCY)
    for g in range(centres.shape[2]):
        centres[0, 0, g] += looser * (centres[1, 0, g] - (1 - memory) * centres[0, 0, g])
    first: Any = np.intp(0)
    space, row = cholesky.workspace(2 * count, count), cholesky.workspace(first + 1, width)
    lows, highs, slopes, step = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    diagonal = np.empty(count)
    for a in range(count):
        i = free[a]
        add_row(store, index[i], 1.0, row, first)
        for b in range(a + 1):
            is_alike = (i >= split) == (free[b] >= split)
            space[a, b] = dot(store, index[free[b]], row, first) + looser * pliancy * is_alike
        add_row(store, index[i], -1.0, row, first)
        lows[a], highs[a], diagonal[a] = lower[i] - beta[0, i], upper[i] - beta[0, i], softness[i]
        offset = centres[0, 0, int(i >= split)] if pliancy else 0.0
        step[a] = linear[i] - softness[i] * beta[0, i] - dot(store, index[i], theta, first) - offset
        slopes[a] = step[a]
    cholesky.solve_in_place(space, diagonal, space[count:], step)
    is_whole = cholesky.bend_at_walls(space[count:], lows, highs, step)
    tally[CREDIT] = gain = 0.0
    for a in range(count):
        pull = cholesky.row_times(space, a, step) + (space[a, a] + diagonal[a]) * step[a] / 2
        gain += step[a] * (slopes[a] - pull)
    if not gain > 0:  # among far more variables than columns, rounding can take over the path
        count, is_whole = 0, False

    for a in range(count):
        i = free[a]
        moved = min(max(beta[0, i] + step[a], lower[i]), upper[i])
        moved = lower[i] if step[a] == lows[a] else upper[i] if step[a] == highs[a] else moved
        change, beta[0, i] = moved - beta[0, i], moved
        add_row(store, index[i], change, theta, first)
        if pliancy:
            centres[0, 0, int(i >= split)] += looser * pliancy * change
            centres[1, 0, int(i >= split)] += pliancy * change
    # Short of the step's end, β's sums would fling the intercepts far off.
    for g in range(centres.shape[2]):
        theta[0, width + g] = centres[0, 0, g] if is_whole else theta[0, width + g]
        centres[0, 0, g] = theta[0, width + g]


_passes = passes_by(_sweep, _leap)


@jit
def boxed_passes(fixed: Any, changing: Any, terms: tuple[float, ...]) -> bool:
    return _passes(fixed, changing, terms)
