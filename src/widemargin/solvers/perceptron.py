"""The perceptron: on each mistake, add the row to the classifier with the sign of its label.

One pass serves all outputs, each of which learns its class against the rest. The linear and the
kernel form differ only in how they hold the classifier.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.gram.base import Gram
from widemargin.rows.loops import Store, add_row, dot, prefetch_row
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices, Values, spans
from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.outcome import Stop

# Mistakes stay level for long on separable data too. So a plateau is sat through for as long as
# that is cheap: until it has cost this many mistakes, or this many rows.
_PATIENCE_IN_MISTAKES, _PATIENCE_IN_ROWS = 10_000, 500_000
_BLOCK = 256  # rows that the kernel form learns from between updates of all scores
_WORK_PER_CALL, _WORK_PER_THREAD = 2**27, 2**21  # in values read
# The columns of `State.tallies`, which is wider so that threads share no cache line.
_BIAS, _LAGGED_BIAS, _CLOCK, _MISTAKES = range(4)
_TALLY_WIDTH = 16
_LOOKAHEAD = 8  # rows


class State(NamedTuple):
    """A row for each output. `lagged` sums each update times the number of rows seen before it."""

    weights: Floats
    lagged: Floats  # without columns, unless there is averaging
    tallies: Floats

    @classmethod
    def blank(cls, n_outputs: int, width: int, averages: bool) -> "State":
        widths = width, width if averages else 0, _TALLY_WIDTH
        return cls(*(np.zeros((n_outputs, each)) for each in widths))

    def last(self) -> tuple[Floats, Floats]:
        """The weights and the intercepts."""
        return self.weights, self.tallies[:, _BIAS].copy()

    def mean(self) -> tuple[Floats, Floats]:
        """The same, averaged over all rows seen."""
        clocks = self.tallies[:, _CLOCK]
        intercepts = self.tallies[:, _BIAS] - self.tallies[:, _LAGGED_BIAS] / clocks
        return self.weights - self.lagged / clocks[:, None], intercepts


class Lesson(NamedTuple):
    """For each row, the output that should be positive (if any) and the size of an update."""

    outputs: Indices
    steps: Floats
    has_intercept: bool


class Learner(ABC):
    stretch: int  # the rows for one call of `visit`

    def __init__(self, state: State, lesson: Lesson) -> None:
        self.state, self.lesson = state, lesson

    @abstractmethod
    def visit(self, places: Indices, outputs: Indices) -> None:
        """Let these outputs learn from these rows, in order."""


class LinearLearner(Learner):
    """The weights are w."""

    def __init__(self, state: State, lesson: Lesson, rows: StoredRows) -> None:
        super().__init__(state, lesson)
        self._rows = rows
        self.stretch = int(_WORK_PER_CALL / rows.row_cost / len(state.weights)) + 1

    def visit(self, places: Indices, outputs: Indices) -> None:
        rows = self._rows

        def learn(own: Indices) -> None:
            _visit_rows(rows.store, rows.index, places, own, *self.lesson, *self.state)

        affordable = int(len(places) * len(outputs) * rows.row_cost / _WORK_PER_THREAD)
        if (threads := min(affordable, len(outputs), rows.team.size)) > 1:
            rows.team.map(learn, np.array_split(outputs, threads))
        else:
            learn(outputs)


class KernelLearner(Learner):
    """The weights are αᵢyᵢ. `scores` holds each row's outputs, without the intercepts."""

    stretch = _BLOCK

    def __init__(
        self, state: State, lesson: Lesson, gram: Gram, rows: Indices, scores: Floats
    ) -> None:
        super().__init__(state, lesson)
        self._gram, self._rows, self._scores = gram, rows, scores

    def visit(self, places: Indices, outputs: Indices) -> None:
        scores = self._scores.take(places, axis=1)[outputs]
        signs = np.where(self.lesson.outputs[places] == outputs[:, None], 1, -1)
        if (signs * (scores + self.state.tallies[outputs, _BIAS, None]) > 0).all():
            return
        rows, updates = self._rows[places], np.zeros(scores.shape)
        tile = self._gram.block(rows, rows)
        _visit_tile(tile, scores, updates, places, outputs, *self.lesson, *self.state)
        moved, sums = updates.any(axis=0), self._scores[outputs]
        self._gram.accumulate(rows[moved], updates.compress(moved, axis=1), self._rows, sums)
        self._scores[outputs] = sums


@dataclass(frozen=True)
class Schedule:
    max_passes: int
    tol: float | None  # the share of the rows by which mistakes must fall to count as progress
    patience: int  # in passes without progress
    shuffler: np.random.Generator | None


