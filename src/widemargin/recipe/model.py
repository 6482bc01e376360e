"""A trained model together with its preprocessing, and what training found out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from widemargin.gram.devices import find_device
from widemargin.recipe import scores
from widemargin.recipe.preprocess import TablePreprocessor
from widemargin.recipe.scores import CLASSIFICATION, METRICS, OUTLIERS, REGRESSION, Answers
from widemargin.recipe.source import LABEL, line_up, line_up_bare
from widemargin.recipe.targets import Target, match_classes, outlier_marks
from widemargin.runtime.arrays import Floats, count_rows
from widemargin.solvers.outcome import Certificate
from widemargin.tables import Data, Table

_PARAMETERS = ("kernel", "C", "nu", "alpha", "gamma", "epsilon", "degree", "coef0", "n_centers")
_UNUSED = {"linear": ("gamma", "degree", "coef0"), "sigmoid": ("degree",), "poly": ()}


@dataclass(eq=False, repr=False)
class TableModel:
    """What `widemargin train` saves. Its methods take a file's data, a DataFrame or a matrix.

    Attributes
    ----------
    task : "classification", "regression" or "outliers"
    preprocessor : TablePreprocessor, SparsePreprocessor, or None around a bare estimator
    estimator
        Behind a preprocessor, a classifier is fitted on positions in `classes`.
    threshold, unit : float
        An outlier's score is (threshold − the estimator's decision) / unit, and above 0.
    held_out : dict or None
        Scores on rows that the search never saw, laid out as those of `evaluate`.
    cv_results_, best_params_, best_index_
        Of the search that chose the parameters, or None if there was none.
    """

    task: str
    preprocessor: Any
    estimator: Any
    target: str | None = None
    classes: NDArray[Any] | None = None
    metric: str = ""
    threshold: float = 0.0
    unit: float = 1.0
    trivial: float | None = None  # the mean target, or the commonest class's position
    source: dict[str, Any] = field(default_factory=dict)
    set_aside: dict[str, str] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    held_out: dict[str, Any] | None = None
    cv_results_: dict[str, Any] | None = None
    best_params_: dict[str, Any] | None = None
    best_index_: int | None = None

    @classmethod
    def around(cls, model: Any) -> "TableModel":
        """Any fitted estimator or pipeline as a table model, which takes numeric columns."""
        if isinstance(model, cls):
            return model
        task = (
            CLASSIFICATION
            if is_classifier(model)
            else REGRESSION
            if is_regressor(model)
            else OUTLIERS
        )
        found = {name: getattr(model, name, None) for name in SEARCH_ATTRIBUTES}
        classes, metric = getattr(model, "classes_", None), METRICS[task][0]
        return cls(task, None, model, classes=classes, metric=metric, **found)  # type: ignore[arg-type]

    @property
    def kinds(self) -> dict[str, str] | None:
        """Each feature column's kind, or None if the features are the columns of a matrix."""
        return (
            self.preprocessor.kinds_ if isinstance(self.preprocessor, TablePreprocessor) else None
        )

    @property
    def machine(self) -> Any:
        """The estimator itself, within any search or pipeline."""
        return self._chosen[-1] if isinstance(self._chosen, Pipeline) else self._chosen

    @property
    def _chosen(self) -> Any:
        return getattr(self.estimator, "best_estimator_", self.estimator)

    @property
    def certificate_(self) -> Certificate | None:
        return getattr(self.machine, "certificate_", None)

    @property
    def has_probabilities(self) -> bool:
        return hasattr(self.estimator, "predict_proba")

    @property
    def follows_margins(self) -> bool:
        """Whether classes are predicted as the search scored them, and not by their probabilities.

        Class weights ask for a rare class to be named even where it is not the most probable.
        """
        return self.preprocessor is not None and bool(getattr(self.estimator, "class_weight", None))

    def run_on(self, device: Any, n_jobs: int | None) -> None:
        """Predict with these, whatever training used."""
        find_device(device)
        wanted, known = {"device": device, "n_jobs": n_jobs}, self.machine.get_params()
        self.machine.set_params(**{name: each for name, each in wanted.items() if name in known})

    def read_options(self, with_target: bool = False) -> dict[str, Any]:
        """For `read_data`, so that a file's columns get the types that they had in training."""
        if "zero_based" in self.source:
            return {"zero_based": self.source["zero_based"]}
        if "kinds" not in self.source:
            return {}
        kinds = dict(self.source["kinds"])
        if with_target and self.target is not None:
            kinds[self.target] = "number" if self.task == REGRESSION else self.source["target_kind"]
        prose = [name for name, kind in (self.kinds or {}).items() if kind == "text"]
        notations = self.source["notations"]
        return {"kinds": kinds, "other_kind": "text", "notations": notations, "free_text": prose}

    def features(self, data: Any) -> Any:
        """The columns that the model uses, before preprocessing."""
        if self.preprocessor is None:
            return line_up_bare(data, self.estimator, self.target)
        return line_up(data, self.source, list(self.kinds) if self.kinds else None)

    def transform(self, data: Any) -> Any:
        """What the estimator sees."""
        X = self.features(data)
        return X if self.preprocessor is None else self.preprocessor.transform(X)

    def count_unseen(self, data: Any) -> Counter[str]:
        """For each column of categories, the cells that match none from training."""
        if "category" not in (self.kinds or {}).values():
            return Counter()
        return self.preprocessor.count_unseen(self.features(data))

    def predict(self, data: Any) -> NDArray[Any]:
        """The user's own labels, numbers, or for outlier detection whether each row is one."""
        return self.predictions(data)["prediction"]

    def decision_function(self, data: Any) -> Floats:
        """A classifier's margins, or each row's outlier score."""
        return self._margins(self.transform(data))

    def predict_proba(self, data: Any) -> Floats:
        return self.predictions(data, with_probabilities=True)["probabilities"]

    def predictions(self, data: Any, with_probabilities: bool = False) -> dict[str, NDArray[Any]]:
        """The "prediction", an outlier "score", and on request "probabilities", in one pass."""
        if with_probabilities and not self.has_probabilities:
            raise ValueError(f"This model, for {self.task}, was not trained to give probabilities.")
        X = self.transform(data)
        if self.task == OUTLIERS:
            margins = self._margins(X)
            return {"prediction": margins > 0, "score": margins}
        if self.classes is None:
            return {"prediction": self.estimator.predict(X)}
        if not with_probabilities:
            return {"prediction": self.classes[self._codes(X)]}
        weighted = self.estimator.predict_proba(X)
        if not self.follows_margins:
            return {"prediction": self.classes[weighted.argmax(axis=1)], "probabilities": weighted}
        odds = weighted / self.estimator.class_weight_  # calibration was tilted by the weights too
        return {
            "prediction": self.classes[self._codes(X)],
            "probabilities": odds / odds.sum(axis=1, keepdims=True),
        }

    def answer(self, X: Any, truth: NDArray[Any], with_margins: bool = True) -> Answers:
        """For rows that have been through `transform`."""
        margins = np.full(count_rows(X), np.nan)
        if self.task == REGRESSION:
            return Answers(truth, self.estimator.predict(X), margins)
        if self.task == OUTLIERS:
            margins = self._margins(X)
            return Answers(truth, margins > 0, margins)
        is_binary = self.classes is not None and len(self.classes) == 2
        return Answers(
            truth, self._codes(X), self._margins(X) if is_binary and with_margins else margins
        )

    def truth(self, data: Data) -> tuple[NDArray[Any], NDArray[np.bool_], list[Any]]:
        """Each row's target as `answer` takes it, whether it has one, and the labels of the codes.

        For outlier detection, the rarer of two labels marks the outliers. Labels are optional.
        """
        return self._truth(self._targets(data))

    def evaluate(self, data: Data | Iterable[Data]) -> dict[str, Any]:
        """The metrics of the task, the trivial `baseline`, and `per_class` and `confusion`.

        Of the pieces from `iter_data`, only the targets and the predictions are kept.
        """
        targets, said, unseen = [], [], Counter[str]()
        is_present: Any = False
        for piece in [data] if isinstance(data, Data) else data:
            targets.append(self._targets(piece))
            X = self.transform(piece)
            said.append(self.answer(X, np.empty(0)))
            unseen += self.count_unseen(piece)
            is_present |= self._support_among(X)
        truth, is_known, labels = self._truth(pd.concat(targets, ignore_index=True))
        if not is_known.any():
            raise ValueError(f"No row of the data has a {self.target!r} to compare with.")
        answers = Answers.joined(said)._replace(truth=truth).take(is_known)
        trivial = self.trivial
        if trivial is None:
            trivial = scores.trivial_answer(self.task, answers.truth)
        summary = scores.summarise(
            self.task, answers, scores.always(trivial, answers.truth), labels
        )
        return {
            "task": self.task,
            **summary,
            "n_unlabelled": len(truth) - len(answers.truth),
            "unseen": {name: count / len(truth) for name, count in unseen.items()},
            "is_training_data": self.task != OUTLIERS and bool(np.mean(is_present) > 0.95),
        }

    def describe(self) -> dict[str, Any]:
        """All that is known of the model, as plain data."""
        given, proof = self.machine.get_params(), self.certificate_
        unused = _UNUSED.get(str(given.get("kernel")), ("degree", "coef0"))
        shown = [name for name in _PARAMETERS if given.get(name) is not None and name not in unused]
        support = getattr(self.machine, "support_", None)
        return {
            "task": self.task,
            "target": self.target,
            "classes": None if self.classes is None else self.classes.tolist(),
            "model": type(self.machine).__name__,
            "parameters": {name: _plain(given[name]) for name in shown},
            "columns": self.kinds,
            "set_aside": self.set_aside,
            "n_features": self.machine.n_features_in_,
            "n_support": None if support is None else len(support),
            "probabilities": self.has_probabilities,
            "metric": self.metric,
            **self.training,
            "held_out": self.held_out,
            "certificate": proof and asdict(proof),
            "notes": self.notes,
        }

    def _targets(self, data: Data) -> pd.Series:
        """Numbers to predict, or labels as the user spells them."""
        name = self.target or (None if isinstance(data, Table) else LABEL)
        has_labels = name in data.frame if isinstance(data, Table) else data.labels is not None
        if self.task == OUTLIERS and not has_labels:
            return pd.Series(np.zeros(len(data)))
        if name is None:
            raise ValueError("The model does not know its target's name. Give it with --target.")
        target = Target.of(data, name)
        return pd.Series(target.numbers()) if self.task == REGRESSION else target.texts()

    def _truth(self, targets: pd.Series) -> tuple[NDArray[Any], NDArray[np.bool_], list[Any]]:
        if self.task == OUTLIERS:
            return outlier_marks(targets), np.ones(len(targets), bool), []
        if self.classes is None:
            return targets.to_numpy(), targets.notna().to_numpy(), []
        labels, codes = match_classes(targets, self.classes)
        return codes, codes >= 0, labels

    def _support_among(self, X: Any) -> Any:
        """Whether each support vector is one of these transformed rows, as all are in training."""
        if isinstance(self._chosen, Pipeline) and len(self._chosen) > 1:
            X = self._chosen[:-1].transform(X)
        kept = getattr(self.machine, "support_vectors_", getattr(self.machine, "X_fit_", None))
        if kept is None or not kept.shape[0] or kept.shape[1] != X.shape[1]:
            return False
        direction = np.random.default_rng(0).normal(size=X.shape[1])
        # In float32, rows that differ only by rounding have the same fingerprint.
        wanted, present = (np.asarray(each @ direction, np.float32) for each in (kept, X))
        return np.isin(wanted, present)

    def _codes(self, X: Any) -> NDArray[Any]:
        if self.follows_margins:
            margins = self._margins(X)
            places = margins >= 0 if margins.ndim == 1 else margins.argmax(axis=1)
            return self.estimator.classes_.take(places)
        predicted = self.estimator.predict(X)
        return (
            self.estimator.classes_.searchsorted(predicted)
            if self.preprocessor is None
            else predicted
        )

    def _margins(self, X: Any) -> Floats:
        decisions = self.estimator.decision_function(X)
        return (self.threshold - decisions) / self.unit if self.task == OUTLIERS else decisions


SEARCH_ATTRIBUTES = ("cv_results_", "best_params_", "best_index_")


def _plain(value: Any) -> Any:
    return value if isinstance(value, int | float | str | np.generic) else repr(value)
