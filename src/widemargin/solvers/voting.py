"""One-vs-one: the order of the class pairs, and the count of their votes."""

from typing import Any

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import bilingual, jit


@bilingual
def pair_index(low: Any, high: Any, n_classes: int) -> Any:
    """Pairs run (0, 1), (0, 2), …, (1, 2), …"""
    return low * (2 * n_classes - low - 3) // 2 + high - 1


def pair_table(n_classes: int) -> Indices:
    """For each class, its pair with each other class.

    Row c lists the outputs that the rows of `dual_coef_` feed for class c's support vectors.
    """
    own, rank = np.arange(n_classes)[:, None], np.arange(n_classes - 1)
    other = rank + (rank >= own)
    return pair_index(np.minimum(own, other), np.maximum(own, other), n_classes)


@jit
def tally(decisions: Floats, votes: Floats, confidences: Floats) -> None:
    """Add each pair's verdict, positive for its first class, to arrays of (n_classes, n_rows)."""
    pair = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            for row in range(votes.shape[1]):
                decision = decisions[pair, row]
                votes[first, row] += decision > 0
                votes[second, row] += decision <= 0
                confidences[first, row] += decision
                confidences[second, row] -= decision
            pair += 1
