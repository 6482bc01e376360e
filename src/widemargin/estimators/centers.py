"""SVMs with `n_centers`: posing the reduced problems, and keeping the answer."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from widemargin import checks
from widemargin.estimators.calibration import N_FOLDS
from widemargin.estimators.center_folds import Folds, costs_among
from widemargin.estimators.common import as_configured, check_costs, warn, warn_if_stopped
from widemargin.estimators.labels import Labels
from widemargin.estimators.reduction import Reduction, reduce_kernel
from widemargin.rows.shards import LocalShards, Pieces
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.monitor import Monitor
from widemargin.runtime.team import Team
from widemargin.solvers.dual.problems import LEAST_SEPARATION
from widemargin.solvers.linear import problems
from widemargin.solvers.linear.features import NystromFeatures
from widemargin.solvers.linear.pilot import pilot_margin
from widemargin.solvers.linear.problems import Budget, Formulation, Loss
from widemargin.solvers.linear.streamed import outputs_of, solve_streamed
from widemargin.solvers.outcome import Certificate, Stop

N_CENTERS = checks.number(lambda count: count > 0, "a positive integer", Integral) | checks.NONE

_GAP_PER_TOL = 0.1  # about what an exact fit leaves at the same tol
_ROUNDING = 3e-8  # of a one-class offset; it keeps the rows on the boundary inside
_FOLD_GAP = 0.01
_PAIRS_AT_ONCE = 4  # each holds a working set


class _Fit(NamedTuple):
    theta: Floats  # w and b
    certificate: Certificate
    rounds: int
    stop: Stop | None


class _Machine:
    """The problems of one SVM's fit."""

    def __init__(self, model: Any, reduction: Reduction, monitor: Monitor) -> None:
        self._model, self.reduction, self._monitor = model, reduction, monitor
        self.features, self.shards = reduction.features, reduction.features.shards

    @property
    def least_objective(self) -> float:
        """½‖w‖² of a one-class model with Σβ = 1 that is not yet trivial."""
        return LEAST_SEPARATION**2 * self.reduction.squared_radius / 2

    def costs(self, weights: Floats) -> Floats:
        if math.inf == self._model.C:
            raise ValueError("C=inf cannot be used with n_centers. Use a finite C.")
        return check_costs(float(self._model.C) * weights)

    def solve(
        self,
        formulate: Formulation,
        targets: Pieces,
        costs: Pieces,
        total: float = 0,
        start: Floats | None = None,
    ) -> _Fit:
        limit = math.inf if self._model.max_iter < 0 else self._model.max_iter
        budget = Budget(_GAP_PER_TOL * float(self._model.tol), self._monitor, limit)
        if total:  # one class, whose optimum is negative, or the trivial 0
            budget.floor, budget.enough = -math.inf, self.least_objective / 100
        point, verdict, stop = solve_streamed(
            self.features, formulate, targets, costs, math.inf, budget, total, start
        )
        self._monitor.report(budget, verdict.certificate.duality_gap, finished=True)
        return _Fit(point.theta, verdict.certificate, budget.rounds, stop)

    def pilot(self, positive: int, codes: Pieces, costs: Pieces) -> Floats | None:
        """A start for a pair of classes. On a cluster, its sample would be too large a share."""
        features = self.features
        if not (isinstance(self.shards, LocalShards) and isinstance(features, NystromFeatures)):
            return None
        signs = np.where(np.concatenate(codes) == positive, 1.0, -1.0)
        return pilot_margin(features, signs, np.concatenate(costs), self._monitor)

    def solve_fold(
        self, formulate: Formulation, targets: Pieces, costs: Pieces, near: _Fit
    ) -> Floats:
        budget = Budget(_FOLD_GAP, self._monitor.silent(), math.inf)
        return solve_streamed(
            self.features, formulate, targets, costs, math.inf, budget, start=near.theta
        ).point.theta

    def keep(self, fits: Sequence[_Fit], order: Indices | None = None) -> None:
        """Set the fitted attributes, with the centres in this order."""
        model, reduction = self._model, self.reduction
        thetas = np.array([fit.theta for fit in fits])
        coefficients, intercepts = self.features.coefficients(thetas[:, :-1]), thetas[:, -1].copy()
        model._expansion, dual_coef = reduction.answer(coefficients, intercepts)
        order = np.arange(len(reduction.support)) if order is None else order
        vectors, dual_coef = reduction.centers.subset(order).vectors, dual_coef[:, order]
        is_sparse = sp.issparse(vectors)
        model.support_ = reduction.support[order].astype(np.int32)
        model.support_vectors_ = as_configured(vectors) if is_sparse else vectors
        model.n_support_ = np.array([len(order)], dtype=np.int32)
        model.dual_coef_ = (
            as_configured(dual_coef) if is_sparse else np.ascontiguousarray(dual_coef)
        )
        model.intercept_, model.shape_fit_ = model._expansion.intercepts, self.shards.shape
        certificate = reduction.certificate([fit.certificate for fit in fits])
        model._keep_outcome(certificate, [fit.rounds for fit in fits])
        warn_if_stopped(model, certificate, {fit.stop for fit in fits})


