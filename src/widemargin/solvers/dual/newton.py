"""A Newton step on all free variables at once.

When thousands of variables are free and the kernel is ill-conditioned, tiles zigzag for hundreds
of rounds. A few Cholesky factorisations go straight to the optimum of the current face.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Floats, Values, inner
from widemargin.runtime.blas import single_threaded_blas
from widemargin.solvers.dual.variables import Variables

MOST_VARIABLES = 4096  # keeps one factorisation under half a second
_MOST_FACTORISATIONS = 12


def newton_cost(count: int) -> float:
    """About what a step on so many variables costs, in multiply-adds of the kernel loops."""
    return count**2 * (2 * count + 6000)


def newton_step(tile: Values, free: Variables, may_go_on: Callable[[], bool]) -> Floats | None:
    """Better values for the `free` variables, or None if none were found.

    Variables that the step would take past a bound are fixed there, and the rest are solved for
    again. The search then follows the line to that feasible point, so it never does harm.
    """
    count = len(free.rows)
    K = tile[:, :count]
    ridge = np.finfo(K.dtype).eps * count**0.5 * float(np.abs(K.diagonal()).mean())
    in_group = np.array([np.arange(count) < free.split, np.arange(count) >= free.split], float)
    in_group = in_group[in_group.any(axis=1)]
    goal, gradient, moving = free.beta.copy(), free.gradient.copy(), np.arange(count)
    with single_threaded_blas():
        for _ in range(_MOST_FACTORISATIONS):
            groups = in_group[:, moving]
            if not (groups.any(axis=1).all() and may_go_on()):
                return None
            system = K[moving].take(moving, axis=1).astype(np.float64, copy=False)
            system.flat[:: len(moving) + 1] += ridge
            sides = np.c_[gradient[moving], groups.T]
            _, solved, failed = lapack.dposv(system.T, sides, lower=True, overwrite_a=True)
            if failed:
                return None
            step, levelling, moved = solved[:, 0], solved[:, 1:], in_group @ (goal - free.beta)
            step = step - levelling @ np.linalg.solve(groups @ levelling, groups @ step + moved)
            # Huge terms have cancelled, and nothing later would restore the sums.
            step -= (groups @ step + moved) / groups.sum(axis=1) @ groups
            wanted = free.beta[moving] + step
            allowed = np.clip(wanted, free.lower[moving], free.upper[moving])
            if (is_inside := allowed == wanted).all():
                goal[moving] = wanted
                return _best_on_line(K, free, goal)
            fixed, moving = moving[~is_inside], moving[is_inside]
            goal[fixed] = allowed[~is_inside]
            gradient -= (goal - free.beta)[fixed] @ K[fixed]
    return None


def _best_on_line(K: Values, free: Variables, goal: Floats) -> Floats | None:
    step = goal - free.beta
    slope = inner(step, free.gradient)
    curvature = inner(step, np.einsum("ij,j->i", K, step))
    if slope <= 0:
        return None
    if slope >= 0.7 * curvature:  # nearly the best, and it keeps the variables on their bounds
        return goal
    return np.clip(free.beta + slope / curvature * step, free.lower, free.upper)
