"""Margins between classes of up to a few hundred rows, with no Python between the pairs.

A pair that is not plainly solved here is left to `solve`.
"""

from collections.abc import Iterator
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import Any, NamedTuple

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices, aligned, padded_length
from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.evidence import offset_and_gap
from widemargin.solvers.dual.folds import held_out_on_tile
from widemargin.solvers.dual.problems import LEAST_SEPARATION, fill
from widemargin.solvers.dual.small import DONE, SMALL, first_goal, judge, settle
from widemargin.solvers.dual.variables import Variables
from widemargin.solvers.platt import fit_sigmoid
from widemargin.solvers.voting import pair_index

_WITHIN_AT_ONCE = 2**21  # kernel values, in the matrices of a group of classes
_TILES_AT_ONCE = 2**20  # in the pairs of one compiled call, which keeps Ctrl-C prompt
_PAIRS_FOR_THREADS, _ROWS_FOR_THREADS = 50, 600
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
    within: Floats  # each class's own padded matrix, one after the other
    within_ends: Indices


def solve_small_pairs(
    members: list[Indices],
    rows: Indices,
    costs: Floats,
    nu: float,
    calibration: tuple[Floats, Floats] | None,
    gram: Gram,
    settings: Settings,
    most_rows: int,
    coefficients: Floats,
) -> Findings:
    """Solve `nu_margin` for each pair of up to `most_rows` or, if `nu` is 0, `soft_margin`.

    `members` are each class's places in `rows`, in `costs` and in the columns of `coefficients`,
    which is laid out as LIBSVM's and receives each β. `calibration` has the weight that each fold
    holds out at each place, and each class's count for Platt's prior.
    """
    counts, n_classes = [len(own) for own in members], len(members)
    table = np.full((len(Findings._fields), n_classes * (n_classes - 1) // 2), np.nan)
    limits = settings.tol, float(settings.max_steps), sum(sorted(counts)[:2]) <= SMALL or None

    def matched(group: list[int], other: list[int]) -> list[int]:
        room = most_rows - min(counts[code] for code in other)
        return [code for code in group if counts[code] <= room]

    def solve_between(earlier: list[int], later: list[int]) -> None:
        """Each class of one group against each of another, or of the same."""
        codes = earlier if earlier == later else earlier + later
        if len(codes) < 2:
            return
        places = np.concatenate([members[code] for code in codes])
        lengths = [counts[code] for code in codes]
        kept, ends = rows[places], [0, *accumulate(lengths)]
        own = [kept[start:stop] for start, stop in pairwise(ends)]
        is_large = len(kept) > _ROWS_FOR_THREADS
        within = _matrices(gram, own, threads=len(codes) if is_large else 1)
        sizes, errors = (each[kept] for each in gram.rounding())
        classes = _Classes(
            np.array(codes), np.array(ends), places, costs[places], sizes, errors, *within
        )
        shared = classes, nu, calibration, *limits, coefficients, table

        def solve_class(task: tuple[int, list[int]]) -> None:
            first, seconds = task
            across = gram.block(own[first], np.concatenate([own[each] for each in seconds]))
            n_solved, violation = _solve_class(first, np.array(seconds), across, *shared)
            if n_solved:
                settings.monitor.report(None, violation, finished=n_solved)

        tasks = list(_batches(lengths, len(earlier), len(codes) - len(later), most_rows))
        has_many = len(codes) ** 2 > 2 * _PAIRS_FOR_THREADS
        gram.team.map(solve_class, tasks, len(tasks) if is_large or has_many else 1)

    groups = list(_runs(list(range(n_classes)), counts, _WITHIN_AT_ONCE))
    for earlier, later in combinations_with_replacement(groups, 2):
        solve_between(matched(earlier, later), matched(later, earlier))
    return Findings(*table)


def _matrices(gram: Gram, sets: list[Indices], threads: int) -> tuple[Floats, Indices]:
    """Each set's padded kernel matrix, all in one flat array, and where they end."""
    ends = [0, *accumulate(len(own) * padded_length(len(own), gram.dtype) for own in sets)]
    values = aligned(ends[-1], gram.dtype)

    def fill_one(index: int) -> None:
        own = sets[index]
        gram.fill(own, own, values[ends[index] : ends[index + 1]].reshape(len(own), -1))

    gram.team.map(fill_one, range(len(sets)), threads)
    return values, np.array(ends)


def _batches(
    counts: list[int], n_firsts: int, least_second: int, most_rows: int
) -> Iterator[tuple[int, list[int]]]:
    """Each class with some of the later ones, until all pairs of up to `most_rows` are covered."""
    for first, count in enumerate(counts[:n_firsts]):
        later = range(max(first + 1, least_second), len(counts))
        seconds = [each for each in later if count + counts[each] <= most_rows]
        for run in _runs(seconds, [count + counts[each] for each in seconds], _TILES_AT_ONCE):
            yield first, run


def _runs(items: list[int], sides: list[int], limit: int) -> Iterator[list[int]]:
    """Consecutive items whose squares of these sides have about `limit` values together."""
    start = total = 0
    for stop, side in enumerate(sides, 1):
        if (total := total + side * side) >= limit or stop == len(items):
            yield items[start:stop]
            start, total = stop, 0


@borrowing_helper
def _place(tile: Floats, corner: int, classes: _Classes, index: int) -> None:
    """Copy a class's own matrix to the tile's diagonal."""
    count, start = classes.ends[index + 1] - classes.ends[index], classes.within_ends[index]
    stride = (classes.within_ends[index + 1] - start) // count
    for r in range(count):
        source, target = classes.within[start + r * stride :], tile[corner + r, corner:]
        for c in range(count):
            target[c] = source[c]


@borrowing_helper
def _join(tile: Floats, across: Floats, column: int) -> None:
    """Fill the two corners between the classes, and the padding."""
    n_first, count = len(across), len(tile)
    for strip in range(0, n_first, _ALIGNMENT):  # so that the transposed writes fill cache lines
        height = min(_ALIGNMENT, n_first - strip)
        for r in range(strip, strip + height):
            source, target = across[r, column:], tile[r, n_first:]
            for c in range(count - n_first):
                target[c] = source[c]
        for c in range(n_first, count):
            target = tile[c, strip:]
            for r in range(height):
                target[r] = tile[np.uintp(strip + r), np.uintp(c)]
    for r in range(count):
        for c in range(count, count + -count % _ALIGNMENT):
            tile[r, c] = 0.0


@jit
def _solve_class(
    first: int,
    seconds: Indices,
    across: Floats,
    classes: _Classes,
    nu: float,
    calibration: tuple[Floats, Floats] | None,
    tol: float,
    max_steps: float,
    may_polish: bool | None,
    coefficients: Floats,
    table: Floats,
) -> tuple[int, float]:
    """Return how many pairs were solved, and their largest violation."""
    codes, ends, places, costs, sizes, errors, _, _ = classes
    top, n_first, code = ends[first], ends[first + 1] - ends[first], codes[first]
    zero: Any = np.intp(0)  # a literal would have each callee compiled again, for that constant
    stride, column, n_solved, worst = zero, zero, 0, 0.0
    for second in seconds:
        stride = max(stride, n_first + ends[second + 1] - ends[second])
    stride += -stride % _ALIGNMENT
    space = aligned(stride * stride, across.dtype).reshape(stride, stride)
    _place(space, zero, classes, first)
    for second in seconds:
        left, count = ends[second], n_first + ends[second + 1] - ends[second]
        tile = space[:count]
        _place(tile, n_first, classes, second)
        _join(tile, across, column)
        column += count - n_first
        rows, linear = np.empty(count, np.intp), np.empty(count)
        beta, gradient = np.empty(count), np.empty(count)
        lower, upper, total, reach = np.empty(count), np.empty(count), 0.0, 0.0
        for r in range(count):
            is_first = r < n_first
            row = rows[r] = top + r if is_first else left + r - n_first
            beta[r], linear[r] = 0.0, 0.0 if nu else 1.0 if is_first else -1.0
            lower[r], upper[r] = (0.0, costs[row]) if is_first else (-costs[row], 0.0)
            total, reach = total + costs[row], max(reach, 2 * sizes[row])
        total *= nu / 2
        if nu:
            rising = fill(costs[top : top + n_first], total)
            falling = fill(costs[left : ends[second + 1]], total)
            for r in range(count):
                beta[r] = rising[r] if r < n_first else -falling[r - n_first]
        variables = Variables(rows, beta, gradient, lower, upper, n_first if nu else count)

        steps, goal = 0, first_goal(count, tol)
        while True:
            taken, violation, noise = settle(
                tile, variables, linear, sizes, errors, goal, max_steps - steps, may_polish
            )
            offset, gap = offset_and_gap(variables, zero, variables.split)
            steps, dual, margin, slope, level = steps + taken, 0.0, 1.0, 0.0, 0.0
            for r in range(count):
                dual += beta[r] * (linear[r] + gradient[r]) / 2
            if nu:
                other, other_gap = offset_and_gap(variables, n_first, count)
                offset, margin, gap = (offset + other) / 2, abs(other - offset) / 2, gap + other_gap
            is_solved, goal = judge(violation, noise, gap, dual, tol, min(margin, 1.0), goal)
            if goal == DONE:
                break
        has_w = 2 * abs(dual) > (LEAST_SEPARATION * total * reach) ** 2
        if not (is_solved and has_w and steps <= max_steps):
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
