"""What the cross-validated estimators share: their checks, the search and the refit."""

import time
from abc import ABC, abstractmethod
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.utils import get_tags, indexable

from widemargin import checks
from widemargin.estimators.cluster import aligned_on_dask
from widemargin.estimators.common import Portable, forget_fit, warn
from widemargin.estimators.kernel_choice import is_function
from widemargin.gram.devices import find_device, on_host
from widemargin.rows.shards import is_dask
from widemargin.runtime import memory
from widemargin.runtime.arrays import Floats, count_rows
from widemargin.runtime.monitor import Display, Monitor
from widemargin.runtime.team import Team
from widemargin.tuning.grids import Grids, axes_for, check_grid, order_of
from widemargin.tuning.lattice import Climb, Doublings, Given
from widemargin.tuning.ranges import Ranges, has_gamma
from widemargin.tuning.results import tabulate
from widemargin.tuning.scoring import Scoring
from widemargin.tuning.stages import Fold, Stage, Stages, split
from widemargin.tuning.trials import Engine, Trials
from widemargin.tuning.unit import behind

_SEARCH_SHARE = 0.8  # of the time limit; the refit gets the rest
_RULES = {
    "scoring": checks.Rule(
        lambda scoring: isinstance(scoring, str) or callable(scoring), "a name, a scorer"
    )
    | checks.NONE,
    "preprocessor": checks.Rule(
        lambda step: hasattr(step, "fit_transform") and hasattr(step, "transform"), "a transformer"
    )
    | checks.NONE,
}


