"""Coordinate ascent in the dual: a few cheap passes, which are all that easy, wide data needs.

An intercept that is penalised lightly or not at all would tie all coordinates together. So it is
penalised like a small column, around a centre that moves to it after each pass.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear import sweeps
from widemargin.solvers.linear.problems import (
    POLISH,
    Budget,
    Ending,
    Judge,
    Loss,
    Model,
    Point,
    is_small,
)
from widemargin.solvers.linear.systems import factor_cost
from widemargin.solvers.outcome import Stop


class Passes(NamedTuple):
    run: Callable[[Any, tuple[float, ...]], bool]  # from `sweeps.passes_by`, given its problem
    inertias: Floats  # of the rows to visit: what their loss adds to ‖x‖² in resisting a step
    is_tall_and_squared: bool = False


_PASSES_PER_ROUND = 8  # counted in rows visited, so passes over fewer rows are more
_VISIT_COST = 100  # besides the row's values
_LEAST_ROUND = 1e7  # in dense values; with less, the check of the gap would cost as much
# Slow progress is borne for as long as this many Cholesky factors take, up to this many passes.
_SLOW_FACTORS, _MOST_SLOW_PASSES = 5, 300
_LEAST_NEWTON = 3e7  # Python's share of its steps
_STIFFEST = 1e8  # cost × ‖x‖², beyond which passes crawl
_SOFT = 1 / 60  # the stiffness that passes bear, for each unknown and relative to the band
_SOFT_IF_SQUARED, _CHEAP_ORDER = 1 / 200, 128
_INTERCEPT_SHARE = 0.03  # of a typical row's squared norm and inertia
_NEWTON_PASSES = 25  # Newton starts at once where its first step costs no more passes than this
# With nearly all rows free, a squared loss is a linear system, which suits conjugate gradients.
_NEARLY_ALL, _SLOW_START = 0.9, 0.1
_WORTHWHILE_PROGRESS = 0.5  # of the gap, in a round


def suits(rows: StoredRows, n_outputs: int = 1) -> bool:
    forming = rows.outer_cost / rows.row_cost
    return forming + _factor_in_passes(rows, rows.n_columns, n_outputs) > _NEWTON_PASSES


def is_cheap(rows: StoredRows, stiffness: float) -> bool:
    """Whether enough passes should cost less than Python adds to Newton's steps."""
    work = 2 * _NEWTON_PASSES * rows.n_rows * (2 * rows.row_cost + _VISIT_COST)
    return work < _LEAST_NEWTON and stiffness < _STIFFEST


def is_soft(stiffness: float, order: int, band: float) -> bool:
    """Whether the costs are so low that a few passes should do.

    The passes grow with the stiffness, and the cost of Newton's steps with the number of unknowns.
    A squared loss has no band. It takes Newton so few steps that they have to be dear.
    """
    if band:
        return stiffness < _SOFT * order * band
    return stiffness < _SOFT_IF_SQUARED * (order - _CHEAP_ORDER)


def _factor_in_passes(rows: StoredRows, order: int, n_outputs: int) -> float:
    return factor_cost(order * n_outputs) / (rows.n_rows * rows.row_cost * n_outputs)


def ascend(
    model: Model,
    rows: StoredRows,
    linear: Floats,
    point: Point,
    passes: Passes,
    judge: Judge,
    budget: Budget,
) -> Ending:
    """Go on for as long as the gap falls quickly. `Stop.PRECISION` hands over to Newton."""
    n_rows, width, offsets = len(passes.inertias), model.width, model.offsets
    inertias = rows.squared_norms()[:n_rows] + passes.inertias
    typical = float(np.partition(inertias, n_rows // 2)[n_rows // 2]) or 1.0
    scaling = min(offsets.scaling, math.sqrt(_INTERCEPT_SHARE * typical))
    pliancy = scaling**2 if offsets.edges else 0.0
    memory = 1 - pliancy * offsets.ridge
    beta, theta = np.array(point.beta, ndmin=2), np.array(point.pull, ndmin=2)
    theta[:, width:] = 0
    centres, keep = np.empty((2, *theta[:, width:].shape)), np.empty(n_rows, np.bool_)
    tally = np.zeros(sweeps.CREDIT + 1)
    tally[sweeps.REACH] = math.inf

    visit_cost = (2.0 * rows.row_cost + _VISIT_COST) * len(theta)
    most_visits = max(_PASSES_PER_ROUND * n_rows, _LEAST_ROUND / visit_cost)
    factor = _factor_in_passes(rows, min(width, n_rows), len(theta))
    patience = min(_SLOW_FACTORS * factor, _MOST_SLOW_PASSES)
    patience += _LEAST_NEWTON / visit_cost / n_rows
    # A round ends at a gap of `aim`, or of `tol` × the penalty, or at a violation of `level`.
    last_gap, aim, tol, level = math.inf, 0.0, budget.tol, 0.0
    if is_small(point.beta):
        tol, level = 0.0, POLISH / 8 * min(1.0, float(np.abs(linear).sum()) / n_rows)
    while True:
        tally[: sweeps.SWEEPS], tally[sweeps.N_ACTIVE] = 0, n_rows
        centres[0] = theta[:, width:]
        centres[1] = pliancy * (point.pull[..., width:] - model.tilt[width:])
        changing = np.arange(n_rows), keep, theta, beta, centres, tally
        terms = pliancy, memory, visit_cost, float(most_visits), aim, tol, level
        while not (passes.run(changing, terms) or budget.monitor.out_of_time()):
            rows.team.check()
        found = theta.reshape(point.theta.shape).copy(), beta.reshape(point.beta.shape).copy()
        point = model.point_at(linear, *found)
        verdict = judge(point)
        if ending := budget.ending_after_round(point, verdict):
            return ending
        certificate = verdict.certificate
        true_gap = certificate.primal - certificate.dual
        is_quick = true_gap < _WORTHWHILE_PROGRESS * last_gap and certificate.duality_gap < 0.9
        patience -= most_visits / n_rows
        is_system = passes.is_tall_and_squared and tally[sweeps.N_ACTIVE] > _NEARLY_ALL * n_rows
        if (patience < 0 and not is_quick) or (is_system and certificate.duality_gap > _SLOW_START):
            return Ending(point, verdict, Stop.PRECISION)
        last_gap, tol, level = true_gap, 0.0, level / 4
        aim = 0.0 if level else min(tally[sweeps.GAP], true_gap) / verdict.excess / 2


def boxed_passes(rows: StoredRows, model: Model, loss: Loss) -> Passes:
    n_rows, edges, half = rows.n_rows, model.offsets.edges, rows.n_rows // 2
    is_tube = (
        len(edges) < 3
        and rows.index[0] == rows.index[half]
        and np.array_equal(rows.index[:half], rows.index[half:])
        and not (loss.lower[:half].any() or loss.upper[half:].any())
        and (loss.linear[:half] <= loss.linear[half:]).all()
    )
    design = rows.store, rows.index, rows.squared_norms(), rows.n_columns
    parts = edges[1] if edges else n_rows, half if is_tube else 0
    run, n_visited = partial(sweeps.boxed_passes, (*design, *parts, *loss[:4])), n_rows - parts[1]
    inertias = loss.softness if loss.softness[0] else np.abs(loss.linear).mean() / 2 / loss.costs
    return Passes(run, inertias[:n_visited], loss.softness[0] > 0 and n_visited > rows.n_columns)
