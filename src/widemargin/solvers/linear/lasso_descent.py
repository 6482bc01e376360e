"""Coordinate descent on the weights under the L1 penalty, with Newton steps on those not at 0.

`outputs` holds each row's gradient g and the β that it implies.
"""

from typing import Any

import numpy as np

from widemargin.rows.loops import Store, add_row, dot
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices, read_only
from widemargin.runtime.jit import borrowing_helper, helper, jit
from widemargin.solvers.linear import cholesky
from widemargin.solvers.linear.problems import Loss, Point
from widemargin.solvers.linear.sweeps import shuffle

_GRADIENT, _BETA, _SHIFT = range(3)  # the rows of `outputs`
_SWEEPS, _CREDIT, _DAMPING, _MARKUP = range(4)  # the tally, which lasts from one call to the next

_ENTRY_COST, _VISIT_COST = 20, 100  # in dense values
_IDLE_PULL = 0.8  # of its price; with less, a weight at 0 rests until the next call
_REFRESH = 0.03  # of the violation over all columns; once below it, all are visited again
_STAGE, _STAGE_LEVEL = 3.0, 0.5  # what divides the markup, and at what violation relative to it
_MOST_HALVINGS = 8
_PASSES_PER_ROUND, _LEAST_ROUND, _MOST_ROUND = 10, 2e7, 1e9  # the last two in dense values
_MOST_FREE, _DEAREST_LEAP = 2000, 2.5e9  # weights and dense values; Ctrl-C waits for a leap
_FIRST_DAMPING = 1e-3
_LEAST_MARKUP = 8  # a smaller one costs more stages than it saves


class Descent:
    def __init__(self, rows: StoredRows, loss: Loss, prices: Floats, pull: Floats) -> None:
        """`prices` are those of each |θⱼ|, and `pull` is that on θ = 0."""
        design, self._team = (rows.store, rows.index, rows.n_columns), rows.team
        values, starts, places = _transposed(*design, len(prices) > rows.n_columns)
        columns = Store(read_only(values), read_only(starts), read_only(places), 0)
        boxes = loss.lower, loss.upper, loss.softness, 1 / loss.softness
        self._fixed = design, columns, boxes, prices
        work = _PASSES_PER_ROUND * _ENTRY_COST * len(values)
        self._work = float(min(max(work, _LEAST_ROUND), _MOST_ROUND))
        # At this price, only half as many weights want to move as there are rows.
        rank = len(pull) - rows.n_rows // 2 - 1
        markup = np.partition(np.abs(pull), rank)[rank] if rank > 0 else 1.0
        self._tally = np.array([0, 0, _FIRST_DAMPING, markup if markup > _LEAST_MARKUP else 1.0])

    @property
    def markup(self) -> float:
        return float(self._tally[_MARKUP])

    def round(self, point: Point, level: float) -> Floats:
        """θ after a bounded stretch of work, or once no slope is steeper than `level`."""
        self._team.check()
        theta, outputs = point.theta.copy(), np.array([point.gradient, point.beta, point.beta])
        _descend(*self._fixed, theta, outputs, self._tally, level, self._work)
        return theta


@jit
def _transposed(store: Store, index: Indices, n_columns: int, has_ones: bool) -> Any:
    """The values, starts and rows of the sparse columns, with one of ones last if it is wanted."""
    values, starts, columns, width = store
    ends, entries, rows = np.empty(n_columns + 3, np.intp), np.empty(0), np.empty(0, np.uint32)
    for j in range(len(ends)):
        ends[j] = 0
    for is_writing in range(2):
        for i in range(len(index)):
            first = index[i] * width if width else starts[index[i]]
            stop = first + width if width else starts[index[i] + 1]
            for at in range(first, stop + has_ones):
                j = n_columns if at == stop else at - first if width else int(columns[at])
                if is_writing:
                    entries[ends[j + 1]], rows[ends[j + 1]] = 1.0 if at == stop else values[at], i
                ends[j + 2 - is_writing] += 1
        if not is_writing:
            for j in range(1, len(ends)):
                ends[j] += ends[j - 1]
            entries, rows = np.empty(ends[-1]), np.empty(ends[-1], np.uint32)
    return entries, ends[: n_columns + has_ones + 1], rows


