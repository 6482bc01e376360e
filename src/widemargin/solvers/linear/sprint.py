"""The rounds of `newton` in one compiled call, for so few values that Python would cost the most.

It goes straight for the last digits. What it does not plainly finish is left to `newton`.
"""

from typing import Any

import numpy as np

from widemargin.rows.loops import Store, add_row, dot
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import borrowing_helper, helper, jit
from widemargin.solvers.linear import boxed, cholesky
from widemargin.solvers.linear.newton import NARROWEST_BAND, STEPS_PER_ROUND, few_changed, tightened
from widemargin.solvers.linear.problems import POLISH, Budget, Loss, Model, Point

_FEW_COLUMNS, _ROWS_PER_COLUMN = 64, 3  # on wider rows, `coordinates` is the quicker
_MOST_ROWS, _MOST_COLUMNS, _MOST_WORK = 3000, 256, 3e6  # beyond these, BLAS is
_MOST_ROUNDS = 30
_DIRECTION, _PULL, _ROW = range(3)  # the vectors over the columns


def suits(model: Model, is_squared: bool) -> bool:
    """A squared loss takes few steps, so it bears wider rows."""
    rows, order = model.rows, len(model.ridge)
    is_narrow = order <= max(_FEW_COLUMNS, rows.n_rows / (1 if is_squared else _ROWS_PER_COLUMN))
    is_brief = rows.n_rows <= _MOST_ROWS and rows.n_rows * rows.outer_cost <= _MOST_WORK
    return is_narrow and is_brief and order <= _MOST_COLUMNS


def run(
    model: Model, rows: StoredRows, loss: Loss, start: Point, smoothing: float, budget: Budget
) -> tuple[Point, float]:
    """Also return the smoothing that was reached. The last round is for the caller to count."""
    order, edges = len(model.ridge), model.offsets.edges
    theta, gradient, state = start.theta.copy(), start.gradient.copy(), boxed.new_state(loss)
    state[boxed.BETA] = start.beta
    space = cholesky.workspace(3 + 2 * order, order)
    rounds, smoothing = _run(
        (rows.store, rows.index, rows.n_columns, edges[1] if edges else rows.n_rows),
        (loss.linear, loss.lower, loss.upper, loss.softness, loss.costs, model.ridge, model.tilt),
        (theta, gradient, state, space[:3], space[3 : 3 + order], space[3 + order :]),
        smoothing,
        int(min(_MOST_ROUNDS, budget.max_rounds - budget.rounds)),
    )
    budget.rounds += rounds - 1
    return Point(theta, state[boxed.BETA], gradient, space[_PULL, :order]), smoothing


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
def _combine(design: _Design, order: int, u: Floats, out: Floats, k: int) -> None:
    for j in range(order):
        out[k, j] = 0.0
    _add_rows(design, order, u, np.intp(0), out, k)


@borrowing_helper
def _multiply(design: _Design, order: int, V: Floats, k: int, out: Floats) -> None:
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


@jit
def _run(
    design: _Design,
    problem: tuple[Floats, ...],
    unknowns: tuple[Floats, ...],
    smoothing: float,
    most_rounds: int,
) -> tuple[int, float]:
    linear, lower, upper, softness, costs, ridge, tilt = problem
    theta, gradient, state, vectors, hessian, factor = unknowns
    n_rows, order, beta = len(linear), len(theta), state[boxed.BETA]
    shift, formed, residual = np.empty(n_rows), np.empty(n_rows), np.empty(order)
    zero: Any = np.intp(0)  # a literal would have each callee compiled again, for that constant
    pull = zero + _PULL
    direction, steps, last_error = vectors[_DIRECTION, :order], zero, np.inf
    for i in range(n_rows):
        formed[i] = np.inf
    for rounds in range(1, most_rounds + 1):
        boxed.recentre(state, beta, gradient, softness, costs, smoothing)
        _combine(design, order, beta, vectors, pull)
        is_settled, n_changed = False, zero
        for _ in range(STEPS_PER_ROUND):
            for j in range(order):
                direction[j] = residual[j] = vectors[pull, j] - tilt[j] - ridge[j] * theta[j]
            _update_hessian(design, state[boxed.CURVATURE], formed, vectors, hessian)
            cholesky.solve_in_place(hessian, ridge, factor, direction)
            slope = curvature = step = 0.0
            for j in range(order):
                slope -= residual[j] * direction[j]
                curvature += ridge[j] * direction[j] ** 2
            steps, n_changed, is_settled = steps + 1, zero, True
            if not slope < 0:
                break
            _multiply(design, order, vectors, zero, shift)
            step = boxed.line_search(state, shift, slope, curvature)
            n_changed, n_free = boxed.move(state, shift, step)
            for j in range(order):
                theta[j] += step * direction[j]
            _add_rows(design, order, state[boxed.CHANGE], zero, vectors, pull)
            is_settled = few_changed(n_changed, n_free if smoothing else zero, step)
            if is_settled:
                break

        for j in range(order):
            direction[j] = theta[j]
        _multiply(design, order, vectors, zero, shift)
        _combine(design, order, beta, vectors, pull)
        size = 0.0
        for i in range(n_rows):
            gradient[i] = linear[i] - shift[i]
            size += (abs(linear[i]) + abs(gradient[i])) / n_rows
        if boxed.compare(lower, upper, softness, beta, gradient)[2] > POLISH * size / 4:
            if is_settled:
                smoothing, steps = tightened(smoothing, steps, NARROWEST_BAND * size), zero
            continue
        error = largest = 0.0
        for j in range(order):
            error = max(error, abs(vectors[pull, j] - tilt[j] - ridge[j] * theta[j]))
            largest = max(largest, abs(theta[j]))
        if n_changed == 0 and not POLISH * largest / 2 < error < last_error / 2:
            return rounds, smoothing
        last_error = error
    return most_rounds, smoothing
