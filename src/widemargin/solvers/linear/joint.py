"""Crammer and Singer's loss, Σ costᵢ maxₖ ([k ≠ yᵢ] + fₖ(xᵢ) − f_yᵢ(xᵢ)), over all classes at once.

Arrays have a row for each class. In the dual, each data row has one β for each class. They sum to
0, and none may exceed its *cap*: the row's cost for its own class, and 0 for the others.
"""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices, spans, sums_by
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.linear import coordinates
from widemargin.solvers.linear.axes import search_in_any_axes
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.joint_loops import joint_passes, project_rows
from widemargin.solvers.linear.newton import ProximalNewton, first_smoothing, line_search_by
from widemargin.solvers.linear.problems import (
    Budget,
    Disagreement,
    Ending,
    Model,
    Offsets,
    Point,
    Verdict,
    hinge,
)
from widemargin.solvers.linear.solve import CUSHION, gap_verdict, solve
from widemargin.solvers.linear.systems import Hessian, Map, factor_cost, inverse_of
from widemargin.solvers.outcome import Stop

_STRIP = 128  # rows of a matrix that are worked on together, to stay in the cache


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
        theta, own_judge = np.zeros((len(caps), len(model.ridge))), partial(judge, model)
        point = model.point_at(cushioned, theta, np.zeros(caps.shape))
        if not budget.has_rounds:
            return Ending.at(point, own_judge(point), Stop.MAX_ITER)
        if coordinates.suits(rows, len(caps)):
            is_live = np.ones((rows.n_rows, len(caps)), np.bool_)
            fixed = rows.store, rows.index, rows.squared_norms(), codes, costs, is_live
            passes = coordinates.Passes(partial(joint_passes, fixed), rows.n_rows)
            ending = coordinates.ascend(model, rows, cushioned, point, passes, own_judge, budget)
            if ending.stop != Stop.PRECISION:
                return ending
            point = ending.point
        newton = _JointNewton(model, cushioned, caps, budget)
        return newton.run(point, first_smoothing(rows, costs, 2), own_judge)

    offsets = Offsets.single(rows.n_rows, intercept_scaling)
    return search_in_any_axes(rows, offsets, cushioned, search, judge, budget)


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
        self._places = places = np.flatnonzero(counts > 1)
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
        by_columns = factor_cost(order) + n_pairs * self._rows.outer_cost
        n_variables = int((self._counts - 1).sum())
        by_rows = self._cost_by_rows(self._rows, self._gains, n_variables, by_columns)
        if by_rows < by_columns:
            return by_rows, self._solve_by_rows
        return by_columns, self._solve_by_columns

    def _solve_by_rows(self, target: Floats) -> Floats:
        rows, (owners, contrasts) = self._rows, _contrasts(self._is_free)
        matrix = self._free_gram(rows, self._places).take(owners, axis=0).take(owners, axis=1)
        for span in spans(len(owners), _STRIP):
            matrix[span, : span.stop] *= contrasts[:, span].T @ contrasts[:, : span.stop]
        inverse = inverse_of(matrix, 1 / self._gains[owners])
        firsts = owners.searchsorted(np.arange(rows.n_rows))

        def correction(v: Floats) -> Floats:
            amounts = inverse((rows.times(v)[:, owners] * contrasts).sum(axis=0))
            return rows.transposed_times(np.add.reduceat(amounts * contrasts, firsts, axis=1))

        return self._solve_by_woodbury(target, correction)

    def _solve_by_columns(self, target: Floats) -> Floats:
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


def _contrasts(is_free: NDArray[np.bool_]) -> tuple[Indices, Floats]:
    """Helmert's orthonormal basis of the ways each row's β can move: the rows, and the vectors.

    Each vector sets one free class against all the free classes before it.
    """
    earlier = is_free.cumsum(axis=0) - 1
    owners, classes = np.nonzero((is_free & (earlier > 0)).T)
    counts, every = earlier[classes, owners], np.arange(len(is_free))[:, None]
    vectors = (is_free[:, owners] & (every < classes)) - counts * (every == classes)
    return owners, vectors / np.sqrt(counts * (counts + 1))
