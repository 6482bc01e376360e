"""The compiled loops of Crammer and Singer's loss. Arrays have a row for each class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin.rows.loops import add_row, dot, prefetch_row
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import borrowing_helper, helper, jit
from widemargin.solvers.linear.sweeps import passes_by

_BLOCK = 128  # data rows are projected side by side, in the lanes of vector registers


@borrowing_helper
def _project(
    drive: Floats, caps: Floats, n_classes: int, width: int | np.intp, scratch: Floats
) -> None:
    """Replace each column of drives by the nearest one that sums to 0 and keeps under its caps.

    That is the column lowered by some level, and capped. Each guess at the level is too high
    until it caps no more classes than the last.
    """
    levels, totals, counts, last_counts = scratch[0], scratch[1], scratch[2], scratch[3]
    for i in range(width):
        levels[i], last_counts[i] = np.inf, np.inf
    n_moving = 1
    while n_moving:
        for i in range(width):
            totals[i] = counts[i] = 0.0
        for k in range(n_classes):
            for i in range(width):
                value, cap = drive[k, i], caps[k, i]
                totals[i] += value if value - levels[i] < cap else cap
                counts[i] += value - levels[i] < cap
        n_moving = 0
        for i in range(width):
            is_moving = (counts[i] > 0) & (counts[i] < last_counts[i])
            levels[i] = totals[i] / counts[i] if is_moving else levels[i]
            last_counts[i] = counts[i] if is_moving else last_counts[i]
            n_moving += is_moving
    for i in range(width):
        totals[i] = counts[i] = 0.0
    for k in range(n_classes):
        for i in range(width):
            drive[k, i] = value = min(drive[k, i] - levels[i], caps[k, i])
            totals[i] += value
            counts[i] += value < caps[k, i]
    for k in range(n_classes):  # once more, as a large drive leaves its rounding in the sum
        for i in range(width):
            corrected = min(drive[k, i] - totals[i] / counts[i], caps[k, i])
            drive[k, i] = corrected if drive[k, i] < caps[k, i] else drive[k, i]


@jit
def project_rows(
    drive: Floats,
    caps: Floats,
    gains: Floats,
    shift: Floats,
    step: float,
    before: Floats,
    after: Floats,
) -> tuple[float, float]:
    """Write β at this step to `after`. Return the rise in the loss's slope, and its curvature."""
    n_classes, n_rows = drive.shape
    own, own_caps = np.empty((n_classes, _BLOCK)), np.empty((n_classes, _BLOCK))
    scratch = np.empty((4, _BLOCK))
    rises, totals, squares, counts = scratch[0], scratch[1], scratch[2], scratch[3]
    rise = curvature = 0.0
    for first in range(0, n_rows, _BLOCK):
        width = min(_BLOCK, n_rows - first)
        for k in range(n_classes):
            for i in range(width):
                at = np.uintp(first + i)
                own[k, i] = drive[k, at] - step * gains[at] * shift[k, at]
            for i in range(width):
                own_caps[k, i] = caps[k, np.uintp(first + i)]
        _project(own, own_caps, n_classes, width, scratch)
        for i in range(width):
            rises[i] = totals[i] = squares[i] = counts[i] = 0.0
        for k in range(n_classes):
            for i in range(width):
                at = np.uintp(first + i)
                after[k, at] = own[k, i]
                rises[i] += shift[k, at] * (before[k, at] - own[k, i])
            for i in range(width):
                is_free = own[k, i] < own_caps[k, i]
                moving = shift[k, np.uintp(first + i)] * is_free
                totals[i] += moving
                squares[i] += moving * moving
                counts[i] += is_free
        for i in range(width):
            rise += rises[i]
            curvature += gains[first + i] * (squares[i] - totals[i] ** 2 / max(counts[i], 1.0))
    return rise, curvature


@helper
def _sweep(
    fixed: Any,
    places: Indices,
    theta: Floats,
    beta: Floats,
    manner: tuple[float, float, float, bool],
    keep: NDArray[np.bool_],
) -> tuple[float, float]:
    """Solve each row's variables together. Classes far from moving rest until a fresh pass."""
    store, index, squared_norms, codes, costs, is_live = fixed
    pliancy, reach, boost, is_fresh = manner
    n_classes = len(theta)
    classes, slopes = np.empty(n_classes, np.intp), np.empty(n_classes)
    own, caps, scratch = np.empty((n_classes, 1)), np.empty((n_classes, 1)), np.empty((4, 1))
    violation = gap = 0.0
    for t in range(len(places)):
        prefetch_row(store, index[places[min(t + 1, len(places) - 1)]])
        i, count, least = places[t], 0, np.inf
        for k in range(n_classes):
            if is_fresh or is_live[i, k]:
                slope = (1.0 if k == codes[i] else 0.0) - dot(store, index[i], theta, k)
                slopes[count] = slope - theta[k, -1] if pliancy else slope
                classes[count], caps[count, 0] = k, costs[i] * (k == codes[i])
                least = min(least, slopes[count])
                count += 1
        n_live, steepest = 0, 0.0
        for a in range(count):
            k, excess = classes[a], slopes[a] - least
            room = caps[a, 0] - beta[k, i]
            gap += room * excess
            steepest = max(steepest, excess * (room > 0))
            is_live[i, k] = room > 0 or k == codes[i] or excess <= reach
            n_live += room > 0 or excess <= reach
            own[a, 0] = beta[k, i] + boost * excess / max(squared_norms[i] + pliancy, 1e-100)
        keep[t], violation = n_live > 1, max(violation, steepest)
        if steepest == 0:
            continue
        _project(own, caps, count, np.intp(1), scratch)
        for a in range(count):
            k = classes[a]
            change = own[a, 0] - beta[k, i]
            if change != 0:
                add_row(store, index[i], change, theta, k)
                theta[k, -1] += pliancy * change
                beta[k, i] = own[a, 0]
    return violation, gap


@helper
def _no_leap(*_: Any) -> None:
    pass


_passes = passes_by(_sweep, _no_leap)


@jit
def joint_passes(fixed: Any, changing: Any, terms: tuple[float, ...]) -> bool:
    return _passes(fixed, changing, terms)
