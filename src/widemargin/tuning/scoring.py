"""Scoring held-out predictions that were made without building a model."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if

from widemargin.runtime.arrays import Floats, Indices, take_rows
from widemargin.tuning import metrics
from widemargin.tuning.stages import Stage

_RESPONSE_SCORER = type(get_scorer("accuracy"))  # all that it asks of a model is one response


def scorer_of(scoring: Any, is_classifier: bool) -> Any:
    return check_scoring(scoring=scoring or _default_metric(is_classifier))


def _default_metric(is_classifier: bool) -> str:
    return "accuracy" if is_classifier else "r2"


def _metric_of(scoring: Any, classes: NDArray[Any] | None) -> metrics.Metric | None:
    """Our own form of the scorer, if we have one."""
    name = scoring or _default_metric(classes is not None)
    if not isinstance(name, str):
        return None
    if classes is None:
        return metrics.FOR_AMOUNTS.get(name)
    if len(classes) == 2 and (name != "f1" or classes[1] == 1):  # it scores the label 1
        return (metrics.FOR_CLASSES | metrics.FOR_TWO_CLASSES).get(name)
    return metrics.FOR_CLASSES.get(name)


class _Values(RegressorMixin, BaseEstimator):
    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    def predict(self, _: Any) -> NDArray[Any]:
        return self.values


class _Labels(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: NDArray[Any], codes: Indices) -> None:
        self.classes_, self.codes = classes, codes

    def predict(self, _: Any) -> NDArray[Any]:
        return self.classes_[self.codes]


class _Decisions(_Labels):
    def __init__(self, classes: NDArray[Any], decisions: Floats) -> None:
        super().__init__(classes, (decisions >= 0).astype(np.intp))
        self.decisions = decisions

    def decision_function(self, _: Any) -> Floats:
        return self.decisions


class _Asked(Exception):
    """Names the response that a scorer wants."""


class _Probe(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: NDArray[Any], probability: bool) -> None:
        self.classes_, self.probability = classes, probability

    def predict(self, _: Any) -> None:
        raise _Asked("predict")

    def decision_function(self, _: Any) -> None:
        raise _Asked("decision_function")

    @available_if(lambda probe: probe.probability)
    def predict_proba(self, _: Any) -> None:
        raise _Asked("predict_proba")


class Scoring:
    def __init__(
        self, scoring: Any, classes: NDArray[Any] | None = None, probability: bool = False
    ) -> None:
        """`classes` is None for regression."""
        self._scorer, self._classes = scorer_of(scoring, classes is not None), classes
        self.n_classes = 0 if classes is None else len(classes)
        self._metric = _metric_of(scoring, classes)
        response = self._response(scoring, probability)
        is_binary_decision = response == "decision_function" and self.n_classes == 2
        self.needs_model = response != "predict" and not is_binary_decision
        self.follows_probabilities = response == "predict" and probability
        self._takes_weights = True
        if response and get_config()["enable_metadata_routing"]:
            requests = get_routing_for_object(self._scorer).score.requests
            self._takes_weights = requests.get("sample_weight") is not False

    def _response(self, scoring: Any, probability: bool) -> str | None:
        """All that the scorer asks of a model, where that can be known."""
        if not isinstance(self._scorer, _RESPONSE_SCORER):
            return None
        if self._classes is not None:
            try:
                self._scorer(_Probe(self._classes, probability), None, self._classes)
            except _Asked as response:
                return str(response)
            except AttributeError:
                if not probability:
                    raise ValueError(f"scoring={scoring!r} needs probability=True.") from None
                return None
        return "predict"

    def of_model(self, model: Any, X: Any, stage: Stage, rows: Indices) -> float:
        """The score on these rows of the stage, which are X."""
        if not math.isnan(score := self._by_own_metric(model, X, stage, rows)):
            return score
        y = take_rows(stage.given_y, rows)
        if stage.is_weighted and self._takes_weights:
            try:
                return float(self._scorer(model, X, y, sample_weight=stage.weights[rows]))
            except TypeError as error:
                if "sample_weight" not in str(error):  # as in scikit-learn, it may take none
                    raise
        return float(self._scorer(model, X, y))

    def of_outputs(self, outputs: NDArray[Any], stage: Stage, rows: Indices) -> float:
        """From predictions, the decision values of two classes, or the codes of more."""
        if not np.isfinite(outputs).all():
            return np.nan
        return self.of_model(self._stand_in(outputs), None, stage, rows)

    def _by_own_metric(self, model: Any, X: Any, stage: Stage, rows: Indices) -> float:
        """NaN where the scorer has to be asked."""
        weights = stage.weights[rows] if self._takes_weights else np.ones(len(rows))
        if self._metric is None or stage.y.ndim > 1 or not weights.any():
            return math.nan
        measure, sign, response = self._metric
        truth, said = stage.y[rows], getattr(model, response)(X)
        if self._classes is not None:
            if response != "predict" and len(model.classes_) != self.n_classes:
                return math.nan
            truth = self._classes.searchsorted(truth)
            said = self._classes.searchsorted(said) if response == "predict" else said
        return sign * measure(truth, said, weights)

    def _stand_in(self, outputs: NDArray[Any]) -> Any:
        if self._classes is None:
            return _Values(outputs)
        return (_Decisions if len(self._classes) == 2 else _Labels)(self._classes, outputs)
