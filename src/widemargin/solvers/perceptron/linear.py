"""The linear form. It scores one row at a time or, on a small dense copy, a hand at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin.rows.loops import Store, add_row, dot, prefetch_row
from widemargin.rows.stored import StoredRows
from widemargin.runtime import simd
from widemargin.runtime.arrays import Indices, aligned
from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.solvers.perceptron import hands
from widemargin.solvers.perceptron.learners import (
    BIAS,
    CLOCK,
    Learner,
    Lesson,
    State,
    is_mistake,
    move_intercept,
)
from widemargin.solvers.perceptron.orders import HAND, Orders, rows_in_turn
from widemargin.solvers.perceptron.progress import Progress, note_mistake, note_rows

_WORK_PER_CALL, _WORK_PER_THREAD = 2**27, 2**21  # in values read
_LOOKAHEAD = 8  # rows
_CACHED_VALUES = 2**15  # so few gain nothing from being fetched ahead
_MOST_COPIED_VALUES, _LEAST_PASSES_PER_COPY = 2**18, 4


class LinearLearner(Learner):
    """The weights are w."""

    def __init__(self, state: State, lesson: Lesson, rows: StoredRows) -> None:
        super().__init__(state, lesson)
        self._rows = rows
        self.most_rows = int(_WORK_PER_CALL / rows.row_cost / len(state.weights)) + 1
        self.most_passes = max(self.most_rows // rows.n_rows, 1)

    def visit(self, orders: Orders, progress: Progress, mistakes: Indices) -> None:
        rows, outputs, n_passes = self._rows, progress.running(), len(mistakes)
        is_small = 0 < rows.store.width * rows.n_rows <= _MOST_COPIED_VALUES
        loop = _visit_hands if is_small and n_passes >= _LEAST_PASSES_PER_COPY else _visit_rows

        def learn(own: Indices) -> None:
            loop(rows.store, rows.index, orders, own, self.lesson, self.state, progress, mistakes)

        affordable = int(orders.hands.size * HAND * len(outputs) * rows.row_cost / _WORK_PER_THREAD)
        if (threads := min(affordable, len(outputs), rows.team.size)) > 1:
            rows.team.map(learn, np.array_split(outputs, threads))
        else:
            learn(outputs)


@borrowing_helper
def _list_running(outputs: Indices, entries: Any, running: NDArray[np.uintp]) -> int:
    count = 0
    for output in outputs:
        running[count] = output
        count += not entries[output].has_stopped
    return count


@borrowing_helper
def _correct(
    store: Store, row: int, step: float, has_intercept: bool, state: State, k: Any, t: int
) -> None:
    """Update output k for a mistake `t` rows after its clock was last set."""
    weights, lagged, tallies = state
    add_row(store, row, step, weights, k)
    if has_intercept:
        move_intercept(step, tallies, k, t)
    if lagged.size:
        add_row(store, row, step * (tallies[k, CLOCK] + t), lagged, k)


@jit
def _visit_rows(
    store: Store,
    index: Indices,
    orders: Orders,
    outputs: Indices,
    lesson: Lesson,
    state: State,
    progress: Progress,
    mistakes: Indices,
) -> None:
    (positives, steps, has_intercept), (weights, _, tallies) = lesson, state
    (rule, entries), is_far = progress, len(store.values) > _CACHED_VALUES
    running = np.empty(len(outputs), np.uintp)
    for turn in range(len(mistakes)):
        n_running = _list_running(outputs, entries, running)
        if not n_running:
            return
        rows = rows_in_turn(orders, turn)
        count = len(rows)
        # Gathered ahead, where no mispredicted branch can keep the loads from overlapping.
        own_outputs, own_steps = np.empty(count, np.intp), np.empty(count)
        for t in range(count):
            place = np.uintp(rows[t])
            rows[t], own_outputs[t], own_steps[t] = index[place], positives[place], steps[place]
        for t in range(count):
            if is_far:
                prefetch_row(store, rows[min(t + _LOOKAHEAD, count - 1)])
            for own in range(n_running):
                k = running[own]
                step = own_steps[t] if own_outputs[t] == np.intp(k) else -own_steps[t]
                product = dot(store, rows[t], weights, np.intp(k))
                score = product + tallies[k, BIAS]
                if is_mistake(score, step):
                    _correct(store, rows[t], step, has_intercept, state, np.intp(k), t)
                    square = (dot(store, rows[t], weights, np.intp(k)) - product) / step  # ‖x‖²
                    note_mistake(entries[k], step, score, abs(square) + has_intercept)
        for k in running[:n_running]:
            tallies[k, CLOCK] += count
            mistakes[turn, k] = note_rows(entries[k], count, rule)


@jit
def _visit_hands(
    store: Store,
    index: Indices,
    orders: Orders,
    outputs: Indices,
    lesson: Lesson,
    state: State,
    progress: Progress,
    mistakes: Indices,
) -> None:
    """As `_visit_rows`, for whole passes. After a mistake, the hand is scored again."""
    (positives, steps, has_intercept), (weights, _, tallies) = lesson, state
    (rule, entries), (deals, dealt, turns) = progress, orders
    count, size = deals.shape[1], turns.shape[1] * HAND
    rows, own_outputs, own_steps = np.empty(size, np.intp), np.empty(size), np.empty(size)
    columns, squares = aligned(size * store.width, np.float64), np.empty(size)
    running, scores = np.empty(len(outputs), np.uintp), np.empty(HAND)
    for turn in range(len(mistakes)):
        n_running = _list_running(outputs, entries, running)
        if not n_running:
            return
        if turn == 0 or dealt[turn] != dealt[turn - 1]:
            for at in range(size):
                place = deals[dealt[turn], min(at, count - 1)]
                rows[at], own_steps[at] = index[place], steps[place]
                own_outputs[at] = positives[place]
            hands.transpose(store, rows, columns, squares)
        seen = 0
        for position in range(size // HAND):
            first = simd.item(turns, turn, position) * HAND
            held = min(HAND, count - first)
            for own in range(n_running):
                k, lane = running[own], -1
                while True:
                    found = hands.scores(columns, first, weights, np.intp(k), tallies[k, BIAS])
                    lane = hands.next_mistake(found, own_outputs, first, k, lane + 1)
                    if lane >= held:
                        break
                    simd.store(scores, 0, found)
                    t = np.uintp(first + lane)
                    step = own_steps[t] * (1.0 if own_outputs[t] == k else -1.0)
                    _correct(store, rows[t], step, has_intercept, state, np.intp(k), seen + lane)
                    note_mistake(entries[k], step, scores[lane], squares[t] + has_intercept)
            seen += held
        for k in running[:n_running]:
            tallies[k, CLOCK] += count
            mistakes[turn, k] = note_rows(entries[k], count, rule)
