"""Ordinary ridge regression, as a system in the smaller of n and d."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from widemargin.gram.base import FLOAT64, Gram, Grams
from widemargin.gram.factored import FactoredGram
from widemargin.gram.supplied import PrecomputedGram
from widemargin.rows.stored import StoredRows, arrange, far_origin
from widemargin.runtime.arrays import Floats, Matrix, spans
from widemargin.runtime.team import Team
from widemargin.solvers.outcome import certify
from widemargin.solvers.ridge.solve import Settings, Solution, solve
from widemargin.solvers.ridge.system import System

_NORMAL_MATRIX_COLUMNS = 2048  # with more, XᵀWX is not formed
_NORMAL_MATRIX_COPIES = 8  # that are in memory at once


def solve_linear(
    system: System, targets: Floats, X: Matrix, settings: Settings, team: Team
) -> tuple[list[Solution], Floats]:
    """As `solve`, for K = XXᵀ. Also return w for each target."""
    # Only an intercept can absorb a shift of the columns.
    origin = far_origin(X, system.rows) if system.has_intercept else np.zeros(X.shape[1])
    rows = arrange(X, system.rows, team, origin).subset(system.rows)
    in_smaller = _in_columns if rows.n_columns < rows.n_rows else _in_rows
    solutions, slopes = in_smaller(system, targets, rows, settings)
    moved = [
        each._replace(intercept=each.intercept - float(w @ origin))
        for each, w in zip(solutions, slopes, strict=True)
    ]
    return moved, slopes


def _in_rows(
    system: System, targets: Floats, rows: StoredRows, settings: Settings
) -> tuple[list[Solution], Floats]:
    gram = FactoredGram(rows.to_matrix(), rows.team)
    own = replace(system, rows=np.arange(rows.n_rows))
    solutions = solve(own, targets, Grams(gram, gram), settings)
    return solutions, rows.transposed_times(np.array([each.coefficients for each in solutions]))


def _in_columns(
    system: System, targets: Floats, rows: StoredRows, settings: Settings
) -> tuple[list[Solution], Floats]:
    """Solve (XᵀWX + αI)w = XᵀWy, with X and y centred if there is an intercept."""
    weights, alpha = system.roots**2, system.alpha
    means, levels = np.zeros(rows.n_columns), system.levels(targets)
    if system.has_intercept:
        means = rows.transposed_times(system.constant**2)
    gram = _normal_gram(system, rows, means, settings.memory)
    normal = System(np.arange(rows.n_columns), np.ones(rows.n_columns), alpha, has_intercept=False)
    # The residual in the rows is larger than that in the columns by up to ‖K‖ / α.
    settings = replace(settings, to_last_digits=True)

    centred = targets - levels[:, None]
    sides = rows.transposed_times(centred * weights) - np.outer(centred @ weights, means)
    solutions = solve(normal, sides, Grams(gram, gram), settings)
    slopes = np.array([each.coefficients for each in solutions])
    shifts = slopes @ means
    errors = centred - rows.times(slopes) + shifts[:, None]
    if alpha:
        coefficients = errors * weights / alpha
    else:  # the shortest c with Xᵀc = w
        silent = replace(settings, monitor=settings.monitor.silent())
        again = solve(normal, slopes, Grams(gram, gram), silent)
        directions = np.array([each.coefficients for each in again])
        coefficients = (rows.times(directions) - (directions @ means)[:, None]) * weights

    for index, (solution, w) in enumerate(zip(solutions, slopes, strict=True)):
        converged, residual = solution.certificate.converged, solution.certificate.kkt_violation
        primal = float(errors[index] ** 2 @ weights + alpha * (w @ w))
        gradient = residual * float(np.linalg.norm(sides[index]))
        gap = min(gradient * gradient / alpha, primal) if alpha else 0.0 if converged else primal
        solutions[index] = solution._replace(
            coefficients=coefficients[index],
            intercept=float(levels[index] - shifts[index]),
            certificate=certify(converged, residual, primal - gap, gap),
        )
    return solutions, slopes


def _normal_gram(system: System, rows: StoredRows, means: Floats, memory: int) -> Gram:
    width, weights = rows.n_columns, system.roots**2
    fits = _NORMAL_MATRIX_COPIES * FLOAT64.itemsize * width**2 <= memory
    if fits and width <= _NORMAL_MATRIX_COLUMNS:
        lower = np.tril(rows.normal_matrix(weights)[:width, :width])
        matrix = lower + np.tril(lower, -1).T - weights.sum() * np.outer(means, means)
        return PrecomputedGram(matrix, np.arange(width), rows.team)
    X = rows.to_matrix()
    if sp.issparse(X):
        columns = (sp.diags_array(system.roots) @ X).T.tocsr()
    else:
        columns = np.empty(X.shape[::-1])
        for span in spans(len(X), 2**20 / width):
            columns[:, span] = X[span].T * system.roots[span]
    return FactoredGram(columns, rows.team, system.constant if system.has_intercept else None)
