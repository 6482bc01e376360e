"""The perceptron, linear or with a kernel."""

from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from widemargin import checks, formulas
from widemargin.estimators.cluster import Classifier, aligned_on_dask
from widemargin.estimators.common import RANDOM_STATE, RUN_RULES, seed_of, store_parameters, warn
from widemargin.estimators.kernel_choice import (
    KERNEL_RULES,
    check_size,
    formula_of,
    is_always_linear,
    settle_formula,
)
from widemargin.estimators.kernel_model import KernelModel
from widemargin.estimators.labels import (
    CLASS_WEIGHT,
    Labels,
    best_classes,
    encode_among,
    encode_labels,
)
from widemargin.estimators.learnt import Learnt
from widemargin.gram.base import FLOAT64
from widemargin.gram.build import build_gram
from widemargin.gram.cache import cache_space, is_worth_caching, useful_space, with_cache
from widemargin.rows.stored import StoredRows
from widemargin.runtime import memory
from widemargin.runtime.arrays import Floats, Indices, count_rows, take_rows
from widemargin.runtime.monitor import Monitor
from widemargin.runtime.team import Team
from widemargin.solvers.outcome import Stop
from widemargin.solvers.perceptron.kernel import KernelLearner
from widemargin.solvers.perceptron.learners import Learner, Lesson, State
from widemargin.solvers.perceptron.linear import LinearLearner
from widemargin.solvers.perceptron.passes import Schedule, train

_POSITIVE_COUNT = checks.number(lambda count: count > 0, "a positive integer", Integral)
_REASONS = {
    Stop.MAX_ITER: "at max_iter={0.max_iter}",
    Stop.TIME_LIMIT: "at time_limit={0.time_limit}",
    Stop.STALLED: "as its mistakes no longer fell (tol=None turns this off)",
}


