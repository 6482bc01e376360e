"""Linear support vector regression."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import column_or_1d

from widemargin import checks
from widemargin.estimators.common import forget_fit, store_parameters
from widemargin.estimators.linear import LinearMachine
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear import problems
from widemargin.solvers.linear.problems import Budget, Ending
from widemargin.solvers.linear.solve import solve


class LinearSVR(RegressorMixin, LinearMachine):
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to dense or sparse rows. A weight of k counts as k copies of the row."""
        checks.check_parameters(self, self._rules)
        with forget_fit(self):
            X = self._check_rows(X, reset=True)
            weights = checks.check_weights(sample_weight, X.shape[0])
            targets = column_or_1d(checks.check_targets(y, weights), warn=True)[weights != 0]
            level = 0.0
            if self._scaling == math.inf:
                targets, level = _levelled(targets, float(self.epsilon))

            def task(rows: StoredRows, costs: Floats, budget: Budget) -> Ending:
                squared = self.loss == "squared_epsilon_insensitive"
                loss = problems.tube(targets, costs, float(self.epsilon), squared)
                if self.epsilon:
                    rows = rows.subset(np.tile(np.arange(rows.n_rows), 2))
                return solve(rows, loss, self._scaling, budget)

            coef, intercepts = self._solve(X, weights, [task])
            self.coef_, self.intercept_ = coef[0], intercepts + level if self.fit_intercept else 0.0
        return self

    def predict(self, X: Any) -> Floats:
        """wᵀx + b."""
        return self._evaluate(X)[0]


def _levelled(targets: Floats, epsilon: float) -> tuple[Floats, float]:
    """The targets less a level, which a free intercept absorbs, and that level.

    If a flat tube can hold them all, the optimum is 0, and no relative gap closes short of it. So
    the level is then the middle of that tube, where the search starts.
    """
    low, high = float(targets.min()), float(targets.max())
    if high - low > 2 * epsilon:
        level = float(np.median(targets))
        return targets - level, level
    level = low / 2 + high / 2
    return np.clip(targets - level, -epsilon, epsilon), level  # only rounding is clipped
