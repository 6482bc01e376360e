"""How roughly to form the normal matrix of Nyström features. It costs passes, and never accuracy.

The estimates take the centres, whose kernel matrix is K = LLᵀ, for a sample of the rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from widemargin.formulas import is_built_in
from widemargin.gram.base import FLOAT32, FLOAT64
from widemargin.gram.build import build_grams, is_bounded
from widemargin.rows.lottery import generator_for
from widemargin.runtime.arrays import Floats, even_sample, inner
from widemargin.runtime.team import Team
from widemargin.solvers.linear.features import NystromFeatures

_DAMPING = 1e-14  # the least that `inverse_of` applies
_PROBES, _SAMPLE = 4, 16
_CENTERS_PER_RANK = 16  # of the whitening that goes before a float32 product
_LEAST_ROWS_PER_CENTER = 8
_SUMMING = 1e-6  # over the root of their length, the relative error of float32 sums in BLAS
_MODERATE = 1e-8, 1e12  # mean squares of kernel values that suit float32
# Measured on seven data sets, over their kernels' widths and the ridge.
_RATE_PER_ERROR, _WORST_ROUNDING_RATE = 4, 0.25
_SWEEPS_PER_PASS, _CALL_COST = 1.5, 3e7  # the latter in the multiply-adds of the kernel loops


class Plan(NamedTuple):
    share: float = 1.0  # of the rows
    rank: int = 1  # of the `Whitening`
    dtype: np.dtype[Any] = FLOAT64

    @property
    def is_exact(self) -> bool:
        return self.share == 1 and self.dtype == FLOAT64


def cheapest_plan(
    features: NystromFeatures, weights: Floats, ridge: float, tol: float | None
) -> Plan:
    """With no `tol`, an exact one.

    Plain kernel values cost a third as much as features, but have twice the exponent in their
    conditioning. So they are used where the ridge stays well above their rounding.
    """
    width, estimates = features.width, _Estimates(features, weights, ridge)
    exact = Plan(rank=1 if estimates.blur < ridge else width)
    if tol is None:
        return exact
    one_pass = _SWEEPS_PER_PASS * features.row_cost + _CALL_COST / np.count_nonzero(weights)
    single = Plan(rank=math.ceil(width / _CENTERS_PER_RANK), dtype=FLOAT32)

    def forming(plan: Plan) -> float:
        return plan.share * width * (width / 2 + plan.rank) * plan.dtype.itemsize / 4

    could_pay = forming(exact) - forming(single) > one_pass
    single_rate = estimates.float32_rate(single.rank) if could_pay else math.inf

    def cost(plan: Plan) -> float:
        """A pass under the matrix of s rows divides the error by about √(s / width)."""
        rate = 2 * (width * (1 - plan.share) / (plan.share * estimates.n_rows)) ** 0.5
        rate = math.hypot(rate, single_rate) if plan.dtype == FLOAT32 else rate
        return forming(plan) + one_pass * (max(1, math.log(tol, rate)) if rate else 1)

    kinds = [exact, single] if single_rate < _WORST_ROUNDING_RATE else [exact]
    least = _LEAST_ROWS_PER_CENTER * width / estimates.n_rows
    shares = [1.0, *(0.5**power for power in range(1, 20) if 0.5**power >= least)]
    return min((kind._replace(share=share) for kind in kinds for share in shares), key=cost)


class _Estimates:
    def __init__(self, features: NystromFeatures, weights: Floats, ridge: float) -> None:
        self._features, self._ridge, self._weight = features, ridge, float(weights.sum())
        shares = weights / self._weight
        self.n_rows = 1 / inner(shares, shares)  # as many as equal weights would be worth
        self._probes = features.whiten(generator_for().standard_normal((_PROBES, features.width)))
        self._inverse_trace = float(np.vdot(self._probes, self._probes)) / _PROBES  # of K
        self._size = _mean_square(features.factor)
        self.blur = _DAMPING * self._weight * self._size * self._inverse_trace

    def float32_rate(self, rank: int) -> float:
        """The share of the error that a pass leaves, under a float32 matrix of all rows."""
        features, centers = self._features, self._features.centers
        if not (is_built_in(centers.formula) and is_bounded(centers.formula)):
            return math.inf
        grams = build_grams(
            centers.formula, centers.vectors, centers.summary, Team(1), predicts=True
        )
        if grams.fast is grams.exact or not _MODERATE[0] < self._size < _MODERATE[1]:
            return math.inf
        inverse_norm = float(np.linalg.norm(features.coefficients(self._probes))) / _PROBES**0.5
        low = self._inverse_trace / inverse_norm**2  # a typical one of K's small eigenvalues
        gain = inverse_norm / (self._ridge / self._weight + low / features.width)
        of_sums = _mean_square(features.factor[rank:, rank:]) * _SUMMING / self.n_rows**0.5
        of_values = self._size * float(grams.fast.rounding().error.mean()) ** 2
        return _RATE_PER_ERROR * gain * (of_sums + of_values)


def _mean_square(root: Floats) -> float:
    """Of the entries of root @ root.T."""
    return float(np.mean((root[even_sample(np.arange(len(root)), _SAMPLE)] @ root.T) ** 2))
