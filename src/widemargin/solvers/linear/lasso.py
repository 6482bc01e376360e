"""The L1 penalty: by coordinate descent while that is quick, and then on a growing set of columns.

|wⱼ| is the loss of one more row, which holds only column j and has the target 0. So with such rows
and no ridge, this is the problem that `newton` solves. Where that row is free, wⱼ is 0.
"""

import math
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from widemargin.rows.stored import StoredRows, arrange
from widemargin.runtime.arrays import Floats, Indices, Matrix
from widemargin.solvers.linear import coordinates
from widemargin.solvers.linear.axes import along, before_turning, principal_axes
from widemargin.solvers.linear.boxed import BoxedNewton, balanced, disagreement
from widemargin.solvers.linear.lasso_descent import Descent
from widemargin.solvers.linear.newton import stiffness_of
from widemargin.solvers.linear.problems import (
    POLISH,
    SMALL,
    Budget,
    Ending,
    Judge,
    Loss,
    Model,
    Offsets,
    Point,
    Verdict,
    with_fallback,
)
from widemargin.solvers.linear.solve import size_of
from widemargin.solvers.outcome import Stop, certify

_MOST_DENSE_VALUES = 2**24
_PATIENCE, _LENIENCE = 4, 0.15  # rounds of coordinate descent that fail to halve the gap
_FIRST_COLUMNS = 128
_IDLE_PULL = 0.95
_ROUGH_TOL = 1e-2  # while columns are still missing
_RESMOOTHING = 16  # new columns find their place more quickly in a wider band


def solve_lasso(
    rows: StoredRows, loss: Loss, intercept_scaling: float | None, budget: Budget
) -> Ending:
    """Minimise ‖w‖₁ + |b| / intercept_scaling + the loss."""
    lasso = _Lasso(rows, loss, intercept_scaling)
    start = lasso.point_at(np.zeros(rows.n_columns + (intercept_scaling is not None)))
    search = partial(_search, lasso, rows, loss.costs, budget)
    return with_fallback(search, start, partial(lasso.assess, tol=budget.tol))


def _search(
    lasso: "_Lasso", rows: StoredRows, costs: Floats, budget: Budget, point: Point, judge: Judge
) -> Ending:
    if _suits_descent(rows, costs) and not budget.limit_met():
        ending = lasso.descend(point, judge, budget)
        if ending.stop != Stop.PRECISION:
            return ending
        point = ending.point
    may_leave = np.arange(len(point.theta)) < rows.n_columns
    chosen = ~may_leave | (point.theta != 0)
    verdict, smoothing, tol = judge(point), math.inf, math.inf
    is_polishing, is_turned = rows.n_rows <= SMALL, False
    stop = None if budget.has_rounds else Stop.MAX_ITER
    while stop in (None, Stop.PRECISION) and (is_polishing or not verdict.certificate.converged):
        strain = np.where(chosen, 0, np.abs(point.pull))
        wanted = np.flatnonzero(strain > (1 if len(strain) > _FIRST_COLUMNS else 0))
        if not len(wanted) and tol <= budget.tol:
            if is_turned or verdict.certificate.converged:
                break
            is_turned, smoothing = True, math.inf
        if len(wanted):  # each column leaves once at most, so that the choice cannot cycle
            idle = chosen & may_leave & (point.theta == 0) & (np.abs(point.pull) < _IDLE_PULL)
            chosen[idle] = may_leave[idle] = False
        room = max(_FIRST_COLUMNS, np.count_nonzero(point.theta))
        chosen[wanted[np.argsort(-strain[wanted], kind="stable")[:room]]] = True
        is_rough = len(wanted) > 0 and len(strain) > _FIRST_COLUMNS
        tol = max(budget.tol, _ROUGH_TOL) if is_rough else budget.tol
        if not chosen.any():
            break
        columns = np.flatnonzero(chosen)
        point, smoothing, stop = lasso.solve_on(columns, point, smoothing, tol, budget, is_turned)
        verdict = judge(point)
    return Ending.at(point, verdict, stop or Stop.PRECISION)


