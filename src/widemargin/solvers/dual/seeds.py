"""Starting from the answer to a neighbouring problem. A seed changes speed, never the optimum."""

import itertools
from dataclasses import replace

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import brief_jit
from widemargin.solvers.dual.problems import Problem, fill

# From this ratio of pᵀβ to ‖w‖², there is enough slack for the bounded variables to matter most.
_SLACK_MATTERS = 1.15
_BOUNDED_MATTER = 0.3  # the same, as their share of Σ|β|
_ONTO_BOUND = 1 + 1e-15  # keeps a rescaled variable on its bound, once it has been clipped


def growth(ratio: float, beta: Floats, linear: Floats, gradient: Floats) -> Floats:
    """What to multiply each solution by, when its costs are multiplied by `ratio`.

    Variables on their bounds grow with the costs, while a margin that is nearly hard stays put.
    """
    gain = (beta * linear).sum(axis=-1)
    has_slack = gain > _SLACK_MATTERS * (gain - (beta * gradient).sum(axis=-1))
    return np.where(has_slack, ratio * _ONTO_BOUND, min(ratio, 1.0))


@brief_jit
def empty_to(total: float, beta: Floats) -> None:
    """Bring the sum to `total`, as far as emptying a few of the variables can."""
    excess, mass = -total, 0.0
    for value in beta:
        excess, mass = excess + value, mass + abs(value)
    if abs(excess) <= 1e-14 * mass:  # mending mere rounding would lift a variable off its bound
        return
    for t in range(len(beta)):
        if beta[t] * excess > 0:
            taken = beta[t] if abs(beta[t]) < abs(excess) else excess
            beta[t], excess = beta[t] - taken, excess - taken


def carried_over(problem: Problem, last: Floats) -> Problem:
    """The problem, seeded with each row's coefficient in a fit at unknown costs."""
    sizes, costs = np.abs(last), (problem.upper - problem.lower)[: len(last)]
    if not (fullest := (sizes / costs).max()) > 0:
        return problem
    were_bounded = sizes > costs * fullest * (1 - 1e-9)
    has_slack = were_bounded.sum() > 2 and sizes[were_bounded].sum() > _BOUNDED_MATTER * sizes.sum()
    factor, total = _ONTO_BOUND / fullest, np.abs(problem.start).sum()
    if not has_slack or (problem.has_ceiling and not problem.may_lose_w):
        factor = min(factor, total / sizes.sum() if problem.may_lose_w else 1.0)
    guess = np.clip(factor * last, -costs, costs)
    if not problem.has_twins:
        return seeded(problem, guess)
    # What a ν form lacks of its sums goes to both twins of a row, where it cancels.
    lack = (total - np.abs(guess).sum()) / 2
    idle = fill(costs - np.abs(guess), lack) if lack > 1e-14 * total else 0.0
    return seeded(problem, np.r_[np.maximum(guess, 0) + idle, np.minimum(guess, 0) - idle])


def seeded(problem: Problem, guess: Floats) -> Problem:
    """The problem, to be searched from a feasible point near `guess`, which may be anything."""
    seed = np.empty(len(guess))
    for group in itertools.starmap(slice, itertools.pairwise(problem.edges)):
        lower, upper = problem.lower[group], problem.upper[group]
        total = float(problem.start[group].sum())
        empty_to(total, own := np.clip(guess[group], lower, upper))
        if total * (lack := total - own.sum()) > 1e-14 * total**2:  # only the ν forms can lack
            bound = upper if total > 0 else lower
            room = np.abs(bound - own)
            added = fill(room, abs(lack))
            own = np.where(added == room, bound, own + np.sign(total) * added)
        seed[group] = own
    return replace(problem, seed=seed) if seed.any() else problem
