"""Crammer and Singer's loss, Σ costᵢ maxₖ ([k ≠ yᵢ] + fₖ(xᵢ) − f_yᵢ(xᵢ)), over all classes at once.

Arrays have a row for each class. In the dual, each data row has one β for each class. They sum to
0, and none may exceed its *cap*: the row's cost for its own class, and 0 for the others.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices, sums_by
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.linear import coordinates
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.joint_loops import project_rows, sweep_rows
from widemargin.solvers.linear.newton import ProximalNewton
from widemargin.solvers.linear.problems import (
    Budget,
    Disagreement,
    Ending,
    Model,
    Offsets,
    Point,
    Verdict,
)
from widemargin.solvers.linear.solve import CUSHION, SMALL, gap_verdict, run_in_turn
from widemargin.solvers.linear.systems import Hessian, Map, factor_cost, inverse_of


def solve_jointly(
    rows: StoredRows, codes: Indices, costs: Floats, intercept_scaling: float | None, budget: Budget
) -> Ending:
    model = Model(rows, Offsets.single(rows.n_rows, intercept_scaling))
    linear = (np.arange(codes.max() + 1)[:, None] == codes).astype(np.float64)
    caps = linear * costs

    def judge(point: Point) -> Verdict:
        excess = point.gradient - CUSHION * linear
        excess -= excess.min(axis=0)

        def measure(beta: Floats) -> Disagreement:
            loss, gap = np.vdot(caps, excess), np.vdot(caps - beta, excess)
            return Disagreement(float(loss), float(gap), excess[beta < caps].max(initial=0))

        return gap_verdict(model, point, _balanced(model, codes, point), measure, 1.0, budget.tol)

    search = _JointNewton(model, (1 + CUSHION) * linear, caps, budget)
    point = search.point_at(np.zeros((len(caps), model.design.n_columns)), np.zeros(caps.shape))
    sweep = None
    if rows.n_rows > SMALL and coordinates.suits(rows, len(caps)):
        sweep = _joint_sweep(rows, codes, costs, len(caps))
    return run_in_turn(model, rows, point, sweep, search, search.first_smoothing(2), judge, budget)


def _balanced(model: Model, codes: Indices, point: Point) -> Point:
    """Unpenalised intercepts need each class's β to sum to 0. Shrink each class's rows to suit.

    `flows` generates a Markov chain, so the projection of ones on its null space is not negative.
    """
    if model.offsets.ridge:
        return point
    flows = np.array([sums_by(codes, own) for own in point.beta])
    shares = 1 - np.linalg.lstsq(flows, flows.sum(axis=1), rcond=1e-12)[0]
    beta = point.beta * (np.maximum(shares, 0) / shares.max())[codes]
    return point._replace(beta=beta, pull=model.design.transposed_times(beta))


class _JointNewton(ProximalNewton):
    """β is the feasible point nearest to the *drive*."""

    def __init__(self, model: Model, linear: Floats, caps: Floats, budget: Budget) -> None:
        super().__init__(model, linear, caps.sum(axis=0), budget)
        self._caps = caps
        self._hessian = _JointHessian(model.design, model.ridge, budget.monitor)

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
        return after - before, int(n_changed), int(np.count_nonzero(is_free.sum(axis=0) > 1))

    def _project(self, shift: Floats, step: float) -> tuple[Floats, float, float]:
        after = np.empty_like(self._drive)
        sums = project_rows(
            self._drive, self._caps, self._gains, shift, step, self._projection, after
        )
        return after, *sums


class _JointHessian(Hessian):
    """Each row adds gain × xxᵀ ⊗ (the matrix that centres over its free classes)."""

    def __init__(self, design: Design, ridge: Floats, monitor: Monitor) -> None:
        super().__init__(ridge, monitor)
        self._design = design

    def solve(
        self, is_free: NDArray[np.bool_], gains: Floats, target: Floats, accuracy: float
    ) -> Floats:
        counts = is_free.sum(axis=0)
        places = np.flatnonzero(counts > 1)
        self._rows, self._is_free = self._design.subset(places), is_free.take(places, axis=1)
        self._gains, self._counts = gains[places], counts[places]
        product_cost = self._rows.row_cost * (self._is_free.size + self._counts.sum())
        direction = self._solve(target, product_cost, accuracy)
        return direction - direction.mean(axis=0)  # the optimum's classes sum to 0

    def _curved(self, v: Floats) -> Floats:
        values = self._rows.times(v) * self._is_free
        centred = (values - values.sum(axis=0) / self._counts) * self._is_free
        return self._rows.transposed_times(self._gains * centred)

    def _curved_diagonal(self) -> Floats:
        """The same for all classes, so that it keeps their sum at 0."""
        weights = self._gains * (self._counts - 1) / len(self._is_free)
        return self._rows.normal_diagonal(weights)

    def _direct_method(self) -> tuple[float, Map]:
        n_pairs = float((self._counts * (self._counts - 1)).sum()) / 2
        order = len(self._is_free) * self._rows.n_columns
        return factor_cost(order) + n_pairs * self._rows.outer_cost, self._solve_directly

    def _solve_directly(self, target: Floats) -> Floats:
        n_classes, width = target.shape
        blocks = np.zeros((n_classes, width, n_classes, width))
        weights = self._gains / self._counts
        for first, second in itertools.combinations(range(n_classes), 2):
            places = np.flatnonzero(self._is_free[first] & self._is_free[second])
            if len(places):
                lower = np.tril(self._rows.subset(places).normal_matrix(weights[places]))
                blocks[first, :, first] += lower
                blocks[second, :, second] += lower
                blocks[second, :, first] = -lower - np.tril(lower, -1).T
        matrix = blocks.reshape(target.size, target.size)
        # The loss ignores a shift common to all classes. Any curvature there keeps the step's 0.
        common = matrix.diagonal().reshape(target.shape).mean(axis=0) / n_classes
        blocks[:, np.arange(width), :, np.arange(width)] += common[:, None, None]
        return inverse_of(matrix, np.tile(self._ridge, n_classes))(target)


def _joint_sweep(
    rows: StoredRows, codes: Indices, costs: Floats, n_classes: int
) -> coordinates.Sweep:
    is_live = np.ones((rows.n_rows, n_classes), np.bool_)
    fixed = rows.store, rows.index, rows.squared_norms(), codes, costs, is_live
    return lambda *changing: sweep_rows(*fixed, *changing)
