"""A round's view of a streamed problem: a sample of its variables, and totals over the rest."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.linear.boxed import BoxedNewton, balanced, disagreement
from widemargin.solvers.linear.newton import first_smoothing, stiffness_of
from widemargin.solvers.linear.passes import implied, smoothed
from widemargin.solvers.linear.problems import (
    Budget,
    Disagreement,
    Loss,
    Model,
    Offsets,
    Point,
    Verdict,
)
from widemargin.solvers.linear.solve import gap_verdict

_ACCURACY = 0.15  # of a model's solution, as a share of the fall that it predicts
_MOST_ROUNDS = 100
_LEASH = 0.01  # on the intercept, relative to the penalty on w or to the whole loss


@dataclass(frozen=True)
class WorkingSet:
    theta: Floats  # where it was drawn
    scaling: float | None  # of the intercept
    total: float  # the objective's slope in the intercept
    names: Indices  # of the variables, ascending
    rows: StoredRows
    chances: Floats  # with which each was drawn
    loss: Loss
    gradient: Floats
    rest_pull: Floats  # of the variables left out, on θ
    rest: Disagreement
    rest_mass: float  # their Σ|β|

    def model(self, pull: Floats | float = 0.0, leash: float = 0.0) -> Model:
        """With a constant `pull` on θ, and ½ leash × the square of the intercept's move."""
        pull, width = np.broadcast_to(pull, self.theta.shape), self.rows.n_columns
        total = self.total - float((pull + leash * self.theta)[width:].sum())
        scaling = self.scaling
        if scaling is not None and leash:
            scaling = (Offsets.single(0, scaling).ridge + leash) ** -0.5
        model = Model(self.rows, Offsets.single(self.rows.n_rows, scaling, total))
        model.tilt[:width] = -pull[:width]
        return model

    def judge(self, beta: Floats, budget: Budget) -> tuple[Point, Verdict]:
        """The certificate of the whole problem at θ, with this β for these variables."""
        model, rest = self.model(self.rest_pull), self.rest
        searched = Point(self.theta, beta, self.gradient, model.design.transposed_times(beta))
        point = balanced(model, self.loss, searched)
        lack = np.abs(model.residual(point.theta, point.pull)[model.width :]).sum()
        mass = self.rest_mass + np.abs(point.beta).sum()
        is_feasible = self.scaling != math.inf or lack <= 1e-12 * mass

        def measure(own: Floats) -> Disagreement:
            value, gap, violation = disagreement(self.loss, own, self.gradient)
            value += rest.loss + float(self.rest_pull @ self.theta)  # the tilt takes it off again
            gap += rest.gap if is_feasible else math.inf
            return Disagreement(value, gap, max(violation, rest.violation))

        return point, gap_verdict(model, searched, point, measure, 1.0, budget)

    def smoothing_gap(self, smoothing: float) -> float:
        """The part of the duality gap that only less smoothing can close."""
        beta = implied(self.loss, smoothing, self.gradient)[0]
        return self.rest.gap + disagreement(self.loss, beta, self.gradient).gap

    def on_kinks(self, beta: Floats, most: float) -> Indices:
        """The places, ascending, of the variables that lie deepest inside their bounds."""
        depth = np.minimum(beta - self.loss.lower, self.loss.upper - beta) / self.loss.costs
        deepest = np.argsort(-depth)[: int(most)]
        return np.sort(deepest[depth[deepest] > 1e-12])

    def plain_optimum(self, monitor: Monitor) -> Floats:
        """θ for the sample alone. Far from the optimum, the others' pull would only mislead."""
        beta = np.zeros(len(self.chances))
        return self._minimise(self.loss, beta, 0.0, None, math.inf, monitor).theta

    def model_optimum(
        self, beta: Floats, smoothing: float, reach: float, objective: float, monitor: Monitor
    ) -> Point:
        """For the sample, with the pull that makes its gradient at θ the whole problem's.

        `reach` is about how far the values will move.
        """
        pull = self.rest_pull - self.model().design.transposed_times(beta / self.chances - beta)
        loss = smoothed(self.loss, smoothing)
        return self._minimise(loss, beta, pull, reach, abs(objective), monitor)

    def _minimise(
        self,
        loss: Loss,
        beta: Floats,
        pull: Floats | float,
        reach: float | None,
        most_fall: float,
        monitor: Monitor,
    ) -> Point:
        """Roughly, and with each variable standing for as many as it was drawn from."""
        linear, lower, upper, softness, costs = loss
        chances, unit = self.chances, float(np.abs(linear).mean()) or 1.0
        loss = Loss(linear, lower / chances, upper / chances, softness * chances, costs / chances)
        # A sample may be unable to balance the others' pull, and a free intercept would run off.
        leash = min(loss.costs.sum() / unit, 1 / max(self.rows.squared_norms().mean(), 1e-300))
        model = self.model(pull, _LEASH * leash)
        budget = Budget(0.0, monitor.silent(), _MOST_ROUNDS, floor=-math.inf)
        search = BoxedNewton(model, loss, budget, is_hard=True)
        point = search.point_at(self.theta, beta / chances)
        before = model.penalty(point.theta) + disagreement(loss, point.beta, point.gradient).loss

        def judge(searched: Point) -> Verdict:
            measure = partial(disagreement, loss, gradient=searched.gradient)
            value = model.penalty(searched.theta) + measure(searched.beta).loss
            fall = min(before - value, most_fall if reach else abs(value))
            allowed = max(_ACCURACY * fall, 1e-15 * abs(before), 1e-300)
            even = balanced(model, loss, searched)
            return gap_verdict(model, searched, even, measure, 1.0, replace(budget, enough=allowed))

        squaredness = float(self.loss.softness[0] * costs[0])
        band = 0.0 if squaredness else reach or 2 * unit
        smoothing = band
        if not reach:
            stiffness = stiffness_of(self.rows, loss.costs)
            smoothing = first_smoothing(stiffness, len(self.theta), band, squaredness)
        return search.run(point, smoothing, judge).point
