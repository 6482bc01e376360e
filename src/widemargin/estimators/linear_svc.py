"""Linear support vector classification."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from widemargin import checks
from widemargin.estimators.cluster import Classifier, aligned_on_dask, lazy_on_dask
from widemargin.estimators.common import as_configured, forget_fit, store_parameters
from widemargin.estimators.labels import CLASS_WEIGHT, Labels, best_classes, encode_labels
from widemargin.estimators.linear import LinearMachine, Task
from widemargin.rows.shards import Shards
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.linear import problems
from widemargin.solvers.linear.joint import solve_jointly
from widemargin.solvers.linear.lasso import solve_lasso
from widemargin.solvers.linear.problems import Budget, Ending, Formulation, Loss


class LinearSVC(Classifier, LinearMachine):
    """Linear support vector classification that reaches its optimum, with a certificate.

    Minimises ½‖w‖² + ½(b / intercept_scaling)² + C Σ loss(yᵢ(wᵀxᵢ + b)) for each class against
    the rest. With `penalty="l1"`, the first two terms are ‖w‖₁ + |b| / intercept_scaling.

    Parameters
    ----------
    penalty : "l2" or "l1", default="l2"
        "l1" sets weights to exactly 0, and needs the squared hinge.
    loss : "squared_hinge" or "hinge", default="squared_hinge"
    dual : "auto" or bool, default="auto"
        Ignored: the algorithm follows from the data.
    tol : float, default=1e-4
        The largest relative duality gap allowed.
    C : float, default=1.0
        The cost of the loss.
    multi_class : "ovr" or "crammer_singer", default="ovr"
        "crammer_singer" fits all classes jointly, and ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        The larger, the less the intercept is penalised. `float("inf")` leaves it free.
    class_weight : dict or "balanced", default=None
        Multiplies the weights of each class's rows. One against the rest of three or more classes,
        it applies to the one only.
    verbose : bool or int, default=0
        Whether to show progress, on standard error.
    random_state : int, RandomState or None, default=None
        Ignored: every fit gives the same bits.
    max_iter : int, default=1000
        The most rounds for each problem, or -1 for no limit. A round is some Newton steps or
        passes over the rows, and a check of the gap.
    n_jobs : int or None, default=None
        The number of threads. None is all cores not already in use. It changes no result.
    time_limit : float or None, default=None
        Seconds after which the search stops, with a usable model and a ConvergenceWarning.

    Attributes
    ----------
    certificate_ : Certificate
        How close the fit is to the optimum.
    coef_ : ndarray of shape (1, n_features) for two classes, or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0 without `fit_intercept`
    classes_ : ndarray of shape (n_classes,)
    n_iter_ : int
        The most rounds that any problem took.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Notes
    -----
    Problems of up to 400 dual variables go on to the last digits. The certificate's
    `kkt_violation` is the steepest slope that a dual variable could follow or, under L1, that a
    weight could. `max_iter=0` returns the starting point.

    These cases are slow, or end with a ConvergenceWarning and a true certificate:

    - Ill-conditioned problems with over 3,000 columns and as many rows on the margin, such as text
      at a C in the hundreds, rest on conjugate gradients. Crammer-Singer gets there sooner, since
      it counts classes × columns, and a row once for each rival class on its margin.
    - Beyond 3,000 such columns, rows that are not separable may fail to close the gap once C‖x‖²
      nears 1e9. Any problem may once it nears 1e16.
    - Large and nearly equal columns, such as two Unix times, are told apart only among at most
      about 500 columns, or few rows. Subtract one from the other.
    - Under L1 at a large C, wide rows such as standardised text take many steps.

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> model = LinearSVC(loss="hinge", intercept_scaling=float("inf"))
    >>> model.fit([[0], [1], [3], [4]], [0, 0, 1, 1]).decision_function([[5]]).round(9).tolist()
    [3.0]
    """

    _rules: ClassVar = {
        **LinearMachine._rules,
        "penalty": checks.one_of("l1", "l2"),
        "loss": checks.one_of("hinge", "squared_hinge"),
        "multi_class": checks.one_of("ovr", "crammer_singer"),
        "class_weight": CLASS_WEIGHT,
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> None:
        store_parameters(self, locals())

    penalty: str
    loss: str
    multi_class: str
    class_weight: dict[Any, float] | str | None

    @aligned_on_dask
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to dense or sparse rows. A weight of k counts as k copies of the row."""
        checks.check_parameters(self, self._rules)
        if (self.multi_class, self.penalty, self.loss) == ("ovr", "l1", "hinge"):
            raise ValueError(
                "Unsupported set of arguments: penalty='l1' and loss='hinge' cannot be combined. "
                "Use loss='squared_hinge'."
            )
        with forget_fit(self):
            X = self._training_rows(X)
            if isinstance(X, Shards) and (self.penalty, self.multi_class) != ("l2", "ovr"):
                raise ValueError(
                    "On a cluster, LinearSVC needs penalty='l2' and multi_class='ovr'. "
                    "Use those, or compute X first."
                )
            row_weights = checks.check_weights(sample_weight, X.shape[0])
            labels = encode_labels(y, row_weights, self.class_weight)
            self.classes_ = labels.classes
            coef, intercepts = self._solve(X, labels.codes, labels.weights, self._tasks(labels))
            self.coef_, self.intercept_ = coef, intercepts if self.fit_intercept else 0.0
        return self

    def _tasks(self, labels: Labels) -> list[Task]:
        n_classes, squared = len(labels.classes), self.loss == "squared_hinge"
        factors = labels.class_weights if n_classes > 2 and self.class_weight is not None else None

        def jointly(rows: StoredRows, codes: Indices, costs: Floats, budget: Budget) -> Ending:
            return solve_jointly(rows, codes, costs, self._scaling, budget)

        def by_lasso(
            formulate: Formulation, rows: StoredRows, codes: Indices, costs: Floats, budget: Budget
        ) -> Ending:
            return solve_lasso(rows, formulate(codes, costs), self._scaling, budget)

        if self.multi_class == "crammer_singer":
            return [jointly]
        method: Any = by_lasso if self.penalty == "l1" else self._solve_loss
        return [
            partial(method, partial(_against_rest, code, factors, squared))
            for code in range(n_classes == 2, n_classes)
        ]

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """wᵀx + b: one column for each class, or for two classes that of `classes_[1]` alone."""
        outputs = self._evaluate(X)
        return outputs[0] if len(outputs) == 1 else outputs.T

    @lazy_on_dask
    def predict(self, X: Any) -> NDArray[Any]:
        """The class with the highest score."""
        outputs = self._evaluate(X)
        return best_classes(self.classes_, outputs)

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix, which is smaller after an L1 fit."""
        check_is_fitted(self)
        self.coef_ = as_configured(self.coef_)
        return self

    def densify(self) -> Self:
        """Keep `coef_` as an array again."""
        check_is_fitted(self)
        if sp.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self


def _against_rest(
    code: int, class_weights: Floats | None, squared: bool, codes: Indices, costs: Floats
) -> Loss:
    """If `class_weights` are given, they are taken out of the other classes' costs."""
    is_own = codes == code
    if class_weights is not None:
        costs = np.where(is_own, costs, costs / class_weights[codes])
    return problems.hinge(2.0 * is_own - 1, costs, squared)
