"""Inverting XᵀWX + αI, the matrix of the normal equations, as directly as its size allows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from widemargin.gram.base import FLOAT64, Grams
from widemargin.gram.factored import FactoredGram
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, spans, to_dense
from widemargin.solvers.ridge.panels import jitter
from widemargin.solvers.ridge.solve import Settings, Solution, solve
from widemargin.solvers.ridge.system import System, norms

_MOST_COLUMNS = 2048  # with more, the matrix is not formed
_MOST_SINGULAR_COLUMNS = 1200  # an SVD cannot be interrupted
_COPIES = 8  # of the matrix, that are in memory at once
_LEAST_PIVOT = 1e-4  # relative; below it, the matrix has lost half of its digits
_LEAST_QR_PIVOT = 1e-12


class Factor(NamedTuple):
    solve: Callable[[Floats], Floats]  # for each row; the shortest solution, if there are many
    is_delicate: bool = False  # whether its answers need correcting
    is_whole: bool = True  # whether it leaves out no direction but those that are rounding noise


def factorise(system: System, rows: StoredRows, means: Floats, memory: int) -> Factor | None:
    """For the rows less their `means`, unless there are too many columns."""
    width, weights = rows.n_columns, system.roots**2
    if width > _MOST_COLUMNS or _COPIES * FLOAT64.itemsize * width**2 > memory:
        return None
    matrix = rows.normal_matrix(weights)[:width, :width]
    if system.has_intercept:
        matrix -= weights.sum() * np.outer(means, means)
    diagonal = np.abs(matrix.diagonal()) + system.alpha
    np.fill_diagonal(matrix, diagonal)
    triangle, failed = lapack.dpotrf(matrix.T, clean=False)
    if not failed and (triangle.diagonal() ** 2 > _LEAST_PIVOT**2 * diagonal).all():
        return Factor(_by_substitution(triangle))
    # Forming the matrix squared the conditioning, and lost the difference of nearly equal columns.
    triangle = system.alpha**0.5 * np.eye(width)
    for span in spans(rows.n_rows, max(2**20 / width, width / 2)):
        block = to_dense(rows.subset(np.arange(span.start, span.stop)).to_matrix()) - means
        triangle = np.linalg.qr(np.vstack([triangle, block * system.roots[span, None]]), mode="r")
    lengths = norms(triangle.T)
    if (np.abs(triangle.diagonal()) > _LEAST_QR_PIVOT * lengths).all():
        return Factor(_by_substitution(np.asfortranarray(triangle)), is_delicate=True)
    if width > _MOST_SINGULAR_COLUMNS:
        return None
    return _truncated(triangle, np.where(lengths > 0, lengths, 1), jitter(rows.n_rows, FLOAT64))


def _by_substitution(triangle: Floats) -> Callable[[Floats], Floats]:
    return lambda sides: lapack.dpotrs(triangle, sides.T)[0].T


def _truncated(triangle: Floats, lengths: Floats, noise: float) -> Factor:
    """The pseudo-inverse of RᵀR. Its rank is judged on columns of length 1, whatever the units."""
    _, values, basis = np.linalg.svd(triangle / lengths)
    basis, kept = basis / lengths, values > _LEAST_QR_PIVOT
    root, idle = basis[kept] / values[kept, None], np.linalg.qr(basis[~kept].T).Q
    root -= root @ idle @ idle.T
    is_whole = bool((values[~kept] <= noise * values[0]).all())
    return Factor(lambda sides: sides @ root.T @ root, is_delicate=True, is_whole=is_whole)


def searcher(
    system: System, rows: StoredRows, settings: Settings
) -> Callable[[Floats, bool], list[Solution]]:
    """A solver that multiplies through X. It takes the sides, and whether to show progress."""
    X, width = rows.to_matrix(), rows.n_columns
    if sp.issparse(X):
        columns = (sp.diags_array(system.roots) @ X).T.tocsr()
    else:
        columns = np.empty(X.shape[::-1])
        for span in spans(len(X), 2**20 / width):
            columns[:, span] = X[span].T * system.roots[span]
    gram = FactoredGram(columns, rows.team, system.constant if system.has_intercept else None)
    normal = System(np.arange(width), np.ones(width), system.alpha, has_intercept=False)

    def search(sides: Floats, is_shown: bool) -> list[Solution]:
        monitor = settings.monitor if is_shown else settings.monitor.silent()
        # The residual in the rows is larger than that in the columns by up to ‖K‖ / α.
        own = replace(settings, monitor=monitor, to_last_digits=True)
        return solve(normal, sides, Grams(gram, gram), own)

    return search
