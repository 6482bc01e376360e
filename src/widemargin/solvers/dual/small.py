"""A problem on one float64 tile, in one compiled call.

An easy one takes under a millisecond, so Python between the steps would cost more than they do.
"""

from typing import Any

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import bilingual, helper, inlined_jit
from widemargin.solvers.dual.active_set import advance, new_workspace
from widemargin.solvers.dual.smo import smo
from widemargin.solvers.dual.variables import Variables, find_extremes, mass_of
from widemargin.solvers.outcome import GAP_PER_TOL

SMALL = 200  # up to so many variables, a problem is solved to the last digits
MEDIUM = 700  # up to so many, SMO first tries for the tolerance on the whole matrix
AIM = 0.9  # of the tolerance, which leaves room for rounding
LAST_DIGITS, DONE = 0.0, -1.0  # two goals that are not violations
_ROUGH_TOL = 1e-3  # on the way to the last digits, SMO always goes this far
_STEPS_TO_FINISH = 4  # for each step so far, if SMO goes on from there at the same rate
_EPS = float(np.finfo(np.float64).eps)


@bilingual
def first_goal(count: int, tol: float) -> float:
    return tol if count > SMALL else LAST_DIGITS


@bilingual
def judge(
    violation: float, noise: float, gap: float, dual: float, tol: float, scale: float, goal: float
) -> tuple[bool, float]:
    """Whether an answer of `settle` is plainly right, and the next goal.

    An open gap or a narrow margin calls for a finer one. `scale` is the `tolerance_scale`.
    """
    if not noise <= min(1e-9, 1e-3 * tol) * scale:
        return False, DONE
    if violation <= tol * scale and gap <= GAP_PER_TOL * tol * abs(dual):
        return True, DONE
    return False, min(goal / 5, tol * scale) if noise < goal else DONE


@helper
def set_gradient(tile: Floats, linear: Floats, beta: Floats, gradient: Floats) -> None:
    for c in range(len(beta)):
        gradient[c] = linear[c]
    for r in range(len(beta)):
        for c in range(len(beta) if beta[r] else 0):
            gradient[c] -= beta[r] * tile[r, c]


@inlined_jit
def settle(
    tile: Floats,
    variables: Variables,
    linear: Floats,
    sizes: Floats,
    errors: Floats,
    goal: float,
    max_steps: float,
    may_polish: bool | None,
) -> tuple[int, float, float]:
    """Improve a feasible β until its violation is down to `goal`.

    Return the steps, the violation and the gradient's rounding error, which is infinite on failure.
    Where no goal is `LAST_DIGITS`, a `may_polish` of None spares compiling the active-set method.
    """
    rows, beta, gradient, lower, upper, _ = variables
    count, members = len(rows), np.empty(len(rows), np.intp)
    unit = error = 0.0
    for t in range(count):
        members[t], unit = t, max(unit, abs(linear[t]))
        error += errors[rows[t]] / count
    steps: Any = np.intp(0)  # a literal would have each callee compiled again, for that constant
    for stage in range(4):
        set_gradient(tile, linear, beta, gradient)
        noise = _EPS * unit + error * np.sqrt(mass_of(variables, sizes))
        if stage and goal != LAST_DIGITS:  # going on could take long, and nothing would stop it
            break
        if stage < 2:
            target = AIM * goal or _ROUGH_TOL * min(unit or 1.0, 1.0)
            allowed = int(min(100 * count, max_steps))
            if stage:  # a well-conditioned tile ends sooner by SMO than by factoring its free rows
                n_free = 0
                for t in range(count):
                    n_free += lower[t] < beta[t] < upper[t]
                target, allowed = 8 * noise, n_free * n_free // 2
            if allowed >= _STEPS_TO_FINISH * steps:
                steps += smo(tile, variables, members, beta, target, allowed)[0]
        elif may_polish is not None and stage == 2:
            factor, basis, state = new_workspace(count)
            steps += advance(tile, variables, factor, basis, state, 16 * noise, 10 * count)[0]
    violation = find_extremes(variables, np.empty((2, 3)))
    return steps, violation, noise if violation <= max(1e3 * noise, goal) else np.inf
