"""Kernel ridge regression."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.exceptions import ConvergenceWarning

from widemargin import checks, formulas
from widemargin.estimators.centers import N_CENTERS
from widemargin.estimators.cluster import Regressor, aligned_on_dask, lazy_on_dask
from widemargin.estimators.common import RUN_RULES, store_parameters, warn
from widemargin.estimators.expansion import Expansion, Part
from widemargin.estimators.forecast import forecast_ridge
from widemargin.estimators.kernel_choice import (
    is_always_linear,
    is_convex,
)
from widemargin.estimators.reduction import reduce_kernel
from widemargin.estimators.ridge_kernel import RIDGE_KERNEL_RULES, RidgeKernel
from widemargin.rows.shards import Shards
from widemargin.runtime import memory
from widemargin.runtime.arrays import Floats, Indices, count_rows, take_rows
from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.monitor import Monitor
from widemargin.runtime.team import Team
from widemargin.solvers.linear.features import Features
from widemargin.solvers.outcome import Stop, worst_of
from widemargin.solvers.ridge.linear import solve_linear
from widemargin.solvers.ridge.solve import Settings, Solution, solve
from widemargin.solvers.ridge.streamed import solve_streamed
from widemargin.solvers.ridge.system import System

# Fixed, since the memory decides how the system is solved, and so the last digits of the answer.
_AUTOMATIC_MB = 1400
_FEW_ROWS = 1000  # they fit anywhere, and asking for the free memory would slow them down
_ADVICE = {
    Stop.TIME_LIMIT: "time_limit was reached. Raise it, or raise alpha",
    Stop.STALLED: "progress was too slow. Raise alpha, or raise cache_size",
    Stop.PRECISION: "the matrix is singular or nearly so, and this is about its least-squares "
    "solution. Raise alpha or tol, or centre and scale the columns of X",
}


def _are_penalties(alpha: Any) -> bool:
    entries = np.asarray(alpha, dtype=object)
    return entries.ndim <= 1 and all(map(checks.NON_NEGATIVE.holds, entries.flat))


class KernelRidge(MultiOutputMixin, Regressor, RidgeKernel):
    """Kernel ridge regression within a memory budget, with a certificate.

    Minimises Σ (yᵢ − f(xᵢ) − b)² + α‖f‖², by solving (K + αI)c = y − b.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1
        The penalty. For the mean loss over m rows with the penalty λ‖f‖², it is λm.
    kernel : str, Kernel or callable, default="linear"
        Any that `SVC` takes, or "polynomial", "cosine" or "additive_chi2". Unlike in `SVC`, a
        plain callable is given two single rows and returns a number.
    gamma : float, "scale", "auto" or None, default=None
        None is "auto": 1 / n_features.
    degree : float, default=3
    coef0 : float, default=1
    kernel_params : dict or None, default=None
        Keyword arguments for a plain callable.
    fit_intercept : bool, default=False
        Whether to fit an unpenalised b.
    tol : float, default=1e-6
        The largest ‖(K + αI)c + b − y‖ / ‖y‖ allowed. Small problems are solved to the last digits.
    cache_size : float or "auto", default="auto"
        The solver's memory in MB. "auto" is 1,400, or less if that much is not free.
    verbose, n_jobs, time_limit, warm_start, device, n_centers
        As in `SVC`.

    Attributes
    ----------
    certificate_ : Certificate
        Its `kkt_violation` is the relative residual, computed in float64.
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
    intercept_ : float or ndarray of shape (n_targets,)
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        For the linear kernel only.
    X_fit_ : ndarray or sparse matrix of shape (n_samples, n_features)
        With `n_centers`, the centres. After a linear fit on a cluster, w for each target. Either
        way, `dual_coef_` has an entry for each of these rows.
    n_iter_ : int
        The most products with the kernel matrix that the search took for any target.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Notes
    -----
    A step takes time in n². A small α with a rough kernel needs many steps once the preconditioner
    has filled `cache_size`, so raise that. Another `cache_size` can change the result within `tol`.
    float64 cannot show a residual below about 1e-16 ‖K‖ ‖c‖, so at a very small α the fit warns.
    If K + αI is singular and y is outside its range, the fit warns and returns the least-squares
    solution or, above 1,200 rows, the ridge solution for α = 1e-10 trace(K). A plain callable runs
    on one thread, and if its whole matrix fits in a quarter of `cache_size`, that is computed
    first, whatever `time_limit`.

    With the linear kernel and fewer columns than rows, the residual is that of the normal
    equations, and columns that depend on each other to within rounding count as dependent. At α = 0
    only a factorisation bounds the optimum. So with over 2,048 columns, or over 1,200 that are not
    independent, the certificate's `dual` is 0 however small the residual.

    Examples
    --------
    >>> from widemargin import KernelRidge
    >>> model = KernelRidge(alpha=2, fit_intercept=True).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[4]]).round(9).tolist()
    [6.0]
    """

    _rules: ClassVar = {
        **RIDGE_KERNEL_RULES,
        **{name: rule for name, rule in RUN_RULES.items() if name != "max_iter"},
        "alpha": checks.Rule(_are_penalties, "a non-negative, finite number, or one per target"),
        "fit_intercept": checks.BOOLEAN,
        "warm_start": checks.BOOLEAN,
        "n_centers": N_CENTERS,
    }

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        tol: float = 1e-6,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        device: Any = "cpu",
        n_centers: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    alpha: Any
    fit_intercept: bool
    warm_start: bool
    tol: float
    n_centers: int | None

    @property
    def coef_(self) -> Any:
        """The weight vector w of each target. For the linear kernel only."""
        coef = super().coef_
        if self._normalises:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return coef[0] if self.dual_coef_.ndim == 1 else coef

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
        last = getattr(self, "dual_coef_", None) if self.warm_start else None
        with self._fitting():
            self.X_fit_ = self._training_rows(X)
            weights = checks.check_weights(sample_weight, count_rows(self.X_fit_))
            y = checks.check_targets(y, weights)
            targets = y.reshape(len(y), -1).T
            alphas = np.asarray(self.alpha, dtype=np.float64).ravel()
            if len(alphas) not in (1, len(targets)):
                raise ValueError(
                    f"alpha has {len(alphas)} values, but y has {len(targets)} targets."
                )
            alphas = alphas.repeat(len(targets) // len(alphas))

            name, verbose = type(self).__name__, bool(self.verbose)
            monitor = Monitor(name, len(targets), float(self.tol), self.time_limit, verbose)
            with monitor, Team(self._threads) as team, single_threaded_blas():
                if self._is_reduced or isinstance(self.X_fit_, Shards):
                    solutions, dual_coef = self._stream(targets.T, alphas, weights, monitor, team)
                else:
                    settings = Settings(float(self.tol), self._budget(len(y)), monitor)
                    solutions = self._solve(targets, alphas, weights, last, settings, team)
                    dual_coef = np.zeros((len(y), len(targets)))
                    dual_coef[weights > 0] = np.transpose([each.coefficients for each in solutions])

            intercepts = self._expansion.intercepts.copy()
            self.dual_coef_ = dual_coef.reshape(-1, *y.shape[1:])
            self.intercept_ = float(intercepts[0]) if y.ndim == 1 else intercepts
            self.n_iter_ = max(each.steps for each in solutions)
            self._warn_if_stopped({each.stop for each in solutions})
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Floats:
        """The predictions, of shape (n_samples,) or (n_samples, n_targets) as y was."""
        return self._evaluate(X, lambda rows: rows[0] if self.dual_coef_.ndim == 1 else rows.T)

    def _budget(self, n_rows: int) -> int:
        """The budget shapes the preconditioner, so "auto" is fixed unless memory is too short."""
        if self.cache_size != "auto":
            return memory.budget(self.cache_size)
        usual = memory.budget(_AUTOMATIC_MB)
        return usual if n_rows <= _FEW_ROWS else min(usual, memory.available() * 3 // 4)

    def _solve(
        self,
        targets: Floats,
        alphas: Floats,
        weights: Floats,
        last: Floats | None,
        settings: Settings,
        team: Team,
    ) -> list[Solution]:
        """Solve for the targets of each α together. Set the certificate and the expansion."""
        X, rows = self._as_kernel_input(self.X_fit_), weights.nonzero()[0]
        formula, grams = self._kernel_on(X, weights, settings.memory, team)
        is_linear = formula == formulas.LINEAR

        guesses = np.zeros(targets.shape)
        if last is not None and last.size == len(last) * len(targets):
            guesses[:, : len(last)] = last.reshape(len(last), -1).T[:, : len(weights)]
        by_target: dict[int, Solution] = {}
        slopes = np.empty((len(targets), X.shape[1] if is_linear else 0))
        for alpha in sorted({*alphas.tolist()}):
            system = System(rows, np.sqrt(weights[rows]), alpha, bool(self.fit_intercept))
            own = (alphas == alpha).nonzero()[0]
            sides = targets[own].take(rows, axis=1)
            if is_linear:
                found, slopes[own] = solve_linear(system, sides, X, grams.exact, settings)
            else:
                forecast_ridge(system, sides, grams, settings)
                found = solve(system, sides, grams, settings, guesses[own].take(rows, axis=1))
            by_target.update(zip(own.tolist(), found, strict=True))
        solutions = [by_target[index] for index in range(len(targets))]

        certificate = worst_of([each.certificate for each in solutions])
        convex = is_convex(formula, grams.exact, rows)
        self.certificate_ = certificate if convex else certificate.without_convexity()
        self._expansion = self._expand(formula, X, rows, solutions, slopes)
        return solutions

    def _stream(
        self, targets: Floats, alphas: Floats, weights: Floats, monitor: Monitor, team: Team
    ) -> tuple[list[Solution], Floats]:
        """As `_solve`, with `X_fit_` left as the centres, or as w. Return its coefficients too."""
        X, has_intercept = self._as_kernel_input(self.X_fit_), bool(self.fit_intercept)
        if self.n_centers is not None:
            choose, count = self._formula, int(self.n_centers)
            reduction = reduce_kernel(X, targets, weights, choose, count, team, has_intercept)
            features: Features = reduction.features
        elif is_always_linear(self._formula):
            features = Features(X, team, weights if has_intercept else None)
        else:
            raise ValueError(
                "An exact KernelRidge model holds every row, so its rows cannot stay on the "
                "cluster. Set n_centers, or compute X first."
            )
        tol = float(self.tol)
        solutions = solve_streamed(features, targets, weights, alphas, has_intercept, tol, monitor)
        coefficients = np.array([each.coefficients for each in solutions])
        intercepts = np.array([each.intercept for each in solutions])
        certificates = [each.certificate for each in solutions]
        if self.n_centers is None:
            intercepts -= coefficients @ features.origin
            self._expansion = Expansion(formulas.LINEAR, coefficients, [], intercepts, 0.0)
            self.X_fit_, self.certificate_ = coefficients, worst_of(certificates)
            return solutions, np.eye(len(solutions))
        self._expansion, coefficients = reduction.answer(coefficients, intercepts)
        self.X_fit_ = reduction.centers.vectors
        self.certificate_ = reduction.certificate(certificates)
        return solutions, np.ascontiguousarray(coefficients.T)

    def _expand(
        self, formula: Any, X: Any, rows: Indices, solutions: list[Solution], slopes: Floats
    ) -> Expansion:
        """It tolerates no rounding: the coefficients are large, and cancel in the outputs."""
        intercepts = np.array([each.intercept for each in solutions])
        if formula == formulas.LINEAR:
            return Expansion(formula, slopes, [], intercepts, tolerance=0.0)
        coefficients = np.array([each.coefficients for each in solutions])
        part = Part(np.arange(len(rows)), coefficients, np.arange(len(solutions)))
        if self._is_precomputed:
            X = rows
        elif len(rows) < count_rows(X):
            X = take_rows(X, rows)
        return Expansion(formula, X, [part], intercepts, tolerance=0.0)

    def _warn_if_stopped(self, stops: set[Stop | None]) -> None:
        if advice := next((text for stop, text in _ADVICE.items() if stop in stops), None):
            warn(
                f"The relative residual is {self.certificate_.kkt_violation:.3g} "
                f"(tol={self.tol:g}): {advice}. The model can be used.",
                ConvergenceWarning,
            )
