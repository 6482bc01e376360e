"""What LinearSVC and LinearSVR have in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_is_fitted

from widemargin import checks
from widemargin.checks import LARGEST_SIZE
from widemargin.estimators.cluster import shards_of
from widemargin.estimators.common import RANDOM_STATE, RUN_RULES, check_costs, warn_if_stopped
from widemargin.rows.shards import Shards
from widemargin.rows.stored import StoredRows, arrange, far_origin, products
from widemargin.runtime.arrays import Floats, Indices, Matrix, to_dense
from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.monitor import Monitor
from widemargin.runtime.team import Team
from widemargin.solvers.linear.features import Features
from widemargin.solvers.linear.problems import Budget, Ending, Formulation
from widemargin.solvers.linear.solve import solve
from widemargin.solvers.linear.streamed import solve_streamed
from widemargin.solvers.outcome import worst_of

INTERCEPT_SCALING = checks.number(
    lambda scaling: scaling > 0, "a positive number, or infinity for an unpenalised intercept"
)
# One problem of a fit: (the rows that have weight, their targets and costs, its budget) → answer.
Task = Callable[[Any, Any, Any, Budget], Ending]

_MANY_COLUMNS = 20_000  # fewer cost less to carry, if empty, than to drop
_WORTH_THREADS = 10_000  # values in X; with fewer, threads only queue for the GIL


class LinearMachine(BaseEstimator):
    """Subclasses check their targets and pass their problems to `_solve`."""

    _rules: ClassVar[dict[str, checks.Rule]] = {
        **RUN_RULES,
        "C": checks.POSITIVE,
        "dual": checks.BOOLEAN | checks.one_of("auto"),
        "fit_intercept": checks.BOOLEAN,
        "intercept_scaling": INTERCEPT_SCALING,
        "random_state": RANDOM_STATE,
    }

    C: float
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    verbose: bool | int
    max_iter: int
    n_jobs: int | None
    time_limit: float | None
    coef_: Any
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _scaling(self) -> float | None:
        return float(self.intercept_scaling) if self.fit_intercept else None

    def _check_finite(self, X: Matrix) -> None:
        assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")

    def _training_rows(self, X: Any) -> Any:
        """Checked rows, which stay on their cluster if they are on one."""
        # Values that are not finite show up in the first pass over the rows, which saves one.
        return shards_of(self, X) or checks.canonical(
            checks.validated(self, X, True, ensure_all_finite=False, **checks.ROW_FORMAT)
        )

    def _solve_loss(
        self, formulate: Formulation, rows: Any, targets: Any, costs: Any, budget: Budget
    ) -> Ending:
        """A `Task`, given its loss under the L2 penalty."""
        if isinstance(rows, Features):
            return solve_streamed(rows, formulate, targets, costs, self._scaling, budget)
        loss = formulate(targets, costs)
        if len(loss.costs) > rows.n_rows:
            rows = rows.subset(np.tile(np.arange(rows.n_rows), 2))
        return solve(rows, loss, self._scaling, budget)

    def _arranged(self, X: Matrix, kept: Indices, team: Team) -> tuple[StoredRows, Floats | None]:
        """The kept rows, and the origin that they are measured from."""
        # Only an unpenalised intercept can absorb a shift of the columns.
        origin = far_origin(X, kept) if self._scaling == math.inf else None
        rows = arrange(X, kept, team, origin)
        rows = rows.subset(kept) if len(kept) < rows.n_rows else rows
        if not np.vdot(rows.store.values, rows.store.values) < LARGEST_SIZE**2:
            self._check_finite(X)
            _check_size(rows.squared_norms().max())
        return rows, origin

    def _solve(
        self, X: Any, targets: Any, weights: Floats, tasks: Sequence[Task]
    ) -> tuple[Floats, Floats]:
        """Return each output's w and b, and set the attributes that tell how the fit went."""
        tol, max_rounds = float(self.tol), math.inf if self.max_iter < 0 else self.max_iter
        monitor = Monitor(type(self).__name__, len(tasks), tol, self.time_limit, bool(self.verbose))
        kept, width = np.flatnonzero(weights != 0), X.shape[1]
        X, columns = _without_empty_columns(X)
        costs: Any = check_costs(self.C * weights)
        with monitor, Team(self.n_jobs) as team, single_threaded_blas():
            rows: Any
            origin: Floats | None
            if isinstance(X, Shards):
                _check_size(max(X.collect(_largest_square, X.blocks)))
                rows = Features(X, team, weights if self._scaling == math.inf else None)
                origin, targets, costs = rows.origin, X.deal(targets), X.deal(costs)
            else:
                rows, origin = self._arranged(X, kept, team)
                if len(kept) < len(weights):
                    targets, costs = targets[kept], costs[kept]

            def run(task: Task) -> tuple[Floats, Any, Any, int]:
                budget = Budget(tol, monitor, max_rounds)
                point, verdict, stop = task(rows, targets, costs, budget)
                monitor.report(budget, verdict.certificate.duality_gap, finished=True)
                return point.theta, verdict.certificate, stop, budget.rounds

            threads = len(tasks) if len(kept) * width > _WORTH_THREADS else 1
            thetas, certificates, stops, rounds = zip(*team.map(run, tasks, threads), strict=True)
        self.certificate_, self.n_iter_ = worst_of(certificates), max(rounds)
        warn_if_stopped(self, self.certificate_, set(stops))
        theta = np.vstack(thetas)
        coef = np.ascontiguousarray(theta[:, : X.shape[1]])
        intercepts = theta[:, X.shape[1] :].sum(axis=1)
        if origin is not None:
            intercepts -= (coef * origin).sum(axis=1)
        if columns is None:
            return coef, intercepts
        whole = np.zeros((len(coef), width))
        whole[:, columns] = coef
        return whole, intercepts

    def _evaluate(self, X: Any) -> Floats:
        """The outputs, of shape (n_outputs, n_rows)."""
        check_is_fitted(self)
        X = checks.for_dense_weights(self, X)
        coef = np.array(to_dense(self.coef_), np.float64, ndmin=2, copy=None)
        if coef.shape[1:] != X.shape[1:]:  # users set coef_, and the compiled loops trust it
            raise ValueError(f"coef_ has shape {coef.shape}, but X has {X.shape[1]} features.")
        with Team(self.n_jobs) as team:
            outputs = products(X, coef, team)
        outputs += np.reshape(self.intercept_, (-1, 1))
        if not np.isfinite(outputs).all():
            self._check_finite(X)
            raise ValueError("X holds values so large that the predictions overflow.")
        return outputs


def _check_size(squared_norm: float) -> None:
    if not squared_norm < LARGEST_SIZE**2:
        raise ValueError("X holds values too large to be finite in the solver.")


def _largest_square(X: Matrix) -> float:
    return float(StoredRows.of(X, Team(1)).squared_norms().max())


def _without_empty_columns(X: Matrix) -> tuple[Matrix, Indices | None]:
    """X, and which columns are left if any were dropped. Their weights would be 0 anyway."""
    if X.shape[1] < _MANY_COLUMNS or not sp.issparse(X) or not 0 < X.nnz < 2 * X.shape[1]:
        return X, None
    is_used = np.zeros(X.shape[1], np.bool_)
    is_used[X.indices] = True
    columns = np.flatnonzero(is_used)
    renamed = np.empty(X.shape[1], X.indices.dtype)
    renamed[columns] = np.arange(len(columns))
    return sp.csr_array((X.data, renamed[X.indices], X.indptr), (X.shape[0], len(columns))), columns
