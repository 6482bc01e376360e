"""The solver's changing state, and the compiled scans that choose what to work on."""

from typing import NamedTuple

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import brief_jit, helper, jit


class Variables(NamedTuple):
    rows: Indices  # of the kernel
    beta: Floats
    gradient: Floats
    lower: Floats
    upper: Floats
    split: int  # where the second group starts; the number of variables if there is none

    def subset(self, kept: Indices) -> "Variables":
        """A copy of the variables at these ascending places."""
        rows, beta, gradient, lower, upper, split = self
        return Variables(
            rows[kept],
            beta[kept],
            gradient[kept],
            lower[kept],
            upper[kept],
            int(kept.searchsorted(split)),
        )


@brief_jit
def find_extremes(variables: Variables, extremes: Floats) -> float:
    """Return the violation.

    For each group, write the top gradient that can rise, the bottom one that can fall, and the
    level between them: the mean over the free variables, or failing those the middle.
    """
    rows, beta, gradient, lower, upper, split = variables
    zero = simd.register(beta)
    lanes, violation = simd.lanes(zero), 0.0
    for group in range(2):
        start, stop = (split, len(rows)) if group else (np.intp(0), split)
        whole = stop - (stop - start) % lanes
        tops, bottoms, sums, counts = zero - np.inf, zero + np.inf, zero, zero
        for t in range(start, whole, lanes):
            b, g = simd.load(beta, t, zero), simd.load(gradient, t, zero)
            above, below = simd.load(upper, t, zero) - b, b - simd.load(lower, t, zero)
            tops = simd.maximum(tops, simd.if_greater(above, 0, g, -np.inf))
            bottoms = simd.minimum(bottoms, simd.if_greater(below, 0, g, np.inf))
            free = simd.if_greater(simd.minimum(above, below), 0, 1, zero)
            sums, counts = simd.fma(free, g, sums), counts + free
        top, bottom = simd.largest(tops), simd.smallest(bottoms)
        free_sum, n_free = simd.total(sums), simd.total(counts)
        for t in range(whole, stop):
            top = max(top, gradient[t]) if beta[t] < upper[t] else top
            bottom = min(bottom, gradient[t]) if beta[t] > lower[t] else bottom
            if lower[t] < beta[t] < upper[t]:
                free_sum, n_free = free_sum + gradient[t], n_free + 1
        extremes[group, 0], extremes[group, 1] = top, bottom
        extremes[group, 2] = free_sum / n_free if n_free else (top + bottom) / 2
        violation = max(violation, top - bottom)
    return violation


@jit
def rate_urges(variables: Variables, extremes: Floats, urges: Floats) -> int:
    """Write how strongly each variable is drawn to move, and count those that are.

    The urge of a variable that is held against its bound is negative.
    """
    rows, beta, gradient, lower, upper, split = variables
    count = 0
    for group in range(2):
        start, stop = (split, len(rows)) if group else (np.intp(0), split)
        level = min(max(-1e300, extremes[group, 2]), 1e300)
        for t in range(np.uintp(start), np.uintp(stop)):
            rise = gradient[t] - level if beta[t] < upper[t] else -np.inf
            fall = level - gradient[t] if beta[t] > lower[t] else -np.inf
            urges[t] = rise if rise > fall else fall
            count += urges[t] >= 0
    return count


@helper
def _replace_least(keys: Floats, places: Indices, key: float, place: np.intp) -> float:
    """Put a key in the place of a min-heap's root, and return the new least key."""
    node = 0
    while 2 * node + 2 < len(keys):  # the length is odd, so that children come in pairs
        child = 2 * node + 1
        child += keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[node], places[node] = keys[child], places[child]
        node = child
    keys[node], places[node] = key, place
    return keys[0]


@jit
def choose_members(
    variables: Variables, extremes: Floats, previous: Indices, size: int, kept: int
) -> Indices:
    """The next working set, ascending.

    It holds up to `kept` free variables of the last one, which damps zigzags, and is filled up
    with the worst violators from both ends of each group.
    """
    rows, beta, gradient, lower, upper, split = variables
    chosen = np.zeros(len(rows), np.bool_)
    n_free = 0
    for t in previous:
        n_free += lower[t] < beta[t] < upper[t]
    kept, credit = min(kept, n_free), 0
    for t in previous:
        if lower[t] < beta[t] < upper[t]:
            credit += kept  # takes them at even steps
            chosen[t] = credit >= n_free
            credit -= n_free * chosen[t]

    n_ends = 4 if split < len(rows) else 2
    keys = np.empty(((size - kept) // n_ends - 1) | 1)
    places = np.empty(len(keys), np.intp)
    for end in range(n_ends):
        group, falling = end // 2, end % 2
        start, stop = (split, len(rows)) if group else (np.intp(0), split)
        sign, bound = (-1.0, lower) if falling else (1.0, upper)
        least = sign * extremes[group, 1 - falling]
        for slot in range(len(keys)):
            keys[slot], places[slot] = least, -1
        for t in range(np.uintp(start), np.uintp(stop)):
            key = sign * gradient[t]
            if (key > least) & (beta[t] != bound[t]) & (not chosen[t]):
                least = _replace_least(keys, places, key, np.intp(t))
        for place in places:
            if place >= 0:
                chosen[place] = True

    members, count = np.empty(size + 1, np.intp), 0
    for t in range(len(rows)):
        members[np.uintp(count)] = t
        count += chosen[t]
    return members[:count]


@brief_jit
def commit(variables: Variables, members: Indices, beta: Floats) -> tuple[Indices, Floats]:
    """Give `members` new values. Return the kernel rows that changed, and their old − new."""
    rows, drops, count = np.empty(len(members), np.intp), np.empty(len(members)), 0
    for t in range(len(members)):
        rows[count] = variables.rows[members[t]]
        drops[count] = variables.beta[members[t]] - beta[t]
        variables.beta[members[t]] = beta[t]
        count += drops[count] != 0
    return rows[:count], drops[:count]


@brief_jit
def mass_of(variables: Variables, sizes: Floats) -> float:
    """The squared length of β, weighted by the size of each variable's kernel values."""
    rows, beta, mass = variables.rows, variables.beta, 0.0
    for t in range(len(beta)):
        scaled = beta[t] * sizes[np.uintp(rows[t])]
        mass += scaled * scaled
    return mass
