"""The cross-validated estimators."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from widemargin import checks
from widemargin.estimators.common import store_parameters
from widemargin.estimators.labels import encode_labels
from widemargin.estimators.ridge import KernelRidge
from widemargin.estimators.svc import SVC
from widemargin.estimators.svr import SVR
from widemargin.rows.shards import is_dask
from widemargin.runtime import memory
from widemargin.runtime.arrays import Floats
from widemargin.tuning import ridge, svm
from widemargin.tuning.delegation import Delegation
from widemargin.tuning.lattice import Doublings
from widemargin.tuning.ranges import Ranges, spread_of
from widemargin.tuning.scoring import Scoring
from widemargin.tuning.search import Search
from widemargin.tuning.stages import Fold, Stage, split
from widemargin.tuning.trials import Engine

_MOST_LEFT_OUT = 2500  # rows; the closed form costs their cube
_LEFT_OUT_BYTES = 80  # for each kernel value: two matrices, on two threads, in half of the budget


def _costs(anchor: float, middle: int, ranges: Ranges) -> Doublings:
    first = [middle + step for step in (-2, 0, 2, *(2 + detour for detour in ranges.detours))]
    return Doublings(anchor, first, range(-10, first[-1] + 13))


class SVCCV(Delegation, ClassifierMixin, Search):
    """`SVC` with C and gamma chosen by cross-validation, in a fraction of a grid search's time.

    Its other parameters are those of `SVC`, and hold for the whole search.

    Parameters
    ----------
    Cs, gammas : list or None, default=None
        The values to try. None takes a range from the data, and searches it from coarse to fine.
    kernel : str, Kernel, callable or a list of them, default="rbf"
    cv : int, splitter or iterable of splits, default=5
    scoring : str, scorer or None, default=None
        None is accuracy.
    preprocessor : transformer or None, default=None
        Refitted on the training rows of each fold, so that it cannot leak into the scores.
    time_limit : float or None, default=None
        Seconds for the search and the refit, after which the best so far is kept.

    Attributes
    ----------
    best_params_, best_score_, best_index_, cv_results_, n_splits_, refit_time_
        As in `GridSearchCV`.
    best_estimator_ : SVC or Pipeline
        Fitted on all rows. With a preprocessor, its steps are "preprocessor" and "model".
    certificate_, classes_, n_features_in_, feature_names_in_
        Those of `best_estimator_`.

    Notes
    -----
    An automatic search starts from about ten cells, with gamma near 1.5 over the median squared
    distance and C from the rows' variance in feature space. It walks uphill in steps of ×4 until
    the best cell is not on an edge, and takes a last step of ×2. With `probability=True`, it scores
    labels by their margins and calibrates only the refit.

    A given cell that cannot be fitted or scored gets NaN, with a warning. A class that is missing
    from a fold's training rows is never predicted there.
    """

    _plain, _grid_names = SVC, ("C", "gamma")

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        preprocessor: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        device: Any = "cpu",
        n_centers: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    class_weight: dict[Any, float] | str | None
    probability: bool

    def _check_targets(self, y: Any, weights: Floats) -> NDArray[Any]:
        checks.check_target_length(y, len(weights))
        y = checks.as_column(y)
        encode_labels(y, weights, self.class_weight)
        return y

    def _split(self, whole: Stage, groups: Any) -> list[Fold]:
        folds = super()._split(whole, groups)
        for fold in folds:
            labels = whole.y[fold.train[whole.weights[fold.train] > 0]]
            if (labels == labels[:1]).all():
                raise ValueError(
                    f"Fold {fold.number} has only one class to train on: the others have too few "
                    "rows, or too few groups, to be on both sides of every split."
                )
        return folds

    def _automatic_axes(self, ranges: Ranges, whole: Stage) -> dict[str, Doublings]:
        return {"C": _costs(1 / ranges.penalty, 2, ranges)}

    def _engine(self, whole: Stage) -> Engine:
        return Engine(svm.score_classifier, svm.may_store_measures)

    @property
    def classes_(self) -> NDArray[Any]:
        return self._best.classes_

    def decision_function(self, X: Any) -> Floats:
        """That of `best_estimator_`."""
        return self._answer("decision_function", X)

    @available_if(lambda search: search.probability)
    def predict_proba(self, X: Any) -> Floats:
        """That of `best_estimator_`. Needs `probability=True`."""
        return self._answer("predict_proba", X)

    @available_if(lambda search: search.probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._answer("predict_log_proba", X)


class SVRCV(Delegation, MultiOutputMixin, RegressorMixin, Search):
    """`SVR` with C, ε and gamma chosen by cross-validation.

    Its other parameters and its attributes are those of `SVCCV`, and the default score is R².

    Parameters
    ----------
    Cs, epsilons : list or None, default=None
        None takes a range from the target's spread, so that its units do not matter.
    """

    _plain, _grid_names = SVR, ("C", "epsilon", "gamma")

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        preprocessor: Any = None,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        device: Any = "cpu",
        n_centers: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    Cs: Any

    def _check_targets(self, y: Any, weights: Floats) -> NDArray[Any]:
        y = checks.check_targets(y, weights)
        return checks.as_column(y) if y.size == len(y) else y

    def _automatic_axes(self, ranges: Ranges, whole: Stage) -> dict[str, Doublings]:
        spread = spread_of(whole.y, whole.weights)
        return {
            "C": _costs(spread / ranges.penalty, 0, ranges),
            "epsilon": Doublings(spread / 8, (0,), range(-6, 3), pull=0),
        }

    def _engine(self, whole: Stage) -> Engine:
        y_unit = spread_of(whole.y, whole.weights) if self.Cs is None else 1.0
        return Engine(partial(svm.score_regressor, y_unit=y_unit), svm.may_store_measures)


class KernelRidgeCV(Delegation, MultiOutputMixin, RegressorMixin, Search):
    """`KernelRidge` with α and gamma chosen by cross-validation.

    Its other parameters and its attributes are those of `SVCCV`, and the default score is R².

    Parameters
    ----------
    alphas : list or None, default=None
    cv : int, splitter, iterable of splits or None, default=None
        None leaves out one row at a time, in closed form, and scores all those predictions as one
        split. It is 5 folds instead beyond 2,500 rows, and with groups, a preprocessor,
        `n_centers` or a `scoring` function that needs a fitted model.
    fit_intercept : bool, default=False
    """

    _plain, _grid_names = KernelRidge, ("alpha", "gamma")

    def __init__(
        self,
        *,
        alphas: Any = None,
        gammas: Any = None,
        kernel: Any = "rbf",
        degree: float = 3,
        coef0: float = 1,
        fit_intercept: bool = False,
        cv: Any = None,
        scoring: Any = None,
        preprocessor: Any = None,
        tol: float = 1e-6,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        device: Any = "cpu",
        n_centers: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    cache_size: float | str

    def _check_targets(self, y: Any, weights: Floats) -> NDArray[Any]:
        return checks.check_targets(y, weights)

    def _split(self, whole: Stage, groups: Any) -> list[Fold]:
        rows = np.flatnonzero(whole.weights)
        has_closed_form = (
            self.cv is None
            and all(each is None for each in (groups, self.preprocessor, self.n_centers))
            and not is_dask(whole.X)
            and 1 < len(rows) <= _MOST_LEFT_OUT
            and _LEFT_OUT_BYTES * len(rows) ** 2 <= memory.budget(self.cache_size)
            and not Scoring(self.scoring).needs_model
        )
        if has_closed_form:
            return [Fold(0, rows, rows, leaves_one_out=True)]
        return split(5 if self.cv is None else self.cv, whole, groups, is_classifier=False)

    def _automatic_axes(self, ranges: Ranges, whole: Stage) -> dict[str, Doublings]:
        first = [0, -2, -4, -6, *(-6 - detour for detour in ranges.detours)]
        return {"alpha": Doublings(ranges.penalty, first, range(first[-1] - 18, 15), pull=-1)}

    def _engine(self, whole: Stage) -> Engine:
        return Engine(ridge.score_left_out if whole.folds[0].leaves_one_out else ridge.score_folds)
