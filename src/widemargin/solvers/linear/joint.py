"""Crammer and Singer's loss, Σ costᵢ maxₖ ([k ≠ yᵢ] + fₖ(xᵢ) − f_yᵢ(xᵢ)), over all classes at once.

Arrays have a row for each class. In the dual, each data row has one β for each class. They sum to
0, and none may exceed its *cap*: the row's cost for its own class, and 0 for the others.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices, sums_by
from widemargin.solvers.linear import coordinates
from widemargin.solvers.linear.axes import search_in_any_axes
from widemargin.solvers.linear.joint_hessian import JointHessian
from widemargin.solvers.linear.joint_loops import joint_passes, project_rows
from widemargin.solvers.linear.newton import ProximalNewton, first_smoothing, stiffness_of
from widemargin.solvers.linear.problems import (
    Budget,
    Disagreement,
    Ending,
    Judge,
    Model,
    Offsets,
    Point,
    Verdict,
    hinge,
    with_fallback,
)
from widemargin.solvers.linear.schedule import line_search_by
from widemargin.solvers.linear.solve import CUSHION, gap_verdict, solve
from widemargin.solvers.outcome import Stop

_BAND = 2.0  # twice the margin


def solve_jointly(
    rows: StoredRows, codes: Indices, costs: Floats, intercept_scaling: float | None, budget: Budget
) -> Ending:
    """θ has a row for each class or, if there are two, is the second's less the first's."""
    if codes.max() == 1:  # the objective is then half the hinge's at twice the cost
        loss = hinge(2.0 * codes - 1, 2 * costs, squared=False)
        point, verdict, stop = solve(rows, loss, intercept_scaling, budget)
        whole = verdict.certificate
        halved = replace(whole, primal=whole.primal / 2, dual=whole.dual / 2)
        return Ending(point, verdict._replace(certificate=halved), stop)
    linear = (np.arange(codes.max() + 1)[:, None] == codes).astype(np.float64)
    caps, cushioned = linear * costs, (1 + CUSHION) * linear

    def judge(model: Model, point: Point) -> Verdict:
        excess = point.gradient - CUSHION * linear
        excess -= excess.min(axis=0)

        def measure(beta: Floats) -> Disagreement:
            loss, gap = np.vdot(caps, excess), np.vdot(caps - beta, excess)
            return Disagreement(float(loss), float(gap), excess[beta < caps].max(initial=0))

        return gap_verdict(model, point, _balanced(model, codes, point), measure, 1.0, budget)

    def search(model: Model, rows: StoredRows) -> Ending:
        steps = partial(_search, model, rows, cushioned, codes, costs, budget)
        start = model.point_at(cushioned, np.zeros((len(caps), len(model.ridge))), 0 * caps)
        return with_fallback(steps, start, partial(judge, model))

    offsets = Offsets.single(rows.n_rows, intercept_scaling)
    return search_in_any_axes(rows, offsets, cushioned, search, judge, budget)


def _search(
    model: Model,
    rows: StoredRows,
    linear: Floats,
    codes: Indices,
    costs: Floats,
    budget: Budget,
    point: Point,
    judge: Judge,
) -> Ending:
    n_classes, stiffness = len(linear), stiffness_of(rows, costs)
    if not budget.has_rounds:
        return Ending.at(point, judge(point), Stop.MAX_ITER)
    is_soft = coordinates.is_soft(stiffness, point.theta.size, _BAND)
    if is_soft or coordinates.suits(rows, n_classes) or coordinates.is_cheap(rows, stiffness):
        is_live = np.ones((rows.n_rows, n_classes), np.bool_)
        fixed = rows.store, rows.index, rows.squared_norms(), codes, costs, is_live
        passes = coordinates.Passes(partial(joint_passes, fixed), 0.5 / costs)
        ending = coordinates.ascend(model, rows, linear, point, passes, judge, budget)
        point = ending.point
        point.theta[:] -= point.theta.mean(axis=0)  # rounding, which a far origin would magnify
        if ending.stop != Stop.PRECISION:
            return ending
    newton = _JointNewton(model, linear, (linear > 0) * costs, budget)
    return newton.run(point, first_smoothing(stiffness, point.theta.size, _BAND), judge)


def _balanced(model: Model, codes: Indices, point: Point) -> Point:
    """Loose intercepts need each class's β to sum to 0. Shrink each class's rows to suit.

    `flows` generates a Markov chain, so the projection of ones on its null space is not negative.
    """
    if not model.offsets.is_loose:
        return point
    slopes = model.offsets.ridge * point.theta[:, -1]
    if np.linalg.norm(point.pull[:, -1] - slopes) < np.linalg.norm(slopes):
        return point  # its sums are nearer than 0 to what the penalty asks for
    flows = np.array([sums_by(codes, own) for own in point.beta])
    shares = 1 - np.linalg.lstsq(flows, flows.sum(axis=1), rcond=1e-12)[0]
    beta = point.beta * (np.maximum(shares, 0) / shares.max())[codes]
    pull = model.design.transposed_times(beta)
    pull[:, -1] = 0  # or the scaling would magnify the rounding of the sums
    return point._replace(beta=beta, pull=pull)


class _JointNewton(ProximalNewton):
    """β is the feasible point nearest to the *drive*."""

    def __init__(self, model: Model, linear: Floats, caps: Floats, budget: Budget) -> None:
        super().__init__(model, linear, caps.sum(axis=0), budget)
        self._caps = caps
        self._hessian = JointHessian(model.design, model.ridge, budget.monitor)

    @property
    def _beta(self) -> Floats:
        return self._projection

    def _recentre(self, point: Point) -> None:
        self._gains = self._costs / self.smoothing
        self._drive = point.beta + self._gains * (point.gradient - point.gradient.min(axis=0))
        self._projection = self._caps
        self._projection = self._project(self._caps, 0.0)[0]

    def _direction(self, residual: Floats, accuracy: float) -> Floats:
        return self._hessian.solve(self._projection < self._caps, self._gains, -residual, accuracy)

    def _line_search(self, shift: Floats, first_slope: float, ridge: float) -> float:
        return line_search_by(_JointNewton._slope)(self, shift, first_slope, ridge)

    def _slope(self, shift: Floats, step: float) -> tuple[float, float]:
        self._tried = step, shift, self._project(shift, step)
        return self._tried[2][1:]

    def _move(self, shift: Floats, step: float) -> tuple[Floats, int, int]:
        tried_step, tried_shift, tried = self._tried
        is_known = tried_step == step and tried_shift is shift
        before, after = self._projection, (tried if is_known else self._project(shift, step))[0]
        self._drive -= step * self._gains * shift
        self._projection, is_free = after, after < self._caps
        n_changed = np.count_nonzero((is_free != (before < self._caps)).any(axis=0))
        n_free = np.count_nonzero(is_free.sum(axis=0) > 1)
        n_spent = np.count_nonzero(after == self._costs)
        return after - before, int(n_changed), int(min(n_free, n_spent))

    def _project(self, shift: Floats, step: float) -> tuple[Floats, float, float]:
        after = np.empty_like(self._drive)
        sums = project_rows(
            self._drive, self._caps, self._gains, shift, step, self._projection, after
        )
        return after, *sums
