"""The SVM formulations, each posed as the one quadratic programme."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices, even_sample, inner
from widemargin.runtime.jit import brief_jit
from widemargin.solvers.dual.evidence import offset_and_gap
from widemargin.solvers.dual.variables import Variables

# Classes whose hulls come closer than this share of the data's radius count as touching.
LEAST_SEPARATION = 1e-6
_RADIUS_SAMPLE = 64
# The ν forms' gradient grows with the kernel. Beyond this ρ, float64 needs `tol` to grow with it.
_HUGE_MARGIN = 1e7
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Problem:
    rows: Indices  # the kernel row of each variable
    linear: Floats  # p
    lower: Floats
    upper: Floats
    start: Floats  # a feasible β, which fixes the sums
    split: int  # where the second group starts; the number of variables if there is none
    ceiling: float = math.inf  # for the objective
    has_twins: bool = False  # whether variables share kernel rows
    unit: float = 1.0  # less where the targets are so small that `tol` would swallow them
    seed: Floats | None = None  # a feasible β that should be nearer the optimum than `start`

    @property
    def edges(self) -> list[int]:
        """Where each group of variables starts, and where the last one ends."""
        return sorted({0, self.split, len(self.rows)})

    @property
    def has_ceiling(self) -> bool:
        return self.ceiling < math.inf

    def objective(self, variables: Variables) -> float:
        return inner(variables.beta, self.linear + variables.gradient) / 2

    def offsets_and_gap(self, variables: Variables) -> tuple[list[float], float]:
        """The multiplier of each group's sum, and the primal less the dual objective."""
        groups = [offset_and_gap(variables, *ends) for ends in itertools.pairwise(self.edges)]
        return [offset for offset, _ in groups], sum(gap for _, gap in groups)

    def soft_primal(self, variables: Variables) -> float:
        """The primal objective with all slack priced by the bounds, so that it is always finite."""
        return self.objective(variables) + Problem.offsets_and_gap(self, variables)[1]

    def worth_of_drift(self, variables: Variables, offsets: list[float]) -> float:
        """How far the objective has moved because rounding has changed the groups' sums."""
        drifts = np.add.reduceat(variables.beta - self.start, self.edges[:-1])
        return inner(np.abs(drifts), np.abs(offsets))

    def tolerance_scale(self, offsets: list[float]) -> float:
        """What `tol` is multiplied by, in a form whose decision values have no fixed unit."""
        return self.unit

    def is_hopeless(self, objective: float) -> bool:
        """Whether reaching this objective shows that the problem has no useful answer."""
        return objective > self.ceiling

    @property
    def may_lose_w(self) -> bool:
        """Whether the ceiling stands for w = 0, rather than for constraints that cannot be met."""
        return self.ceiling < 0


class _HardMargin(Problem):
    def offsets_and_gap(self, variables: Variables) -> tuple[list[float], float]:
        """The primal is taken at (w, b) scaled until the nearest row is on the margin."""
        offsets, _ = super().offsets_and_gap(variables)
        least_margin = 1 - float(np.max(self.linear * (variables.gradient - offsets[0])))
        squared_norm = inner(variables.beta, self.linear - variables.gradient)
        primal = squared_norm / (2 * least_margin**2) if least_margin > 0 else math.inf
        return offsets, max(0.0, primal - self.objective(variables))


class _HardTube(Problem):
    def offsets_and_gap(self, variables: Variables) -> tuple[list[float], float]:
        """The primal is ½‖w‖² alone, at a point that is feasible to within the violation."""
        offsets, _ = super().offsets_and_gap(variables)
        return offsets, inner(np.abs(variables.beta), np.abs(variables.gradient - offsets[0]))


class _NuMargin(Problem):
    def is_hopeless(self, objective: float) -> bool:
        """Under an indefinite kernel, βᵀKβ passes through zero and the search goes on."""
        return self.ceiling < objective < -self.ceiling

    def tolerance_scale(self, offsets: list[float]) -> float:
        """The solution will be divided by its margin ρ, and its violation with it."""
        margin = max(abs(half_spread(offsets)), 1e-300)
        return max(min(1.0, margin), margin / _HUGE_MARGIN)


class _OneClass(Problem):
    def tolerance_scale(self, offsets: list[float]) -> float:
        return max(1.0, abs(offsets[0]) / _HUGE_MARGIN)


def half_spread(offsets: list[float]) -> float:
    """What the second constraint of a ν form buys: the margin ρ, or minus the tube's ε."""
    return (offsets[1] - offsets[0]) / 2


def soft_margin(rows: Indices, signs: Floats, costs: Floats) -> Problem:
    """min ½‖w‖² + Σ costᵢ ξᵢ with signᵢ (wᵀφ(xᵢ) + b) ≥ 1 − ξᵢ."""
    bounds = signs * costs
    start = np.zeros(len(rows))
    return Problem(rows, signs, np.minimum(bounds, 0), np.maximum(bounds, 0), start, len(rows))


