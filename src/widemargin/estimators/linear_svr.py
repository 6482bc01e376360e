"""Linear support vector regression."""

import math
from functools import partial
from typing import Any, ClassVar, Self

from widemargin import checks
from widemargin.estimators.cluster import Regressor, aligned_on_dask, lazy_on_dask
from widemargin.estimators.common import forget_fit, store_parameters
from widemargin.estimators.linear import LinearMachine
from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear import problems


class LinearSVR(Regressor, LinearMachine):
    """Linear support vector regression that reaches its optimum, with a certificate.

    Minimises ½‖w‖² + ½(b / intercept_scaling)² + C Σ max(0, |wᵀxᵢ + b − yᵢ| − ε), or the same with
    each term of the sum squared. Its other parameters and its attributes are those of `LinearSVC`,
    with `coef_` of shape (n_features,).

    Parameters
    ----------
    epsilon : float, default=0.0
        The tube's half-width, in the units of y.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive", default="epsilon_insensitive"
    """

    _rules: ClassVar = {
        **LinearMachine._rules,
        "epsilon": checks.NON_NEGATIVE,
        "loss": checks.one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> None:
        store_parameters(self, locals())

    epsilon: float
    loss: str

    @aligned_on_dask
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to dense or sparse rows. A weight of k counts as k copies of the row."""
        checks.check_parameters(self, self._rules)
        with forget_fit(self):
            X = self._training_rows(X)
            weights = checks.check_weights(sample_weight, X.shape[0])
            targets, level = checks.as_column(checks.check_targets(y, weights)), 0.0
            epsilon, squared = float(self.epsilon), self.loss == "squared_epsilon_insensitive"
            if self._scaling == math.inf:
                targets, level = problems.levelled(targets, weights, epsilon)
            task = partial(
                self._solve_loss, partial(problems.tube, epsilon=epsilon, squared=squared)
            )
            coef, intercepts = self._solve(X, targets, weights, [task])
            self.coef_, self.intercept_ = coef[0], intercepts + level if self.fit_intercept else 0.0
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Floats:
        """wᵀx + b."""
        return self._evaluate(X)[0]