def _suits_descent(rows: StoredRows, costs: Floats) -> bool:
    """Dense rows would be copied into sparse columns, so they need a reason."""
    if not rows.store.width:
        return True
    stiffness = stiffness_of(rows, costs)
    is_apt = coordinates.suits(rows) or coordinates.is_soft(stiffness, rows.n_columns, 1.0)
    is_light = rows.n_rows * rows.n_columns <= _MOST_DENSE_VALUES
    return coordinates.is_cheap(rows, stiffness) or (is_light and is_apt)


class _Lasso:
    def __init__(self, rows: StoredRows, loss: Loss, intercept_scaling: float | None) -> None:
        self._rows, self._loss = rows, loss
        self._model = Model(rows, Offsets.single(rows.n_rows, intercept_scaling))
        self._prices = np.ones(self._model.design.n_columns)  # of each |θⱼ|
        self._prices[rows.n_columns :] = 1 / self._model.offsets.scaling

    @cached_property
    def _matrix(self) -> Matrix:
        return self._rows.to_matrix()

    @cached_property
    def _units(self) -> Floats:
        costs = self._loss.costs
        return np.sqrt(self._model.design.normal_diagonal(costs) / costs.sum())

    def point_at(self, theta: Floats) -> Point:
        """With the β that θ implies."""
        loss, design = self._loss, self._model.design
        gradient = loss.linear - design.times(theta) if theta.any() else loss.linear
        beta = np.minimum(np.maximum(gradient / loss.softness, loss.lower), loss.upper)
        return Point(theta, beta, gradient, design.transposed_times(beta))

    def descend(self, point: Point, judge: Judge, budget: Budget) -> Ending:
        """By coordinates, for as long as the gap falls. `Stop.PRECISION` hands over to Newton."""
        descent = Descent(self._rows, self._loss, self._prices, point.pull)
        is_small = self._rows.n_rows <= SMALL
        level, least_gap, idle = POLISH / 2 if is_small else budget.tol / 2, math.inf, 0.0
        primal = math.inf
        while idle < _PATIENCE:
            markup = descent.markup
            point = self.point_at(descent.round(point, level))
            verdict = judge(point)
            certificate = verdict.certificate
            if is_small:
                verdict = verdict._replace(residual_excess=certificate.kkt_violation / POLISH)
            if ending := budget.ending_after_round(point, verdict):
                return ending
            level = min(level, certificate.kkt_violation / 4)
            is_quick = certificate.duality_gap < least_gap / 2 or descent.markup < markup
            # The gap can lag far behind the objective, so a fall in that earns more patience.
            idle += _LENIENCE if certificate.primal < (1 - budget.tol / 10) * primal else 1
            least_gap, idle = (certificate.duality_gap, 0) if is_quick else (least_gap, idle)
            primal = certificate.primal
        return Ending(point, verdict, Stop.PRECISION)

    def assess(self, point: Point, tol: float, columns: Indices | slice = slice(None)) -> Verdict:
        """The certificate over these columns. β bounds the optimum once shrunk to be feasible."""
        loss = self._loss
        tail = slice(self._model.width, None)
        price, b = self._prices[tail], point.theta[tail]
        totals = np.where(b, price * np.sign(b), np.clip(point.pull[tail], -price, price))
        theta, beta, gradient, pull = balanced(self._model, loss, point, totals)
        theta, pull, prices = theta[columns], pull[columns], self._prices[columns]
        value = disagreement(loss, beta, gradient).loss
        primal = float(prices @ np.abs(theta)) + value
        strain = np.abs(pull[prices > 0]) / prices[prices > 0]
        beta = beta / strain.max(initial=1)
        dual = min(max(float(beta @ (loss.linear - loss.softness * beta / 2)), 0.0), primal)
        slopes = np.where(theta, np.abs(pull - prices * np.sign(theta)), np.abs(pull) - prices)
        excess = (primal - dual) / (tol * primal)
        certificate = certify(excess <= 1, slopes.max(initial=0), dual, primal - dual)
        return Verdict(certificate, excess, excess)

    def solve_on(
        self,
        columns: Indices,
        start: Point,
        smoothing: float,
        tol: float,
        budget: Budget,
        is_turned: bool,
    ) -> tuple[Point, float, Stop | None]:
        """Solve with all other columns at 0. Also return the smoothing that was reached.

        Without a ridge, any axes will do. The principal ones tell nearly equal columns apart.
        """
        n_rows, priced = self._rows.n_rows, np.flatnonzero(self._prices[columns])
        units = np.where(self._units > 0, self._units, 1.0)[columns[priced]]
        costs = self._prices[columns[priced]] / units
        zeros = np.zeros(len(priced))
        penalty = Loss(zeros, -costs, costs, zeros, costs)
        loss = Loss(*map(np.concatenate, zip(self._loss, penalty, strict=True)))
        rows = self._stack(columns, priced, units)
        model = Model(rows, Offsets.single(0, None), ridge=0.0)
        axes = principal_axes(rows.subset(np.arange(n_rows))) if is_turned else None
        axes = axes if axes is not None and len(axes) == len(columns) else None
        searched = model if axes is None else Model(along(axes, rows), model.offsets, ridge=0.0)
        search = BoxedNewton(searched, loss, budget)

        def unstack(stacked: Point, everywhere: bool) -> Point:
            if axes is not None:
                stacked = model.point_at(loss.linear, stacked.theta @ axes, stacked.beta)
            theta, beta = stacked.theta.copy(), stacked.beta[:n_rows]
            theta[priced[np.abs(stacked.beta[n_rows:]) < costs]] = 0
            gradient = self._loss.linear - model.design.times(theta)[:n_rows]
            whole_theta, pull = np.zeros((2, len(self._prices)))
            whole_theta[columns], pull[columns] = theta, stacked.pull
            pull[columns[priced]] -= units * stacked.beta[n_rows:]
            if everywhere:
                pull = self._model.design.transposed_times(beta)
            return Point(whole_theta, beta, gradient, pull)

        def judge(stacked: Point) -> Verdict:
            point = unstack(stacked, everywhere=False)
            verdict = self.assess(point, tol, columns)
            gradient = np.concatenate([point.gradient, -units * point.theta[columns[priced]]])
            own = disagreement(loss, stacked.beta, gradient)
            loss_excess = min(own.gap / (tol * verdict.certificate.primal / 2), verdict.excess)
            residual_excess = verdict.excess
            if n_rows <= SMALL and tol <= budget.tol:
                loss_excess = max(loss_excess, own.violation / POLISH)
                residual_excess = max(residual_excess, size_of(stacked.pull) / POLISH)
            return Verdict(verdict.certificate, loss_excess, residual_excess)

        held = np.clip(-start.pull[columns[priced]] / units, -costs, costs)
        first = search.point_at(
            start.theta[columns] if axes is None else axes @ start.theta[columns],
            np.concatenate([start.beta, held]),
        )
        run = partial(search.run, first, min(1.0, _RESMOOTHING * smoothing), judge)
        ending = run() if is_turned else before_turning(run, rows, budget)
        return unstack(ending.point, everywhere=True), search.smoothing, ending.stop

    def _stack(self, columns: Indices, priced: Indices, units: Floats) -> StoredRows:
        """The columns, the intercept's too, over one row for each that has a price."""
        width = self._rows.n_columns
        data = [self._matrix[:, columns[columns < width]]]
        data += [np.ones((self._rows.n_rows, 1))] * int(columns[-1] == width)
        penalty = sp.csr_array((units, (np.arange(len(units)), priced)), (len(units), len(columns)))
        if sp.issparse(self._matrix):
            X = sp.vstack([sp.hstack(list(map(sp.csr_array, data))), penalty], format="csr")
        else:
            X = np.ascontiguousarray(np.block([data, [penalty.toarray()]]))
        return arrange(X, np.arange(X.shape[0]), self._rows.team)
