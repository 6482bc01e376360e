"""Scores of predictions, as plain data."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import make_scorer

from widemargin.runtime.arrays import Floats, Indices

CLASSIFICATION, REGRESSION, OUTLIERS = "classification", "regression", "outliers"

METRICS = {  # the first of each task is its default
    CLASSIFICATION: ("accuracy", "balanced_accuracy", "f1_macro", "roc_auc"),
    REGRESSION: ("r2", "rmse", "mae"),
    OUTLIERS: ("flagged",),
}
LOWER_IS_BETTER = ("rmse", "mae")
_NAMES = {"f1_macro": "macro F1", "roc_auc": "ROC AUC", "r2": "R²", "rmse": "RMSE", "mae": "MAE"}
_IN_ORDER = ("accuracy", "balanced_accuracy", "f1_macro", "r2", "rmse", "mae", "flagged", "roc_auc")
_PERCENTAGES = ("accuracy", "balanced_accuracy", "flagged")


class Answers(NamedTuple):
    """For each row, what is true and what a model said. Classes are codes."""

    truth: NDArray[Any]
    predicted: NDArray[Any]
    margins: Floats  # rise with the odds of the second of two classes, or of an outlier; else NaN

    @classmethod
    def joined(cls, parts: Iterable["Answers"]) -> "Answers":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Any) -> "Answers":
        return Answers(*(each[rows] for each in self))


def headline(task: str, answers: Answers) -> dict[str, float]:
    """Every metric of the task that is defined for these rows."""
    truth, predicted, margins = answers
    if task == REGRESSION:
        errors = predicted - truth
        squared, variance = float(np.mean(errors**2)), float(truth.var())
        return {
            "r2": 1 - squared / variance if variance else math.nan,
            "rmse": math.sqrt(squared),
            "mae": float(np.abs(errors).mean()),
        }
    if task == OUTLIERS:
        scores = {"flagged": float(predicted.mean())}
    else:
        hits, actual, said = _counts(answers)
        scores = {
            "accuracy": float(hits.sum() / len(truth)),
            "balanced_accuracy": float(np.mean(hits[actual > 0] / actual[actual > 0])),
            "f1_macro": float(
                np.mean(2 * hits[actual + said > 0] / (actual + said)[actual + said > 0])
            ),
        }
    if truth.min() == 0 and truth.max() == 1 and not np.isnan(margins).any():
        scores["roc_auc"] = _area_under_roc(truth == 1, margins)
    return scores


def scorer(task: str, metric: str) -> Any:
    """For a search. On small data, the checks in scikit-learn's own take longer than the fits."""
    if metric == "accuracy":  # which the search scores by itself
        return metric
    return make_scorer(
        _one_score,
        response_method="decision_function" if metric == "roc_auc" else "predict",
        greater_is_better=metric not in LOWER_IS_BETTER,
        task=task,
        metric=metric,
    )


def _one_score(truth: NDArray[Any], response: NDArray[Any], task: str, metric: str) -> float:
    if metric == "roc_auc":
        return _area_under_roc(truth == 1, response)
    return headline(task, Answers(truth, response, np.array([np.nan])))[metric]


def summarise(task: str, answers: Answers, trivial: Answers, labels: list[Any]) -> dict[str, Any]:
    """The metrics, those of the `trivial` answers, and for classes the details of each."""
    summary: dict[str, Any] = {"n_rows": len(answers.truth), **headline(task, answers)}
    if task != OUTLIERS:
        summary["baseline"] = headline(task, trivial)
    if task == CLASSIFICATION:
        count = len(labels)
        cells = np.bincount(answers.truth * count + answers.predicted, minlength=count**2)
        confusion = cells.reshape(count, count)
        summary["per_class"] = [
            {
                "label": label,
                "precision": hits / said if said else math.nan,
                "recall": hits / actual if actual else math.nan,
                "n_rows": actual,
            }
            for label, hits, said, actual in zip(
                labels,
                confusion.diagonal().tolist(),
                confusion.sum(axis=0).tolist(),
                confusion.sum(axis=1).tolist(),
                strict=True,
            )
        ]
        summary["confusion"] = confusion.tolist()
    return summary


def standard_errors(task: str, answers: Answers, blocks: Indices) -> dict[str, float]:
    """By the jackknife, leaving out a block at a time, so that related rows count as one."""
    if len(present := np.unique(blocks)) < 2:
        return dict.fromkeys(headline(task, answers), math.nan)
    others = [headline(task, answers.take(blocks != block)) for block in present]
    return {
        name: math.sqrt((len(others) - 1) * np.var([each.get(name, math.nan) for each in others]))
        for name in headline(task, answers)
    }


def trivial_answer(task: str, targets: NDArray[Any]) -> float:
    """What one would always say, knowing no feature: the mean, or the commonest class."""
    return float(targets.mean()) if task == REGRESSION else int(np.bincount(targets).argmax())


def always(answer: Any, truth: NDArray[Any]) -> Answers:
    return Answers(truth, np.broadcast_to(answer, len(truth)), np.zeros(len(truth)))


def format_score(name: str, value: float) -> str:
    if not math.isfinite(value):
        return "-"
    if name in ("rmse", "mae"):
        return f"{value:,.0f}" if 1e3 <= value < 1e15 else f"{value:.4g}"
    return f"{value:.2%}" if name in _PERCENTAGES else f"{value:.4f}"


def metric_name(metric: str) -> str:
    return _NAMES.get(metric, metric.replace("_", " "))


def metrics_in(summary: dict[str, Any], metric: str) -> list[str]:
    """Those that the summary has, with the model's own `metric` first."""
    return sorted((name for name in _IN_ORDER if name in summary), key=metric.__ne__)


def _counts(answers: Answers) -> tuple[Indices, Indices, Indices]:
    truth, predicted, _ = answers
    count = max(truth.max(), predicted.max()) + 1
    hits, actual, said = (
        np.bincount(codes, minlength=count)
        for codes in (truth[truth == predicted], truth, predicted)
    )
    return hits, actual, said


def _area_under_roc(is_positive: NDArray[np.bool_], margins: Floats) -> float:
    """The chance that a positive row outranks a negative one, with ties as a half."""
    negatives, positives = np.sort(margins[~is_positive]), margins[is_positive]
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(below.mean() / (2 * len(negatives)))
