"""A few wide rows in their own span: the Cholesky factor of XXᵀ poses the same L2 problem.

A pass then costs far less, and Crammer and Singer's systems become small enough to factor.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.problems import SMALL, Budget, Ending, Model, Point, Verdict

_WIDE, _LEAST_WIDTH = 2, 700  # the first is columns for each row
_REFINEMENTS = 3
_FAITHFUL_GAP = 1e-8  # shows that what the factor dropped was only rounding


def search_in_span(
    model: Model,
    rows: StoredRows,
    linear: Floats,
    search: Callable[[Model, StoredRows], Ending],
    judge: Callable[[Model, Point], Verdict],
    budget: Budget,
) -> Ending | None:
    """None if that would save little, or has lost digits."""
    width, n_outputs = rows.store.width, linear.size // rows.n_rows
    if rows.n_rows > SMALL or width < max(_WIDE * rows.n_rows, _LEAST_WIDTH / n_outputs):
        return None
    X = rows.store.values.reshape(-1, width)
    own, firsts, index = np.unique(rows.index, return_index=True, return_inverse=True)
    X = X if len(own) == len(X) else X[own]
    factor, order, rank, _ = lapack.dpstrf((X @ X.T).T, overwrite_a=True)
    if not rank:
        return None
    coordinates = np.empty((len(own), rank))
    coordinates[order - 1] = np.triu(factor[:rank]).T
    spanned, pivots = StoredRows.of(coordinates, rows.team).subset(index), firsts[order[:rank] - 1]
    found = search(Model(spanned, model.offsets), spanned).point

    # w is the combination of the pivot rows that gives them their values. Xᵀβ might cancel.
    pull = model.design.transposed_times(found.beta)
    theta, gradient = np.zeros_like(pull), linear - found.theta[..., rank:].sum(-1, keepdims=True)
    theta[..., width:] = found.theta[..., rank:]
    for _ in range(_REFINEMENTS):
        amounts = lapack.dpotrs(factor[:rank, :rank], (gradient - found.gradient)[..., pivots].T)[0]
        theta[..., :width] += rows.subset(pivots).transposed_times(amounts.T)
        gradient = linear - model.design.times(theta)
        verdict = judge(model, point := Point(theta, found.beta, gradient, pull))
        if verdict.excess <= 1:
            return Ending(point, verdict, None)
    is_faithful = rank == len(own) or verdict.certificate.duality_gap < _FAITHFUL_GAP
    stop = budget.limit_met()
    is_final = stop or (is_faithful and verdict.certificate.converged)
    return Ending.at(point, verdict, stop) if is_final else None
