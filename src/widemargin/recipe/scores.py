"""Scores of predictions, as plain data."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widemargin.runtime.arrays import Floats, Indices
from widemargin.tuning import metrics

CLASSIFICATION, REGRESSION, OUTLIERS = "classification", "regression", "outliers"

METRICS = {  # the first of each task is its default
    CLASSIFICATION: ("accuracy", "balanced_accuracy", "f1_macro", "roc_auc"),
    REGRESSION: ("r2", "rmse", "mae"),
    OUTLIERS: ("flagged",),
}
LOWER_IS_BETTER = ("rmse", "mae")
_NAMES = {"f1_macro": "macro F1", "roc_auc": "ROC AUC", "r2": "R²", "rmse": "RMSE", "mae": "MAE"}
_SCORERS = {"rmse": "neg_root_mean_squared_error", "mae": "neg_mean_absolute_error"}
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
    ones = np.ones(len(truth))
    if task == REGRESSION:
        return {
            "r2": metrics.r2(truth, predicted, ones),
            "rmse": metrics.root_squared_error(truth, predicted, ones),
            "mae": metrics.absolute_error(truth, predicted, ones),
        }
    if task == OUTLIERS:
        scores = {"flagged": float(predicted.mean())}
    else:
        scores = {
            "accuracy": metrics.accuracy(truth, predicted, ones),
            "balanced_accuracy": metrics.balanced_accuracy(truth, predicted, ones),
            "f1_macro": metrics.f1_macro(truth, predicted, ones),
        }
    if truth.min() == 0 and truth.max() == 1 and not np.isnan(margins).any():
        scores["roc_auc"] = metrics.roc_auc(truth, margins, ones)
    return scores


def scorer(metric: str) -> str:
    """Its name in a search."""
    return _SCORERS.get(metric, metric)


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
