"""Scoring the cells of an SVM search on one kernel matrix, with solutions that seed one another."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin import formulas
from widemargin.estimators.labels import encode_labels
from widemargin.estimators.training import Solver, Training
from widemargin.gram.base import FLOAT32, RemoteGram
from widemargin.gram.build import is_in_float32_range
from widemargin.gram.compiled import CompiledGram
from widemargin.gram.whole import MappedGram, whole_matrix, whole_size, whole_space
from widemargin.runtime.arrays import Floats, Indices, Values, sums_by
from widemargin.runtime.monitor import Monitor
from widemargin.runtime.spaces import Spaces
from widemargin.runtime.team import Team
from widemargin.solvers.dual import problems
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.path import Path
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.outcome import Stop
from widemargin.tuning.stages import Stage
from widemargin.tuning.unit import Unit, Unshareable

# Rows of one problem. Beyond these, shrinking beats a stored matrix of cheap or of costly values.
_MOST_STORED, _MOST_STORED_IF_COSTLY = 6000, 12_000
# Such classes' pairs go quicker in the compiled loop of a plain fit than along paths.
_MANY_CLASSES, _FEW_ROWS = 16, 60


def may_store_measures(stage: Stage) -> bool:
    """Narrow rows' distances are quicker to compute again than to read."""
    return bool(getattr(stage.X, "shape", [0])[-1] > MappedGram.cost)


def score_classifier(unit: Unit, team: Team, clock: Monitor) -> None:
    stage, class_weight = unit.stage, unit.model.class_weight
    classes, codes = np.unique(stage.y, return_inverse=True)
    are_many_and_small = len(classes) >= _MANY_CLASSES and len(codes) <= _FEW_ROWS * len(classes)
    if len(classes) != unit.scoring.n_classes or are_many_and_small:
        raise Unshareable
    weights = stage.fold_weights
    if class_weight is not None:
        weights = np.array([encode_labels(stage.y, own, class_weight).weights for own in weights])
    shared = _Shared(unit, codes, weights, team, clock)
    costs, levels = _costs(unit, range(len(unit.cells)))
    distinct_codes = codes[shared.rows]
    members = [np.flatnonzero(distinct_codes == code) for code in range(len(classes))]
    has_class = np.array([shared.weights[:, own].any(axis=1) for own in members])
    votes = np.zeros((len(classes), len(costs), shared.ends[-1]), np.int16)
    lock = threading.Lock()

    def fit_pair(pair: tuple[int, int], solve: Solver) -> tuple[int, Floats | None]:
        first, second = pair
        places = np.concatenate([members[first], members[second]])
        signs = np.repeat([1.0, -1.0], [len(members[first]), len(members[second])])
        # A class that a fold never saw loses all its pairs there.
        walkovers = has_class[first].astype(float) - has_class[second]
        decisions = np.repeat(walkovers, np.diff(shared.ends))[None].repeat(len(costs), axis=0)
        done = len(costs)
        if len(folds := np.flatnonzero(has_class[first] & has_class[second])):
            problem = problems.soft_margin(shared.rows[places], signs, np.ones(len(places)))
            with shared.storing(problem.rows) as stored:
                done = shared.follow(problem, places, folds, costs, stored, solve, decisions)
        wins = decisions > 0
        with lock:
            votes[first] += wins
            votes[second] += ~wins
        return done, -decisions if len(classes) == 2 else None

    pairs = list(itertools.combinations(range(len(classes)), 2))
    fits = shared.run(fit_pair, pairs, [len(members[i]) + len(members[j]) for i, j in pairs])
    outputs = votes.argmax(axis=0) if fits[0][1] is None else fits[0][1]
    shared.record(range(len(unit.cells)), levels, outputs[: min(done for done, _ in fits)])


def score_regressor(unit: Unit, team: Team, clock: Monitor, y_unit: float) -> None:
    """`tol` counts in units of `y_unit`."""
    stage = unit.stage
    if stage.y.ndim > 1:
        raise Unshareable
    shared = _Shared(unit, stage.y, stage.fold_weights, team, clock)
    count, middle = len(shared.rows), np.median(stage.y[shared.rows])
    targets, twins = (stage.y[shared.rows] - middle) / y_unit, np.tile(np.arange(count), 2)
    widths = [cell["epsilon"] for cell in unit.cells]

    def fit_tube(stored: Values | None, width: float, solve: Solver) -> None:
        cells = [cell for cell, own in enumerate(widths) if own == width]
        costs, levels = _costs(unit, cells)
        problem = problems.epsilon_tube(shared.rows, targets, np.ones(count), width / y_unit)
        outputs, folds = np.empty((len(costs), shared.ends[-1])), np.arange(len(stage.folds))
        done = shared.follow(problem, twins, folds, costs / y_unit, stored, solve, outputs)
        shared.record(cells, levels, middle + y_unit * outputs[:done])

    distinct_widths = sorted(set(widths))
    with shared.storing(shared.rows) as stored:
        shared.run(partial(fit_tube, stored), distinct_widths, [count] * len(distinct_widths))


def _costs(unit: Unit, cells: Sequence[int]) -> tuple[Floats, Indices]:
    """The cells' distinct costs, ascending, and each cell's place among them."""
    costs, levels = np.unique([float(unit.cells[cell]["C"]) for cell in cells], return_inverse=True)
    if costs[-1] == math.inf:
        raise Unshareable
    return costs, levels