class Search(Portable, ABC):
    __metadata_request__fit: ClassVar = {"groups": True}

    _plain: ClassVar[Any]  # the estimator that is tuned
    _grid_names: ClassVar[tuple[str, ...]]  # its parameters that have a grid here, in the plural

    kernel: Any
    gammas: Any
    coef0: float
    cv: Any
    scoring: Any
    preprocessor: Any
    verbose: bool | int
    n_jobs: int | None
    time_limit: float | None
    n_centers: int | None

    @abstractmethod
    def _check_targets(self, y: Any, weights: Floats) -> NDArray[Any]: ...

    @abstractmethod
    def _automatic_axes(self, ranges: Ranges, whole: Stage) -> dict[str, Doublings]:
        """For each parameter but gamma."""

    @abstractmethod
    def _engine(self, whole: Stage) -> Engine:
        """What scores the cells of one kernel together."""

    def _split(self, whole: Stage, groups: Any) -> list[Fold]:
        return split(self.cv, whole, groups, is_classifier(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.pairwise, tags.input_tags.sparse = is_precomputed, not is_precomputed
        if self.preprocessor is not None and hasattr(self.preprocessor, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.preprocessor).input_tags
        return tags

    @aligned_on_dask
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, and then refit the best parameters on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Or whatever the preprocessor takes.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Weighs the rows in the fits and in the scores.
        groups : array-like of shape (n_samples,), default=None
            Given to the splitter. If `cv` is a number, each group's rows share a fold.
        """
        start, name = time.monotonic(), type(self).__name__
        model, grids = self._check_parameters()
        X = list(X) if isinstance(X, tuple) else on_host(X)
        y, sample_weight, groups = map(on_host, (y, sample_weight, groups))
        progress = closing(Display(name)) if self.verbose else nullcontext()
        with forget_fit(self), progress as display:
            whole = self._stage(model, X, y, sample_weight)
            whole = replace(whole, folds=self._split(whole, groups))
            limit = self.time_limit and _SEARCH_SHARE * self.time_limit
            clock = Monitor.clock(limit and limit - (time.monotonic() - start))
            self._search(model, grids, whole, clock, display)

            if self.time_limit:
                left = self.time_limit - (time.monotonic() - start)
                model.set_params(time_limit=max(left, (1 - _SEARCH_SHARE) * self.time_limit))
            self._refit(model.set_params(**self.best_params_), X, whole.given_y, sample_weight)
            if display:
                display.show(1.0, f"best score {self.best_score_:.4g} of {self._n_cells} cells")
        return self

    @property
    def _n_cells(self) -> int:
        return len(self.cv_results_["params"])

    @property
    def _kernels(self) -> list[Any]:
        return list(self.kernel) if isinstance(self.kernel, list | tuple) else [self.kernel]

    def _check_parameters(self) -> tuple[Any, Grids]:
        """The estimator with its fixed parameters, and the values given for each of the others."""
        owner, rules, model = type(self).__name__, self._plain._rules, self._plain()
        fixed = self.get_params(deep=False).keys() & model.get_params().keys() - {"kernel"}
        checks.check_parameters(self, _RULES | {name: rules[name] for name in fixed & rules.keys()})
        model.set_params(
            **{name: getattr(self, name) for name in fixed - {"verbose", "time_limit"}}
        )
        find_device(model.device)
        for kernel in self._kernels or [self.kernel]:
            checks.check_value(owner, "kernel", kernel, rules["kernel"])
        if "precomputed" in self._kernels and (self._kernels[1:] or self.preprocessor is not None):
            raise ValueError("A precomputed kernel can have no preprocessor and no rival kernel.")
        model.set_params(kernel=min(self._kernels, key=is_function))
        grids = {
            name: check_grid(owner, f"{name}s", getattr(self, f"{name}s"), rules[name])
            for name in self._grid_names
        }
        return model, grids

    def _stage(self, model: Any, X: Any, y: Any, sample_weight: Any) -> Stage:
        if not is_dask(X):
            given = indexable(X)[0]
            rows = given if self.preprocessor is not None else clone(model)._kernel_input(X)
            given = given if hasattr(given, "iloc") else rows
        elif self.preprocessor is None:
            rows = given = (X.values if hasattr(X, "columns") else X.copy()).compute_chunk_sizes()
        else:
            raise ValueError("A preprocessor would gather Dask input. Transform the rows first.")
        weights = checks.check_weights(sample_weight, count_rows(rows))
        checked = self._check_targets(y, weights)
        given_y = y if hasattr(y, "iloc") and y.shape == checked.shape else checked
        return Stage(rows, checked, weights, sample_weight is not None, given, given_y)

    def _search(
        self, model: Any, grids: Grids, whole: Stage, clock: Monitor, display: Display | None
    ) -> None:
        classes = np.unique(whole.y) if is_classifier(self) else None
        scoring = Scoring(self.scoring, classes, getattr(model, "probability", False))
        is_open = any(
            grid is None and (name != "gamma" or any(map(has_gamma, self._rivals(model))))
            for name, grid in grids.items()
        )
        is_plain = scoring.needs_model or self.n_centers or is_dask(whole.X)
        engine = None if is_plain else self._engine(whole)
        if scoring.follows_probabilities and not is_open:  # as a plain model's `predict` does
            engine = None
        elif engine and classes is not None:
            model = clone(model).set_params(probability=False)

        room = memory.budget(model.cache_size) // 4
        stages = Stages(whole, self.preprocessor, clone(model)._kernel_input, room)
        # A cell that the user did not ask for, or that time cut short, is not worth a warning.
        is_lenient = self.time_limit is not None or is_open
        with Team(self.n_jobs) as team:
            trials = Trials(model, stages, scoring, engine, team, clock, display, is_lenient)
            climbs = []
            for rival in self._rivals(model):
                measure = partial(Ranges, rival, stages.first, team)
                axes = axes_for(rival, grids, measure, partial(self._automatic_axes, whole=whole))
                if isinstance(self.kernel, list | tuple):
                    axes["kernel"] = Given([rival.kernel])
                climbs.append(Climb(axes, trials.score))
                climbs[-1].start()
            for climb in climbs:
                climb.finish()
        if is_open:
            grids = grids | {"kernel": self._kernels}
            trials.done.sort(key=lambda trial: order_of(trial.cell, grids))
        self._keep(trials, is_open, clock, len(whole.folds))

    def _rivals(self, model: Any) -> list[Any]:
        return [clone(model).set_params(kernel=kernel) for kernel in self._kernels]

    def _keep(self, trials: Trials, is_automatic: bool, clock: Monitor, n_splits: int) -> None:
        scored = [trial for trial in trials.done if not np.isnan(trial.scores).any()]
        if trials.errors and not scored:
            raise trials.errors[0]
        if not scored and not clock.out_of_time():
            raise ValueError(
                "Every cell's score is NaN: the metric is not defined on some fold. Use fewer "
                "folds, or another scoring."
            )
        if trials.errors and not is_automatic:
            message = f"{len(trials.errors)} fits or scores failed. One said: {trials.errors[0]}"
            warn(message, FitFailedWarning)
        elif (
            len(scored) < len(trials.done) and clock.out_of_time() and not (scored and is_automatic)
        ):
            message = (
                f"Only {len(scored)} of {len(trials.done)} cells were scored within "
                f"time_limit={self.time_limit}. The model can be used, but it may not be the best."
            )
            warn(message, ConvergenceWarning)
        done = scored if is_automatic and scored else trials.done
        self.cv_results_, self.n_splits_ = tabulate(done), n_splits
        best = self.cv_results_["rank_test_score"].argmin() if scored else len(done) // 2
        self.best_index_, self.best_params_ = int(best), done[best].cell
        self.best_score_ = float(self.cv_results_["mean_test_score"][best])

    def _refit(self, model: Any, X: Any, y: NDArray[Any], sample_weight: Any) -> None:
        start, self.best_estimator_ = time.perf_counter(), model
        if self.preprocessor is not None:
            preprocessor = clone(self.preprocessor)
            X = preprocessor.fit_transform(X, y)
            self.best_estimator_ = behind(preprocessor, model)
        model.fit(X, y, sample_weight)
        self.refit_time_ = time.perf_counter() - start