@contextmanager
def _machine(
    model: Any,
    X: Any,
    targets: NDArray[Any],
    weights: Floats,
    n_problems: int,
    may_centre: bool = True,
) -> Iterator[_Machine]:
    gap, verbose = _GAP_PER_TOL * float(model.tol), bool(model.verbose)
    monitor = Monitor(type(model).__name__, n_problems, gap, model.time_limit, verbose)
    with monitor, Team(model.n_jobs) as team, single_threaded_blas():
        choose, count = model._formula, int(model.n_centers)
        reduction = reduce_kernel(X, targets, weights, choose, count, team, may_centre)
        yield _Machine(model, reduction, monitor)


def fit_regressor(model: Any, X: Any, y: Floats, weights: Floats) -> None:
    """`y` has a column for each target."""
    with _machine(model, X, y, weights, y.shape[1]) as machine:
        costs = machine.shards.deal(machine.costs(weights))
        formulate = partial(problems.tube, epsilon=float(model.epsilon), squared=False)
        fits = []
        for column in y.T:
            targets, level = problems.levelled(column, weights, float(model.epsilon))
            fits.append(machine.solve(formulate, machine.shards.deal(targets), costs))
            fits[-1].theta[-1] += level
        machine.keep(fits)


def fit_one_class(model: Any, X: Any, weights: Floats) -> None:
    """Solved with Σβ = 1, where the values have the size of the kernel's, and then scaled up."""
    with _machine(model, X, np.empty((len(weights), 0)), weights, 1, may_centre=False) as machine:
        total = float(model.nu) * float(weights.sum())
        costs = machine.shards.deal(check_costs(weights / total))
        theta, proof, rounds, stop = machine.solve(problems.one_class, costs, costs, total=1.0)
        if stop not in (Stop.MAX_ITER, Stop.TIME_LIMIT) and proof.primal > -machine.least_objective:
            warn(
                f"At nu={model.nu} the optimum is the trivial w = 0, which tells no rows apart: in "
                "the span of the centres, the data surrounds the origin or lies on it. Raise "
                "n_centers or nu, or use kernel='rbf' with a lower gamma.",
                UserWarning,
            )
        # No more than ν of the weight may be flagged. The offset that just ensures it is the best
        # for this w, so a move towards it can only lower the objective.
        values = outputs_of(machine.features, theta)
        edge = np.quantile(values, float(model.nu), weights=weights, method="inverted_cdf")
        theta[-1] += max(-edge, 0) + _ROUNDING * abs(theta[-1])
        violation, scale = total * proof.kkt_violation, total**2
        proof = replace(
            proof, kkt_violation=violation, primal=scale * proof.primal, dual=scale * proof.dual
        )
        machine.keep([_Fit(total * theta, proof, rounds, stop)])


def fit_classifier(model: Any, X: Any, labels: Labels, row_weights: Floats) -> None:
    n_classes, is_kept = len(labels.classes), labels.weights > 0
    pairs = list(itertools.combinations(range(n_classes), 2))
    counted, codes = np.where(is_kept, row_weights, 0), np.maximum(labels.codes, 0)
    with _machine(model, X, codes, counted, len(pairs)) as machine:
        shards = machine.shards
        machine.features.prepare_for((n_classes - 1) * (1 + N_FOLDS * model._wants_probabilities))
        dealt, costs = shards.deal(labels.codes), shards.deal(machine.costs(labels.weights))
        folds = (
            Folds(machine.features, labels, model.random_state)
            if model._wants_probabilities
            else None
        )

        def fit_pair(pair: tuple[int, int]) -> tuple[_Fit, tuple[float, float] | None]:
            # scikit-learn's binary decision is positive for the second class, unlike its pairs'.
            positive = pair[n_classes == 2]
            formulate, own = partial(_hinge, positive), shards.map(costs_among, pair, dealt, costs)
            fit = machine.solve(formulate, dealt, own, start=machine.pilot(positive, dealt, own))
            if folds is None:
                return fit, None
            return fit, folds.sigmoid(
                pair, positive, partial(machine.solve_fold, formulate, dealt, near=fit), own
            )

        fits, sigmoids = zip(
            *machine.features.team.map(fit_pair, pairs, _PAIRS_AT_ONCE), strict=True
        )
        center_codes = labels.codes[machine.reduction.support]
        machine.keep(fits, order=np.argsort(center_codes, kind="stable"))
        model.n_support_ = np.bincount(center_codes, minlength=n_classes).astype(np.int32)
        model.probA_, model.probB_ = np.reshape(
            [each for each in sigmoids if each], (-1, 2)
        ).T.copy()
        if n_classes == 2:
            norm = float(np.linalg.norm(fits[0].theta[:-1]))
            model.margin_ = 1 / norm if norm else math.inf
            margins = (2 * labels.codes - 1) * outputs_of(machine.features, fits[0].theta)
            model.slack_ = np.where(labels.codes < 0, np.nan, np.maximum(0, 1 - margins))


def _hinge(positive: int, codes: Indices, costs: Floats) -> Loss:
    return problems.hinge(2.0 * (codes == positive) - 1, costs, squared=False)
