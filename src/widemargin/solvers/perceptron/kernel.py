"""The kernel form, which keeps every row's score up to date."""

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices, Values
from widemargin.runtime.jit import jit
from widemargin.solvers.perceptron.learners import (
    BIAS,
    CLOCK,
    Learner,
    Lesson,
    State,
    is_mistake,
    move_intercept,
)
from widemargin.solvers.perceptron.orders import Orders, rows_in_turn
from widemargin.solvers.perceptron.progress import Progress, note_mistake, note_rows

_BLOCK = 256  # rows that it learns from between updates of all scores


class KernelLearner(Learner):
    """The weights are αᵢyᵢ. `scores` holds each row's outputs, without the intercepts."""

    most_rows, most_passes = _BLOCK, 1

    def __init__(
        self, state: State, lesson: Lesson, gram: Gram, rows: Indices, scores: Floats
    ) -> None:
        super().__init__(state, lesson)
        self._gram, self._rows, self._scores = gram, rows, scores

    def visit(self, orders: Orders, progress: Progress, mistakes: Indices) -> None:
        places, outputs = rows_in_turn(orders, 0), progress.running()
        scores = self._scores.take(places, axis=1)[outputs]
        signs = np.where(self.lesson.outputs[places] == outputs[:, None], 1, -1)
        errs = not (signs * (scores + self.state.tallies[outputs, BIAS, None]) > 0).all()
        rows, updates = self._rows[places], np.zeros(scores.shape)
        tile = self._gram.block(rows, rows) if errs else np.empty((0, 0))  # only a mistake reads it
        _visit_tile(
            tile, scores, updates, places, outputs, self.lesson, self.state, progress, mistakes
        )
        if errs:
            moved, sums = updates.any(axis=0), self._scores[outputs]
            self._gram.accumulate(rows[moved], updates.compress(moved, axis=1), self._rows, sums)
            self._scores[outputs] = sums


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
            score = scores[own, t] + tallies[k, BIAS]
            if is_mistake(score, step):
                updates[own, t] = step
                weights[k, place] += step
                note_mistake(entries[k], step, score, abs(tile[t, t]) + has_intercept)
                if has_intercept:
                    move_intercept(step, tallies, k, t)
                if lagged.size:
                    lagged[k, place] += step * (tallies[k, CLOCK] + t)
                for later in range(np.uintp(t), np.uintp(len(places))):
                    scores[own, later] += step * tile[t, later]
        tallies[k, CLOCK] += len(places)
        mistakes[0, k] = note_rows(entries[k], len(places), rule)
