"""The operations of `newton`, compiled, for so few values that Python would cost the most.

What they do not plainly finish is left to `newton`.
"""

import math
from typing import Any

import numpy as np

from widemargin.rows.loops import Store, add_row, dot
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import borrowing_helper, helper, inlined_jit, jit
from widemargin.solvers.linear import boxed, cholesky
from widemargin.solvers.linear.problems import POLISH, Budget, Loss, Model, Point
from widemargin.solvers.linear.schedule import Review, Step, rounds_by, settle_by

_FEW_COLUMNS, _ROWS_PER_COLUMN = 64, 3  # on wider rows, `coordinates` is the quicker
_MOST_ROWS, _MOST_COLUMNS, _MOST_WORK = 10_000, 256, 1e7  # beyond these, BLAS is
_MOST_ROUNDS = 30
_RESIDUAL_SHARE = 1e-8  # of the gap; a loose intercept's part of the residual counts for more
_DIRECTION, _PULL, _ROW, _THETA, _RESIDUAL = range(5)  # the vectors over the columns
_GRADIENT, _SHIFT, _FORMED = range(3)  # and those over the rows
_ROUNDS, _ROUNDS_ALLOWED, _TOL = range(3)  # the tally


def suits(model: Model, is_squared: bool) -> bool:
    """A squared loss takes few steps, so it bears wider rows."""
    rows, order = model.rows, len(model.ridge)
    is_narrow = order <= max(_FEW_COLUMNS, rows.n_rows / (1 if is_squared else _ROWS_PER_COLUMN))
    is_brief = rows.n_rows <= _MOST_ROWS and rows.n_rows * rows.outer_cost <= _MOST_WORK
    return is_narrow and is_brief and order <= _MOST_COLUMNS


def run(
    model: Model,
    rows: StoredRows,
    loss: Loss,
    start: Point,
    smoothing: float,
    tol: float,
    budget: Budget,
) -> tuple[Point, float]:
    """To this relative gap or, if it is 0, to the last digits. Also return the last smoothing.

    The last round is for the caller to count.
    """
    order, edges = len(model.ridge), model.offsets.edges
    state, by_row = boxed.new_state(loss), np.full((3, rows.n_rows), math.inf)
    space = cholesky.workspace(5 + 2 * order, order)
    theta, beta, gradient = space[_THETA, :order], state[boxed.BETA], by_row[_GRADIENT]
    theta[:], beta[:], gradient[:] = start.theta, start.beta, start.gradient
    allowed = min(_MOST_ROUNDS, budget.max_rounds - budget.rounds)
    tally = np.array([0.0, allowed, tol])
    smoothing = _run(
        (rows.store, rows.index, rows.n_columns, edges[1] if edges else rows.n_rows),
        (loss.linear, loss.lower, loss.upper, loss.softness, loss.costs, model.ridge, model.tilt),
        (state, by_row, space[:5], space[5 : 5 + order], space[5 + order :]),
        tally,
        smoothing,
    )
    budget.rounds += int(tally[_ROUNDS]) - 1
    return Point(theta, beta, gradient, space[_PULL, :order]), smoothing


# The rows, their width, and the first row of the second intercept.
_Design = tuple[Store, Indices, int, int]


@borrowing_helper
def _add_rows(design: _Design, order: int, u: Floats, first: Any, out: Floats, k: Any) -> None:
    """out[k] += the rows from `first` on, each with its intercept's 1, weighted by u."""
    store, index, width, split = design
    for t in range(len(u)):
        if u[t]:
            add_row(store, index[first + t], u[t], out, k)
            if order > width:
                out[k, width + (first + t >= split)] += u[t]


@borrowing_helper
def _combine(design: _Design, order: int, u: Floats, out: Floats, k: Any) -> None:
    for j in range(order):
        out[k, j] = 0.0
    _add_rows(design, order, u, np.intp(0), out, k)


@borrowing_helper
def _multiply(design: _Design, order: int, V: Floats, k: Any, out: Floats) -> None:
    store, index, width, split = design
    for i in range(len(out)):
        offset = V[k, width + (i >= split)] if order > width else 0.0
        out[i] = dot(store, index[i], V, k) + offset


@helper
def _update_hessian(
    design: _Design, weights: Floats, formed: Floats, vectors: Floats, hessian: Floats
) -> None:
    """From the one for the weights `formed`, or from nothing if that is about as quick."""
    order, balance, one, row = len(hessian), 0, np.empty(1), np.intp(_ROW)
    for i in range(len(weights)):
        balance += 2 * (weights[i] != formed[i]) - (weights[i] != 0)
    if balance >= 0:
        for i in range(len(weights)):
            formed[i] = 0.0
        for j in range(order):
            for k in range(j + 1):
                hessian[j, k] = 0.0
    one[0] = 1.0
    for i in range(len(weights)):
        if weights[i] != formed[i]:
            for j in range(order):
                vectors[row, j] = 0.0
            _add_rows(design, order, one, i, vectors, row)
            cholesky.add_outer_product(hessian, order, weights[i] - formed[i], vectors, row)
            formed[i] = weights[i]


