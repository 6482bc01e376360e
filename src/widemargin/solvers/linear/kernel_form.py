"""The dual quadratic programme under the linear kernel, solved with w in hand.

The gradient is p − Xw rather than p − Kβ. That costs time linear in the rows, and keeps its digits
where the terms of Kβ would cancel.
"""

import math
from dataclasses import replace

import numpy as np

from widemargin.gram.base import Gram
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.small import AIM
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.dual.variables import Variables, find_extremes
from widemargin.solvers.linear.boxed import balanced
from widemargin.solvers.linear.problems import (
    POLISH,
    SMALL,
    Budget,
    Loss,
    Model,
    Offsets,
    Point,
    Verdict,
)
from widemargin.solvers.linear.solve import minimise, size_of
from widemargin.solvers.outcome import GAP_PER_TOL, Stop, certify

# Of the tolerance: for the violation, and for how far Kβ may be from Xw.
_RESIDUAL_SHARE = 0.02
_ROUNDING = 1e-14


def solve_with_weights(
    problem: Problem, all_rows: StoredRows, shift: Floats, gram: Gram, settings: Settings
) -> Solution:
    """`gram` is the kernel of `all_rows` less `shift`, and the solution is given in its terms."""
    rows, count = all_rows.subset(problem.rows), len(problem.rows)
    edges = problem.edges
    totals = tuple(np.add.reduceat(problem.start, edges[:-1]))
    model = Model(rows, Offsets(edges, math.inf, totals))
    costs = problem.upper - problem.lower
    loss = Loss(problem.linear, problem.lower, problem.upper, np.zeros(count), costs)
    radius = math.sqrt(rows.squared_norms().max())
    # One class around the origin has the optimum w = 0, at which no relative gap ever closes.
    is_homogeneous = len(totals) == 1 and not problem.linear.any()

    def variables_at(point: Point) -> Variables:
        gradient = point.gradient.copy()
        for group, offset in zip(model.offsets.groups, point.theta[model.width :], strict=True):
            gradient[group] += offset
        return Variables(problem.rows, point.beta, gradient, loss.lower, loss.upper, problem.split)

    def measure(variables: Variables) -> tuple[float, list[float], float]:
        return find_extremes(variables, np.empty((2, 3))), *problem.offsets_and_gap(variables)

    def judge(searched: Point) -> Verdict:
        point = balanced(model, loss, searched)
        variables = variables_at(point)
        violation, offsets, loss_gap = measure(variables)
        tol = settings.tol * problem.tolerance_scale(offsets)
        w, pull = point.theta[: model.width], point.pull[: model.width]
        residual = float(np.linalg.norm(w - pull))
        if is_homogeneous and residual + np.linalg.norm(w) <= _ROUNDING * abs(totals[0]) * radius:
            return Verdict(certify(True, violation, 0.0, 0.0), 0.0, 0.0)
        dual = float(problem.linear @ point.beta - pull @ pull / 2)
        gap = loss_gap + residual**2 / 2
        relative_gap = certify(False, violation, dual, gap).duality_gap
        excess = max(violation / tol, relative_gap / (GAP_PER_TOL * settings.tol))
        certificate = certify(excess <= 1, violation, dual, gap)

        if count <= SMALL:
            tol = min(tol, POLISH * size_of(variables.gradient))
        # Until the steps have settled, only the search's own β tells what the smoothing costs.
        if point is not searched:
            violation, _, loss_gap = measure(variables._replace(beta=searched.beta))
        own_gap = certify(False, violation, dual, loss_gap).duality_gap
        loss_excess = max(violation / tol, own_gap / (GAP_PER_TOL * settings.tol))
        imbalance = size_of(model.residual(point.theta, searched.pull)[model.width :])
        residual_excess = max(
            residual * radius / (_RESIDUAL_SHARE * tol),
            imbalance / size_of(point.beta, tol),
            excess,
        )
        is_hopeless = problem.is_hopeless(dual)
        return Verdict(certificate, loss_excess / AIM, residual_excess, is_hopeless)

    budget = Budget(settings.tol, settings.monitor, settings.max_steps)
    start = problem.start if problem.seed is None else problem.seed
    point, verdict, stop = minimise(model, rows, loss, start, judge, budget)
    settings.monitor.report(budget, verdict.certificate.kkt_violation, finished=True)
    point = balanced(model, loss, point)
    w, variables = point.theta[: model.width], variables_at(point)
    variables.gradient[:] += shift @ w
    noise = _ROUNDING * size_of(variables.gradient)
    offsets, certificate = problem.offsets_and_gap(variables)[0], verdict.certificate
    is_level = certificate.kkt_violation <= settings.tol * problem.tolerance_scale(offsets)
    residual_gap = model.residual_gap(model.residual(point.theta, point.pull))
    is_consistent = residual_gap <= settings.tol * abs(certificate.dual)
    if stop == Stop.PRECISION and is_level and is_consistent and certificate.primal < math.inf:
        # The gap may stay open at the optimum, since it multiplies rounding by C.
        stop, certificate = None, replace(certificate, converged=True)
    return Solution(
        point.beta, variables.gradient, offsets, certificate, budget.rounds, stop, noise, gram, w
    )
