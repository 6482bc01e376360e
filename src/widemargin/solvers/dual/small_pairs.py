"""Margins between many small classes, without returning to Python between the pairs.

A pair that is not plainly solved here is left to `solve`.
"""

from typing import Any, NamedTuple

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices, Values, aligned
from widemargin.runtime.jit import jit
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.evidence import offset_and_gap
from widemargin.solvers.dual.folds import held_out_on_tile
from widemargin.solvers.dual.problems import LEAST_SEPARATION, fill
from widemargin.solvers.dual.small import is_plainly_solved, settle
from widemargin.solvers.dual.solve import SMALL
from widemargin.solvers.dual.variables import Variables
from widemargin.solvers.platt import fit_sigmoid
from widemargin.solvers.voting import pair_index

_WORTH_THREADS = 50  # pairs
_ALIGNMENT = 8


class Findings(NamedTuple):
    """An entry for each pair, in the order of `itertools.combinations`. NaN if it is unsolved."""

    violations: Floats
    duals: Floats
    gaps: Floats
    offsets: Floats
    margins: Floats
    steps: Floats
    slopes: Floats  # Platt's A and B
    levels: Floats


class _Classes(NamedTuple):
    """The rows of the small classes, class after class."""

    codes: Indices
    ends: Indices
    places: Indices
    costs: Floats
    sizes: Floats
    errors: Floats
    within: Floats  # each row's kernel values against its own class


def solve_small_pairs(
    members: list[Indices],
    rows: Indices,
    costs: Floats,
    nu: float,
    calibration: tuple[Floats, Floats] | None,
    gram: Gram,
    settings: Settings,
    coefficients: Floats,
) -> Findings:
    """Solve `nu_margin` for each pair or, if `nu` is 0, `soft_margin`.

    `members` are each class's places in `rows`, in `costs` and in the columns of `coefficients`,
    which is laid out as LIBSVM's and receives each β. `calibration` has the weight that each fold
    holds out at each place, and each class's count for Platt's prior.
    """
    counts, n_classes = np.array([len(own) for own in members]), len(members)
    table = np.full((len(Findings._fields), n_classes * (n_classes - 1) // 2), np.nan)
    codes = (counts + counts.min() <= SMALL).nonzero()[0]
    if len(codes) < 2:
        return Findings(*table)
    places = np.concatenate([members[code] for code in codes])
    ends, rows = np.concatenate([[0], counts[codes].cumsum()]), rows[places]
    within = np.empty((len(rows), counts[codes].max()))
    for start, stop in zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True):
        own = rows[start:stop]
        within[start:stop, : stop - start] = gram.block(own, own)[:, : stop - start]
    sizes, errors = gram.rounding()
    classes = _Classes(codes, ends, places, costs[places], sizes[rows], errors[rows], within)
    shared = classes, nu, calibration, settings.tol, float(settings.max_steps)

    def solve_class(first: int) -> None:
        """Against each later class."""
        across = gram.block(rows[ends[first] : ends[first + 1]], rows[ends[first + 1] :])
        n_solved, violation = _solve_class(first, across, *shared, coefficients, table)
        if n_solved:
            settings.monitor.report(None, violation, finished=n_solved)

    threads = len(codes) if len(codes) ** 2 > 2 * _WORTH_THREADS else 1
    gram.team.map(solve_class, range(len(codes) - 1), threads)
    return Findings(*table)


@jit
def _solve_class(
    first: int,
    across: Values,
    classes: _Classes,
    nu: float,
    calibration: tuple[Floats, Floats] | None,
    tol: float,
    max_steps: float,
    coefficients: Floats,
    table: Floats,
) -> tuple[int, float]:
    """Return how many pairs were solved, and their largest violation."""
    codes, ends, places, costs, sizes, errors, within = classes
    zero: Any = np.intp(0)  # a literal would have each callee compiled again, for that constant
    space, n_solved, worst = aligned(zero + SMALL * SMALL, within.dtype), 0, 0.0
    top, n_first, code = ends[first], ends[first + 1] - ends[first], codes[first]
    for second in range(first + 1, len(codes)):
        left, count = ends[second], n_first + ends[second + 1] - ends[second]
        if count > SMALL:
            continue
        stride = count + -count % _ALIGNMENT
        tile = space[: count * stride].reshape(count, stride)
        rows, linear = np.empty(count, np.intp), np.empty(count)
        beta, gradient = np.empty(count), np.empty(count)
        lower, upper, total, reach = np.empty(count), np.empty(count), 0.0, 0.0
        for r in range(count):
            is_first = r < n_first
            row = rows[r] = top + r if is_first else left + r - n_first
            beta[r], linear[r] = 0.0, 0.0 if nu else 1.0 if is_first else -1.0
            lower[r], upper[r] = (0.0, costs[row]) if is_first else (-costs[row], 0.0)
            total, reach = total + costs[row], max(reach, 2 * sizes[row])
            for c in range(n_first):
                tile[r, c] = within[row, c] if is_first else tile[c, r]
            for c in range(count - n_first):
                column = left - ends[first + 1] + c
                tile[r, n_first + c] = across[r, column] if is_first else within[row, c]
            for c in range(count, stride):
                tile[r, c] = 0.0
        total *= nu / 2
        if nu:
            rising = fill(costs[top : top + n_first], total)
            falling = fill(costs[left : ends[second + 1]], total)
            for r in range(count):
                beta[r] = rising[r] if r < n_first else -falling[r - n_first]
        variables = Variables(rows, beta, gradient, lower, upper, n_first if nu else count)

        steps, violation, noise = settle(tile, variables, linear, sizes, errors)
        offset, gap = offset_and_gap(variables, zero, variables.split)
        dual, margin, slope, level = 0.0, 1.0, 0.0, 0.0
        for r in range(count):
            dual += beta[r] * (linear[r] + gradient[r]) / 2
        if nu:
            other, other_gap = offset_and_gap(variables, n_first, count)
            offset, margin, gap = (offset + other) / 2, abs(other - offset) / 2, gap + other_gap
        is_exact = is_plainly_solved(noise / min(margin, 1.0), gap, dual, tol)
        has_w = 2 * abs(dual) > (LEAST_SEPARATION * total * reach) ** 2
        if not (is_exact and has_w and steps <= max_steps):
            continue

        if calibration is not None:
            held_weights, priors = calibration
            weights = np.empty((len(held_weights), count))
            for fold in range(len(weights)):
                for r in range(count):
                    weights[fold, r] = held_weights[fold, places[rows[r]]]
            decisions = np.empty(weights.shape)
            if not held_out_on_tile(
                tile, variables, linear, offset, 1 / margin, weights, decisions
            ):
                continue
            counts = priors[code], priors[codes[second]]
            for r in range(count):
                linear[r] = lower[r] + upper[r]
            slope, level = fit_sigmoid(decisions, linear, weights, counts)
        for r in range(count):
            output = codes[second] - 1 if r < n_first else code
            coefficients[output, places[rows[r]]] = beta[r]
        pair = pair_index(code, codes[second], len(coefficients) + 1)
        found = violation, dual, gap, offset, margin, float(steps), slope, level
        for entry in range(len(found)):
            table[entry, pair] = found[entry]
        n_solved, worst = n_solved + 1, max(worst, violation)
    return n_solved, worst
