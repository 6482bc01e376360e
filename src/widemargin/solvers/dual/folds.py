"""Decision values on held-out rows, found by moving a solution rather than by starting again."""

from dataclasses import replace

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import brief_jit, helper
from widemargin.solvers.dual.descent import Descent, Settings
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.seeds import empty_to
from widemargin.solvers.dual.small import set_gradient
from widemargin.solvers.dual.smo import smo
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.dual.variables import Variables

_TOL = 0.2  # of the margin, or of the decision values' spread if less; calibration needs no more
_LEAST_RESERVES = 64
_ONE_TILE = 1280


def held_out_decisions(
    problem: Problem, solution: Solution, scale: float, held: Floats, settings: Settings
) -> Floats:
    """The decision values of a two-class problem's rows, in fits without each fold.

    `scale` brings the solution to a margin of 1, which makes a ν problem a C one. `held` has a row
    for each fold, with the share of each variable's weight that the fold holds out. The result has
    the same shape.
    """
    costs = scale * (problem.lower + problem.upper)
    signs, fitted = np.sign(costs), scale * (problem.linear - solution.gradient)
    near = _near_margin(solution.beta, signs * (fitted + scale * solution.intercept))
    rows, linear, beta = problem.rows[near], signs[near], scale * solution.beta[near]
    betas, lowers, uppers, tol = _starts(beta, costs[near], held.take(near, axis=1), fitted)

    gram = solution.gram.focus(rows)
    gradients = np.repeat([linear - fitted[near]], len(held), axis=0)
    _add_moves(gram, rows, beta - betas, rows, gradients)
    folds = [
        Variables(rows, *own, len(rows))
        for own in zip(betas, gradients, lowers, uppers, strict=True)
    ]
    _solve_folds(folds, linear, gram, replace(settings, tol=tol, monitor=settings.monitor.silent()))

    decisions = np.repeat([fitted], len(held), axis=0)
    _add_moves(solution.gram, rows, betas - beta, problem.rows, decisions)
    _add_intercepts(decisions, fitted, scale * solution.intercept, costs, held)
    return decisions


@helper
def held_out_on_tile(
    tile: Floats,
    solved: Variables,
    linear: Floats,
    intercept: float,
    scale: float,
    weights: Floats,
    decisions: Floats,
) -> bool:
    """Write `held_out_decisions`, given the weights held out. Return whether SMO was enough."""
    count, held = len(linear), np.empty(weights.shape)
    beta, costs, signs, fitted = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    members, gradient = np.empty(count, np.intp), np.empty(count)
    for t in range(count):
        beta[t], costs[t] = scale * solved.beta[t], scale * (solved.lower[t] + solved.upper[t])
        signs[t], fitted[t] = np.sign(costs[t]), scale * (linear[t] - solved.gradient[t])
        members[t], total = t, 0.0
        for fold in range(len(held)):
            total += weights[fold, t]
        for fold in range(len(held)):
            held[fold, t] = weights[fold, t] / total
    betas, lowers, uppers, tol = _starts(beta, costs, held, fitted)
    for fold in range(len(held)):
        variables = Variables(members, betas[fold], gradient, lowers[fold], uppers[fold], count)
        set_gradient(tile, signs, betas[fold], gradient)
        if not smo(tile, variables, members, betas[fold], tol, 100 * count)[1]:
            return False
        set_gradient(tile, signs, betas[fold], gradient)
        for t in range(count):
            decisions[fold, t] = signs[t] - gradient[t]
    _add_intercepts(decisions, fitted, scale * intercept, costs, held)
    return True


@brief_jit
def _starts(
    beta: Floats, costs: Floats, held: Floats, fitted: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """Each fold's feasible β and its bounds, and the tolerance that they all need."""
    betas, lowers, uppers = np.empty(held.shape), np.empty(held.shape), np.empty(held.shape)
    for fold in range(len(held)):
        has_positive = has_negative = False
        for t in range(len(beta)):
            has_positive |= held[fold, t] < 1 and costs[t] > 0
            has_negative |= held[fold, t] < 1 and costs[t] < 0
        for t in range(len(beta)):
            # Where a fold would take a class's every row, the full fit has to stand in.
            bound = costs[t] * (1 - held[fold, t]) if has_positive and has_negative else costs[t]
            lowers[fold, t], uppers[fold, t] = min(bound, 0.0), max(bound, 0.0)
            betas[fold, t] = min(max(beta[t], lowers[fold, t]), uppers[fold, t])
        empty_to(0.0, betas[fold])
    highest = lowest = fitted[0]
    for value in fitted:
        highest, lowest = max(highest, value), min(lowest, value)
    return betas, lowers, uppers, _TOL * min(1.0, max((highest - lowest) / 2, 1e-6))


@brief_jit
def _add_intercepts(
    decisions: Floats, fitted: Floats, intercept: float, costs: Floats, held: Floats
) -> None:
    """A fold's own intercept can be anywhere in a wide range when C is small.

    So each is set to agree on average with the full fit, on the rows that both were trained on.
    """
    for fold in range(len(held)):
        drift = total = 0.0
        for t in range(len(fitted)):
            share = abs(costs[t]) * (1 - held[fold, t])
            drift, total = drift + share * (decisions[fold, t] - fitted[t]), total + share
        for t in range(len(fitted)):
            decisions[fold, t] += intercept - drift / max(total, 1e-300)


def _near_margin(beta: Floats, margins: Floats) -> Indices:
    """The support vectors, and as many rows again that could take the place of held-out ones."""
    count = min(2 * int(np.count_nonzero(beta)) + _LEAST_RESERVES, len(beta))
    return np.sort(np.argpartition(np.where(beta == 0, margins, -np.inf), count - 1)[:count])


def _add_moves(gram: Gram, rows: Indices, moves: Floats, columns: Indices, sums: Floats) -> None:
    if len(moved := np.flatnonzero(moves.any(axis=0))):
        gram.accumulate(rows[moved], moves.take(moved, axis=1), columns, sums)


def _solve_folds(folds: list[Variables], linear: Floats, gram: Gram, settings: Settings) -> None:
    """Improve each fold's β. Small folds share one tile, and leave their gradient behind."""
    rows = folds[0].rows
    tile, members = gram.block(rows, rows) if len(rows) <= _ONE_TILE else None, np.arange(len(rows))
    for fold in folds:
        beta = fold.beta.copy()
        if tile is not None and smo(tile, fold, members, beta, settings.tol, 100 * len(rows))[1]:
            fold.beta[:] = beta
        else:
            problem = Problem(rows, linear, fold.lower, fold.upper, fold.beta, len(rows))
            Descent(problem, gram, settings).run(fold, gram, settings.tol)
