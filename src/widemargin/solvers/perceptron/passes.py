"""Passes over the rows, each in a new order, until every output has stopped."""

from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import spans
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.outcome import Stop
from widemargin.solvers.perceptron.learners import Learner
from widemargin.solvers.perceptron.orders import count_hands, orders_of
from widemargin.solvers.perceptron.progress import Progress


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
    stretches = spans(count_hands(n_rows), count_hands(learner.most_rows))
    history: list[int] = []
    for orders in orders_of(n_rows, schedule.max_passes, learner.most_passes, schedule.shuffler):
        mistakes = np.zeros((len(orders.hands), n_outputs), np.intp)
        for stretch in stretches:
            learner.visit(orders._replace(hands=orders.hands[:, stretch]), progress, mistakes)
            if is_late := monitor.out_of_time():
                break
        history += mistakes.sum(axis=1).tolist()[: progress.n_passes() - len(history)]
        monitor.report(learner, history[-1])
        if (is_done := not len(progress.running())) or is_late:
            break
    monitor.report(learner, history[-1], finished=True)
    if is_done and not progress.entries["has_stalled"].any():
        return history, None
    return history, Stop.TIME_LIMIT if is_late else Stop.STALLED if is_done else Stop.MAX_ITER
