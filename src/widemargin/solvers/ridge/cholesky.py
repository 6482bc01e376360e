"""A direct solver that computes and holds half of the matrix, one panel of columns at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Values, spans
from widemargin.solvers.ridge import panels
from widemargin.solvers.ridge.panels import PANEL, Pivots
from widemargin.solvers.ridge.system import System


class _Panel(NamedTuple):
    span: slice  # of the pivots
    pivots: Pivots
    below: Values  # a row for each later place

    def at(self, places: slice) -> Values:
        return self.below[places.start - self.span.stop : places.stop - self.span.stop]


def entries(count: int) -> float:
    return count * (count + min(count, PANEL)) / 2


def cost(gram: Gram, count: int) -> float:
    return panels.factoring_cost(gram, entries(count), count**3 / 6)


class Cholesky:
    """L diag(±1) Lᵀ, of the system's matrix scaled to a unit diagonal, in the precision of `gram`.

    If it is told to give up part of the way, it is still a crude preconditioner.
    """

    def __init__(self, system: System, gram: Gram, give_up: Callable[[], bool] = bool) -> None:
        self._system, self._gram, self._count = system, gram, len(system.rows)
        totals = system.sizes(gram) + system.alpha
        if not system.alpha:
            totals[totals == 0] = totals.max() or 1.0
        self._roots = np.sqrt(totals)
        self._scales = (system.roots / self._roots).astype(gram.dtype)
        self._jitter = panels.jitter(self._count, gram.dtype)
        self._shifts = np.maximum(system.alpha / totals, self._jitter)
        self._panels: list[_Panel] = []
        for span in spans(self._count, PANEL):
            self._panels.append(self._eliminate(span))
            if give_up():
                break

    @property
    def is_singular(self) -> bool:
        """Whether some pivot is little more than what was added to keep it positive."""
        least = min(panel.pivots.triangle.diagonal().min() for panel in self._panels)
        return bool(least**2 < 1000 * self._jitter)

    def solve(self, vectors: Floats) -> Floats:
        """The inverse of the matrix, applied to each row."""
        team, step = self._gram.team, panels.VALUES_PER_TASK // PANEL
        scaled = vectors / self._roots
        unit = np.abs(scaled).max() or 1.0  # keeps float32 in range
        work = np.ascontiguousarray(scaled / unit, dtype=self._gram.dtype)

        def push(panel: _Panel, places: slice) -> None:
            work[:, places] -= work[:, panel.span] @ panel.at(places).T

        def pull(panel: _Panel, places: slice) -> Values:
            return work[:, places] @ panel.at(places)

        for panel in self._panels:
            work[:, panel.span] = panel.pivots.forward(work[:, panel.span])
            if len(panel.below):
                team.map(partial(push, panel), self._after(panel.span, step))
        for panel in reversed(self._panels):
            own = panel.pivots.signed(work[:, panel.span])
            if len(panel.below):
                own -= sum(team.map(partial(pull, panel), self._after(panel.span, step)))
            work[:, panel.span] = panel.pivots.backward(own)
        return work * (unit / self._roots)

    def _eliminate(self, span: slice) -> _Panel:
        self._gram.team.check()
        tile = self._remainder(span, span)
        tile.flat[:: len(tile) + 1] += self._shifts[span]
        pivots = Pivots.of(tile, self._jitter)
        panel = _Panel(span, pivots, np.empty((self._count - span.stop, len(tile)), tile.dtype))

        def fill(places: slice) -> None:
            solved = pivots.forward(self._remainder(places, span))
            panels.flush_into(panel.at(places), pivots.signed(solved))

        if len(panel.below):
            step = min(panels.ROWS_PER_PRODUCT, max(len(panel.below) // 8, PANEL))
            self._gram.team.map(fill, self._after(span, step))
        return panel

    def _after(self, span: slice, step: int) -> list[slice]:
        later = spans(self._count - span.stop, step)
        return [slice(span.stop + each.start, span.stop + each.stop) for each in later]

    def _remainder(self, places: slice, span: slice) -> Values:
        """A block of what the panels so far leave of the matrix, without the shift."""
        right = np.arange(span.start, span.stop)
        left = right if places == span else np.arange(places.start, places.stop)
        block = panels.scaled_block(self._system, self._gram, left, right, self._scales)
        product = np.empty(block.shape, block.dtype)
        for panel in self._panels:
            block -= np.matmul(panel.at(places), panel.pivots.signed(panel.at(span)).T, out=product)
        return block
