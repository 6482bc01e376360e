"""Support vector regression."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from widemargin import checks
from widemargin.estimators import centers
from widemargin.estimators.cluster import Regressor, aligned_on_dask, lazy_on_dask
from widemargin.estimators.common import store_parameters
from widemargin.estimators.machine import NU, KernelMachine
from widemargin.estimators.outcomes import Outcomes
from widemargin.estimators.training import Solver, Training
from widemargin.estimators.warm import LastFit
from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices, count_rows
from widemargin.solvers.dual import problems
from widemargin.solvers.dual.seeds import carried_over
from widemargin.solvers.outcome import Stop

_EPSILON = checks.number(lambda width: 0 <= width < checks.LARGEST_SIZE, "a number in [0, 1e75)")


class KernelRegressor(MultiOutputMixin, Regressor, KernelMachine, ABC):
    _variables_per_row = 2

    C: float

    @abstractmethod
    def _pose(
        self, rows: Indices, targets: Floats, weights: Floats, gram: Gram
    ) -> problems.Problem: ...

    @aligned_on_dask
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With `kernel="precomputed"`, the kernel matrix of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row.
        """
        last = LastFit(self)
        with self._fitting():
            X = self._training_rows(X)
            weights = checks.check_weights(sample_weight, count_rows(X))
            y = checks.check_targets(y, weights)
            if y.ndim == 1 or y.shape[1] == 1:
                keys = checks.as_column(y)
                y = keys[:, None]
            else:
                keys = np.unique(y, axis=0, return_inverse=True)[1].ravel()
            if self._is_reduced:
                centers.fit_regressor(self, X, y, weights)
            else:
                with self._training(X, keys, weights, n_problems=y.shape[1]) as training:
                    self._fit_targets(training, y, last)
            if y.shape[1] == 1:
                self.n_iter_ = int(self.n_iter_[0])
        return self

    def _fit_targets(self, training: Training, y: Floats, last: LastFit) -> None:
        distinct = training.distinct
        count, targets = len(distinct.rows), y[distinct.rows].T
        # The median is taken out, so that a large offset costs no digits.
        levels = np.partition(targets, count // 2, axis=1)[:, count // 2]
        before, outcomes = last.on(training, len(targets)), Outcomes(len(targets))

        def fit_target(index: int, solve: Solver) -> tuple[Floats, float]:
            own = targets[index] - levels[index]
            problem = self._pose(distinct.rows, own, distinct.weights, training.grams.exact)
            solution = solve(problem if before is None else carried_over(problem, before[index]))
            if solution.stop == Stop.CEILING:
                raise ValueError(
                    "No function of this kernel passes within epsilon of every target, or only an "
                    "extremely steep one does, so C=inf has no answer. Use a finite C."
                )
            outcomes.record(index, solution)
            return solution.beta[:count] + solution.beta[count:], solution.intercept

        fits = training.run(fit_target, range(len(targets)), [count] * len(targets))
        coefficients, intercepts = zip(*fits, strict=True)
        support, dual_coef = distinct.spread(np.array(coefficients), float(self.C))
        unit = float(targets.std(axis=1).min())
        self._keep(training, outcomes, support, dual_coef, levels + intercepts, unit=unit)

    @lazy_on_dask
    def predict(self, X: Any) -> Floats:
        """The predictions, of shape (n_samples,), or (n_samples, n_targets) for several targets."""
        return self._evaluate(X, lambda outputs: outputs[0] if len(outputs) == 1 else outputs.T)


class SVR(KernelRegressor):
    """ε-support vector regression, solved exactly, with a certificate.

    Minimises ½‖w‖² + C Σ max(0, |wᵀφ(xᵢ) + b − yᵢ| − ε), for each target. Its other parameters
    and its attributes are those of `SVC`, with one row of `dual_coef_` for each target.

    Parameters
    ----------
    C : float, default=1.0
        The cost of errors beyond the tube. `float("inf")` allows none.
    epsilon : float, default=0.1
        The tube's half-width, in the units of y.
    """

    _rules: ClassVar = {
        **KernelMachine._rules,
        "C": checks.COST,
        "epsilon": _EPSILON,
        "n_centers": centers.N_CENTERS,
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        device: Any = "cpu",
        n_centers: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    epsilon: float

    def _pose(
        self, rows: Indices, targets: Floats, weights: Floats, gram: Gram
    ) -> problems.Problem:
        epsilon = float(self.epsilon)
        if math.inf == self.C:
            return problems.hard_tube(rows, targets, epsilon, gram)
        return problems.epsilon_tube(rows, targets, float(self.C) * weights, epsilon)


class NuSVR(KernelRegressor):
    """ν-support vector regression: `SVR` with the tube's width found from the data.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. At most this share of the weight lies outside the tube, and at least this share
        belongs to support vectors.
    """

    _rules: ClassVar = {**KernelMachine._rules, "C": checks.MODERATE, "nu": NU}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        device: Any = "cpu",
    ) -> None:
        store_parameters(self, locals())

    nu: float

    def _pose(
        self, rows: Indices, targets: Floats, weights: Floats, gram: Gram
    ) -> problems.Problem:
        return problems.nu_tube(rows, targets, float(self.C) * weights, float(self.nu))
