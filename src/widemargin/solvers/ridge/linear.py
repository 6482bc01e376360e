"""Ordinary ridge regression, as a system in the smaller of n and d."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve, lapack

from widemargin.gram.base import FLOAT64, Gram, Grams
from widemargin.gram.factored import FactoredGram
from widemargin.gram.supplied import PrecomputedGram
from widemargin.rows.stored import StoredRows, arrange, far_origin
from widemargin.runtime.arrays import Floats, Matrix, spans, to_dense
from widemargin.runtime.team import Team
from widemargin.solvers.outcome import Stop, certify
from widemargin.solvers.ridge.solve import Settings, Solution, solve
from widemargin.solvers.ridge.system import System, norms

_NORMAL_MATRIX_COLUMNS = 2048  # with more, XᵀWX is not formed
_NORMAL_MATRIX_COPIES = 8  # that are in memory at once
_LEAST_PIVOT = 1e-8  # relative; below it, the normal equations have lost half of their digits
_CORRECTIONS, _EXACT_ENOUGH = 3, 1e-9
_MOST_QR_WORK = 1e9  # it cannot be interrupted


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
    is_stuck = any(each.stop in (Stop.PRECISION, Stop.STALLED) for each in solutions)
    if is_stuck and system.alpha and rows.n_rows**2 * rows.n_columns <= _MOST_QR_WORK:
        # XXᵀ has lost the small columns beside the large. In a basis of the rows' span, they last.
        X = to_dense(rows.to_matrix())
        basis = np.linalg.qr(X.T).Q
        settings.monitor.restart()
        solutions, slopes = _in_columns(own, targets, StoredRows.of(X @ basis, rows.team), settings)
        return solutions, slopes @ basis.T
    return solutions, rows.transposed_times(np.array([each.coefficients for each in solutions]))


def _in_columns(
    system: System, targets: Floats, rows: StoredRows, settings: Settings
) -> tuple[list[Solution], Floats]:
    """Solve (XᵀWX + αI)w = XᵀWy, with X and y centred if there is an intercept."""
    weights, alpha = system.roots**2, system.alpha
    means, levels = np.zeros(rows.n_columns), system.levels(targets)
    if system.has_intercept:
        means = rows.transposed_times(system.constant**2)
    matrix = _normal_matrix(system, rows, means, settings.memory)
    gram = _normal_gram(system, rows, matrix)
    normal = System(np.arange(rows.n_columns), np.ones(rows.n_columns), alpha, has_intercept=False)
    # The residual in the rows is larger than that in the columns by up to ‖K‖ / α.
    settings = replace(settings, to_last_digits=True)
    factor, is_delicate = _triangular_factor(system, rows, means, matrix)

    def times(vectors: Floats) -> Floats:
        return rows.times(vectors) - (vectors @ means)[:, None]

    def transposed_times(vectors: Floats) -> Floats:
        return rows.transposed_times(vectors) - np.outer(vectors.sum(axis=1), means)

    def inverse(vectors: Floats) -> Floats:
        if factor is not None:
            return np.ascontiguousarray(cho_solve((factor, False), vectors.T).T)
        silent = replace(settings, monitor=settings.monitor.silent())
        return np.array(
            [each.coefficients for each in solve(normal, vectors, Grams(gram, gram), silent)]
        )

    centred = targets - levels[:, None]
    sides = transposed_times(centred * weights)
    solutions = solve(normal, sides, Grams(gram, gram), settings)
    slopes = inverse(sides) if is_delicate else np.array([each.coefficients for each in solutions])
    for corrections_left in reversed(range(1 + _CORRECTIONS * is_delicate)):
        errors = centred - times(slopes)
        pulls = transposed_times(errors * weights)
        gradients = pulls - alpha * slopes
        if corrections_left:
            slopes += inverse(gradients)

    # Dividing by α magnifies rounding, so c is moved until Xᵀc = w.
    coefficients = errors * weights / alpha if alpha else np.zeros(errors.shape)
    shortfalls = slopes - pulls / alpha if alpha else slopes
    if (norms(shortfalls) > _EXACT_ENOUGH * norms(slopes)).any():
        coefficients += times(inverse(shortfalls)) * weights

    for index, (solution, w, gradient) in enumerate(zip(solutions, slopes, gradients, strict=True)):
        primal = float(errors[index] ** 2 @ weights + alpha * (w @ w))
        residual = float(np.linalg.norm(gradient) / (np.linalg.norm(sides[index]) or 1))
        converged = solution.certificate.converged
        if factor is not None:
            gap = abs(float(gradient @ inverse(gradient[None])[0]))
            converged = gap <= settings.tol**2 * float(centred[index] ** 2 @ weights)
        elif alpha:
            gap = float(gradient @ gradient) / alpha
        else:  # the matrix is singular, and this holds on the part of it that float64 can see
            gap = 0.0 if converged else primal
        gap = min(gap, primal)
        solutions[index] = solution._replace(
            coefficients=coefficients[index],
            intercept=float(levels[index] - w @ means),
            certificate=certify(converged, residual, primal - gap, gap),
            stop=None if converged else solution.stop or Stop.PRECISION,
        )
    return solutions, slopes


def _normal_matrix(system: System, rows: StoredRows, means: Floats, memory: int) -> Floats | None:
    """XᵀWX, if it is small enough to form."""
    width, weights = rows.n_columns, system.roots**2
    if (
        width > _NORMAL_MATRIX_COLUMNS
        or _NORMAL_MATRIX_COPIES * FLOAT64.itemsize * width**2 > memory
    ):
        return None
    lower = np.tril(rows.normal_matrix(weights)[:width, :width])
    return lower + np.tril(lower, -1).T - weights.sum() * np.outer(means, means)


def _triangular_factor(
    system: System, rows: StoredRows, means: Floats, matrix: Floats | None
) -> tuple[Floats | None, bool]:
    """R with RᵀR = XᵀWX + αI, unless that is singular or too large, and whether it took a QR.

    Forming XᵀWX squares the conditioning, and loses the difference between nearly equal columns.
    """
    if matrix is None:
        return None, False
    width, diagonal = len(matrix), np.abs(matrix.diagonal()) + system.alpha
    factor, failed = lapack.dpotrf(matrix + system.alpha * np.eye(width))
    if not failed and (factor.diagonal() ** 2 > _LEAST_PIVOT * diagonal).all():
        return factor, False
    factor = system.alpha**0.5 * np.eye(width)
    for span in spans(rows.n_rows, max(2**20 / width, width / 2)):
        block = to_dense(rows.subset(np.arange(span.start, span.stop)).to_matrix()) - means
        factor = np.linalg.qr(np.vstack([factor, block * system.roots[span, None]]), mode="r")
    is_regular = (factor.diagonal() ** 2 > _LEAST_PIVOT**3 * diagonal).all()
    return (factor, True) if is_regular else (None, False)


def _normal_gram(system: System, rows: StoredRows, matrix: Floats | None) -> Gram:
    width = rows.n_columns
    if matrix is not None:
        return PrecomputedGram(matrix, np.arange(width), rows.team)
    X = rows.to_matrix()
    if sp.issparse(X):
        columns = (sp.diags_array(system.roots) @ X).T.tocsr()
    else:
        columns = np.empty(X.shape[::-1])
        for span in spans(len(X), 2**20 / width):
            columns[:, span] = X[span].T * system.roots[span]
    return FactoredGram(columns, rows.team, system.constant if system.has_intercept else None)
