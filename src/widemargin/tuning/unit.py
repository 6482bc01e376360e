"""The unit of a search's work: the cells that have one kernel, on the folds of one stage."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.estimators.common import ignoring_stops
from widemargin.runtime.arrays import Floats, take_rows
from widemargin.runtime.monitor import Monitor
from widemargin.tuning.scoring import Scoring
from widemargin.tuning.stages import Fold, Stage

Cell: TypeAlias = dict[str, Any]


class Unshareable(Exception):
    """These cells need a plain fit each."""


@dataclass
class Unit:
    model: Any  # unfitted, with the kernel and the settings of all the cells
    stage: Stage
    cells: list[Cell]
    scoring: Scoring
    memory: int  # bytes of its own
    shared_memory: int  # bytes for the stage's measures
    is_lenient: bool  # whether a fit may stop early without a warning
    scores: Floats = field(init=False)  # (n_cells, n_folds), NaN until known
    errors: list[ValueError] = field(default_factory=list)
    fit_seconds: float = 0.0
    score_seconds: float = 0.0

    def __post_init__(self) -> None:
        self.scores = np.full((len(self.cells), len(self.stage.folds)), np.nan)
        self._tried: set[tuple[int, int]] = set()

    def record(self, cell: int, place: int, outputs: NDArray[Any]) -> None:
        """Score a cell on the stage's fold at this place."""
        rows = self.stage.folds[place].test
        self._score(cell, place, partial(self.scoring.of_outputs, outputs, self.stage, rows))

    def fit_plainly(self, clock: Monitor, n_jobs: int) -> None:
        """Give ordinary fits to the cells that have not been scored, each from the last."""
        stage = self.stage
        for place, fold in enumerate(stage.folds):
            if not (
                missing := [c for c in range(len(self.cells)) if (c, place) not in self._tried]
            ):
                continue
            model = scored = clone(self.model).set_params(
                n_jobs=n_jobs, cache_size=max(self.memory / 2**20, 1), warm_start=True
            )
            train, test = self._sides(fold)
            if stage.preprocessor is not None and self.scoring.needs_model:
                scored, test = behind(stage.preprocessor, model), stage.raw_test
            score = partial(self.scoring.of_model, scored, test, stage, fold.test)
            for cell in missing:
                if clock.out_of_time():
                    return
                model.set_params(**self.cells[cell], time_limit=clock.seconds_left())
                try:
                    with ignoring_stops(self.is_lenient):
                        model.fit(train, stage.y[fold.train], stage.weights[fold.train])
                except ValueError as error:
                    self.errors.append(error)
                    continue
                if not clock.out_of_time():
                    self._score(cell, place, score)

    def _score(self, cell: int, place: int, score: Callable[[], float]) -> None:
        start = time.perf_counter()
        self._tried.add((cell, place))
        try:
            self.scores[cell, place] = score()
        except ValueError as error:  # the metric may be undefined for this cell's predictions
            self.errors.append(error)
        self.score_seconds += time.perf_counter() - start

    def _sides(self, fold: Fold) -> list[Any]:
        stage, sides = self.stage, (fold.train, fold.test)
        if self.model._is_precomputed:
            return [stage.X[np.ix_(rows, fold.train)] for rows in sides]
        return [take_rows(stage.given_X if self.scoring.needs_model else stage.X, r) for r in sides]


def behind(preprocessor: Any, model: Any) -> Pipeline:
    return Pipeline([("preprocessor", preprocessor), ("model", model)])
