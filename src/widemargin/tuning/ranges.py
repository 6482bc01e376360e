"""Where in the range of each parameter a search should start, judged from the data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin import formulas
from widemargin.estimators.kernel_choice import settle_formula
from widemargin.gram.base import FLOAT64
from widemargin.gram.build import build_gram
from widemargin.rows.shards import gathered
from widemargin.runtime.arrays import Floats, even_sample, inner, take_rows
from widemargin.runtime.team import Team
from widemargin.tuning.stages import Stage

_WITH_GAMMA = ("rbf", "poly", "polynomial", "sigmoid", "laplacian", "chi2")
_SAMPLE = 256  # rows
_DECAY_AT_MEDIAN = 1.5


def has_gamma(model: Any) -> bool:
    return isinstance(model.kernel, str) and model.kernel in _WITH_GAMMA


class Ranges:
    """Anchors for one kernel, which are powers of two."""

    def __init__(self, model: Any, stage: Stage, team: Team) -> None:
        weights = stage.total_weights
        rows = np.flatnonzero(weights)
        sample = even_sample(rows, _SAMPLE)
        X = stage.X[np.ix_(sample, sample)] if model._is_precomputed else take_rows(stage.X, sample)
        self._X, self._shares = (
            model._as_kernel_sees(gathered(X)),
            weights[sample] / weights[sample].sum(),
        )
        self._model, self._team = model, team
        self.gamma = self._gamma() if has_gamma(model) else 1.0
        # The α, or the 1/C, at which a row's loss and the penalty weigh about the same.
        self.penalty = self._variance() * 64.0 ** round(math.log(stage.weights[rows].mean(), 64))
        # Doublings of C that the narrow columns need, beyond the wide ones, to have a say.
        self.detours = list(range(4, self._unevenness() + 1, 4))[: 2 if has_gamma(model) else 8]

    def _gamma(self) -> float:
        """At which the kernel has fallen well, but not fully, between two typical rows."""
        terms = formulas.terms_of(clone(self._model).set_params(gamma=1.0)._formula(float))
        measure = terms[0].measure if terms else formulas.DOT
        measures = self._matrix(lambda _: formulas.Term(measure, formulas.POWER, 1.0), False)
        if measure == formulas.DOT:
            return _power_of_two(1 / (inner(self._shares, measures.diagonal()) or 1))
        if not (is_apart := measures > 0).any():
            return 1.0
        weights = np.outer(self._shares, self._shares)[is_apart]
        median = np.quantile(measures[is_apart], 0.5, weights=weights, method="inverted_cdf")
        return _power_of_two(_DECAY_AT_MEDIAN / median)

    def _variance(self) -> float:
        """Of the rows in feature space."""
        K = self._matrix(clone(self._model).set_params(gamma=self.gamma)._formula, True)
        size = inner(self._shares, K.diagonal())
        mean = np.einsum("i,ij,j", self._shares, K, self._shares)
        is_flat = abs(size - mean) <= 1e-9 * abs(size)  # the sample may have missed the other rows
        return 1.0 if is_flat else _power_of_two(abs(size - mean))

    def _unevenness(self) -> int:
        """How many doublings the columns' mean variance is above their median one."""
        X = self._X
        if self._model._is_precomputed or not isinstance(X, np.ndarray) or X.dtype.kind != "f":
            return 0
        variances = np.average((X - np.average(X, 0, self._shares)) ** 2, 0, self._shares)
        variances = variances[np.ptp(X, axis=0) > 0]
        return int(np.log2(variances.mean() / np.median(variances))) if variances.any() else 0

    def _matrix(self, choose: Callable[[Any], formulas.Formula], may_centre: bool) -> Floats:
        places = np.arange(len(self._shares))
        formula, summary = settle_formula(self._X, self._shares, choose, self._team)
        centred = may_centre and formula == formulas.LINEAR
        gram = build_gram(formula, self._X, summary, FLOAT64, self._team, centred)
        return gram.block(places, places)[:, : len(places)]


def spread_of(y: Floats, weights: Floats) -> float:
    """The targets' standard deviation, or 1 if they have none."""
    deviations = y - np.average(y, axis=0, weights=weights)
    return float(np.average(deviations**2, axis=0, weights=weights).mean()) ** 0.5 or 1.0


def _power_of_two(value: float) -> float:
    return 2.0 ** round(math.log2(min(max(value, 1e-45), 1e45)))
