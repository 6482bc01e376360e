"""The linear formulations, and the types that their solvers share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widemargin.rows.operator import Rows
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.linear.design import Design
from widemargin.solvers.outcome import Certificate, Stop

# Problems with up to this many dual variables are solved to the last digits.
SMALL = 400
POLISH = 1e-11
_LOOSE_SCALING = 1e4


def is_small(beta: Floats) -> bool:
    """Crammer-Singer has a variable for each row and each class but the row's own."""
    return beta.size - (beta.shape[-1] if beta.ndim > 1 else 0) <= SMALL


class Loss(NamedTuple):
    """Σᵢ max { βᵢgᵢ − ½qᵢβᵢ² : lowerᵢ ≤ βᵢ ≤ upperᵢ }, where g = p − the model's values."""

    linear: Floats  # p
    lower: Floats
    upper: Floats
    softness: Floats  # q, which is 0 unless the loss is squared
    costs: Floats  # the natural size of each β

    def subset(self, places: Indices) -> "Loss":
        return Loss(*(each[places] for each in self))


# From the targets and costs of some rows to their loss, which runs over them once or twice.
Formulation = Callable[[Any, Floats], Loss]


def _loss(
    linear: Floats, down: NDArray[np.bool_], up: NDArray[np.bool_], costs: Floats, squared: bool
) -> Loss:
    """`down` and `up` say which ways each row can pull."""
    reach = math.inf if squared else costs
    softness = 0.5 / costs if squared else np.zeros(len(costs))
    return Loss(linear, np.where(down, -reach, 0.0), np.where(up, reach, 0.0), softness, costs)


def hinge(signs: Floats, costs: Floats, squared: bool) -> Loss:
    """Σ costᵢ max(0, 1 − signᵢ fᵢ), or the same with each term squared."""
    return _loss(signs, signs < 0, signs > 0, costs, squared)


def tube(targets: Floats, costs: Floats, epsilon: float, squared: bool) -> Loss:
    """Σ costᵢ max(0, |fᵢ − targetᵢ| − ε), or its squares. If ε > 0, it is over the rows twice."""
    if not epsilon:
        both = np.ones(len(costs), dtype=bool)
        return _loss(targets, both, both, costs, squared)
    up = np.arange(2 * len(costs)) < len(costs)
    linear = np.concatenate([targets - epsilon, targets + epsilon])
    return _loss(linear, ~up, up, np.tile(costs, 2), squared)


def levelled(targets: Floats, weights: Floats, epsilon: float) -> tuple[Floats, float]:
    """The targets less a level, which a free intercept absorbs, and that level.

    If a flat tube can hold them all, the optimum is 0, and no relative gap closes short of it. So
    the level is then the middle of that tube, where the search starts.
    """
    kept = targets[weights != 0]
    low, high = float(kept.min()), float(kept.max())
    if high - low > 2 * epsilon:
        level = float(np.median(kept))
        return targets - level, level
    level = low / 2 + high / 2
    return np.clip(targets - level, -epsilon, epsilon), level  # only rounding is clipped


def one_class(_: Floats, costs: Floats) -> Loss:
    """Σ costᵢ max(0, −fᵢ). The intercept is −ρ, and its `total` is ν Σ costᵢ."""
    up = np.ones(len(costs), dtype=bool)
    return _loss(np.zeros(len(costs)), ~up, up, costs, squared=False)


@dataclass(frozen=True)
class Offsets:
    """The intercepts b. Each adds ½ (b / scaling)² + total × b to the objective."""

    edges: list[int]  # between the groups of rows that share one; empty if there is none
    scaling: float = math.inf
    totals: tuple[float, ...] = (0.0,)

    @classmethod
    def single(cls, n_rows: int, scaling: float | None, total: float = 0.0) -> "Offsets":
        return cls([], 1.0, ()) if scaling is None else cls([0, n_rows], scaling, (total,))

    @property
    def ridge(self) -> float:
        return min(1 / self.scaling, 1e100) ** 2

    @property
    def is_loose(self) -> bool:
        """Whether b is penalised so lightly that a bound needs β's sums to be exact."""
        return self.scaling >= _LOOSE_SCALING

    @property
    def groups(self) -> list[slice]:
        return list(map(slice, self.edges, self.edges[1:]))