def _solve_in_kernel_form(solve: Solver, problem: problems.Problem) -> Solution:
    solution = solve(problem)
    if solution.weights is not None or solution.stop == Stop.PRECISION:
        raise Unshareable  # its held-out values would be lost in rounding
    return solution


class _Shared:
    """What the problems of a unit have in common. Held-out rows are laid end to end, by fold."""

    def __init__(
        self, unit: Unit, targets: NDArray[Any], weights: Floats, team: Team, clock: Monitor
    ) -> None:
        model, stage = unit.model, unit.stage
        self._unit, self._team = unit, team
        self._training = training = Training(
            stage.X,
            targets,
            stage.total_weights,
            weights.sum(axis=0),
            model._formula,
            True,
            unit.memory / 2**21,
            Settings(float(model.tol), clock),
            team,
            model._device,
        )
        if formulas.may_be_indefinite(training.formula):  # where a fit ends depends on its start
            raise Unshareable
        distinct = training.distinct
        self.rows = distinct.rows
        self.weights = np.array([sums_by(distinct.owners, own[distinct.copies]) for own in weights])
        self.ends = np.cumsum([0, *(len(fold.test) for fold in stage.folds)])
        self._is_costly = training.grams.fast.cost > 1.5 * MappedGram.cost
        self._read_measures()
        self._spaces = Spaces()
        self._most_at_once = 1

    def _read_measures(self) -> None:
        """Costly distances are computed once, for all gammas, folds and pairs of classes."""
        training, stage = self._training, self._unit.stage
        fast, count = training.grams.fast, len(stage.y)
        if not (self._is_costly and isinstance(fast, CompiledGram) and fast.dtype == FLOAT32):
            return
        key = fast.term.measure, training.formula == formulas.LINEAR  # which centres the rows
        if key not in stage.measures:
            if whole_size(count) * (len(stage.measures) + 1) > self._unit.shared_memory:
                return
            stage.measures[key] = whole_matrix(fast.unmapped(), np.arange(count))
        mapped = MappedGram(fast, stage.measures[key], self._team)
        training.grams = training.grams._replace(fast=mapped)

    def run(
        self, job: Callable[[Any, Solver], Any], tasks: Sequence[Any], sizes: Sequence[int]
    ) -> list[Any]:
        linear, self._most_at_once = self._training.linear, min(self._team.size, len(tasks))
        if linear and max(sizes) > linear.most_for_kernel:
            raise Unshareable

        def in_kernel_form(task: Any, solve: Solver) -> Any:
            if self._training.lift:  # the job is being done again, on other rows
                raise Unshareable
            return job(task, partial(_solve_in_kernel_form, solve))

        return self._training.run(in_kernel_form, tasks, sizes)

    @contextmanager
    def storing(self, rows: Indices) -> Iterator[Values | None]:
        """These rows' kernel matrix, if it pays and there is room. Its memory is then reused."""
        gram, size = self._training.grams.fast, whole_size(len(rows))
        most = _MOST_STORED_IF_COSTLY if self._is_costly else _MOST_STORED
        is_in_range = is_in_float32_range(gram.rounding().size[rows])
        fits = size * self._most_at_once <= self._unit.memory // 2
        if len(rows) > most or not (fits and is_in_range) or isinstance(gram, RemoteGram):
            yield None
            return
        with self._spaces.borrow(partial(whole_space, len(rows)), size) as space:
            yield whole_matrix(gram, rows, space)

    def follow(
        self,
        problem: problems.Problem,
        places: Indices,
        folds: Indices,
        costs: Floats,
        stored: Values | None,
        solve: Solver,
        outputs: Floats,
    ) -> int:
        """Write these folds' held-out values at each cost. Return how many costs were reached.

        The problem's variables are at `places` among the distinct rows.
        """
        training, stage = self._training, self._unit.stage
        weights = self.weights[folds].take(places, axis=1)
        path = Path(problem, weights, training.grams, stored, training.settings, solve)
        if not (points := list(path.along(costs.tolist()))):
            return 0
        betas, offsets = (np.array(each) for each in zip(*points, strict=True))
        if problem.has_twins:
            betas = np.add(*np.split(betas, 2, axis=-1))
        gram = training.grams.exact if path.needs_float64 else training.grams.fast
        for own, fold in enumerate(folds.tolist()):
            test, support = stage.folds[fold].test, np.flatnonzero(betas[:, own].any(axis=0))
            sums = np.repeat(offsets[:, own, None], len(test), axis=1)
            if len(support):
                coefficients = betas[:, own].take(support, axis=1)
                gram.accumulate(problem.rows[support], coefficients, test, sums)
            outputs[: len(points), self.ends[fold] : self.ends[fold + 1]] = sums
        return len(points)

    def record(self, cells: Sequence[int], levels: Indices, outputs: NDArray[Any]) -> None:
        for cell, level in zip(cells, levels, strict=True):
            if level < len(outputs):  # or else time ran out before its cost
                for fold, (start, stop) in enumerate(itertools.pairwise(self.ends)):
                    self._unit.record(cell, fold, outputs[level, start:stop])
