"""The usual metrics, as scikit-learn defines them. Its own checks take longer than a small fit.

Classes are codes, there is one target, and the weights are not all zero. A metric is NaN where
scikit-learn has rules of its own, or none.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats, Indices, inner, sums_by

_EPS = float(np.finfo(float).eps)


def _mean(values: Any, weights: Floats) -> float:
    return inner(weights, values) / float(weights.sum())


def accuracy(truth: Indices, said: Indices, weights: Floats) -> float:
    return _mean(truth == said, weights)


def balanced_accuracy(truth: Indices, said: Indices, weights: Floats) -> float:
    hits, actual = sums_by(truth, weights * (truth == said)), sums_by(truth, weights)
    return float(np.mean(hits[actual > 0] / actual[actual > 0]))


def _f1_of_each(truth: Indices, said: Indices, weights: Floats) -> Floats:
    """NaN for a class that is neither true nor said."""
    both = np.concatenate([truth, said])
    counts, totals = np.bincount(both, minlength=2), sums_by(both, np.tile(weights, 2), 2)
    hits = sums_by(truth, weights * (truth == said), len(totals))
    return np.divide(2 * hits, totals, np.where(counts, 0.0, np.nan), where=totals > 0)


def f1(truth: Indices, said: Indices, weights: Floats) -> float:
    """Of the second class."""
    return float(_f1_of_each(truth, said, weights)[1])


def f1_macro(truth: Indices, said: Indices, weights: Floats) -> float:
    scores = _f1_of_each(truth, said, weights)
    return float(scores[~np.isnan(scores)].mean())


def roc_auc(truth: Indices, margins: Floats, weights: Floats) -> float:
    """The chance that a row of the second class outranks one of the first, with ties as a half."""
    ranks = np.unique(margins, return_inverse=True)[1]
    first, second = (sums_by(ranks, weights * (truth == code)) for code in (0, 1))
    pairs = float(first.sum() * second.sum())
    return inner(second, first.cumsum() - first / 2) / pairs if pairs else math.nan


def log_loss(truth: Indices, probabilities: Floats, weights: Floats) -> float:
    if len(counts := np.bincount(truth)) != probabilities.shape[1] or not counts.all():
        return math.nan
    return -_mean(np.log(probabilities[np.arange(len(truth)), truth].clip(_EPS, 1 - _EPS)), weights)


def squared_error(truth: Floats, said: Floats, weights: Floats) -> float:
    return _mean((truth - said) ** 2, weights)


def root_squared_error(truth: Floats, said: Floats, weights: Floats) -> float:
    return math.sqrt(squared_error(truth, said, weights))


def absolute_error(truth: Floats, said: Floats, weights: Floats) -> float:
    return _mean(np.abs(truth - said), weights)


def r2(truth: Floats, said: Floats, weights: Floats) -> float:
    variance = _mean((truth - _mean(truth, weights)) ** 2, weights)
    is_defined = variance and len(truth) > 1
    return 1 - squared_error(truth, said, weights) / variance if is_defined else math.nan


class Metric(NamedTuple):
    measure: Callable[[Any, Any, Floats], float]
    sign: int = 1  # that makes higher better
    response: str = "predict"


# By the names of scikit-learn's scorers.
FOR_CLASSES = {
    "accuracy": Metric(accuracy),
    "balanced_accuracy": Metric(balanced_accuracy),
    "f1_macro": Metric(f1_macro),
    "neg_log_loss": Metric(log_loss, -1, "predict_proba"),
}
FOR_TWO_CLASSES = {"f1": Metric(f1), "roc_auc": Metric(roc_auc, response="decision_function")}
FOR_AMOUNTS = {
    "r2": Metric(r2),
    "neg_mean_squared_error": Metric(squared_error, -1),
    "neg_root_mean_squared_error": Metric(root_squared_error, -1),
    "neg_mean_absolute_error": Metric(absolute_error, -1),
}