class Model:
    """The affine map from θ = (w, b) to the rows' values, and the quadratic penalty on θ."""

    def __init__(self, rows: Rows, offsets: Offsets, ridge: float = 1.0) -> None:
        self.rows, self.offsets, self.width = rows, offsets, rows.n_columns
        self.design = Design(rows, offsets.edges)
        self.ridge = np.full(self.design.n_columns, ridge)
        self.ridge[self.width :] = offsets.ridge
        self.tilt = np.zeros(self.design.n_columns)
        self.tilt[self.width :] = offsets.totals

    def residual(self, theta: Floats, pull: Floats) -> Floats:
        """The objective's gradient in θ, where `pull` is the design's transpose times β."""
        return self.ridge * theta + self.tilt - pull

    def point_at(self, linear: Floats, theta: Floats, beta: Floats) -> "Point":
        gradient = linear - self.design.times(theta) if theta.any() else linear
        pull = self.design.transposed_times(beta) if beta.any() else np.zeros_like(theta)
        return Point(theta, beta, gradient, pull)

    def penalty(self, theta: Floats) -> float:
        return float(np.vdot(theta, self.ridge * theta / 2 + self.tilt))

    def residual_gap(self, residual: Floats) -> float:
        """The residual's share of the duality gap. Unpenalised columns must have none."""
        head, tail = residual[..., : self.width], residual[..., self.width :]
        ridge = self.offsets.ridge
        return float(np.vdot(head, head) + (np.vdot(tail, tail) / ridge if ridge else 0)) / 2


class Point(NamedTuple):
    theta: Floats
    beta: Floats
    gradient: Floats  # g at θ
    pull: Floats  # the design's transpose times β


class Disagreement(NamedTuple):
    """How a dual point stands to the gradient."""

    loss: float
    gap: float  # the loss's share of the duality gap
    violation: float  # the steepest slope that β is free to follow


class Verdict(NamedTuple):
    """A point's certificate, and what remains to be done. An excess of 1 or less is enough."""

    certificate: Certificate
    loss_excess: float  # of the disagreement between β and g, which less smoothing cures
    residual_excess: float  # of the disagreement between β and θ, which Newton steps cure
    is_hopeless: bool = False

    @property
    def excess(self) -> float:
        return max(self.loss_excess, self.residual_excess)


@dataclass(eq=False)
class Budget:
    """One problem's limits, and what it has used."""

    tol: float
    monitor: Monitor
    max_rounds: float
    floor: float = 0.0  # of the optimum; where no loss is negative, β = 0 shows that it is 0
    enough: float = 1e-300  # an absolute gap that passes too, for an optimum that may be 0
    rounds: int = field(default=0, init=False)

    def allowance(self, primal: float) -> float:
        """The largest absolute gap that passes."""
        return max(self.tol * abs(primal), self.enough)

    def spend(self, distance: float) -> Stop | None:
        """Count a round that ended `distance` from the optimum. Return the limit met, if any."""
        self.rounds += 1
        self.monitor.report(self, distance)
        return self.limit_met()

    def ending_after_round(self, point: Point, verdict: Verdict) -> "Ending | None":
        """Count a round that led to this point. Return how the search ends, if it does."""
        stop = self.spend(verdict.excess * self.tol)
        if verdict.is_hopeless:
            return Ending(point, verdict, Stop.CEILING)
        return Ending.at(point, verdict, stop) if verdict.excess <= 1 or stop else None

    @property
    def has_rounds(self) -> bool:
        return self.rounds < self.max_rounds

    def limit_met(self) -> Stop | None:
        if not self.has_rounds:
            return Stop.MAX_ITER
        return Stop.TIME_LIMIT if self.monitor.out_of_time() else None


class Ending(NamedTuple):
    point: Point
    verdict: Verdict
    stop: Stop | None

    @classmethod
    def at(cls, point: Point, verdict: Verdict, stop: Stop | None) -> "Ending":
        """A limit does not count if it only cut short the polishing."""
        is_excused = verdict.certificate.converged and stop != Stop.CEILING
        return cls(point, verdict, None if is_excused else stop)


Judge = Callable[[Point], Verdict]


def with_fallback(search: Callable[[Point, Judge], Ending], start: Point, judge: Judge) -> Ending:
    """Rounding may spoil a search. Then return to the last point that passed, or was a number."""
    sound: Ending | None = None

    def watching(point: Point) -> Verdict:
        nonlocal sound
        verdict = judge(point)
        if math.isnan(verdict.certificate.primal):
            return Verdict(verdict.certificate, math.nan, math.nan)
        if verdict.certificate.converged or not sound or sound.stop:
            sound = Ending.at(point, verdict, Stop.PRECISION)
        return verdict

    ending = search(start, watching)
    if math.isnan(ending.verdict.certificate.primal):
        return sound or Ending.at(start, judge(start), Stop.PRECISION)
    is_spoilt = ending.stop not in (None, Stop.CEILING)
    return sound if is_spoilt and sound and not sound.stop else ending
