"""The kernels of `KernelRidge`, which scikit-learn names and calls otherwise than an SVM's."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels, polynomial_kernel
from sklearn.preprocessing import normalize
from sklearn.utils import check_array

from widemargin import checks, formulas
from widemargin.estimators.kernel_choice import (
    KERNEL_RULES,
    check_size,
    formula_of,
    is_function,
    settle_formula,
)
from widemargin.estimators.kernel_model import KernelModel
from widemargin.gram.base import FLOAT64, Grams
from widemargin.gram.build import build_gram, build_grams
from widemargin.kernels.values import GammaResolver
from widemargin.rows.shards import Shards
from widemargin.rows.survey import Survey
from widemargin.runtime.arrays import Floats, count_rows
from widemargin.runtime.team import Team
from widemargin.solvers.ridge.solve import SMALL

_NEGATED_CHI2 = formulas.Term(formulas.CHI2_DISTANCE, formulas.POWER, gamma=-1.0)

RIDGE_KERNEL_RULES = {
    **KERNEL_RULES,
    "kernel": checks.one_of("polynomial", "cosine", "additive_chi2") | KERNEL_RULES["kernel"],
    "gamma": checks.GAMMA | checks.NONE,
    "degree": checks.NON_NEGATIVE,
    "kernel_params": checks.Rule(lambda given: isinstance(given, dict), "a dict") | checks.NONE,
}


def _unit_rows(X: Any) -> Any:
    return checks.canonical(normalize(X.astype(np.float64), copy=False))


class RidgeKernel(KernelModel):
    """From the parameters to a formula, the rows that it applies to, and their matrix."""

    gamma: float | str | None
    degree: float
    kernel_params: dict[str, Any] | None

    @property
    def _threads(self) -> int | None:
        """Calls for single rows hold the GIL, and only the main thread could be interrupted."""
        return 1 if is_function(self.kernel) else self.n_jobs

    def _training_rows(self, X: Any) -> Any:
        self._normalises = isinstance(self.kernel, str) and self.kernel == "cosine"
        return super()._training_rows(X)

    def _check_rows(self, X: Any, reset: bool) -> Any:
        return self._as_kernel_input(super()._check_rows(X, reset))

    def _as_kernel_input(self, X: Any) -> Any:
        """The cosine kernel is the linear one on rows of length 1."""
        if self._normalises and isinstance(X, Shards):
            return X.transformed(_unit_rows)
        return _unit_rows(X) if self._normalises else X

    def _as_kernel_sees(self, X: Any) -> Any:
        return _unit_rows(X) if self.kernel == "cosine" else X

    def _kernel_on(self, X: Any, weights: Floats, room: int, team: Team) -> tuple[Any, Grams]:
        """The formula for these rows, and its matrix."""
        formula, summary = settle_formula(X, weights, self._formula, team)
        rows = weights.nonzero()[0]
        grams = self._grams(formula, X, summary, len(rows), room, team)
        check_size(grams.exact, rows)
        return formula, grams

    def _formula(self, resolve: GammaResolver) -> formulas.Formula:
        kernel, gamma = self.kernel, "auto" if self.gamma is None else self.gamma
        if is_function(kernel):
            params = self.kernel_params or {}
            return formulas.Function(partial(pairwise_kernels, metric=kernel, **params))
        if kernel == "additive_chi2":
            return _NEGATED_CHI2
        if isinstance(kernel, str):
            kernel = {"polynomial": "poly", "cosine": "linear"}.get(kernel, kernel)
        if kernel == "poly" and self.degree % 1:
            params = {"degree": self.degree, "gamma": resolve(gamma), "coef0": self.coef0}
            return formulas.Function(partial(polynomial_kernel, **params))
        own = SimpleNamespace(kernel=kernel, gamma=gamma, degree=int(self.degree), coef0=self.coef0)
        return formula_of(own, resolve)

    def _grams(
        self, formula: Any, X: Any, summary: Survey | None, n_rows: int, room: int, team: Team
    ) -> Grams:
        if is_function(self.kernel) and FLOAT64.itemsize * count_rows(X) ** 2 < room / 4:
            # A call for each value is so slow that none should be made twice.
            X = check_array(
                formula.evaluate(X, None), input_name="The kernel matrix", dtype=FLOAT64, order="C"
            )
            formula = formulas.Precomputed()
        device = None if formula == formulas.LINEAR else self._device
        if n_rows > SMALL and formula != formulas.LINEAR:
            return build_grams(formula, X, summary, team, device=device)
        exact = build_gram(formula, X, summary, FLOAT64, team, device=device)
        return Grams(exact, exact)
