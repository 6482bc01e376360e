"""What LIBSVM's svm-train says about each problem that it has solved."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin.estimators.machine import KernelMachine
from widemargin.estimators.outcomes import Outcomes
from widemargin.runtime.arrays import Floats, even_sample
from widemargin.storage.libsvm.convert import coefficient_model, in_order, pairs_in_order

_AT_BOUND = 1 - 1e-12


class KeepsOutcomes(KernelMachine):
    """The summary has a paragraph for each pair of classes, where `certificate_` has the worst."""

    def _keep(self, training: Any, outcomes: Outcomes, *args: Any, **kwargs: Any) -> None:
        self.outcomes = outcomes
        super()._keep(training, outcomes, *args, **kwargs)


def summarise_pairs(estimator: Any, y: Floats, order: Any) -> Iterator[str]:
    """For a classifier, with its classes in this order."""
    model = in_order(coefficient_model(estimator), order)
    sizes, weights = np.unique(y, return_counts=True)[1][order], estimator.class_weight_[order]
    blocks = np.split(np.abs(model.coefficients), np.cumsum(model.counts[:-1]), axis=1)
    pairs = itertools.combinations(range(len(order)), 2)
    for (first, second), rho, place in zip(pairs, model.rho, pairs_in_order(order), strict=True):
        sides = blocks[first][second - 1], blocks[second][first]
        own, n_rows = np.concatenate(sides), sizes[first] + sizes[second]
        if model.svm_type == "nu_svc":
            cost = own.sum() / (estimator.nu * n_rows)
            shares, equivalent, scale = own / cost, f"C = {cost:f}", cost**2
        else:
            costs = estimator.C * weights[[first, second]]
            shares, scale = own / np.repeat(costs, list(map(len, sides))), 1.0
            equivalent = f"nu = {shares.sum() / n_rows:f}" if costs[0] == costs[1] else ""
        yield from _paragraph(estimator.outcomes, place, rho, shares, equivalent, scale)
    yield f"Total nSV = {model.vectors.shape[0]}"


def summarise_single(estimator: Any, X: Any, y: Floats) -> Iterator[str]:
    """For a regressor or a one-class SVM."""
    model, equivalent = coefficient_model(estimator), ""
    shares = np.abs(model.coefficients[0]) / getattr(estimator, "C", 1.0)
    if model.svm_type == "epsilon_svr":
        equivalent = f"nu = {shares.sum() / len(y):f}"
    elif model.svm_type == "nu_svr" and len(shares):
        free = estimator.support_[shares < _AT_BOUND]  # on the tube, and the others outside it
        rows = even_sample(free, 100) if len(free) else estimator.support_
        errors = np.abs(estimator.predict(X[rows]) - y[rows])
        equivalent = f"epsilon = {np.median(errors) if len(free) else errors.min():f}"
    return _paragraph(estimator.outcomes, 0, model.rho[0], shares, equivalent)


def _paragraph(
    outcomes: Outcomes, place: int, rho: float, shares: Floats, equivalent: str, scale: float = 1.0
) -> Iterator[str]:
    """`shares` are the coefficients over their bounds, and `scale` is the objective's."""
    yield f"*\noptimization finished, #iter = {outcomes.steps[place]:.0f}"
    if equivalent:
        yield equivalent
    yield f"obj = {-outcomes.duals[place] * scale:f}, rho = {rho:f}"
    yield f"nSV = {np.count_nonzero(shares)}, nBSV = {np.count_nonzero(shares >= _AT_BOUND)}"
