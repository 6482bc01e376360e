"""When an output stops: after a pass without mistakes, or on a plateau not worth sitting through.

Mistakes stay level for long on separable data too, so a plateau alone ends nothing. It must also
have grown costly, or the updates must have shown that no wide margin exists. They show it by
cancelling: if a unit vector u has y uᵀx ≥ γ‖x‖ for every row, with 1 appended to x for the
intercept, then the sum of the updates is at least γ times as long as the path that they trace.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from widemargin.runtime.arrays import Indices
from widemargin.runtime.jit import borrowing_helper

_PATIENCE_IN_MISTAKES, _PATIENCE_IN_ROWS = 10_000, 500_000
_THIN_MARGIN = 1 / 400

_COUNTS = ("passes", "rows", "mistakes", "idle_passes", "idle_mistakes")
_ENTRY = np.dtype(
    [
        *((name, np.intp) for name in _COUNTS),  # rows and mistakes: of the pass under way
        *((name, np.float64) for name in ("fewest", "path", "squared_norm")),
        ("has_stopped", np.bool_),
        ("has_stalled", np.bool_),
        ("spacer", np.uint8, 126),  # so that threads share no cache line
    ],
    align=True,
)


class Rule(NamedTuple):
    n_rows: int
    least_gain: float  # by which the mistakes must fall to count as progress
    patience: int  # in passes without progress


class Progress(NamedTuple):
    rule: Rule
    entries: NDArray[Any]  # one for each output

    @classmethod
    def blank(cls, n_outputs: int, n_rows: int, tol: float | None, patience: int) -> Self:
        entries = np.zeros(n_outputs, _ENTRY)
        entries["fewest"] = math.inf
        least_gain = -math.inf if tol is None else float(tol) * n_rows
        return cls(Rule(n_rows, least_gain, min(int(patience), 2**62)), entries)

    def running(self) -> Indices:
        return (~self.entries["has_stopped"]).nonzero()[0]

    def n_passes(self) -> int:
        """That some output has begun."""
        return int(max(self.entries["passes"].tolist()))


@borrowing_helper
def note_mistake(entry: Any, step: float, score: float, squared_length: float) -> None:
    """The row, which had this score, is added `step` times."""
    entry.mistakes += 1
    entry.path += abs(step) * math.sqrt(squared_length)
    entry.squared_norm += step * (2 * score + step * squared_length)


@borrowing_helper
def note_rows(entry: Any, count: int, rule: Rule) -> int:
    """Return the mistakes of the pass so far. If these rows end it, judge it."""
    mistakes: int = entry.mistakes
    entry.passes += entry.rows == 0
    entry.rows += count
    if entry.rows < rule.n_rows:
        return mistakes
    entry.rows = entry.mistakes = 0
    if mistakes < entry.fewest - rule.least_gain:
        entry.idle_passes = entry.idle_mistakes = 0
    else:
        entry.idle_passes += 1
        entry.idle_mistakes += mistakes
    entry.fewest = min(entry.fewest, mistakes)
    is_futile = (
        entry.idle_mistakes >= _PATIENCE_IN_MISTAKES
        or entry.idle_passes * rule.n_rows >= _PATIENCE_IN_ROWS
        or entry.squared_norm < (_THIN_MARGIN * entry.path) ** 2
    )
    entry.has_stalled = mistakes > 0 and entry.idle_passes >= rule.patience and is_futile
    entry.has_stopped = mistakes == 0 or entry.has_stalled
    return mistakes