@borrowing_helper
def _residual(ridge: Floats, tilt: Floats, vectors: Floats) -> float:
    """Bring it up to date, and return its norm."""
    total = 0.0
    for j in range(len(ridge)):
        vectors[_RESIDUAL, j] = ridge[j] * vectors[_THETA, j] + tilt[j] - vectors[_PULL, j]
        total += vectors[_RESIDUAL, j] ** 2
    return math.sqrt(total)


# Literal indices would have each callee compiled again, for that constant.


@inlined_jit
def _restart(search: Any, smoothing: float) -> float:
    design, (_, _, _, softness, costs, ridge, tilt), (state, by_row, vectors, _, _), _ = search
    boxed.recentre(state, state[boxed.BETA], by_row[_GRADIENT], softness, costs, smoothing)
    _combine(design, len(ridge), state[boxed.BETA], vectors, np.intp(_PULL))
    return _residual(ridge, tilt, vectors)


@inlined_jit
def _step(search: Any) -> Step:
    design, (_, _, _, _, _, ridge, tilt), (state, by_row, vectors, hessian, factor), _ = search
    order, shift = len(ridge), by_row[_SHIFT]
    direction = vectors[_DIRECTION, :order]
    for j in range(order):
        direction[j] = -vectors[_RESIDUAL, j]
    _update_hessian(design, state[boxed.CURVATURE], by_row[_FORMED], vectors, hessian)
    cholesky.solve_in_place(hessian, ridge, factor, direction)
    slope = curvature = 0.0
    for j in range(order):
        slope += vectors[_RESIDUAL, j] * direction[j]
        curvature += ridge[j] * direction[j] ** 2
    if not slope < 0:
        return Step(0.0, 0, 0, math.nan)
    _multiply(design, order, vectors, np.intp(_DIRECTION), shift)
    length = boxed.line_search(state, shift, slope, curvature)
    n_changed, n_loose = boxed.move(state, shift, length, order)
    for j in range(order):
        vectors[_THETA, j] += length * direction[j]
    _add_rows(design, order, state[boxed.CHANGE], np.intp(0), vectors, np.intp(_PULL))
    return Step(length, n_changed, n_loose, _residual(ridge, tilt, vectors))


@inlined_jit
def _review(search: Any) -> Review:
    """Stricter than the judge, who has the last word."""
    design, (linear, lower, upper, softness, _, ridge, tilt), unknowns, tally = search
    state, by_row, vectors, _, _ = unknowns
    beta, gradient = state[boxed.BETA], by_row[_GRADIENT]
    _multiply(design, len(ridge), vectors, np.intp(_THETA), gradient)
    _combine(design, len(ridge), beta, vectors, np.intp(_PULL))
    size, largest = 1e-100, 1e-100
    for i in range(len(linear)):
        gradient[i] = linear[i] - gradient[i]
        size += (abs(linear[i]) + abs(gradient[i])) / len(linear)
    primal, gap, violation = boxed.compare(lower, upper, softness, beta, gradient)
    for j in range(len(ridge)):
        largest = max(largest, abs(vectors[_THETA, j]))
        primal += vectors[_THETA, j] * (ridge[j] * vectors[_THETA, j] / 2 + tilt[j])
    residual = _residual(ridge, tilt, vectors)
    loss_excess, residual_excess = 4 * violation / (POLISH * size), residual / (POLISH * largest)
    if tally[_TOL]:
        allowed = tally[_TOL] * abs(primal)
        loss_excess = min(loss_excess, 2 * gap / allowed)
        residual_excess = min(residual_excess, residual / math.sqrt(_RESIDUAL_SHARE * allowed))
    tally[_ROUNDS] += 1
    is_over = max(loss_excess, residual_excess) <= 1 or tally[_ROUNDS] >= tally[_ROUNDS_ALLOWED]
    return Review(is_over, True, loss_excess, residual_excess, size, residual)


_rounds = inlined_jit(rounds_by(_restart, inlined_jit(settle_by(_step)), _review, POLISH))


@jit
def _run(design: _Design, problem: Any, unknowns: Any, tally: Floats, smoothing: float) -> float:
    return _rounds((design, problem, unknowns, tally), smoothing)
