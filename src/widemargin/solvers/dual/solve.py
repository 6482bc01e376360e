"""From a problem to a certified solution: which precision to work in, and when to stop."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from widemargin.gram.base import FLOAT32, Gram, Grams
from widemargin.gram.cache import with_cache
from widemargin.gram.repeated import RepeatedGram, without_repeats
from widemargin.runtime.arrays import Floats, inner
from widemargin.solvers.dual import evidence
from widemargin.solvers.dual.descent import Descent, Settings
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.small import AIM, DONE, MEDIUM, SMALL, first_goal, judge, settle
from widemargin.solvers.dual.variables import Variables, find_extremes
from widemargin.solvers.outcome import GAP_PER_TOL, Certificate, Stop, certify

_NEGLIGIBLE = 1e-3  # of the tolerance
_RETRIES = 3
_WORST_SEED = 50
_LIMITS = (Stop.MAX_ITER, Stop.TIME_LIMIT)
_WIDEST_BOUNDS = 2e-5  # relative; the objectives are recomputed rather than widened by more
_CHEAP_CHECK = 5e7  # multiply-adds; up to this, every row is checked rather than the doubtful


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
    weights: Floats | None = None  # w, from a solver that knows it better than Σβx does

    @property
    def intercept(self) -> float:
        return sum(self.offsets) / len(self.offsets)


def solve(problem: Problem, grams: Grams, settings: Settings, space: NDArray[np.uint8]) -> Solution:
    """Search in float32 for as long as that can be trusted, and check the answer in float64.

    `space` is memory for a cache of kernel rows.
    """
    is_small = len(problem.rows) <= SMALL
    is_whole = is_small or (len(problem.rows) <= MEDIUM and problem.seed is None)
    gram = _adapt(grams.exact if is_whole else grams.fast, problem, space, is_whole)
    if is_whole:
        variables, steps, solution = _solve_at_once(problem, gram, settings)
        if solution:
            return solution
    if is_small or not is_whole:  # a medium one has only run SMO, and goes on from there
        variables, steps = _first_variables(problem, gram), 0
    descent = Descent(problem, gram, settings, steps)
    target, retries = settings.tol * problem.unit, 0
    while True:
        descent.run(variables, gram, AIM * target)
        at_limit = descent.floor > 4 * target or retries > _RETRIES
        at_limit |= descent.stop in (Stop.PRECISION, Stop.CEILING)
        if at_limit and gram.dtype == FLOAT32:
            gram, retries, descent.stop = _adapt(grams.exact, problem, space), 0, None
            # Rounding can make a float32 matrix indefinite, and lead the search far astray.
            points = (variables_at(beta, problem, gram) for beta in (variables.beta, problem.start))
            variables = max(points, key=problem.objective)
            continue
        if is_small and descent.stop is None:
            descent.polish(variables, gram)

        if descent.stop in _LIMITS and problem.seed is None:
            fallback = problem.start if descent.sample_beta is None else descent.sample_beta
            if fallback.any():
                variables = min(
                    variables, variables_at(fallback, problem, gram), key=problem.soft_primal
                )

        widest, dual_doubt, primal_doubt = _verify(
            problem, variables, gram, grams.exact, descent, target
        )
        violation = find_extremes(variables, np.empty((2, 3)))
        offsets, gap = problem.offsets_and_gap(variables)
        drift = problem.worth_of_drift(variables, offsets)
        dual = problem.objective(variables) - dual_doubt - drift
        gap += dual_doubt + primal_doubt + 2 * drift
        tol = settings.tol * problem.tolerance_scale(offsets)
        excess = max(violation, widest / 1.1) / tol
        certificate = certify(excess <= 1, violation, dual, gap)
        excess = max(excess, certificate.duality_gap / (GAP_PER_TOL * settings.tol))
        at_limit |= not violation > 0
        if problem.is_hopeless(dual):
            stop: Stop | None = Stop.CEILING
        elif excess <= 1:
            stop = None
        elif descent.stop in _LIMITS:
            stop, certificate = descent.stop, replace(certificate, converged=False)
        elif at_limit:  # the gap may stay open at the optimum, since it multiplies rounding by C
            stop = None if certificate.converged else Stop.PRECISION
        else:
            if violation > target:
                retries += 1
            else:
                target = violation * min(max(0.5 / excess, 0.01), 0.5)
            continue
        settings.monitor.report(descent, violation, finished=True)
        _, beta, gradient, *_ = variables
        return Solution(
            beta, gradient, offsets, certificate, descent.steps, stop, descent.noise, gram
        )


def _solve_at_once(
    problem: Problem, gram: Gram, settings: Settings
) -> tuple[Variables, int, Solution | None]:
    """The point reached on one tile and the steps to it, and the solution if it is plainly one."""
    rows, linear, tol = problem.rows, problem.linear, settings.tol
    beta = problem.start.copy() if problem.seed is None else _first_variables(problem, gram).beta
    variables = Variables(rows, beta, linear.copy(), problem.lower, problem.upper, problem.split)
    tile, (sizes, errors) = gram.block(rows, rows), gram.rounding()
    steps, goal = 0, first_goal(len(rows), tol * problem.unit)
    while goal != DONE:
        effort = goal, float(settings.max_steps - steps), len(rows) <= SMALL or None
        taken, violation, noise = settle(tile, variables, linear, sizes, errors, *effort)
        offsets, gap = problem.offsets_and_gap(variables)
        dual, scale = problem.objective(variables), problem.tolerance_scale(offsets)
        steps += taken
        is_solved, goal = judge(violation, noise, gap, dual, tol, scale, goal)
    if not is_solved or steps > settings.max_steps or problem.is_hopeless(dual):
        return variables, steps, None
    settings.monitor.report(None, violation, finished=True)
    proof = certify(True, violation, dual, gap)
    solution = Solution(beta, variables.gradient, offsets, proof, steps, None, noise, gram)
    return variables, steps, solution


def _adapt(gram: Gram, problem: Problem, space: NDArray[np.uint8], whole: bool = False) -> Gram:
    if not problem.has_twins:
        return with_cache(gram, problem.rows, space, whole)
    distinct = without_repeats(problem.rows)[0]
    return RepeatedGram(with_cache(gram, distinct, space, whole), problem.rows)


def _first_variables(problem: Problem, gram: Gram) -> Variables:
    """A seed far too large for these rows would be slow to undo, and blur the sum of β."""
    if problem.seed is not None:
        variables = variables_at(problem.seed, problem, gram)
        gain = inner(problem.seed, problem.linear)
        if problem.start.any() or problem.objective(variables) > -_WORST_SEED * gain:
            return variables
    return variables_at(problem.start, problem, gram)


def variables_at(beta: Floats, problem: Problem, gram: Gram) -> Variables:
    rows, linear = problem.rows, problem.linear
    variables = Variables(
        rows, beta.copy(), linear.copy(), problem.lower, problem.upper, problem.split
    )
    if beta.any():
        evidence.recompute(variables, linear, gram, np.arange(len(rows)))
    return variables


def _verify(
    problem: Problem, variables: Variables, gram: Gram, exact: Gram, descent: Descent, target: float
) -> tuple[float, float, float]:
    """Recompute the entries of the gradient that the certificate rests on.

    Return the largest violation that float64's own rounding could hide, and how far the entries
    that were left could move the dual and the primal objective.
    """
    count, linear = len(problem.rows), problem.linear
    if gram.dtype != FLOAT32:
        doubt = evidence.rounding_errors(variables, gram)
        if max(doubt.max(), descent.peak_noise) <= _NEGLIGIBLE * target:
            return 0.0, 0.0, 0.0
        evidence.recompute(variables, linear, gram, np.arange(count))
        objective_doubt = 2 * evidence.doubt_of_sum(variables.beta, doubt)
        return evidence.widest_violation(variables, doubt), objective_doubt, objective_doubt
    support = variables.beta.nonzero()[0]
    if count * len(support) * exact.cost < _CHEAP_CHECK:
        evidence.recompute(variables, linear, exact, np.arange(count))
        return 0.0, 0.0, 0.0

    estimate = evidence.rounding_errors(variables, gram)
    doubt = evidence.measure_errors(variables, linear, estimate, support, exact)
    beta = variables.beta[support]
    # A free row's slack is priced at its cost, except where none is allowed.
    is_hard = problem.has_ceiling and not problem.may_lose_w
    prices = beta if is_hard else (problem.upper - problem.lower)[support]
    dual_doubt = evidence.doubt_of_sum(beta, doubt[support]) / 2
    primal_doubt = dual_doubt + evidence.doubt_of_sum(prices, doubt[support])
    if primal_doubt > min(_WIDEST_BOUNDS, target) * abs(problem.objective(variables)):
        evidence.recompute(variables, linear, exact, support)
        doubt[support] = dual_doubt = primal_doubt = 0
    evidence.recheck_extremes(variables, linear, doubt, exact)
    return 0.0, dual_doubt, primal_doubt
