"""Newton's systems in the space of the free variables, which come and go between steps."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from widemargin.runtime.arrays import Floats, Indices, spans
from widemargin.runtime.updates import factorise
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.systems import Map, factor_of

_STRIP = 128  # rows of a matrix that are worked on together, to stay in the cache
_LEAST_REVISED = 200  # a smaller factor is as quickly made afresh
_SPARE = 0.125  # of its order: the room for new variables, and the most that may leave at once
_REFLECTORS = 16  # in a block


class RowFactor:
    """Of I + VVᵀ, where V has a row for each free variable: its *mix* of outputs ⊗ its data row.

    Late in a search, a step changes few variables, and the factor is revised. Each variable has a
    slot in it. Empty slots hold the identity, so that nothing has to be moved.
    """

    def __init__(self) -> None:
        self._gram = np.zeros((1, 1)), np.full(1, -1)  # the last XXᵀ, and its rows
        self._factor = self._mixes = np.empty((0, 0))
        self._names = self._slots = np.empty(0, np.intp)  # of the variables, ascending by name
        self._n_used = 0  # slots, including those that have been emptied

    def correction(self, free: Design, places: Indices, owners: Indices, mixes: Floats) -> Map:
        """v → Vᵀ(I + VVᵀ)⁻¹Vv. The ascending `owners` say which free row each mix belongs to."""
        firsts = owners.searchsorted(np.arange(free.n_rows))
        names = places[owners] * len(mixes) + np.arange(len(owners)) - firsts[owners]
        if not self._revise(free, owners, mixes, names):
            self._start(self._free_gram(free, places), owners, mixes)
        self._names, self._mixes = names, mixes

        def correct(v: Floats) -> Floats:
            values = np.zeros(len(self._factor))
            values[self._slots] = (np.atleast_2d(free.times(v))[:, owners] * mixes).sum(axis=0)
            amounts = lapack.dpotrs(self._factor.T, values)[0][self._slots] * mixes
            return free.transposed_times(np.add.reduceat(amounts, firsts, axis=1)).reshape(v.shape)

        return correct

    def _start(self, gram: Floats, owners: Indices, mixes: Floats) -> None:
        order = len(owners)
        matrix = np.empty((order, order))
        for span in spans(order, _STRIP):
            own = gram[owners[span]].take(owners[: span.stop], axis=1)
            np.multiply(own, mixes[:, span].T @ mixes[:, : span.stop], matrix[span, : span.stop])
        self._factor = factor = factor_of(matrix, 1.0)
        if order >= _LEAST_REVISED:
            self._factor = np.eye(order + int(_SPARE * order))
            self._factor[:order, :order] = factor
        self._slots, self._n_used = np.arange(order), order

    def _revise(self, free: Design, owners: Indices, mixes: Floats, names: Indices) -> bool:
        """Return whether that was the cheaper way, and worked."""
        if len(self._names) < _LEAST_REVISED:
            return False
        sources, is_kept = _find(self._names, names)
        is_kept &= (self._mixes[:, sources] == mixes).all(axis=0)
        gone, new = np.delete(self._slots, sources[is_kept]), np.flatnonzero(~is_kept)
        added = slice(self._n_used, self._n_used + len(new))
        if len(gone) > _SPARE * len(names) or added.stop > len(self._factor):
            return False
        self._slots, self._n_used = self._slots[sources], added.stop
        self._slots[new] = np.arange(added.start, added.stop)
        if len(gone):
            self._empty(gone)
        if not len(new):
            return True
        entries = np.zeros((len(new), len(self._factor)))
        entries[:, self._slots] = free.gram_rows(owners[new])[:, owners] * (mixes[:, new].T @ mixes)
        corner = entries[:, added] + np.eye(len(new))
        entries[:, added] = 0
        entries = lapack.dtrtrs(self._factor.T, entries.T, trans=1, overwrite_b=True)[0].T
        corner -= entries @ entries.T
        self._factor[added], is_positive = entries, factorise(corner)
        self._factor[added, added] = corner
        return is_positive

    def _empty(self, slots: Indices) -> None:
        """What their columns gave to the later rows is folded back in by reflections."""
        factor = self._factor
        columns = np.where(np.arange(len(factor))[:, None] > slots, factor[:, slots], 0)
        columns[slots] = factor[slots] = factor[:, slots] = 0
        factor[slots, slots] = 1
        lapack.dtpqrt(0, _REFLECTORS, factor.T, columns.T, overwrite_a=True, overwrite_b=True)

    def _free_gram(self, free: Design, places: Indices) -> Floats:
        """XXᵀ over the free rows, computed only for those that the last one lacked."""
        last, known = self._gram
        sources, is_known = _find(known, places)
        matrix = last.take(sources, axis=0).take(sources, axis=1)
        if len(new := np.flatnonzero(~is_known)):
            matrix[new] = products = free.gram_rows(new)
            matrix[:, new] = products.T
        self._gram = matrix, places
        return matrix


def _find(ascending: Indices, wanted: Indices) -> tuple[Indices, NDArray[np.bool_]]:
    """Where each is, and whether it is there."""
    sources = np.minimum(ascending.searchsorted(wanted), len(ascending) - 1)
    return sources, ascending[sources] == wanted
