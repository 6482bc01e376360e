"""Choosing parameters for some examples, and fitting a model with them."""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin import SVC, SVCCV, SVR, SVRCV, KernelRidge, KernelRidgeCV, OneClassSVM
from widemargin.recipe import folds
from widemargin.recipe.examples import Examples, Reading
from widemargin.recipe.model import SEARCH_ATTRIBUTES, TableModel
from widemargin.recipe.options import Recipe
from widemargin.recipe.preprocess import SparsePreprocessor, TablePreprocessor
from widemargin.recipe.scores import CLASSIFICATION, OUTLIERS, scorer, trivial_answer
from widemargin.recipe.targets import balanced_weights, weights_by_code

MOST_SEARCH_ROWS = 5000
MOST_OUTLIER_ROWS = 20_000
OUTLIER_FRACTION = 0.05
_FEWEST_TO_CALIBRATE = 20
_NEARLY_ALL = 0.75  # of its time limit; a search keeps the rest for its refit
_MOST_PAIRS = 2500  # of classes, over the folds that a search uses
MOST_SEARCH_CLASSES = 70  # whose pairs fill that budget in one fold
_WIDE = 1000  # features, or a quarter as many as there are rows
_OUTLIER_NU = 0.5  # at a small ν the outliers hold the boundary up, and score as borderline


class Choice(NamedTuple):
    parameters: dict[str, Any]
    search: dict[str, Any]  # its fitted attributes
    n_rows: int  # that it saw: 0 if there was no search
    is_cut_short: bool = False


