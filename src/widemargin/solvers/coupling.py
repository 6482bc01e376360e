"""From each pair of classes' odds to one probability for each class."""

import numpy as np
from scipy.special import expit

from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import jit
from widemargin.solvers.platt import sigmoid

LEAST_PROBABILITY = 1e-7  # keeps the equations regular
_RESIDUAL = 1e-15
_TINY = float(np.finfo(np.float64).tiny)


def class_probabilities(logits: Floats, n_classes: int) -> Floats:
    """From each pair's log-odds for its first class, (n_pairs, n_rows), to (n_rows, n_classes).

    More than two classes are coupled by the second method of Wu, Lin and Weng (JMLR 5, 2004):
    p minimises Σ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)² with Σp = 1, which is a linear system.
    """
    if n_classes == 2:
        return expit(np.stack([logits[0], -logits[0]], axis=1))
    shares = np.empty((logits.shape[1], n_classes))
    _couple(np.ascontiguousarray(logits), shares)
    return shares


@jit
def _couple(logits: Floats, shares: Floats) -> None:
    """By conjugate gradients, which end in a few steps however many classes there are."""
    zero = simd.register(shares)
    count, lanes = shares.shape[1], simd.lanes(zero)
    stride = count + -count % lanes
    system, work = np.empty((count, stride)), np.empty((4, stride))
    diagonal, residual, direction, pull = work[0], work[1], work[2], work[3]
    wins = np.empty(len(logits) + lanes)
    for row in range(len(shares)):
        simd.store(wins, len(logits), zero)
        for pair in range(len(logits)):
            wins[pair] = logits[pair, row]
        for pair in range(0, len(logits), lanes):
            simd.store(wins, pair, sigmoid(simd.load(wins, pair, zero))[0])
        p, pair = shares[row], 0
        for i in range(count):
            p[i], diagonal[i], residual[i], direction[i] = 0.0, 1.0, 1.0, 0.0
            simd.store(system, (i + 1) * stride - lanes, zero)
        for i in range(count):
            for j in range(np.uintp(i + 1), np.uintp(count)):
                win = min(max(wins[np.uintp(pair)], LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
                system[i, j] = system[j, i] = 1 - win * (1 - win)  # adding 1 only rescales p
                diagonal[i], diagonal[j] = diagonal[i] + (1 - win) ** 2, diagonal[j] + win**2
                pair += 1
            system[i, i] = diagonal[i]

        last_size = np.inf
        for _ in range(4 * count):
            size = curvature = 0.0
            for i in range(count):
                size += residual[i] ** 2 / diagonal[i]
            if size <= _RESIDUAL**2:
                break
            for i in range(count):
                direction[i] = residual[i] / diagonal[i] + size / last_size * direction[i]
            for start in range(0, stride, lanes):
                total = zero
                for i in range(count):
                    total = simd.fma(
                        simd.load(system, i * stride + start, zero), direction[i], total
                    )
                simd.store(pull, start, total)
            for i in range(count):
                curvature += direction[i] * pull[i]
            for i in range(count):
                p[i] += size / curvature * direction[i]
                residual[i] -= size / curvature * pull[i]
            last_size = size
        mass = 0.0
        for i in range(count):
            p[i] = max(p[i], _TINY)
            mass += p[i]
        for i in range(count):
            p[i] /= mass