class Perceptron(Classifier, KernelModel):
    """The perceptron and the kernel perceptron.

    On each mistake, αᵢ += 1 and b += yᵢ. It predicts the sign of Σ αᵢyᵢk(xᵢ, x) + b, and learns
    three or more classes one against the rest. It stops after a pass without mistakes, and warns
    if it has to stop sooner.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="linear"
    degree, gamma, coef0
        As in `SVC`.
    fit_intercept : bool, default=True
    average : bool, default=False
        Whether to predict with the mean of the classifiers held after each row seen, which is far
        steadier than the last one on data that is not separable.
    max_iter : int, default=1000
        The most passes over the rows.
    tol : float or None, default=1e-3
        A pass makes progress if its share of mistakes is the lowest yet by more than this.
        With None, the fit never gives up before `max_iter`.
    n_iter_no_change : int, default=5
        Give up after this many passes without progress, once they add up to 10,000 mistakes or
        500,000 rows, or the updates prove that no margin reaches 1/400 of the rows' length.
    shuffle : bool, default=True
        Whether each pass takes the rows in a new order. Runs of 8 stay together for some passes.
    random_state : int, RandomState or None, default=0
    eta0 : float, default=1.0
        The size of an update. It only scales the outputs.
    class_weight : dict or "balanced", default=None
        Multiplies the updates from each class's rows.
    cache_size, verbose, n_jobs, time_limit
        As in `SVC`.

    Attributes
    ----------
    mistakes_ : ndarray of shape (n_iter_,)
        The mistakes of each pass, over all classes. `partial_fit` adds one entry.
    n_iter_ : int
    coef_ : ndarray of shape (n_outputs, n_features)
        For the linear kernel only. There is one output for two classes, or else one per class.
    dual_coef_ : ndarray of shape (n_outputs, n_vectors)
        αᵢyᵢ. This and the next two are for the other kernels only.
    support_ : ndarray of shape (n_vectors,)
        The rows that were ever mistaken. Rows given to `partial_fit` are numbered on.
    support_vectors_ : array-like of shape (n_vectors, n_features)
    intercept_ : ndarray of shape (n_outputs,)
    classes_ : ndarray of shape (n_classes,)
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Notes
    -----
    A weight of k is one larger update, not k copies of the row. Under a kernel, `partial_fit` keeps
    every mistaken row, so the model grows without bound on noisy data, and the first batch settles
    `gamma="scale"`. It takes neither `kernel="precomputed"` nor `class_weight="balanced"`. Sparse
    and dense rows learn alike, except that rounding can settle an exact tie differently.

    Examples
    --------
    >>> from widemargin import Perceptron
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> Perceptron(kernel="rbf").fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    _rules: ClassVar = {
        **KERNEL_RULES,
        **RUN_RULES,
        "fit_intercept": checks.BOOLEAN,
        "average": checks.BOOLEAN,
        "max_iter": _POSITIVE_COUNT,
        "tol": checks.NON_NEGATIVE | checks.NONE,
        "n_iter_no_change": _POSITIVE_COUNT,
        "shuffle": checks.BOOLEAN,
        "random_state": RANDOM_STATE,
        "eta0": checks.POSITIVE,
        "class_weight": CLASS_WEIGHT,
    }

    def __init__(
        self,
        *,
        kernel: Any = "linear",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        fit_intercept: bool = True,
        average: bool = False,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        n_iter_no_change: int = 5,
        shuffle: bool = True,
        random_state: Any = 0,
        eta0: float = 1.0,
        class_weight: dict[Any, float] | str | None = None,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> None:
        store_parameters(self, locals())

    fit_intercept: bool
    average: bool
    max_iter: int
    tol: float | None
    n_iter_no_change: int
    shuffle: bool
    random_state: Any
    eta0: float
    class_weight: dict[Any, float] | str | None

    @aligned_on_dask
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A row's weight multiplies its updates, and a weight of 0 removes it."""
        with self._fitting():
            X = self._check_rows(X, reset=True)
            weights = checks.check_weights(sample_weight, count_rows(X))
            labels = encode_labels(y, weights, self.class_weight)
            if stop := self._learn(X, labels, weights, None, self.max_iter):
                warn(
                    f"The perceptron stopped {_REASONS[stop].format(self)}, after {self.n_iter_} "
                    "passes, without separating the classes. They may not be separable: "
                    "average=True, another kernel or an SVM suits such data better.",
                    ConvergenceWarning,
                )
        return self

    @aligned_on_dask
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one more pass, over these rows. The first call must list all the `classes`."""
        learnt = self._learnt if self.__sklearn_is_fitted__() else None
        if learnt is None and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        known = self.classes_ if learnt else np.unique(classes)
        if classes is not None and not np.array_equal(np.unique(classes), known):
            raise ValueError(f"classes={classes!r} differs from the earlier classes, {known!r}.")
        if self._is_precomputed or self.class_weight == "balanced":
            raise ValueError(
                "partial_fit supports neither kernel='precomputed' nor class_weight='balanced', "
                "which need all the rows at once."
            )
        checks.check_parameters(self, self._rules)
        if learnt is None:
            with self._fitting():
                self._learn_batch(self._check_rows(X, reset=True), y, known, sample_weight, None)
        elif bool(learnt.state.lagged.size) != bool(self.average):
            raise ValueError("average cannot change between calls to partial_fit.")
        else:
            self._learn_batch(self._check_rows(X, reset=False), y, known, sample_weight, learnt)
        return self

    def decision_function(self, X: Any) -> Floats:
        """One column for each class, or for two classes the score of `classes_[1]` alone."""
        return self._evaluate(X, lambda outputs: outputs[0] if len(outputs) == 1 else outputs.T)

    def predict(self, X: Any) -> NDArray[Any]:
        """The class with the highest score."""
        return self._evaluate(X, lambda outputs: best_classes(self.classes_, outputs))

    def _learn_batch(
        self, X: Any, y: Any, classes: NDArray[Any], sample_weight: Any, learnt: Learnt | None
    ) -> None:
        weights = checks.check_weights(sample_weight, count_rows(X))
        self._learn(X, encode_among(classes, y, weights, self.class_weight), weights, learnt, 1)

    def _learn(
        self, X: Any, labels: Labels, row_weights: Floats, learnt: Learnt | None, passes: int
    ) -> Stop | None:
        """Nothing is changed until all has gone well."""
        rows = np.flatnonzero(labels.weights)
        n_outputs = len(labels.classes) - (len(labels.classes) == 2)
        outputs = labels.codes[rows] - (n_outputs == 1)
        lesson = Lesson(outputs, labels.weights[rows], bool(self.fit_intercept))
        seed = learnt.seed if learnt else seed_of(self.random_state)
        history = learnt.history if learnt else []
        shuffler = np.random.default_rng([seed, len(history)]) if self.shuffle else None
        schedule = Schedule(passes, self.tol, self.n_iter_no_change, shuffler)
        monitor = Monitor(type(self).__name__, 1, 1, self.time_limit, bool(self.verbose))
        with monitor, Team(self.n_jobs) as team:
            counted = np.where(labels.weights > 0, row_weights, 0)
            formula, learner = self._learner(X, counted, lesson, n_outputs, learnt, team)
            mistakes, stop = train(learner, schedule, monitor)
        if not all(np.isfinite(each).all() for each in learner.state):
            raise ValueError("X or the weights are so large that the updates overflow.")
        latest = Learnt(formula, learner.state, None, seed, history + mistakes)
        if formula != formulas.LINEAR:
            latest = self._keep_mistaken(latest, X, rows, learnt)
        self._learnt: Learnt = latest
        self._expansion = latest.expansion(bool(self.average), self.eta0)
        if formula != formulas.LINEAR:
            self.dual_coef_ = self._expansion.parts[0].weights
        self.classes_, self.intercept_ = labels.classes, self._expansion.intercepts
        self.mistakes_ = np.array(latest.history)
        self.n_iter_ = len(self.mistakes_)
        return stop

    def _learner(
        self,
        X: Any,
        weights: Floats,
        lesson: Lesson,
        n_outputs: int,
        learnt: Learnt | None,
        team: Team,
    ) -> tuple[formulas.Formula, Learner]:
        rows = np.flatnonzero(weights)

        def choose(resolve: Any) -> formulas.Formula:
            return learnt.formula if learnt else formula_of(self, resolve)

        formula, summary = (
            (formulas.LINEAR, None)
            if is_always_linear(choose)
            else settle_formula(X, weights, choose, team)
        )
        if formula == formulas.LINEAR:
            if learnt:
                state = State(*map(np.copy, learnt.state))
            else:
                state = State.blank(n_outputs, X.shape[1], self.average)
            return formula, LinearLearner(state, lesson, StoredRows.of(X, team).subset(rows))

        gram = build_gram(formula, X, summary, FLOAT64, team)
        check_size(gram, rows)
        if is_worth_caching(gram):
            budget = memory.budget(self.cache_size, useful_space(len(rows)))
            gram = with_cache(gram, rows, cache_space(len(rows), budget))
        state = State.blank(n_outputs, len(rows), self.average)
        scores = np.zeros((n_outputs, len(rows)))
        if learnt:
            state.tallies[:] = learnt.state.tallies
            so_far = replace(learnt.expansion(), intercepts=np.zeros(n_outputs))
            scores[:] = so_far.evaluate(take_rows(X, rows), self.n_jobs, np.transpose).T
        return formula, KernelLearner(state, lesson, gram, rows, scores)

    def _keep_mistaken(
        self, latest: Learnt, X: Any, rows: Indices, earlier: Learnt | None
    ) -> Learnt:
        """Narrow the state from these rows to the support vectors, old and new."""
        weights, lagged, tallies = latest.state
        used = np.flatnonzero(weights.any(axis=0))
        state = State(weights[:, used], lagged[:, used] if self.average else lagged, tallies)
        support, seen = rows[used], count_rows(X)
        vectors = support if self._is_precomputed else take_rows(X, support)
        latest = latest._replace(state=state, vectors=vectors)
        if earlier:
            latest = latest.after(earlier)
            support, seen = np.r_[self.support_, self._seen + support], self._seen + seen
        self.support_: Indices = support
        self._seen: int = seen
        self.support_vectors_ = np.empty((0, 0)) if self._is_precomputed else latest.vectors
        return latest
