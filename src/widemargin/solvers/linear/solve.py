"""From a loss with the L2 penalty to a certified (w, b)."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear import coordinates, sprint
from widemargin.solvers.linear.axes import search_in_any_axes
from widemargin.solvers.linear.boxed import BoxedNewton, balanced, disagreement
from widemargin.solvers.linear.newton import first_smoothing, stiffness_of
from widemargin.solvers.linear.problems import (
    POLISH,
    SMALL,
    Budget,
    Disagreement,
    Ending,
    Judge,
    Loss,
    Model,
    Offsets,
    Point,
    Verdict,
    is_small,
    with_fallback,
)
from widemargin.solvers.outcome import Certificate, Stop, certify

# The search aims this far past each kink, or a large C would charge for rounding on the near side.
CUSHION = 1e-12
_TALL, _TALL_PER_COLUMN, _SAMPLE_STRIDE = 10_000, 100, 13
_SMALL_SYSTEM = 350  # columns, up to which a factor beats passes if the loss has no kink at all
_TINY = 4e4  # the cost of XᵀX, up to which the Python around passes costs more than a sprint
_SAMPLE_GAIN = 4  # in the stiffness at which Newton overtakes passes, if it starts on a sample


def solve(
    rows: StoredRows,
    loss: Loss,
    intercept_scaling: float | None,
    budget: Budget,
    total: float = 0.0,
) -> Ending:
    """Bring the relative duality gap under the budget's tolerance.

    The objective gains `total` × b, which with a free intercept makes the one-class problem.
    """
    unit, start = min(1.0, float(np.abs(loss.linear).mean())), np.zeros(rows.n_rows)
    # Where θ = 0 has no loss, it is the optimum, and a cushion would push the search off it.
    cushion: Floats | float = 0.0
    if not loss.softness[0] and disagreement(loss, start, loss.linear).violation:
        cushion = CUSHION * unit * np.subtract(loss.upper > 0, loss.lower < 0, dtype=np.float64)
    cushioned = loss._replace(linear=loss.linear + cushion)

    def judge(model: Model, point: Point) -> Verdict:
        measure = partial(disagreement, loss, gradient=point.gradient - cushion)
        return gap_verdict(model, point, balanced(model, loss, point), measure, unit, budget)

    def search(model: Model, rows: StoredRows) -> Ending:
        return minimise(model, rows, cushioned, start, partial(judge, model), budget)

    offsets = Offsets.single(rows.n_rows, intercept_scaling, total)
    return search_in_any_axes(rows, offsets, cushioned.linear, search, judge, budget)


def gap_verdict(
    model: Model,
    searched: Point,
    point: Point,
    measure: Callable[[Floats], Disagreement],
    unit: float,
    budget: Budget,
) -> Verdict:
    """Judge by the duality gap. `point` is `searched` with its β made feasible.

    `unit` is the size of the targets.
    """
    value, own_gap, violation = measure(searched.beta)
    loss_gap = own_gap if point is searched else measure(point.beta).gap
    residual = model.residual(point.theta, point.pull)
    primal = model.penalty(point.theta) + value
    gap = loss_gap + model.residual_gap(residual)
    allowed = budget.allowance(primal)
    proven = min(gap, primal - budget.floor)
    if proven == math.inf:
        return Verdict(Certificate(False, violation, primal, -math.inf, 1.0), math.inf, math.inf)
    certificate = certify(proven <= allowed, violation, primal - proven, proven)
    if not proven:
        return Verdict(certificate, 0.0, 0.0)
    loss_excess = own_gap / (0.8 * allowed)
    residual_excess = math.sqrt(max(gap - own_gap, 0.0) / (0.2 * allowed))
    if is_small(point.beta):
        loss_excess = max(loss_excess, violation / (POLISH * max(size_of(point.gradient), unit)))
        own_residual = size_of(model.residual(point.theta, searched.pull))
        residual_excess = max(residual_excess, own_residual / size_of(point.theta, POLISH))
    elif certificate.converged:
        return Verdict(certificate, gap / allowed, gap / allowed)
    return Verdict(certificate, loss_excess, residual_excess)


def size_of(values: Floats, share: float = 1.0) -> float:
    return max(share * float(np.abs(values).max(initial=0)), 1e-300)


def minimise(
    model: Model, rows: StoredRows, loss: Loss, start: Floats, judge: Judge, budget: Budget
) -> Ending:
    """Search from the dual point `start` until the judge is content."""
    point = model.point_at(loss.linear, np.zeros(len(model.ridge)), start)
    return with_fallback(partial(_search, model, rows, loss, budget), point, judge)


def _search(
    model: Model, rows: StoredRows, loss: Loss, budget: Budget, point: Point, judge: Judge
) -> Ending:
    softness = float(loss.softness[0] * loss.costs[0])
    band = 0.0 if softness else 2 * float(np.abs(loss.linear).sum()) / rows.n_rows or 1.0
    stiffness, order = stiffness_of(rows, loss.costs), len(model.ridge)
    has_no_kink = softness > 0 and loss.lower[0] < 0 < loss.upper[0]  # so no rows are to be found
    smoothing = first_smoothing(stiffness, 0 if has_no_kink else order, band, softness)
    if not budget.has_rounds:
        return Ending.at(point, judge(point), Stop.MAX_ITER)
    is_tall = rows.n_rows > max(_TALL, _TALL_PER_COLUMN * order) and not point.beta.any()
    can_sprint = sprint.suits(model, softness > 0)
    is_soft = coordinates.is_soft(stiffness * (_SAMPLE_GAIN if is_tall else 1), order, band)
    is_apt = not can_sprint and (coordinates.suits(rows) or coordinates.is_cheap(rows, stiffness))
    is_one_step = has_no_kink and order <= min(rows.n_rows, _SMALL_SYSTEM)
    if not is_one_step and (is_apt or (is_soft and rows.n_rows * rows.outer_cost > _TINY)):
        passes = coordinates.boxed_passes(rows, model, loss)
        ending = coordinates.ascend(model, rows, loss.linear, point, passes, judge, budget)
        if ending.stop != Stop.PRECISION:
            return ending
        point = ending.point
    elif is_tall:
        theta = _guess_from_sample(model, loss, smoothing, budget)
        point = model.point_at(loss.linear, theta, point.beta)
    if can_sprint and not budget.limit_met():
        found, reached = point, smoothing
        # A judge may ask for more than a small gap, and then gets the last digits.
        for tol in [budget.tol] * (rows.n_rows > SMALL) + [0.0]:
            found, reached = sprint.run(model, rows, loss, found, reached, tol, budget)
            if last := budget.ending_after_round(found, verdict := judge(found)):
                return last
        if verdict.certificate.converged:
            point, smoothing = found, reached
    return BoxedNewton(model, loss, budget).run(point, smoothing, judge)


def _guess_from_sample(model: Model, loss: Loss, smoothing: float, budget: Budget) -> Floats:
    """The first steps are the dearest, as every row is free, and a sample can take them as well."""
    places = np.arange(0, model.rows.n_rows, _SAMPLE_STRIDE)
    edges = places.searchsorted(model.offsets.edges).tolist()
    totals = tuple(total / _SAMPLE_STRIDE for total in model.offsets.totals)
    offsets = replace(model.offsets, edges=edges, totals=totals)
    sampled = Model(model.rows.subset(places), offsets, ridge=1 / _SAMPLE_STRIDE)
    sampled.ridge[model.width :] /= _SAMPLE_STRIDE
    search = BoxedNewton(sampled, loss.subset(places), budget)
    start = search.point_at(np.zeros(len(model.ridge)), np.zeros(len(places)))
    return search.rough_solution(start, smoothing)