@dataclass
class Learner:
    recipe: Recipe
    reading: Reading
    examples: Examples  # all of them
    metric: str
    class_weight: str | dict[str, float] | None

    @property
    def n_pairs(self) -> int:
        """Of classes. Each is a problem of its own, with a cost however few its rows."""
        return 0 if self.reading.classes is None else math.comb(len(self.reading.classes), 2)

    @cached_property
    def kernels(self) -> list[str]:
        if self.recipe.kernels:
            return list(self.recipe.kernels)
        if self.reading.task == OUTLIERS or self.recipe.gamma:
            return ["rbf"]
        some = self._sample(self.examples, MOST_SEARCH_ROWS)
        width = self._preprocessor(True).fit_transform(some.X).shape[1]
        has_text = "text" in (self.reading.kinds or {}).values()
        is_wide = has_text or width >= min(_WIDE, len(some) / 4)
        return ["rbf", "linear"] if is_wide else ["rbf"]

    def choose(self, examples: Examples, seconds: float | None) -> Choice:
        """Search a sample of the rows, unless nothing is open or they cannot be split."""
        names = self.recipe.parameter_names(self.reading.task)
        names = [name for name in names if name != "gamma" or self.kernels != ["linear"]]
        grids = {name: getattr(self.recipe, name) for name in names}
        fixed = {name: grid[0] for name, grid in grids.items() if grid} | {
            "kernel": self.kernels[0]
        }
        is_open = any(len(grid or ()) != 1 for grid in [self.kernels, *grids.values()])
        if not is_open or self.reading.task == OUTLIERS:
            return Choice(fixed, {}, 0)
        some = self._sample(self._some_classes(examples), MOST_SEARCH_ROWS)
        splits = [
            (train, test)
            for train, test in folds.folds(some.layout, self.recipe.seed + 1)
            if self.metric not in ("r2", "roc_auc") or np.ptp(some.y[test])  # else undefined
        ]
        if len(splits) < 2:
            return Choice(fixed, {}, 0)
        start = time.monotonic()
        search = self._search_class()(
            **{f"{name}s": grid and list(grid) for name, grid in grids.items()},
            kernel=self.kernels if len(self.kernels) > 1 else self.kernels[0],
            cv=splits[: max(1, _MOST_PAIRS // max(1, self.n_pairs))],
            scoring=scorer(self.metric),
            preprocessor=self._preprocessor(self.kernels != ["linear"]),
            **self._settings(some, seconds),
        ).fit(some.X, some.y)
        found = {name: getattr(search, name) for name in SEARCH_ATTRIBUTES}
        is_cut_short = seconds is not None and time.monotonic() - start > _NEARLY_ALL * seconds
        return Choice(fixed | search.best_params_, found, len(some), is_cut_short)

    def fit(self, examples: Examples, choice: Choice, seconds: float | None) -> TableModel:
        task, recipe = self.reading.task, self.recipe
        if task == OUTLIERS and recipe.n_centers is None:
            examples = self._sample(examples, MOST_OUTLIER_ROWS)
        preprocessor = self._preprocessor(self.kernels != ["linear"])
        X = preprocessor.fit_transform(examples.X)
        settings = self._settings(examples, seconds) | {"gamma": "scale"}
        if task == CLASSIFICATION:
            is_calibrated = recipe.probabilities and len(examples) >= _FEWEST_TO_CALIBRATE
            settings |= {
                "probability": is_calibrated,
                "random_state": recipe.seed,
                "break_ties": True,
            }
        elif task == OUTLIERS:
            settings |= {"nu": _OUTLIER_NU, "gamma": 1 / (_total_variance(X) or 1)}
        elif recipe.model == "svm":
            spread = float(examples.y.std()) or 1.0
            settings |= {"C": spread, "epsilon": spread / 10, "tol": 1e-3 * max(spread, 1)}
        plain = {CLASSIFICATION: SVC, OUTLIERS: OneClassSVM}.get(task, SVR)
        estimator = (KernelRidge if recipe.model == "ridge" else plain)(
            **settings | choice.parameters
        ).fit(X, examples.y)
        model = TableModel(
            task,
            preprocessor,
            estimator,
            self.reading.target,
            self.reading.classes,
            self.metric,
            trivial=trivial_answer(task, examples.y),
            source=self.reading.source,
            set_aside=self.reading.set_aside,
            training={
                "n_rows": len(examples),
                "n_search_rows": choice.n_rows,
                "search_cut_short": choice.is_cut_short,
            },
            **choice.search,
        )
        if task == OUTLIERS:
            _cut_outliers(model, X, recipe.outlier_fraction or OUTLIER_FRACTION)
        return model

    def _search_class(self) -> Any:
        if self.reading.task == CLASSIFICATION:
            return SVCCV
        return KernelRidgeCV if self.recipe.model == "ridge" else SVRCV

    def _settings(self, examples: Examples, seconds: float | None) -> dict[str, Any]:
        """Those that the estimator and its search share."""
        recipe = self.recipe
        settings = {
            "degree": recipe.degree,
            # Without its constant, a polynomial kernel on centred columns has only one degree.
            "coef0": float("poly" in self.kernels) if recipe.coef0 is None else recipe.coef0,
            "n_jobs": recipe.n_jobs,
            "device": recipe.device,
            "time_limit": seconds,
        }
        if recipe.n_centers is not None:
            settings["n_centers"] = recipe.n_centers
        if recipe.model == "ridge":
            settings["fit_intercept"] = True
        if self.class_weight == "balanced":
            settings["class_weight"] = balanced_weights(examples.y)
        elif isinstance(self.class_weight, dict) and self.reading.classes is not None:
            settings["class_weight"] = weights_by_code(self.class_weight, self.reading.classes)
        return settings

    def _preprocessor(self, shrink_tails: bool) -> Any:
        kinds = self.reading.kinds
        if kinds is None:
            return SparsePreprocessor()
        return TablePreprocessor(kinds, shrink_tails, self.reading.task == OUTLIERS)

    def _some_classes(self, examples: Examples) -> Examples:
        """The parameters that suit these pairs of classes suit the rest, at far less cost."""
        present = np.unique(examples.layout.strata)
        if len(present) <= MOST_SEARCH_CLASSES:
            return examples
        chosen = np.random.default_rng(self.recipe.seed).permutation(present)[:MOST_SEARCH_CLASSES]
        return examples.take(np.flatnonzero(np.isin(examples.layout.strata, chosen)))

    def _sample(self, examples: Examples, size: int) -> Examples:
        if len(examples) <= size:
            return examples
        return examples.take(folds.sample(examples.layout.strata, size, self.recipe.seed))


def _cut_outliers(model: TableModel, X: Any, fraction: float) -> None:
    """Rows on the boundary differ only by the solver's tolerance, and equal rows by rounding."""
    decisions = model.estimator.decision_function(X)
    deepest = float(np.abs(model.estimator.intercept_).max())  # of a row far from all others
    cut = min(float(np.quantile(decisions, fraction)), -2 * model.estimator.tol)
    model.threshold = cut - 1e-9 * deepest
    model.unit = max(float(decisions.std()), deepest / 100)
    if (flagged := np.mean(decisions < model.threshold)) < fraction / 2:
        model.notes.append(
            f"The model flags {flagged:.1%} of the training rows, since the next most unusual "
            "ones tie with many others."
        )


def _total_variance(X: Any) -> float:
    if sp.issparse(X):
        return float(np.square(X.data).sum() / X.shape[0] - np.square(X.mean(axis=0)).sum())
    return float(X.var(axis=0).sum())
