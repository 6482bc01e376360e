"""Passes over the rows, each in a new order, until every output has stopped."""

from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import Floats, Indices, spans
from widemargin.runtime.jit import jit
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.outcome import Stop
from widemargin.solvers.perceptron.learners import Learner
from widemargin.solvers.perceptron.progress import Progress

# Short passes go to the learner several at a time, in this many rows. Orders are drawn ahead and
# may go unused, so a batch grows only with the passes made.
_BATCH_ROWS = 2**12, 2**15


@dataclass(frozen=True)
class Schedule:
    max_passes: int
    tol: float | None  # the share of the rows by which mistakes must fall to count as progress
    patience: int  # in passes without progress
    shuffler: np.random.Generator | None


def train(learner: Learner, schedule: Schedule, monitor: Monitor) -> tuple[list[int], Stop | None]:
    """Return the mistakes of each pass, and why some output did not end on a clean pass."""
    n_outputs, n_rows = len(learner.state.weights), len(learner.lesson.steps)
    progress = Progress.blank(n_outputs, n_rows, schedule.tol, schedule.patience)
    order, stretches = np.arange(n_rows), spans(n_rows, learner.most_rows)
    history: list[int] = []
    stop = None
    while not stop and len(progress.running()):
        batch = min(max(len(history) * n_rows, _BATCH_ROWS[0]), _BATCH_ROWS[1]) // n_rows
        count = min(max(batch, 1), learner.most_passes, schedule.max_passes - len(history))
        if not count:
            stop = Stop.MAX_ITER
            break
        if schedule.shuffler:
            orders = _shuffled(order, schedule.shuffler.random((count, n_rows)))
        else:
            orders = np.tile(order, (count, 1))
        mistakes = np.full((count, n_outputs), -1)  # where an output has stopped
        for stretch in stretches:
            learner.visit(orders[:, stretch], progress, mistakes)
            if monitor.out_of_time():
                stop = Stop.TIME_LIMIT
                break
        made = np.count_nonzero(mistakes.max(axis=1) >= 0)
        history += np.maximum(mistakes[:made], 0).sum(axis=1).tolist()
        monitor.report(learner, history[-1])
    monitor.report(learner, history[-1], finished=True)
    return history, stop or (Stop.STALLED if progress.entries["has_stalled"].any() else None)


@jit
def _shuffled(order: Indices, uniforms: Floats) -> Indices:
    """Shuffle in place once for each row of `uniforms`, and return every result.

    This is Fisher-Yates. NumPy's own takes nearly as long as a pass over narrow rows.
    """
    orders = np.empty(uniforms.shape, np.intp)
    for turn in range(len(orders)):
        for last in range(np.uintp(1), np.uintp(len(order))):
            other = np.uintp(np.intp(uniforms[turn, last] * np.intp(last + np.uintp(1))))
            order[last], order[other] = order[other], order[last]
        for place in range(len(order)):
            orders[turn, place] = order[place]
    return orders