@borrowing_helper
def _moved(loss: Any, outputs: Floats, i: Any, fall: float) -> tuple[float, float]:
    """A row's β if its gradient falls so far, and the change in its loss, to full precision."""
    lower, upper, softness, gains = loss
    g, before = outputs[_GRADIENT, i], outputs[_BETA, i]
    after = min(max((g - fall) * gains[i], lower[i]), upper[i])
    return after, (after - before) * (g - softness[i] * (after + before) / 2) - after * fall


@borrowing_helper
def _step(
    columns: Store, loss: Any, outputs: Floats, j: int, w: float, price: float, pull: float
) -> float:
    """Move one weight by Newton's step, halved until it gains. Return the weight."""
    values, starts, rows, _ = columns
    first, stop, gains = np.uintp(starts[j]), np.uintp(starts[j + 1]), loss[3]
    curvature = most = 0.0
    for at in range(first, stop):
        own = gains[rows[at]] * values[at] ** 2
        curvature += own * (outputs[_BETA, rows[at]] != 0)
        most += own
    curvature, now, change = max(curvature, most / 2**_MOST_HALVINGS), w, 0.0
    while True:
        drive = w * curvature + pull
        goal = (drive - min(max(drive, -price), price)) / curvature if most else 0.0
        for at in range(first, stop):
            i, fall = rows[at], (goal - now) * values[at]
            outputs[_BETA, i], own = _moved(loss, outputs, i, fall)
            outputs[_GRADIENT, i] -= fall
            change += own
        if change + price * (abs(goal) - abs(w)) <= 0 or not curvature < most:
            return goal
        curvature, now = 2 * curvature, goal


@helper
def _hessian(
    store: Store,
    index: Indices,
    gains: Floats,
    outputs: Floats,
    free: Indices,
    places: Indices,
    matrix: Floats,
) -> None:
    """Over the ascending columns `free`, whose `places` among them are −1 for the others."""
    values, starts, columns, width = store
    count, one = len(free), np.intp(1)
    row, at_of = cholesky.workspace(one, count), np.empty(count, np.uintp)
    has_ones = places[-1] >= 0
    for i in range(len(index)):
        if outputs[_BETA, i] == 0:
            continue
        if width:
            for a in range(count):
                row[0, a] = values[index[i] * width + free[a]] if free[a] < width else 1.0
            cholesky.add_outer_product(matrix, count, gains[i], row, one - 1)
            continue
        n_entries = 0
        for at in range(starts[index[i]], starts[index[i] + 1]):
            if places[columns[at]] >= 0:
                row[0, n_entries], at_of[n_entries] = values[at], places[columns[at]]
                n_entries += 1
        if has_ones:
            row[0, n_entries], at_of[n_entries] = 1.0, count - 1
        for a in range(np.uintp(n_entries + has_ones)):
            for b in range(a + np.uintp(1)):
                matrix[at_of[a], at_of[b]] += gains[i] * row[0, a] * row[0, b]


