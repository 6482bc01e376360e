"""Outlier detection."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin

from widemargin import checks
from widemargin.estimators import centers
from widemargin.estimators.cluster import aligned_on_dask, lazy_on_dask
from widemargin.estimators.common import store_parameters, warn
from widemargin.estimators.machine import NU, KernelMachine
from widemargin.estimators.outcomes import Outcomes
from widemargin.estimators.warm import LastFit
from widemargin.runtime.arrays import Floats, count_rows
from widemargin.solvers.dual import problems
from widemargin.solvers.dual.seeds import carried_over


class OneClassSVM(OutlierMixin, KernelMachine):
    """The one-class SVM, solved exactly, with a certificate.

    Its other parameters and its attributes are those of `SVC`. It warns if the optimum is w = 0, as
    a linear or polynomial kernel gives on centred data.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. At most this share of the training weight is flagged as outliers, and at least
        this share belongs to support vectors.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `decision_function` is `score_samples` less this.
    """

    _rules: ClassVar = {**KernelMachine._rules, "nu": NU, "n_centers": centers.N_CENTERS}

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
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

    nu: float

    @aligned_on_dask
    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Learn the region that holds most of X. A weight of k counts as k copies of the row."""
        last = LastFit(self)
        with self._fitting():
            X = self._training_rows(X)
            weights = checks.check_weights(sample_weight, count_rows(X))
            if self._is_reduced:
                centers.fit_one_class(self, X, weights)
            else:
                self._fit_exactly(X, weights, last)
            self.offset_ = -self.intercept_
            self.n_iter_ = int(self.n_iter_[0])
        return self

    def _fit_exactly(self, X: Any, weights: Floats, last: LastFit) -> None:
        no_targets = np.zeros(len(weights))
        with self._training(X, no_targets, weights, n_problems=1, may_centre=False) as training:
            distinct = training.distinct
            problem = problems.one_class(distinct.rows, distinct.weights, float(self.nu))
            if (before := last.on(training, 1)) is not None:
                problem = carried_over(problem, before[0])
            [solution] = training.run(lambda posed, solve: solve(posed), [problem], [len(weights)])
            # Rows on the boundary are inliers. At their mean, rounding would flag half of them.
            intercept = solution.intercept
            if solution.certificate.converged:
                inliers = solution.gradient[solution.beta < problem.upper]
                intercept = float(inliers.max(initial=intercept))
                intercept += solution.noise + 1e-12 * abs(intercept)
            largest = training.grams.fast.rounding().size[distinct.rows].max()
            least_norm = problems.LEAST_SEPARATION * largest * problem.start.sum()
            if abs(2 * solution.certificate.dual) < least_norm**2:
                warn(
                    f"At nu={self.nu} the optimum is the trivial w = 0, which tells no rows "
                    "apart: the data surrounds the origin in this kernel's feature space. Use "
                    "kernel='rbf', or do not centre X.",
                    UserWarning,
                )
            support, dual_coef = distinct.spread(solution.beta[None], 1.0)
            outcomes, intercepts = Outcomes(1), np.array([intercept])
            outcomes.record(0, solution)
            self._keep(training, outcomes, support, dual_coef, intercepts, unit=abs(intercept))

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """The signed distance from the boundary: negative for outliers."""
        return self.score_samples(X) - self.offset_

    @lazy_on_dask
    def score_samples(self, X: Any) -> Floats:
        """The decision function without its offset. Lower is more unusual."""
        return self._evaluate(X, lambda outputs: outputs[0]) + self.offset_

    @lazy_on_dask
    def predict(self, X: Any) -> NDArray[np.intp]:
        """+1 for inliers and −1 for outliers."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
