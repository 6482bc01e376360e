"""Positive definite systems, solved by LAPACK's Cholesky factor."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Floats
from widemargin.runtime.updates import factorise
from widemargin.solvers.linear.cholesky import FLAT

Map = Callable[[Floats], Floats]

LARGEST_FACTOR = 3000  # a larger one would hold up Ctrl-C, and take hundreds of MB
_CHOLESKY_SPEED_UP = 18  # a factor costs its order cubed, over this, in dense values
_DAMPINGS = 1e-14, 1e-12, 1e-9, 1e-5, 1.0  # relative to the diagonal


def factor_cost(order: int) -> float:
    return order**3 / _CHOLESKY_SPEED_UP if order <= LARGEST_FACTOR else math.inf


def factor_of(matrix: Floats, diagonal: Floats | float) -> Floats:
    """Of a lower triangle plus a diagonal, damped as little as rounding allows."""
    total = matrix.diagonal() + diagonal
    total = np.where(total > 0, total, FLAT)
    for damping in _DAMPINGS:
        damped = matrix.copy()
        damped.flat[:: len(damped) + 1] = total * (1 + damping)
        if factorise(damped):
            return damped
    return np.diag(np.sqrt(total))


def inverse_of(matrix: Floats, diagonal: Floats) -> Map:
    factor = factor_of(matrix, diagonal)
    return lambda v: lapack.dpotrs(factor.T, v.ravel())[0].reshape(v.shape)