@helper
def _leap(
    design: Any,
    columns: Store,
    loss: Any,
    prices: Floats,
    theta: Floats,
    outputs: Floats,
    damping: float,
) -> float:
    """Take a share of Newton's step, in which weights stop at 0. Return the share."""
    store, index, width = design
    free, places, count = np.empty(len(theta), np.intp), np.empty(width + 1, np.intp), 0
    for j in range(width + 1):
        is_free = j < len(theta) and theta[j] != 0
        places[j] = count if is_free else -1
        if is_free:
            free[count] = j
            count += 1
    space, step, diagonal = cholesky.workspace(2 * count, count), np.empty(count), np.empty(count)
    _hessian(store, index, loss[3], outputs, free[:count], places, space[:count])
    for a in range(count):
        j, diagonal[a] = free[a], damping * space[a, a]
        step[a] = dot(columns, j, outputs, np.intp(_BETA)) - np.copysign(prices[j], theta[j])
    cholesky.solve_in_place(space[:count], diagonal, space[count:], step)
    lows, highs = diagonal, np.empty(count)
    for a in range(count):
        w = theta[free[a]] if prices[free[a]] else 0.0
        lows[a], highs[a] = -w if w > 0 else -np.inf, -w if w < 0 else np.inf
    cholesky.bend_at_walls(space[count:], lows, highs, step)
    share = 1.0
    for _ in range(_MOST_HALVINGS):
        change = 0.0
        for i in range(len(index)):
            outputs[_SHIFT, i] = 0.0
        for a in range(count):
            j = free[a]
            add_row(columns, j, share * step[a], outputs, np.intp(_SHIFT))
            change += prices[j] * (abs(theta[j] + share * step[a]) - abs(theta[j]))
        for i in range(len(index)):
            change += _moved(loss, outputs, i, outputs[_SHIFT, i])[1]
        if change <= 0:
            for a in range(count):
                theta[free[a]] += share * step[a]
            for i in range(len(index)):
                outputs[_BETA, i] = _moved(loss, outputs, i, outputs[_SHIFT, i])[0]
                outputs[_GRADIENT, i] -= outputs[_SHIFT, i]
            return share
        share /= 2
    return 0.0


@borrowing_helper
def _adapted(damping: float, share: float) -> float:
    """The next leap's damping, relative to its diagonal, after this share of the last was taken."""
    return damping / 30 if share == 1 else min(max(damping, 1e-9) * (3 if share > 0.2 else 10), 1.0)


@jit
def _descend(
    design: Any,
    columns: Store,
    loss: Any,
    true_prices: Floats,
    theta: Floats,
    outputs: Floats,
    tally: Floats,
    level: float,
    most_work: float,
) -> None:
    """The prices start marked up and fall in stages, which keeps the weights few all the way."""
    places, starts, count, work = np.empty(len(theta), np.intp), columns.starts, 0, 0.0
    n_rows, prices, is_fresh, enough = outputs.shape[1], np.empty(len(theta)), True, np.inf
    while work < most_work:
        if is_fresh:
            count = len(theta)
            for j in range(count):
                places[j], prices[j] = j, tally[_MARKUP] * true_prices[j]
        shuffle(places, count, tally[_SWEEPS])
        n_kept = n_free = 0
        violation = own_work = entries = 0.0
        for t in range(count):
            j = places[t]
            pull, size = dot(columns, j, outputs, np.intp(_BETA)), starts[j + 1] - starts[j]
            own_work += _VISIT_COST + _ENTRY_COST / 4 * size
            slope = (
                abs(pull - np.copysign(prices[j], theta[j])) if theta[j] else abs(pull) - prices[j]
            )
            if slope > level / 4:
                theta[j] = _step(columns, loss, outputs, j, theta[j], prices[j], pull)
                violation, own_work = max(violation, slope), own_work + _ENTRY_COST * size
            places[n_kept] = j
            n_kept += theta[j] != 0 or abs(pull) > _IDLE_PULL * prices[j]
            n_free, entries = n_free + (theta[j] != 0), entries + size * (theta[j] != 0)
        goal = level if tally[_MARKUP] == 1 else _STAGE_LEVEL * tally[_MARKUP]
        if is_fresh and not violation > goal:
            if tally[_MARKUP] == 1:
                return
            tally[_MARKUP] = max(tally[_MARKUP] / _STAGE, 1.0)
        enough = max(goal, _REFRESH * violation) if is_fresh else enough
        count, work, is_fresh = n_kept, work + own_work, violation <= enough
        tally[_SWEEPS] += 1
        tally[_CREDIT] += own_work
        cost = (
            n_free**3 / 12 + entries**2 / n_rows / 2 + _ENTRY_COST * (entries + n_rows + len(theta))
        )
        may_leap = 0 < n_free <= _MOST_FREE and cost <= _DEAREST_LEAP
        if may_leap and tally[_CREDIT] > cost / 2 and violation > level:
            share = _leap(design, columns, loss, prices, theta, outputs, tally[_DAMPING])
            tally[_CREDIT], tally[_DAMPING], work = (
                0.0,
                _adapted(tally[_DAMPING], share),
                work + cost,
            )
