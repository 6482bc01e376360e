"""Coordinate ascent in the dual: a few cheap passes, which are all that easy, wide data needs.

An intercept that is penalised lightly or not at all would tie all coordinates together. So it is
penalised like a small column, around a centre that moves to it after each pass.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from widemargin.rows.loops import Store, add_row, dot, prefetch_row
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices, spans
from widemargin.runtime.jit import jit
from widemargin.solvers.linear.newton import Judge
from widemargin.solvers.linear.problems import Budget, Ending, Loss, Model, Point
from widemargin.solvers.linear.systems import factor_cost
from widemargin.solvers.outcome import Stop

# A pass over some places: (places, θ, β, the intercept's pliancy, the gradient beyond which a
# variable at its bound is set aside, whether it is a round's first pass, which places to keep)
# → (violation, estimated duality gap).
Sweep = Callable[
    [Indices, Floats, Floats, float, float, bool, NDArray[np.bool_]], tuple[float, float]
]

_PASSES_PER_ROUND = 8  # counted in rows visited, so passes over fewer rows are more
_MOST_SWEEPS_PER_ROUND = 200
_WORK_PER_CALL = 5e7
# Slow progress is borne for as long as this many Cholesky factors take, up to this many passes.
_SLOW_FACTORS, _MOST_SLOW_PASSES = 5, 300
_REACH = 0.3  # of the last pass's violation
_INTERCEPT_SHARE = 0.03  # of a typical row's squared norm
_NEWTON_PASSES = 25  # Newton starts at once where its first step costs no more passes than this
_WORTHWHILE_PROGRESS = 0.5  # of the gap, in a round


def suits(rows: StoredRows, n_outputs: int = 1) -> bool:
    return sum(_newton_step_in_passes(rows, n_outputs)) > _NEWTON_PASSES


def _newton_step_in_passes(rows: StoredRows, n_outputs: int) -> tuple[float, float]:
    """The cost of forming its matrix, which falls in later steps, and of factoring it."""
    one_pass = rows.n_rows * rows.row_cost * n_outputs
    return rows.outer_cost / rows.row_cost, factor_cost(rows.n_columns * n_outputs) / one_pass


def ascend(
    model: Model,
    rows: StoredRows,
    point: Point,
    sweep: Sweep,
    point_at: Callable[[Floats, Floats], Point],
    judge: Judge,
    budget: Budget,
) -> Ending:
    """Go on for as long as the gap falls quickly. `Stop.PRECISION` hands over to Newton."""
    n_rows, width, offsets = rows.n_rows, model.width, model.offsets
    typical = float(np.median(rows.squared_norms())) or 1.0
    scaling = min(offsets.scaling, math.sqrt(_INTERCEPT_SHARE * typical))
    pliancy = scaling**2 if offsets.edges else 0.0
    memory = 1 - pliancy * offsets.ridge
    shuffler = np.random.default_rng(0)
    beta, theta = point.beta.copy(), np.atleast_2d(point.pull.copy())
    theta[:, width:] = 0
    last_gap, aim, reach = math.inf, 0.0, math.inf
    call_rows = _WORK_PER_CALL / rows.row_cost / len(theta)
    patience = min(_SLOW_FACTORS * _newton_step_in_passes(rows, len(theta))[1], _MOST_SLOW_PASSES)
    while True:
        active, visited = np.arange(n_rows), 0
        for _ in range(_MOST_SWEEPS_PER_ROUND):
            shuffler.shuffle(active)
            keep, violation, gap = np.empty(len(active), np.bool_), 0.0, 0.0
            for span in spans(len(active), call_rows):
                rows.team.check()
                own_violation, own_gap = sweep(
                    active[span], theta, beta, pliancy, reach, not visited, keep[span]
                )
                violation, gap = max(violation, own_violation), gap + own_gap
            if memory > 1e-12:
                for column, group in enumerate(offsets.groups, start=width):
                    lack = beta[..., group].sum(axis=-1) - model.tilt[column]
                    theta[:, column] = memory * theta[:, column] + pliancy * lack
            visited += len(active)
            active, reach = active[keep], _REACH * violation
            enough = aim or budget.tol * np.vdot(theta, theta) / 2
            if visited >= _PASSES_PER_ROUND * n_rows or gap <= enough:
                break
            if budget.monitor.out_of_time():
                break
        point = point_at(theta.reshape(point.theta.shape).copy(), beta.copy())
        verdict = judge(point)
        stop = budget.spend(verdict.excess * budget.tol)
        if verdict.excess <= 1 or stop:
            return Ending.at(point, verdict, stop)
        certificate = verdict.certificate
        true_gap = certificate.primal - certificate.dual
        is_quick = true_gap < _WORTHWHILE_PROGRESS * last_gap and certificate.duality_gap < 0.9
        patience -= _PASSES_PER_ROUND
        if patience < 0 and not is_quick:
            return Ending(point, verdict, Stop.PRECISION)
        last_gap, aim = true_gap, min(gap, true_gap) / verdict.excess / 2


def boxed_sweep(rows: StoredRows, model: Model, loss: Loss) -> Sweep:
    split = model.offsets.edges[1] if model.offsets.edges else rows.n_rows
    fixed = rows.store, rows.index, rows.squared_norms(), rows.n_columns, split
    return lambda *changing: _sweep(
        *fixed, loss.linear, loss.lower, loss.upper, loss.softness, *changing
    )


@jit
def _sweep(
    store: Store,
    index: Indices,
    squared_norms: Floats,
    width: int,
    split: int,
    linear: Floats,
    lower: Floats,
    upper: Floats,
    softness: Floats,
    places: Indices,
    theta: Floats,
    beta: Floats,
    pliancy: float,
    reach: float,
    is_fresh: bool,
    keep: NDArray[np.bool_],
) -> tuple[float, float]:
    violation = gap = 0.0
    first = np.intp(0)
    for t in range(len(places)):
        i = places[t]
        prefetch_row(store, index[places[min(t + 1, len(places) - 1)]])
        offset = width + (i >= split)
        slope = linear[i] - softness[i] * beta[i] - dot(store, index[i], theta, first)
        if pliancy:
            slope -= theta[0, offset]
        wall = upper[i] if slope > 0 else lower[i]
        keep[t] = wall != beta[i] or abs(slope) <= reach
        if wall == beta[i] or slope == 0:
            continue
        violation = max(violation, abs(slope))
        gap += min((wall - beta[i]) * slope, slope * slope / (2 * softness[i]))
        moved = beta[i] + slope / (squared_norms[i] + pliancy + softness[i])
        moved = min(max(moved, lower[i]), upper[i])
        add_row(store, index[i], moved - beta[i], theta, first)
        if pliancy:
            theta[0, offset] += pliancy * (moved - beta[i])
        beta[i] = moved
    return violation, gap
