"""Platt's sigmoid, which turns one pair's decision values into probabilities."""

import math
from typing import Any

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import brief_jit, helper

_LOG2_E = math.log2(math.e)
_PADDING = simd.REGISTER_BYTES // 8


@helper
def sigmoid(logits: Any) -> tuple[Any, Any]:
    """The probabilities for a register of log-odds, and their slopes."""
    odds = simd.exp2(simd.absolute(logits) * -_LOG2_E)
    likelier = 1 / (1 + odds)
    return simd.if_greater(logits, 0, likelier, odds * likelier), odds * likelier * likelier


@helper
def _moments(
    x: Floats, targets: Floats, weights: Floats, slope: float, level: float
) -> tuple[float, float, float, float, float]:
    """The gradient and Hessian of the log-loss, in slope and level."""
    g_slope = g_level = h_slope = h_mixed = h_level = zero = simd.register(x)
    for t in range(0, len(x), simd.lanes(zero)):
        value, weight = simd.load(x, t, zero), simd.load(weights, t, zero)
        probability, bend = sigmoid(simd.fma(value, slope, level))
        error, bend = (probability - simd.load(targets, t, zero)) * weight, bend * weight
        g_slope, g_level = g_slope + error * value, g_level + error
        h_slope, h_mixed, h_level = (
            h_slope + bend * value * value,
            h_mixed + bend * value,
            h_level + bend,
        )
    return (
        simd.total(g_slope),
        simd.total(g_level),
        simd.total(h_slope),
        simd.total(h_mixed),
        simd.total(h_level),
    )


@brief_jit
def fit_sigmoid(
    decisions: Floats, signs: Floats, shares: Floats, counts: tuple[float, float]
) -> tuple[float, float]:
    """A ≤ 0 and B, for which 1 / (1 + exp(A × decision + B)) is the likeliest P(sign > 0).

    `decisions` and their weights, `shares`, have a row for each fold. As Platt proposed, the
    targets are drawn in from 1 and 0 by the rule of succession, on the `counts` of positive and
    negative rows. That keeps A finite on separable data.
    """
    room = shares.size + _PADDING
    x, targets, weights = np.empty(room), np.empty(room), np.empty(room)
    size, total, prior = 0, 0.0, 0.0
    for fold in range(len(shares)):
        for t in range(len(signs)):
            x[size], weights[size] = decisions[fold, t], shares[fold, t]
            targets[size] = 1 - 1 / (counts[0] + 2) if signs[t] > 0 else 1 / (counts[1] + 2)
            total, size = total + shares[fold, t], size + (shares[fold, t] > 0)
    length = size + -size % _PADDING
    for t in range(length):
        if t >= size:
            x[t] = targets[t] = weights[t] = 0.0
        weights[t] /= total
        prior += weights[t] * targets[t]
    x = x[:length]

    # Newton's method from the best constant, halving any step that overshoots by much.
    slope, level = 0.0, math.log(prior / (1 - prior))
    step_slope = step_level = descent = 0.0
    for iteration in range(200):
        g_slope, g_level, h_slope, h_mixed, h_level = _moments(x, targets, weights, slope, level)
        if iteration == 0 and g_slope >= 0:
            break  # the loss is convex, so no positive slope does better than none
        if g_slope * step_slope + g_level * step_level > descent / 4:
            step_slope, step_level, descent = step_slope / 2, step_level / 2, descent / 2
            slope, level = slope - step_slope, level - step_level
            continue
        h_slope, h_level = h_slope * (1 + 1e-12), h_level * (1 + 1e-12)
        determinant = h_slope * h_level - h_mixed * h_mixed
        step_slope = (h_mixed * g_level - h_level * g_slope) / determinant
        step_level = (h_mixed * g_slope - h_slope * g_level) / determinant
        descent = -(g_slope * step_slope + g_level * step_level)
        if not 1e-14 < descent < np.inf:
            break
        slope, level = slope + step_slope, level + step_level
    return -max(slope, 0.0), -level
