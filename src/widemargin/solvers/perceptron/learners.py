"""What the linear and the kernel form have in common."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import borrowing_helper
from widemargin.solvers.perceptron.orders import Orders
from widemargin.solvers.perceptron.progress import Progress

# The columns of `State.tallies`, which is wider so that threads share no cache line.
BIAS, _LAGGED_BIAS, CLOCK = range(3)
_TALLY_WIDTH = 16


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
        return self.weights, self.tallies[:, BIAS].copy()

    def mean(self) -> tuple[Floats, Floats]:
        """The same, averaged over all rows seen."""
        clocks = self.tallies[:, CLOCK]
        intercepts = self.tallies[:, BIAS] - self.tallies[:, _LAGGED_BIAS] / clocks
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
    def visit(self, orders: Orders, progress: Progress, mistakes: Indices) -> None:
        """Let the running outputs learn from whole passes, or from the next part of one.

        `mistakes` has a row for each pass, which gets each output's count.
        """


@borrowing_helper
def is_mistake(score: float, step: float) -> bool:
    return not score * math.copysign(1.0, step) > 0


@borrowing_helper
def move_intercept(step: float, tallies: Floats, k: int | np.intp, t: int) -> None:
    """For a mistake `t` rows after the clock was last set."""
    tallies[k, BIAS] += step
    tallies[k, _LAGGED_BIAS] += step * (tallies[k, CLOCK] + t)
