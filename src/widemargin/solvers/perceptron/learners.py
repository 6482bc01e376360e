"""The linear and the kernel form, which learn from rows in a given order."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from widemargin.gram.base import Gram
from widemargin.rows.loops import Store, add_row, dot, prefetch_row
from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats, Indices, Values
from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.solvers.perceptron.progress import Progress, note_mistake, note_rows

_BLOCK = 256  # rows that the kernel form learns from between updates of all scores
_WORK_PER_CALL, _WORK_PER_THREAD = 2**27, 2**21  # in values read
# The columns of `State.tallies`, which is wider so that threads share no cache line.
_BIAS, _LAGGED_BIAS, _CLOCK = range(3)
_TALLY_WIDTH = 16
_LOOKAHEAD = 8  # rows
_CACHED_VALUES = 2**15  # so few gain nothing from being fetched ahead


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
    # What one call of `visit` may take.
    most_rows: int
    most_passes: int

    def __init__(self, state: State, lesson: Lesson) -> None:
        self.state, self.lesson = state, lesson

    @abstractmethod
    def visit(self, orders: Indices, progress: Progress, mistakes: Indices) -> None:
        """Let the running outputs learn from whole passes, or from the next part of one.

        `orders` and `mistakes` have a row for each pass. The latter gets each output's count.
        """


class LinearLearner(Learner):
    """The weights are w."""

    def __init__(self, state: State, lesson: Lesson, rows: StoredRows) -> None:
        super().__init__(state, lesson)
        self._rows = rows
        self.most_rows = int(_WORK_PER_CALL / rows.row_cost / len(state.weights)) + 1
        self.most_passes = max(self.most_rows // rows.n_rows, 1)

    def visit(self, orders: Indices, progress: Progress, mistakes: Indices) -> None:
        rows, outputs = self._rows, progress.running()

        def learn(own: Indices) -> None:
            _visit_rows(
                rows.store, rows.index, orders, own, self.lesson, self.state, progress, mistakes
            )

        affordable = int(orders.size * len(outputs) * rows.row_cost / _WORK_PER_THREAD)
        if (threads := min(affordable, len(outputs), rows.team.size)) > 1:
            rows.team.map(learn, np.array_split(outputs, threads))
        else:
            learn(outputs)


class KernelLearner(Learner):
    """The weights are αᵢyᵢ. `scores` holds each row's outputs, without the intercepts."""

    most_rows, most_passes = _BLOCK, 1

    def __init__(
        self, state: State, lesson: Lesson, gram: Gram, rows: Indices, scores: Floats
    ) -> None:
        super().__init__(state, lesson)
        self._gram, self._rows, self._scores = gram, rows, scores

    def visit(self, orders: Indices, progress: Progress, mistakes: Indices) -> None:
        (places,), outputs = orders, progress.running()
        scores = self._scores.take(places, axis=1)[outputs]
        signs = np.where(self.lesson.outputs[places] == outputs[:, None], 1, -1)
        errs = not (signs * (scores + self.state.tallies[outputs, _BIAS, None]) > 0).all()
        rows, updates = self._rows[places], np.zeros(scores.shape)
        tile = self._gram.block(rows, rows) if errs else np.empty((0, 0))  # only a mistake reads it
        _visit_tile(
            tile, scores, updates, places, outputs, self.lesson, self.state, progress, mistakes
        )
        if errs:
            moved, sums = updates.any(axis=0), self._scores[outputs]
            self._gram.accumulate(rows[moved], updates.compress(moved, axis=1), self._rows, sums)
            self._scores[outputs] = sums


@borrowing_helper
def _is_mistake(score: float, step: float) -> bool:
    return not score * math.copysign(1.0, step) > 0


@borrowing_helper
def _move_intercept(step: float, tallies: Floats, k: int | np.intp, t: int) -> None:
    """For a mistake `t` rows after the clock was last set."""
    tallies[k, _BIAS] += step
    tallies[k, _LAGGED_BIAS] += step * (tallies[k, _CLOCK] + t)


@jit
def _visit_rows(
    store: Store,
    index: Indices,
    orders: Indices,
    outputs: Indices,
    lesson: Lesson,
    state: State,
    progress: Progress,
    mistakes: Indices,
) -> None:
    (positives, steps, has_intercept), (weights, lagged, tallies) = lesson, state
    rule, entries = progress
    count, is_far = orders.shape[1], len(store.values) > _CACHED_VALUES
    rows, own_outputs = np.empty(count, np.intp), np.empty(count, np.intp)
    own_steps, running = np.empty(count), np.empty(len(outputs), np.uintp)
    for turn in range(len(orders)):
        n_running = 0
        for output in outputs:
            running[n_running] = output
            n_running += not entries[output].has_stopped
        if not n_running:
            return
        # Gathered ahead, where no mispredicted branch can keep the loads from overlapping.
        for t in range(count):
            place = np.uintp(orders[turn, t])
            rows[t], own_outputs[t], own_steps[t] = index[place], positives[place], steps[place]
        for t in range(count):
            if is_far:
                prefetch_row(store, rows[min(t + _LOOKAHEAD, count - 1)])
            for own in range(n_running):
                k = np.intp(running[own])
                step = own_steps[t] if own_outputs[t] == k else -own_steps[t]
                product = dot(store, rows[t], weights, k)
                score = product + tallies[running[own], _BIAS]
                if _is_mistake(score, step):
                    add_row(store, rows[t], step, weights, k)
                    square = (dot(store, rows[t], weights, k) - product) / step  # ‖x‖²
                    note_mistake(entries[k], step, score, abs(square) + has_intercept)
                    if has_intercept:
                        _move_intercept(step, tallies, k, t)
                    if lagged.size:
                        add_row(store, rows[t], step * (tallies[k, _CLOCK] + t), lagged, k)
        for own in range(n_running):
            k = np.intp(running[own])
            tallies[k, _CLOCK] += count
            mistakes[turn, k] = note_rows(entries[k], count, rule)


@jit
def _visit_tile(
    tile: Values,
    scores: Floats,
    updates: Floats,
    places: Indices,
    outputs: Indices,
    lesson: Lesson,
    state: State,
    progress: Progress,
    mistakes: Indices,
) -> None:
    (positives, steps, has_intercept), (weights, lagged, tallies) = lesson, state
    rule, entries = progress
    for own in range(len(outputs)):
        k = outputs[own]
        for t in range(len(places)):
            place = places[t]
            step = steps[place] if positives[place] == k else -steps[place]
            score = scores[own, t] + tallies[k, _BIAS]
            if _is_mistake(score, step):
                updates[own, t] = step
                weights[k, place] += step
                note_mistake(entries[k], step, score, abs(tile[t, t]) + has_intercept)
                if has_intercept:
                    _move_intercept(step, tallies, k, t)
                if lagged.size:
                    lagged[k, place] += step * (tallies[k, _CLOCK] + t)
                for later in range(np.uintp(t), np.uintp(len(places))):
                    scores[own, later] += step * tile[t, later]
        tallies[k, _CLOCK] += len(places)
        mistakes[0, k] = note_rows(entries[k], len(places), rule)
