"""Running a search's cells: on threads or on a Dask cluster, within its memory and its time."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import joblib
import numpy as np
from joblib.parallel import get_active_backend
from sklearn.base import clone

from widemargin.rows.shards import is_dask
from widemargin.runtime import memory
from widemargin.runtime.monitor import Display, Monitor
from widemargin.runtime.team import Team
from widemargin.tuning.results import Trial
from widemargin.tuning.scoring import Scoring
from widemargin.tuning.stages import Stage, Stages
from widemargin.tuning.unit import Cell, Unit, Unshareable

_KERNEL_PARAMETERS = ("kernel", "gamma")
_COSTS_PER_TIER = 50  # the ratio of the highest to the lowest
_LEAST_FOR_THREADS = 300  # rows; with fewer, threads only queue for the GIL
_LEAST_BYTES_PER_ROW = 8192  # that a unit may take whatever its budget: a few panels of ridge


class Engine(NamedTuple):
    """Scores a unit's cells together. Those that it leaves get a plain fit each."""

    score: Callable[[Unit, Team, Monitor], None]
    may_store_measures: Callable[[Stage], bool] | None = None


class Trials:
    """Keeps every cell that it has scored, and the errors that it met."""

    def __init__(
        self,
        model: Any,
        stages: Stages,
        scoring: Scoring,
        engine: Engine | None,
        team: Team,
        clock: Monitor,
        display: Display | None,
        is_lenient: bool,
    ) -> None:
        self._model, self._stages, self._scoring, self._engine = model, stages, scoring, engine
        self._team, self._clock, self._display = team, clock, display
        self._is_lenient = is_lenient
        self._memory = memory.budget(model.cache_size)
        # Against a clock, a few finished cells are worth more than many that are half done.
        self._is_timed = clock.seconds_left() is not None
        self._n_finished = self._n_planned = 0
        self.done: list[Trial] = []
        self.errors: list[ValueError] = []

    def score(self, cells: list[Cell]) -> list[float]:
        """Each cell's mean score. It is NaN if a fit failed, or time ran out."""
        n_folds = self._stages.n_folds
        trials = [Trial(cell, np.full(n_folds, np.nan), *np.zeros((2, n_folds))) for cell in cells]
        self._n_planned += len(cells) * n_folds
        groups = self._grouped(trials)
        for stages in self._stages.batches(self._clock.out_of_time):
            work = [(unit, group) for group in groups for unit in self._units(group, stages)]
            self._run([unit for unit, _ in work])
            for unit, group in work:
                folds = [fold.number for fold in unit.stage.folds]
                for trial, scores in zip(group, unit.scores, strict=True):
                    trial.scores[folds] = scores
                    trial.fit_seconds[folds] = unit.fit_seconds / unit.scores.size
                    trial.score_seconds[folds] = unit.score_seconds / unit.scores.size
                self.errors += unit.errors
        self.done += trials
        return [float(trial.scores.mean()) for trial in trials]

    def _grouped(self, trials: list[Trial]) -> list[list[Trial]]:
        """By kernel. Against a clock, the high costs, which are slow, go apart and last."""
        least = min(trial.cell.get("C", 1) for trial in trials)
        groups: dict[tuple[float, int, Any], list[Trial]] = {}
        for trial in trials:
            cell = trial.cell
            tier = math.log(cell.get("C", 1) / least, _COSTS_PER_TIER) if self._is_timed else 0
            key = np.floor(tier), id(cell.get("kernel")), cell.get("gamma")
            groups.setdefault(key, []).append(trial)
        return [groups[key] for key in sorted(groups, key=lambda key: key[0])]

    def _units(self, trials: list[Trial], stages: list[Stage]) -> list[Unit]:
        cells, gammas = [trial.cell for trial in trials], []
        kernel = {name: cells[0][name] for name in _KERNEL_PARAMETERS if name in cells[0]}
        model = clone(self._model).set_params(**kernel)

        def note(gamma: Any) -> float:
            gammas.append(gamma)
            return 1.0

        model._formula(note)
        if "scale" in gammas:  # each fold then has a kernel of its own
            stages = [own for stage in stages for own in stage.in_groups_of(1)]
        for_measures = self._memory // 4 // self._stages.n_copies
        return [
            Unit(model, stage, cells, self._scoring, 0, for_measures, self._is_lenient)
            for stage in stages
        ]

    def _run(self, units: list[Unit]) -> None:
        stage, team = units[0].stage, self._team
        is_on_dask = type(get_active_backend()[0]).__name__ == "DaskDistributedBackend"
        if is_on_dask and not is_dask(stage.X):  # sharded rows give each fit the whole cluster
            self._run_on_cluster(units)
            return
        at_once = min(self._most_at_once(stage), len(units))

        def work(unit: Unit, at_once: int = at_once) -> None:
            unit.memory = self._memory // 2 // at_once
            _work(unit, self._engine, team, self._clock, team.size // at_once)
            self._advance(unit)

        # The first unit computes the distances that the others will read, so it goes alone.
        may_store = self._engine and self._engine.may_store_measures
        n_alone = 1 if self._n_finished == 0 and may_store and may_store(stage) else 0
        for unit in units[:n_alone]:
            work(unit, 1)
        if units[n_alone:]:
            team.map(work, units[n_alone:], at_once)

    def _most_at_once(self, stage: Stage) -> int:
        is_small = len(stage.y) < _LEAST_FOR_THREADS
        sends_rows = is_dask(stage.X) or self._model._device is not None  # each unit, its own copy
        if is_small or self._is_timed or sends_rows:
            return 1
        least_bytes = stage.n_bytes + _LEAST_BYTES_PER_ROW * len(stage.y)
        return max(1, min(self._team.size, self._memory // least_bytes))

    def _run_on_cluster(self, units: list[Unit]) -> None:
        seconds = self._clock.seconds_left()
        deadline = None if seconds is None else time.time() + seconds
        task = joblib.delayed(_work_remotely)
        tasks = (task(unit, self._engine, deadline) for unit in units)
        for unit, found in zip(units, joblib.Parallel(n_jobs=-1)(tasks), strict=True):
            unit.scores, unit.errors, unit.fit_seconds, unit.score_seconds = found
            self._advance(unit)

    def _advance(self, unit: Unit) -> None:
        self._n_finished += unit.scores.size
        if self._display:
            status = f"{self._n_finished}/{self._n_planned} fits"
            self._display.show(self._n_finished / (self._n_planned + 1), status)


def _work(unit: Unit, engine: Engine | None, team: Team, clock: Monitor, n_jobs: int) -> None:
    start, may_fit = time.perf_counter(), not unit.stage.folds[0].leaves_one_out
    if engine and not clock.out_of_time():
        try:
            with suppress(Unshareable):
                engine.score(unit, team.branch(), clock)
        except ValueError as error:  # where it concerns a cell, the plain fit meets it again
            unit.errors += [] if may_fit else [error]
    if may_fit:
        unit.fit_plainly(clock, n_jobs)
    unit.fit_seconds = time.perf_counter() - start - unit.score_seconds


def _work_remotely(unit: Unit, engine: Engine | None, deadline: float | None) -> tuple[Any, ...]:
    seconds = None if deadline is None else deadline - time.time()
    with Team(unit.model.n_jobs) as team:
        budget = memory.budget(unit.model.cache_size) // 2
        stage = replace(unit.stage, measures={})
        unit = replace(unit, stage=stage, errors=[], memory=budget, shared_memory=budget)
        _work(unit, engine, team, Monitor.clock(seconds), team.size)
    return unit.scores, unit.errors, unit.fit_seconds, unit.score_seconds
