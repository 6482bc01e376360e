"""What SVC and NuSVC share: one-vs-one training, prediction and probabilities."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from widemargin import checks
from widemargin.estimators import centers
from widemargin.estimators.calibration import Calibration
from widemargin.estimators.cluster import Classifier, aligned_on_dask, lazy_on_dask
from widemargin.estimators.common import RANDOM_STATE
from widemargin.estimators.expansion import Part
from widemargin.estimators.labels import CLASS_WEIGHT, Labels, encode_labels
from widemargin.estimators.machine import KernelMachine
from widemargin.estimators.pairs import Pair, PairFits
from widemargin.estimators.training import Training
from widemargin.estimators.warm import LastFit
from widemargin.gram.base import Gram
from widemargin.rows.shards import Shards
from widemargin.runtime.arrays import Floats, count_rows, inner, spans, take_rows
from widemargin.solvers.coupling import class_probabilities
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.voting import pair_table, tally

_UNSEEN_AT_ONCE = 8192  # rows, which may have to be fetched from a cluster


def _has_probabilities(model: "KernelClassifier") -> bool:
    if not model._wants_probabilities:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(Classifier, KernelMachine, ABC):
    _rules: ClassVar = {
        **KernelMachine._rules,
        "probability": checks.BOOLEAN | checks.one_of("deprecated"),  # scikit-learn's default
        "class_weight": CLASS_WEIGHT,
        "decision_function_shape": checks.one_of("ovr", "ovo"),
        "break_ties": checks.BOOLEAN,
        "random_state": RANDOM_STATE,
    }

    probability: bool | str
    class_weight: dict[Any, float] | str | None
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    @property
    @abstractmethod
    def _cost(self) -> float:
        """The bound on a coefficient in the posed problem, for a row of weight 1."""

    @abstractmethod
    def _pose(self, pair: Pair, gram: Gram) -> Problem: ...

    @abstractmethod
    def _margin_of(self, pair: Pair, solution: Solution) -> float:
        """The decision value on the solution's margin. Raises if it has none."""

    @property
    @abstractmethod
    def _soft_nu(self) -> float | None:
        """The ν of the margin that `_pose` gives: 0 if C prices it, and None if it is hard."""

    def _check_labels(self, labels: Labels) -> None:
        """Refuse, before any work, classes that the parameters rule out."""

    @aligned_on_dask
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With `kernel="precomputed"`, the kernel matrix of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row.
        """
        last = LastFit(self)
        with self._fitting():
            X = self._training_rows(X)
            row_weights = checks.check_weights(sample_weight, count_rows(X))
            labels = encode_labels(y, row_weights, self.class_weight)
            self._check_labels(labels)
            self.classes_, self.class_weight_ = labels.classes, labels.class_weights
            n_pairs = math.comb(len(labels.classes), 2)
            if self._is_reduced:
                centers.fit_classifier(self, X, labels, row_weights)
                return self
            with self._training(X, labels.codes, row_weights, n_pairs, labels.weights) as training:
                self._fit_pairs(training, labels, last)
        return self

    def _fit_pairs(self, training: Training, labels: Labels, last: LastFit) -> None:
        distinct, n_classes = training.distinct, len(labels.classes)
        calibration = None
        if self._wants_probabilities:
            calibration = Calibration(training, labels.codes, self.random_state)
        fits = PairFits(self, training, labels, calibration)
        before = last.on(training, n_classes - 1)
        if n_classes > 2 and self._soft_nu is not None and not isinstance(training.X, Shards):
            fits.solve_small(self._cost, self._soft_nu, is_warm=before is not None)
        fits.solve_rest(before)

        support, dual_coef = distinct.spread(fits.coefficients, self._cost)
        order = labels.codes[support].argsort(kind="stable")
        support, dual_coef = support[order], dual_coef.take(order, axis=1)
        n_support = np.bincount(labels.codes[support], minlength=n_classes)
        table, scales = pair_table(n_classes), fits.sign / fits.margins
        dual_coef *= scales[table].T.repeat(n_support, axis=1)
        ends = n_support.cumsum().tolist()
        parts = [
            Part(np.arange(start, stop), dual_coef[:, start:stop], outputs)
            for start, stop, outputs in zip([0, *ends], ends, table, strict=False)
        ]
        intercepts = scales * fits.offsets
        self._keep(training, fits.outcomes, support, dual_coef, intercepts, parts)
        self.n_support_ = n_support.astype(np.int32)
        self.probA_, self.probB_ = fits.sigmoids if calibration else np.empty((2, 0))
        if n_classes == 2:
            squared_norm = scales[0] ** 2 * inner(fits.coefficients[0], fits.products)
            if (weights := fits.outcomes.weights[0]) is not None:  # it has not been through Σβx
                squared_norm = inner(weights, weights)
            self.margin_ = float(squared_norm) ** -0.5 if squared_norm > 0 else math.inf
            self.slack_ = self._slack(training, labels, scales[0] * fits.products + intercepts[0])

    def _slack(self, training: Training, labels: Labels, decisions: Floats) -> Floats:
        """ξ for every row, weightless ones too. It is NaN where it is not defined."""
        distinct = training.distinct
        values = np.full(len(labels.codes), np.nan)
        values[distinct.copies] = decisions[distinct.owners]
        unseen = ((labels.weights == 0) & (labels.codes >= 0)).nonzero()[0]
        for span in spans(len(unseen), _UNSEEN_AT_ONCE):
            rows = take_rows(training.X, unseen[span])
            with suppress(ValueError):  # such a row may be junk on which the kernel overflows
                outputs = self._expansion.evaluate(rows, self.n_jobs, lambda own: own[0])
                values[unseen[span]] = outputs
        return np.maximum(0, 1 - (2 * labels.codes - 1) * values)

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """The signed margins.

        Returns
        -------
        ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            For two classes, positive means `classes_[1]`. For more, "ovo" gives each pair's value,
            positive for its first class, and "ovr" each class's votes, with ties broken by a
            confidence within ±1/3.
        """

        def finish(decisions: Floats) -> Floats:
            if len(self.classes_) == 2:
                return decisions[0]
            is_pairwise = self.decision_function_shape == "ovo"
            return (decisions if is_pairwise else self._scores(decisions, break_ties=True)).T

        return self._evaluate(X, finish)

    @lazy_on_dask
    def predict(self, X: Any) -> NDArray[Any]:
        """The class with the most votes or, after a fit with `probability`, the most probable."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")

        def finish(decisions: Floats) -> NDArray[Any]:
            if len(self.probA_):
                return self.classes_.take(self._probabilities(decisions).argmax(axis=1))
            if len(self.classes_) == 2:
                return self.classes_.take(decisions[0] >= 0)
            return self.classes_.take(self._scores(decisions, self.break_ties).argmax(axis=0))

        return self._evaluate(X, finish)

    @available_if(_has_probabilities)
    @lazy_on_dask
    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability, of shape (n_samples, n_classes). Needs `probability=True`."""
        return self._evaluate(X, self._probabilities)

    @available_if(_has_probabilities)
    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny))

    def _probabilities(self, decisions: Floats) -> Floats:
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        for_first = -decisions if len(self.classes_) == 2 else decisions
        logits = -(self.probA_[:, None] * for_first + self.probB_[:, None])
        return class_probabilities(logits, len(self.classes_))

    @property
    def _wants_probabilities(self) -> bool:
        return not isinstance(self.probability, str) and bool(self.probability)

    def _scores(self, decisions: Floats, break_ties: bool) -> Floats:
        votes, confidences = np.zeros((2, len(self.classes_), decisions.shape[1]))
        tally(decisions, votes, confidences)
        return votes + confidences / (3 * (np.abs(confidences) + 1)) if break_ties else votes
