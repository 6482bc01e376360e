"""The L1 penalty, on a growing set of columns.

|wⱼ| is the loss of one more row, which holds only column j and has the target 0. So with such rows
and no ridge, this is the problem that `newton` solves. Where that row is free, wⱼ is 0.
"""

import math

import numpy as np
import scipy.sparse as sp

from widemargin.rows.stored import StoredRows, arrange
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.linear.boxed import BoxedNewton, balanced, disagreement
from widemargin.solvers.linear.problems import Budget, Ending, Loss, Model, Offsets, Point, Verdict
from widemargin.solvers.linear.solve import POLISH, SMALL, size_of
from widemargin.solvers.outcome import Stop, certify

_FIRST_COLUMNS = 128
_IDLE_PULL = 0.95
_ROUGH_TOL = 1e-2  # while columns are still missing
_RESMOOTHING = 16  # new columns find their place more quickly in a wider band


def solve_lasso(
    rows: StoredRows, loss: Loss, intercept_scaling: float | None, budget: Budget
) -> Ending:
    """Minimise ‖w‖₁ + |b| / intercept_scaling + the loss."""
    lasso = _Lasso(rows, loss, intercept_scaling)
    point = lasso.origin()
    chosen = np.arange(len(point.theta)) >= rows.n_columns
    may_leave = ~chosen
    verdict, smoothing, tol = lasso.assess(point, budget.tol), math.inf, math.inf
    is_polishing = rows.n_rows <= SMALL
    stop = None if budget.has_rounds else Stop.MAX_ITER
    while stop in (None, Stop.PRECISION) and (is_polishing or not verdict.certificate.converged):
        strain = np.where(chosen, 0, np.abs(point.pull))
        wanted = np.flatnonzero(strain > (1 if len(strain) > _FIRST_COLUMNS else 0))
        if not len(wanted) and tol <= budget.tol:
            break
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
        point, smoothing, stop = lasso.solve_on(columns, point, smoothing, tol, budget)
        verdict = lasso.assess(point, budget.tol)
    return Ending.at(point, verdict, stop or Stop.PRECISION)


class _Lasso:
    def __init__(self, rows: StoredRows, loss: Loss, intercept_scaling: float | None) -> None:
        self._rows, self._loss, self._matrix = rows, loss, rows.to_matrix()
        self._model = Model(rows, Offsets.single(rows.n_rows, intercept_scaling))
        self._prices = np.ones(self._model.design.n_columns)  # of each |θⱼ|
        self._prices[rows.n_columns :] = 1 / self._model.offsets.scaling
        self._units = np.sqrt(self._model.design.normal_diagonal(loss.costs) / loss.costs.sum())

    def origin(self) -> Point:
        loss = self._loss
        beta = np.clip(loss.linear / loss.softness, loss.lower, loss.upper)
        pull = self._model.design.transposed_times(beta)
        return Point(np.zeros(len(pull)), beta, loss.linear, pull)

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
        self, columns: Indices, start: Point, smoothing: float, tol: float, budget: Budget
    ) -> tuple[Point, float, Stop | None]:
        """Solve with all other columns at 0. Also return the smoothing that was reached."""
        n_rows, priced = self._rows.n_rows, np.flatnonzero(self._prices[columns])
        units = np.where(self._units > 0, self._units, 1.0)[columns[priced]]
        costs = self._prices[columns[priced]] / units
        zeros = np.zeros(len(priced))
        penalty = Loss(zeros, -costs, costs, zeros, costs)
        loss = Loss(*map(np.concatenate, zip(self._loss, penalty, strict=True)))
        model = Model(self._stack(columns, priced, units), Offsets.single(0, None), ridge=0.0)
        search = BoxedNewton(model, loss, budget)

        def unstack(stacked: Point, everywhere: bool) -> Point:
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
        first = search.point_at(start.theta[columns], np.concatenate([start.beta, held]))
        ending = search.run(first, min(1.0, _RESMOOTHING * smoothing), judge)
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
