"""Calibrating a classifier's probabilities on held-out folds."""

import math
from typing import Any

import numpy as np

from widemargin.estimators.common import seed_of
from widemargin.estimators.training import Training
from widemargin.runtime.arrays import Floats, Indices, sums_by
from widemargin.solvers.dual.folds import held_out_decisions
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.platt import fit_sigmoid

N_FOLDS = 5


def deal_folds(codes: Indices, random_state: Any) -> Indices:
    """The order in which rows go round the folds: class by class, and at random within each."""
    shuffled = np.random.default_rng(seed_of(random_state)).permutation(len(codes))
    return shuffled[np.argsort(codes[shuffled], kind="stable")]


def prior_counts(sizes: Indices) -> Floats:
    """Platt's prior is one imagined error for each class. Given in full to each of its pairs, the
    doubts add up to timid probabilities; split among them, they hedge too little.
    """
    return sizes.astype(np.float64) * math.sqrt(len(sizes) - 1)


class Calibration:
    """Deals each class out evenly to the folds, once for all pairs.

    Copies of a row are dealt singly, since new data will repeat the training rows about as often
    as they repeat each other.
    """

    def __init__(self, training: Training, codes: Indices, random_state: Any) -> None:
        distinct, count = training.distinct, len(training.distinct.rows)
        order = deal_folds(codes[distinct.copies], random_state)
        cells = np.arange(len(order)) % N_FOLDS * count + distinct.owners[order]
        held = sums_by(cells, distinct.copy_weights[order], N_FOLDS * count)
        self.held_weights = held.reshape(N_FOLDS, count)
        self.prior_counts = prior_counts(np.bincount(codes[distinct.copies]))
        self._training = training

    def fit_pair(
        self,
        classes: tuple[int, int],
        places: Indices,
        problem: Problem,
        solution: Solution,
        scale: float,
    ) -> tuple[float, float]:
        """Platt's A and B for a solved pair, whose rows are at `places` among the distinct ones."""
        weights = self.held_weights.take(places, axis=1)
        shares = weights / weights.sum(axis=0)
        linear, settings = self._training.linear, self._training.settings
        if linear and solution.weights is not None:
            decisions = linear.held_out_decisions(problem, solution, scale, shares)
        else:
            decisions = held_out_decisions(problem, solution, scale, shares, settings)
        counts = self.prior_counts[classes[0]], self.prior_counts[classes[1]]
        return fit_sigmoid(decisions, problem.lower + problem.upper, weights, counts)
