"""Scoring held-out predictions that were made without building a model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if

from widemargin.runtime.arrays import Floats, Indices, inner, take_rows
from widemargin.tuning.stages import Stage

_RESPONSE_SCORER = type(get_scorer("accuracy"))  # all that it asks of a model is one response


def scorer_of(scoring: Any, is_classifier: bool) -> Any:
    return check_scoring(scoring=scoring or _default_metric(is_classifier))


def _default_metric(is_classifier: bool) -> str:
    return "accuracy" if is_classifier else "r2"


def _accuracy(y: NDArray[Any], predicted: NDArray[Any], weights: Floats) -> float:
    return float(weights[predicted == y].sum() / weights.sum())


def _r2(y: Floats, predicted: Floats, weights: Floats) -> float | None:
    """None for several targets, one row or no spread, which scikit-learn has rules for."""
    if y.ndim > 1 or len(y) < 2:
        return None
    if not (spread := inner(weights, (y - inner(weights, y) / weights.sum()) ** 2)):
        return None
    return 1 - inner(weights, (y - predicted) ** 2) / spread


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
        self._is_default = scoring in (None, _default_metric(classes is not None))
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
        model = self._stand_in(outputs)
        weights = stage.weights[rows] if self._takes_weights else np.ones(len(rows))
        if self._is_default and weights.any():  # the scorer's checks take longer than many a cell
            metric = _r2 if self._classes is None else _accuracy
            if (score := metric(stage.y[rows], model.predict(None), weights)) is not None:
                return score
        return self.of_model(model, None, stage, rows)

    def _stand_in(self, outputs: NDArray[Any]) -> Any:
        if self._classes is None:
            return _Values(outputs)
        return (_Decisions if len(self._classes) == 2 else _Labels)(self._classes, outputs)