def hard_margin(rows: Indices, signs: Floats, gram: Gram) -> Problem:
    """min ½‖w‖² with signᵢ (wᵀφ(xᵢ) + b) ≥ 1.

    When the hulls are δ apart, the optimum is 2/δ² and no |βᵢ| exceeds it. So the least δ that
    counts gives both a ceiling for the objective and finite bounds that never bind below it.
    """
    ceiling = 2 / (LEAST_SEPARATION**2 * _squared_radius(rows, gram))
    soft = soft_margin(rows, signs, np.full(len(rows), 4 * ceiling))
    return _HardMargin(**{**vars(soft), "ceiling": ceiling})


def nu_margin(rows: Indices, n_positive: int, weights: Floats, nu: float, gram: Gram) -> Problem:
    """min ½‖w‖² − νρ Σ weightᵢ + Σ weightᵢ ξᵢ with yᵢ (wᵀφ(xᵢ) + b) ≥ ρ − ξᵢ.

    The positive rows come first. In the dual, w joins the nearest points of the classes' reduced
    hulls, times the sum of either group, so the ceiling is where those hulls touch.
    """
    total = nu * float(weights.sum()) / 2
    positive, negative = weights[:n_positive], weights[n_positive:]
    bounds = np.concatenate([positive, -negative])
    start = np.concatenate([fill(positive, total), -fill(negative, total)])
    ceiling = -((LEAST_SEPARATION * total) ** 2) * _squared_radius(rows, gram) / 2
    lower, upper = np.minimum(bounds, 0), np.maximum(bounds, 0)
    return _NuMargin(rows, np.zeros(len(rows)), lower, upper, start, n_positive, ceiling)


def one_class(rows: Indices, weights: Floats, nu: float) -> Problem:
    """min ½‖w‖² − νρ Σ weightᵢ + Σ weightᵢ ξᵢ with wᵀφ(xᵢ) ≥ ρ − ξᵢ."""
    zeros = np.zeros(len(rows))
    start = fill(weights, nu * float(weights.sum()))
    return _OneClass(rows, zeros, zeros, weights, start, len(rows))


def epsilon_tube(rows: Indices, targets: Floats, costs: Floats, epsilon: float) -> Problem:
    """min ½‖w‖² + Σ costᵢ max(0, |wᵀφ(xᵢ) + b − targetᵢ| − ε).

    Each row has two variables, which pull the function up and down. Its coefficient is their sum.
    """
    zeros = np.zeros(len(rows))
    return Problem(
        rows=np.concatenate([rows, rows]),
        linear=np.concatenate([targets - epsilon, targets + epsilon]),
        lower=np.concatenate([zeros, -costs]),
        upper=np.concatenate([costs, zeros]),
        start=np.concatenate([zeros, zeros]),
        split=2 * len(rows),
        has_twins=True,
        unit=min(1.0, float(np.ptp(targets)) / 2) or 1.0,
    )


def hard_tube(rows: Indices, targets: Floats, epsilon: float, gram: Gram) -> Problem:
    """min ½‖w‖² with |wᵀφ(xᵢ) + b − targetᵢ| ≤ ε.

    The ceiling is the hard margin's, in the units of the targets. The bounds lie far beyond it.
    """
    spread = float(np.ptp(targets)) or 1.0
    ceiling = spread**2 / (2 * LEAST_SEPARATION**2 * _squared_radius(rows, gram))
    soft = epsilon_tube(rows, targets, np.full(len(rows), 1e6 * ceiling / spread), epsilon)
    return _HardTube(**{**vars(soft), "ceiling": ceiling})


def nu_tube(rows: Indices, targets: Floats, costs: Floats, nu: float) -> Problem:
    """As `epsilon_tube`, with ε a variable that costs ν Σ costᵢ."""
    half = fill(costs, nu * float(costs.sum()) / 2)
    tube = epsilon_tube(rows, targets, costs, 0.0)
    return replace(tube, start=np.concatenate([half, -half]), split=len(rows))


@brief_jit
def fill(capacities: Floats, total: float) -> Floats:
    """Amounts that add up to `total`, all but one of them full or empty.

    The full ones are scattered evenly, so that sorted data still gives a fair start.
    """
    count, room = len(capacities), 0.0
    for capacity in capacities:
        room += capacity
    left = np.inf if total >= room * (1 - 1e-13) else total
    stride = int(count / _GOLDEN_RATIO) + 1
    while math.gcd(stride, count) > 1:
        stride += 1
    amounts, place, lost = np.empty(count), 0, 0.0
    for _ in range(count):
        amounts[place] = amount = max(min(capacities[place], left + lost), 0.0)
        if amount < capacities[place]:
            left = lost = 0.0
        elif left < np.inf:  # a compensated sum, since millions of weights may be taken off
            rest = left - amount
            left, lost = rest, lost + (left - rest - amount)
        place = (place + stride) % count
    return amounts


def _squared_radius(rows: Indices, gram: Gram) -> float:
    """How far the rows reach in feature space, from the mean of a sample of them."""
    places = even_sample(np.arange(len(rows)), _RADIUS_SAMPLE)
    sample = rows[places]
    products = np.zeros((1, len(rows)))
    gram.accumulate(sample, np.full((1, len(sample)), 1 / len(sample)), rows, products)
    diagonal = gram.rounding().size[rows] ** 2
    reach = np.max(diagonal - 2 * products[0]) + products[0, places].mean()
    return max(float(reach), 1e-15 * float(diagonal.max()), 1e-250)
