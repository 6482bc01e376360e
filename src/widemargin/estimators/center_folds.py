"""Calibrating the probabilities of a classifier with `n_centers`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widemargin.estimators.calibration import N_FOLDS, deal_folds, prior_counts
from widemargin.estimators.labels import Labels
from widemargin.rows.shards import Pieces
from widemargin.runtime.arrays import Floats, Indices, even_sample, sums_by
from widemargin.solvers.linear.features import Features
from widemargin.solvers.platt import fit_sigmoid

_ENOUGH_HELD_OUT = 5000  # rows of each class, for a sigmoid's two parameters


def costs_among(wanted: Sequence[int], codes: Indices, costs: Floats) -> Floats:
    return costs * np.isin(codes, wanted)


class Folds:
    """Platt's sigmoid, from as many held-out folds as it takes to see enough of each class."""

    def __init__(self, features: Features, labels: Labels, random_state: Any) -> None:
        self._features, self._shards, self._labels = features, features.shards, labels
        kept = np.flatnonzero(labels.weights)
        order = kept[deal_folds(labels.codes[kept], random_state)]
        folds = np.zeros(len(labels.codes), np.int8)
        folds[order] = np.arange(len(order)) % N_FOLDS
        sizes = np.bincount(labels.codes[kept])
        self._members = np.split(order, np.cumsum(sizes[:-1]))
        self._folds, self._dealt, self._counts = (
            folds,
            self._shards.deal(folds),
            prior_counts(sizes),
        )

    def sigmoid(
        self, pair: tuple[int, int], positive: int, solve: Callable[[Pieces], Floats], costs: Pieces
    ) -> tuple[float, float]:
        members, weights = [self._members[code] for code in pair], self._labels.weights
        rarest = min(map(len, members))
        n_folds = min(N_FOLDS, math.ceil(N_FOLDS * _ENOUGH_HELD_OUT / rarest))
        rows, decisions = [], []
        for fold in range(n_folds):
            held = [own[self._folds[own] == fold] for own in members]
            if not (held := [even_sample(own, _ENOUGH_HELD_OUT) for own in held if len(own)]):
                continue
            # Where a fold would take a class's only row, the full fit has to stand in.
            others = [each for each in range(N_FOLDS) if each != fold or rarest == 1]
            theta = solve(self._shards.map(costs_among, others, self._dealt, costs))
            rows.append(np.concatenate(held))
            decisions.append(self._features.outputs_at(rows[-1], theta))
        seen = np.concatenate(rows)
        is_first = self._labels.codes[seen] == pair[0]
        # Each class's sample stands for all of its weight.
        totals = np.array([weights[own].sum() for own in members])
        factors = totals / sums_by(~is_first, weights[seen], 2)
        for_first = np.concatenate(decisions) * (1 if positive == pair[0] else -1)
        counts = self._counts[pair[0]], self._counts[pair[1]]
        shares = weights[seen] * factors.take(~is_first)
        return fit_sigmoid(for_first[None], 2.0 * is_first - 1, shares[None], counts)
