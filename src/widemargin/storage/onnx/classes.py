"""From the decisions of class pairs to votes and probabilities, in ONNX."""

import math

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.coupling import LEAST_PROBABILITY
from widemargin.solvers.voting import pair_table
from widemargin.storage.onnx.graph import Tensor, in_batches

_BATCH_VALUES = 2**16


def _sides(n_classes: int) -> Indices:
    """`pair_table`, into the pairs' values for their first classes and then for their second."""
    is_second = np.arange(n_classes - 1) < np.arange(n_classes)[:, None]
    return pair_table(n_classes) + is_second * math.comb(n_classes, 2)


def votes_of(decisions: Tensor, n_classes: int) -> Tensor:
    wins = decisions.apply("Greater", 0.0).to_float()
    return wins.beside(1.0 - wins).take(_sides(n_classes)).sum()


def tie_breaks_of(decisions: Tensor, n_classes: int) -> Tensor:
    confidences = decisions.beside(-decisions).take(_sides(n_classes)).sum()
    return confidences / ((abs(confidences) + 1.0) * 3.0)


def probabilities_of(decisions: Tensor, slopes: Floats, levels: Floats, n_classes: int) -> Tensor:
    """As `class_probabilities`, from decisions that are positive for each pair's first class."""
    logits = decisions * -slopes - levels
    if n_classes == 2:
        return logits.beside(-logits).apply("Sigmoid")
    wins = logits.apply("Sigmoid").clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    widths, size = (len(slopes), n_classes), _BATCH_VALUES // n_classes**2 + 1
    return in_batches(wins, widths, size, lambda batch: _couple(batch, n_classes))


def _couple(wins: Tensor, n_classes: int) -> Tensor:
    """ONNX cannot solve a system. This one is positive definite, so no pivot need be chosen."""
    identity = np.eye(n_classes)
    places = np.full((n_classes, n_classes), n_classes * (n_classes - 1))
    places[identity == 0] = _sides(n_classes).ravel()
    losses = (1.0 - wins).beside(wins).with_column(0.0).take(places)
    system = 1.0 - losses * losses.apply("Transpose", perm=[0, 2, 1])
    system = system + (losses * losses).sum(keepdims=True) * identity
    system = system.apply("Pad", [0, 0, 0, 0, 0, 1], 1.0)  # the right-hand side
    for step in range(n_classes):
        row = system.take([step])
        factors = system.take([step], axis=2) - identity[:, [step]]
        system = system - factors * (row / row.take([step], axis=2))
    shares = system.take(n_classes, axis=2).apply("Max", float(np.finfo(float).tiny))
    return shares / shares.sum(keepdims=True)
