"""What can be said for certain about a point: its true violation, offsets and duality gap."""

import math

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices, even_sample, inner
from widemargin.runtime.jit import brief_jit
from widemargin.solvers.dual.variables import Variables, find_extremes, mass_of

_ERROR_MARGIN = 8  # standard deviations
_PROBES = 48
_HAIR = 1e-11  # relative; so near a bound is on it, but for rounding


def recompute(variables: Variables, linear: Floats, gram: Gram, places: Indices) -> None:
    """Work out these entries of the gradient afresh."""
    rows, beta = variables.rows, variables.beta
    support, gradient = beta.nonzero()[0], linear[places]
    if len(places) == len(rows):
        support = _interleaved(support, beta[support])
    if len(support):
        gram.accumulate(rows[support], -beta[None, support], rows[places], gradient[None])
    variables.gradient[places] = gradient


def _interleaved(support: Indices, beta: Floats) -> Indices:
    """In an order that keeps the running sum of β small, and so the rounding of sums with it."""
    progress = np.where(beta > 0, np.maximum(beta, 0).cumsum(), -np.minimum(beta, 0).cumsum())
    return support[progress.argsort(kind="stable")]


def rounding_errors(variables: Variables, gram: Gram) -> Floats:
    """A generous estimate of the error in each entry of a gradient computed by `gram`."""
    sizes, errors = gram.rounding()
    return errors[variables.rows] * math.sqrt(mass_of(variables, sizes))


def measure_errors(
    variables: Variables, linear: Floats, estimate: Floats, support: Indices, exact: Gram
) -> Floats:
    """The estimate scaled to a few times the errors of a sample of support vectors."""
    sample = even_sample(support, _PROBES)
    before = variables.gradient[sample]
    recompute(variables, linear, exact, sample)
    ratios = (variables.gradient[sample] - before) / np.maximum(estimate[sample], 1e-300)
    if len(sample) < _PROBES / 2:  # too few to tell
        return _ERROR_MARGIN * estimate
    return estimate * max(_ERROR_MARGIN * math.sqrt(inner(ratios, ratios) / len(sample)), 0.05)


def doubt_of_sum(factors: Floats, doubt: Floats) -> float:
    """How far the gradient's errors could move its inner product with `factors`."""
    terms = factors * doubt
    return math.sqrt(inner(terms, terms))


def recheck_extremes(variables: Variables, linear: Floats, doubt: Floats, exact: Gram) -> None:
    """Recompute each entry of the gradient that its error `doubt` could make an extreme.

    If one turns out to be off by nearly that much, the doubt about all others grows to match.
    """
    extremes = np.empty((2, 3))
    while True:
        find_extremes(variables, extremes)
        places = _suspects(variables, extremes, doubt)
        if not len(places):
            return
        before = variables.gradient[places]
        recompute(variables, linear, exact, places)
        seen = (np.abs(variables.gradient[places] - before) / doubt[places]).max()
        doubt *= max(1.5 * seen, 1.0)
        doubt[places] = 0


def widest_violation(variables: Variables, doubt: Floats) -> float:
    """The violation if every entry of the gradient were off by its `doubt`, the worse way."""
    raised, lowered = np.empty((2, 2, 3))
    find_extremes(variables._replace(gradient=variables.gradient + doubt), raised)
    find_extremes(variables._replace(gradient=variables.gradient - doubt), lowered)
    return max(0.0, float((raised[:, 0] - lowered[:, 1]).max()))


@brief_jit
def _suspects(variables: Variables, extremes: Floats, doubt: Floats) -> Indices:
    _, beta, gradient, lower, upper, split = variables
    places, count = np.empty(len(beta) + 1, np.intp), 0
    for t in range(len(beta)):
        group = int(t >= split)
        could_top = (beta[t] < upper[t]) & (gradient[t] + doubt[t] > extremes[group, 0])
        could_bottom = (beta[t] > lower[t]) & (gradient[t] - doubt[t] < extremes[group, 1])
        places[count] = t
        count += could_top | could_bottom
    return places[:count]


@brief_jit
def offset_and_gap(variables: Variables, start: int, stop: int) -> tuple[float, float]:
    """A group's multiplier, and its part of the duality gap.

    The multiplier is the mean gradient of the free variables or, failing those, the middle of its
    feasible range. The gap is summed from terms that cannot be negative.
    """
    _, beta, gradient, lower, upper, _ = variables
    largest, top, bottom, total, count = 0.0, -np.inf, np.inf, 0.0, 0
    for t in range(start, stop):
        largest = max(largest, abs(beta[t]))
    for t in range(start, stop):
        hair = _HAIR * min(upper[t] - lower[t], largest)
        can_rise, can_fall = upper[t] - beta[t] > hair, beta[t] - lower[t] > hair
        top = max(top, gradient[t] if can_rise else top)
        bottom = min(bottom, gradient[t] if can_fall else bottom)
        total += gradient[t] if can_rise & can_fall else 0.0
        count += can_rise & can_fall
    if count:
        offset = total / count
    else:
        offset = bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2
    gap = 0.0
    for t in range(start, stop):
        excess = gradient[t] - offset
        gap += ((upper[t] if excess > 0 else lower[t]) - beta[t]) * excess
    return offset, gap