class _Progress:
    """One output's fewest mistakes in a pass, and what has been spent since."""

    def __init__(self, schedule: Schedule, n_rows: int) -> None:
        self._margin = -np.inf if schedule.tol is None else schedule.tol * n_rows
        self._patience, self._n_rows = schedule.patience, n_rows
        self._fewest, self._idle_passes, self._idle_mistakes = np.inf, 0, 0.0

    def has_stalled(self, mistakes: float) -> bool:
        if mistakes < self._fewest - self._margin:
            self._idle_passes, self._idle_mistakes = 0, 0.0
        else:
            self._idle_passes += 1
            self._idle_mistakes += mistakes
        self._fewest = min(self._fewest, mistakes)
        return self._idle_passes >= self._patience and (
            self._idle_mistakes >= _PATIENCE_IN_MISTAKES
            or self._idle_passes * self._n_rows >= _PATIENCE_IN_ROWS
        )


def train(learner: Learner, schedule: Schedule, monitor: Monitor) -> tuple[list[int], Stop | None]:
    """Return the mistakes of each pass, and why some output did not end on a clean pass."""
    tallies, order = learner.state.tallies, np.arange(len(learner.lesson.steps))
    running = {output: _Progress(schedule, len(order)) for output in range(len(tallies))}
    outputs, stretches = np.arange(len(tallies)), spans(len(order), learner.stretch)
    is_running = np.ones(len(tallies))
    history: list[int] = []
    stop = None
    while running and stop is not Stop.TIME_LIMIT:
        if len(history) == schedule.max_passes:
            stop = Stop.MAX_ITER
            break
        if schedule.shuffler:
            _shuffle(order, schedule.shuffler.random(len(order)))
        tallies[:, _MISTAKES] = 0
        for stretch in stretches:
            learner.visit(order[stretch], outputs)
            tallies[:, _CLOCK] += is_running * (stretch.stop - stretch.start)
            if monitor.out_of_time():
                stop = Stop.TIME_LIMIT
                break
        mistakes = tallies[:, _MISTAKES].tolist()
        history.append(int(sum(mistakes)))
        monitor.report(learner, history[-1])
        for output, progress in list(running.items()):
            if not mistakes[output] or progress.has_stalled(mistakes[output]):
                stop = stop or (Stop.STALLED if mistakes[output] else None)
                del running[output]
                is_running[output] = 0
                outputs = is_running.nonzero()[0]
    monitor.report(learner, history[-1], finished=True)
    return history, stop


@jit
def _shuffle(order: Indices, uniforms: Floats) -> None:
    """Fisher-Yates. NumPy's own takes nearly as long as a pass over narrow rows."""
    for last in range(1, len(order)):
        other = np.uintp(uniforms[last] * (last + 1))
        order[last], order[other] = order[other], order[last]


@borrowing_helper
def _judge(score: float, step: float, has_intercept: bool, tallies: Floats, k: int, t: int) -> bool:
    """Whether the row, `t` rows into this visit, is a mistake. If so, it is tallied."""
    if (score + tallies[k, _BIAS] if step > 0 else -score - tallies[k, _BIAS]) > 0:
        return False
    tallies[k, _MISTAKES] += 1
    if has_intercept:
        tallies[k, _BIAS] += step
        tallies[k, _LAGGED_BIAS] += step * (tallies[k, _CLOCK] + t)
    return True


@jit
def _visit_rows(
    store: Store,
    index: Indices,
    places: Indices,
    outputs: Indices,
    positives: Indices,
    steps: Floats,
    has_intercept: bool,
    weights: Floats,
    lagged: Floats,
    tallies: Floats,
) -> None:
    # Gathered ahead, where no mispredicted branch can keep the loads from overlapping.
    rows, own_outputs, own_steps = (
        np.empty_like(places),
        np.empty_like(places),
        np.empty(len(places)),
    )
    for t in range(len(places)):
        place = places[t]
        rows[t], own_outputs[t], own_steps[t] = index[place], positives[place], steps[place]
    for t in range(len(places)):
        prefetch_row(store, rows[min(t + _LOOKAHEAD, len(rows) - 1)])
        for k in outputs:
            step = own_steps[t] if own_outputs[t] == k else -own_steps[t]
            if _judge(dot(store, rows[t], weights, k), step, has_intercept, tallies, k, t):
                add_row(store, rows[t], step, weights, k)
                if lagged.size:
                    add_row(store, rows[t], step * (tallies[k, _CLOCK] + t), lagged, k)


@jit
def _visit_tile(
    tile: Values,
    scores: Floats,
    updates: Floats,
    places: Indices,
    outputs: Indices,
    positives: Indices,
    steps: Floats,
    has_intercept: bool,
    weights: Floats,
    lagged: Floats,
    tallies: Floats,
) -> None:
    for own in range(len(outputs)):
        k = outputs[own]
        for t in range(len(places)):
            place = places[t]
            step = steps[place] if positives[place] == k else -steps[place]
            if _judge(scores[own, t], step, has_intercept, tallies, k, t):
                updates[own, t] = step
                weights[k, place] += step
                if lagged.size:
                    lagged[k, place] += step * (tallies[k, _CLOCK] + t)
                for later in range(np.uintp(t), np.uintp(len(places))):
                    scores[own, later] += step * tile[t, later]
