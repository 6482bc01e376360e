"""From a problem to a certified solution: which precision to work in, and when to believe it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from widemargin.gram.base import FLOAT32, Gram, Grams
from widemargin.gram.cache import with_cache
from widemargin.gram.repeated import RepeatedGram, without_repeats
from widemargin.runtime.arrays import Floats, Indices, inner
from widemargin.solvers.dual.descent import Descent, Settings
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.variables import Variables, find_extremes
from widemargin.solvers.outcome import Certificate, Stop, certify

# Problems up to this size are solved to the last digits, in float64.
SMALL = 200
# A small violation does not by itself mean a good objective, so the gap has to close too.
GAP_PER_TOL = 10
_AIM = 0.9  # of the tolerance, which leaves room for rounding
_ERROR_MARGIN = 3  # times the estimated rounding error, which is generous already
_RETRIES = 3
_PROBES = 64


@dataclass(frozen=True)
class Solution:
    beta: Floats
    gradient: Floats
    offsets: list[float]  # the multiplier of each group's sum
    certificate: Certificate
    steps: int
    stop: Stop | None
    noise: float  # a generous estimate of the rounding error in the gradient
    gram: Gram  # as the search left it, cache included

    @property
    def intercept(self) -> float:
        return sum(self.offsets) / len(self.offsets)


def solve(problem: Problem, grams: Grams, settings: Settings, space: NDArray[np.uint8]) -> Solution:
    """Search in float32 for as long as that can be trusted, and check the answer in float64.

    `space` is memory for a cache of kernel rows.
    """
    is_small = len(problem.rows) <= SMALL
    gram = _adapt(grams.exact if is_small else grams.fast, problem, space)
    exact = gram if gram.dtype != FLOAT32 else grams.exact
    variables = Variables(
        problem.rows,
        problem.start.copy(),
        problem.linear.copy(),
        problem.lower,
        problem.upper,
        problem.split,
    )
    everything = np.arange(len(problem.rows))
    _recompute(problem, variables, gram, everything)
    descent = Descent(problem, gram, settings)
    target, retries = settings.tol, 0
    while True:
        descent.run(variables, gram, _AIM * target)
        too_coarse = descent.noise > 4 * target or retries > _RETRIES
        if gram.dtype == FLOAT32 and (too_coarse or descent.stop in (Stop.PRECISION, Stop.CEILING)):
            gram = exact = _adapt(exact, problem, space)
            retries, descent.stop = 0, None
            _recompute(problem, variables, gram, everything)
            continue
        if is_small and descent.stop is None:
            descent.polish(variables, gram)

        violation = _verified_violation(problem, variables, gram, exact, target)
        offsets = _offsets(variables)
        tol = settings.tol * problem.tolerance_scale(offsets)
        dual, gap = problem.objective(variables), problem.duality_gap(variables, offsets)
        certificate = certify(violation <= tol, violation, dual, gap)
        excess = max(violation / tol, certificate.duality_gap / (GAP_PER_TOL * settings.tol))
        if dual > problem.ceiling:
            descent.stop = Stop.CEILING
        elif excess <= 1 or not violation > 0:
            descent.stop = None
            break
        elif too_coarse:
            descent.stop = descent.stop or Stop.PRECISION
        if descent.stop:
            break
        if violation > target:
            retries += 1
        else:
            target = violation * min(max(0.5 / excess, 0.01), 0.5)

    settings.monitor.report(descent, violation, finished=True)
    return Solution(
        variables.beta,
        variables.gradient,
        offsets,
        certificate,
        descent.steps,
        descent.stop,
        descent.noise,
        gram,
    )


def _adapt(gram: Gram, problem: Problem, space: NDArray[np.uint8]) -> Gram:
    if not problem.has_twins:
        return with_cache(gram, problem.rows, space)
    return RepeatedGram(with_cache(gram, without_repeats(problem.rows)[0], space), problem.rows)


def _recompute(problem: Problem, variables: Variables, gram: Gram, places: Indices) -> None:
    """Work out these entries of the gradient afresh."""
    support = variables.beta.nonzero()[0]
    gradient = problem.linear[places]
    if len(support):
        weights = -variables.beta[None, support]
        gram.accumulate(problem.rows[support], weights, problem.rows[places], gradient[None])
    variables.gradient[places] = gradient


def _verified_violation(
    problem: Problem, variables: Variables, gram: Gram, exact: Gram, target: float
) -> float:
    """The violation, after recomputing in float64 each entry that rounding could make an extreme.

    If a recomputed entry was off by more than expected, the doubt about all others grows to match.
    """
    rows, beta, gradient, lower, upper, _ = variables
    sizes, errors = gram.rounding()
    scaled = beta * sizes[rows]
    doubt = errors[rows] * (_ERROR_MARGIN * math.sqrt(inner(scaled, scaled)))
    extremes = np.empty((2, 3))
    violation = find_extremes(variables, extremes)
    if doubt.max() < target / 1000:
        return violation
    probing = True
    while True:
        suspect = np.empty(len(rows), np.bool_)
        for group, (top, bottom, _) in zip(variables.groups(), extremes, strict=False):
            g, b, reach = gradient[group], beta[group], doubt[group]
            suspect[group] = (b < upper[group]) & (g + reach > top)
            suspect[group] |= (b > lower[group]) & (g - reach < bottom)
        places = suspect.nonzero()[0]
        if not len(places):
            return violation
        probing = probing and len(places) > 4 * _PROBES
        if probing:
            places = places[:: len(places) // _PROBES][:_PROBES]
        before = gradient[places]
        _recompute(problem, variables, exact, places)
        seen = np.max(np.abs(gradient[places] - before) / doubt[places])
        doubt *= max(3 * seen, 0.1) if probing else max(1.5 * seen, 1.0)
        doubt[places], probing = 0, False
        violation = find_extremes(variables, extremes)


def _offsets(variables: Variables) -> list[float]:
    """Per group: the mean gradient of the free variables, or the middle of its feasible range."""
    offsets = []
    for group in variables.groups():
        _, beta, gradient, lower, upper = (array[group] for array in variables[:5])
        hair = 1e-11 * np.minimum(upper - lower, np.abs(beta).max())  # at a bound but for rounding
        can_rise, can_fall = upper - beta > hair, beta - lower > hair
        free = gradient[can_rise & can_fall]
        if not len(free):
            ends = np.sort(gradient[can_rise])[-1:], np.sort(gradient[can_fall])[:1]
            free = np.concatenate(ends)
        offsets.append(float(np.add.reduce(free)) / len(free))
    return offsets
