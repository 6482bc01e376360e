"""Sequential minimal optimisation on one tile, with second-order choice of the pair.

The choice follows Fan, Chen and Lin (JMLR 6, 2005).
"""

from typing import Any

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats, Indices, Values, aligned
from widemargin.runtime.jit import helper, jit
from widemargin.solvers.dual.variables import Variables

_STEPS_PER_ROW = 20


@helper
def _place_of_largest(values: Any, places: Any) -> int:
    return int(simd.largest(simd.if_greater(simd.largest(values), values, -1, places)))


@jit
def smo(
    tile: Values,
    variables: Variables,
    members: Indices,
    beta: Floats,
    target: float,
    max_steps: int,
) -> tuple[int, bool]:
    """Improve `beta`, the members' values, until their violation is `target` or less.

    Return the number of steps, and whether the target was met. It gives up once it has spent
    about what the active-set method would.
    """
    zero = simd.register(tile)
    lanes, stride, size = simd.lanes(zero), tile.shape[1], len(members)
    length = size + -size % lanes
    # A barrier is added to the gradient: 0 where the move is allowed, and ∓∞ where it is not.
    work = aligned(6 * stride, tile.dtype)
    gradient, half_diagonal, barriers = work, work[stride:], work[2 * stride :]
    lower, upper = np.empty(size), np.empty(size)
    split, n_free, level = 0, 0, 0.0
    for t in range(length):
        gradient[t] = half_diagonal[t] = 0
        barriers[t] = barriers[2 * stride + t] = -np.inf
        barriers[stride + t] = barriers[3 * stride + t] = np.inf
    for t in range(size):
        member = members[t]
        group = member >= variables.split
        if t == 0 or (group and split == t):
            level = variables.gradient[member]  # only differences matter; they keep more digits
        split += not group
        lower[t], upper[t] = variables.lower[member], variables.upper[member]
        n_free += lower[t] < beta[t] < upper[t]
        gradient[t], half_diagonal[t] = variables.gradient[member] - level, tile[t, t] / 2
        barriers[2 * group * stride + t] = 0 if beta[t] < upper[t] else -np.inf
        barriers[(2 * group + 1) * stride + t] = 0 if beta[t] > lower[t] else np.inf
    max_steps = min(max_steps, _STEPS_PER_ROW * size + n_free * n_free)
    eps = np.finfo(tile.dtype).eps
    n_groups = 2 if split < size else 1

    i = j = steps = group_index = groups_done = 0
    step = 0.0
    while groups_done < n_groups:
        group_index = (group_index + 1) % n_groups
        rise, fall = 2 * group_index * stride, (2 * group_index + 1) * stride
        tops, bottoms, best, places = zero - np.inf, zero + np.inf, zero, simd.lane_numbers(zero)
        for t in range(0, length, lanes):  # the last step's update, fused with this one's search
            pull = simd.load(tile, j * stride + t, zero) - simd.load(tile, i * stride + t, zero)
            g = simd.fma(step, pull, simd.load(gradient, t, zero))
            simd.store(gradient, t, g)
            rising = g + simd.load(barriers, rise + t, zero)
            best = simd.if_greater(rising, tops, places, best)
            tops = simd.maximum(rising, tops)
            bottoms = simd.minimum(g + simd.load(barriers, fall + t, zero), bottoms)
            places = places + lanes
        top, step = simd.largest(tops), 0.0
        if not top - simd.smallest(bottoms) > target:
            groups_done += 1
            continue
        if steps >= max_steps:
            return steps, False
        groups_done, steps = 0, steps + 1

        i = _place_of_largest(tops, best)
        scale = 1 / (top - simd.smallest(bottoms))  # keeps the squares below in range
        flattest = max(eps * abs(half_diagonal[i]), 1e-30)
        gains, best, places = zero, zero, simd.lane_numbers(zero)
        for t in range(0, length, lanes):
            falling = simd.load(gradient, t, zero) + simd.load(barriers, fall + t, zero)
            slope = simd.maximum(top - falling, 0) * scale
            bend = simd.load(half_diagonal, t, zero) + half_diagonal[i]
            bend = simd.maximum(bend - simd.load(tile, i * stride + t, zero), flattest)
            gain = slope * slope / bend
            best = simd.if_greater(gain, gains, places, best)
            gains = simd.maximum(gain, gains)
            places = places + lanes
        j = _place_of_largest(gains, best)

        curvature = 2 * max(half_diagonal[j] + half_diagonal[i] - tile[i, j], flattest)
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        step = min(np.float64(top - gradient[j]) / curvature, min(room_i, room_j))
        beta[i] = upper[i] if step == room_i else min(beta[i] + step, upper[i])
        beta[j] = lower[j] if step == room_j else max(beta[j] - step, lower[j])
        for t in (i, j):
            barriers[rise + t] = 0 if beta[t] < upper[t] else -np.inf
            barriers[fall + t] = 0 if beta[t] > lower[t] else np.inf
    return steps, True
