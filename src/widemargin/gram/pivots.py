"""Choosing the centres, by a randomly pivoted Cholesky factorisation."""

import numpy as np
from scipy.linalg import lapack

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices, spans
from widemargin.runtime.updates import subtract_product

_PROPOSALS = 128  # in one step
_LEAST_NOVELTY = 1e-10  # of a row's own kernel value; a centre that adds less only adds rounding
_LEAST_OF_TYPICAL = 0.1  # a proposal that has kept less of its novelty repeats another
_LEAST_ERROR = 0.05  # of the mean, so that no region goes without centres
_TASKS, _ROWS_PER_TASK = 4, (256, 1024)


def choose_centers(gram: Gram, odds: Floats, targets: Floats, most: int) -> tuple[Indices, Floats]:
    """Up to `most` of the candidates, and the Cholesky factor L of their kernel matrix.

    A row is drawn in proportion to its `odds`, to its novelty, which is its squared distance in
    feature space from the span of those drawn before, and to the squared error of interpolating
    its `targets` from theirs. It ends early if they span all the candidates.
    """
    most = min(most, len(odds))
    factor, generator = _Factor(gram, targets, most), np.random.default_rng(0)
    novelty, misses = factor.novelty, factor.misses
    least = _LEAST_NOVELTY * novelty

    while factor.rank < most and len(left := np.flatnonzero(novelty > least)):
        errors = np.einsum("it,it->i", misses, misses)
        appeal = odds * novelty * (errors + _LEAST_ERROR * errors.mean() + 1e-30)
        arrivals = generator.exponential(size=len(left)) / appeal[left]
        proposed = left[np.argsort(arrivals)[: min(_PROPOSALS, most - factor.rank)]]
        corner = factor.remainder(proposed)
        novelty[proposed] = corner.diagonal()  # the sizes were only bounds
        threshold = max(_LEAST_OF_TYPICAL * np.median(corner.diagonal()), least[proposed].max())
        if not corner.diagonal().max() > threshold:
            novelty[proposed[least[proposed].argmax()]] = 0
            continue
        triangle, order, taken, _ = lapack.dpstrf(corner, tol=threshold, lower=True)
        factor.extend(proposed[order[:taken] - 1], np.tril(triangle[:taken, :taken]))
    if not factor.rank:  # the kernel is zero on these rows, so any one serves
        return np.arange(1), np.ones((1, 1))
    return factor.result()


class _Factor:
    """A row of L for each candidate. The pivots' rows are moved to the top, and grow no more."""

    def __init__(self, gram: Gram, targets: Floats, most: int) -> None:
        self.rank, self.novelty = 0, gram.rounding().size ** 2
        self.misses = targets - targets.mean(axis=0)
        self.misses /= np.maximum(np.abs(self.misses).max(axis=0), 1e-300)
        self._gram, self._rows = gram, np.zeros((len(targets), most))
        self._owners = np.arange(len(targets))

    def remainder(self, candidates: Indices) -> Floats:
        """Their kernel matrix, less what the pivots account for."""
        known = self._rows[np.argsort(self._owners)[candidates], : self.rank]
        return self._gram.block(candidates, candidates)[:, : len(candidates)] - known @ known.T

    def extend(self, pivots: Indices, triangle: Floats) -> None:
        """`triangle` is the Cholesky factor of their remainder."""
        old, new = slice(self.rank), slice(self.rank, self.rank + len(pivots))
        self._move(pivots, np.arange(new.start, new.stop))
        self._rows[new, new], self.novelty[pivots], self.rank = triangle, 0, new.stop
        if self.rank == self._rows.shape[1]:
            return
        rows, owners = self._rows[self.rank :], self._owners[self.rank :]
        known, inverse = self._rows[new, old].T.copy(), lapack.dtrtri(triangle.T)[0]
        slopes, self.misses[pivots] = inverse.T @ self.misses[pivots], 0

        def fill(span: slice) -> None:
            values = self._gram.block(owners[span], pivots)[:, : len(pivots)]
            subtract_product(values, rows[span, old], known)
            rows[span, new] = added = values @ inverse
            self.misses[owners[span]] -= added @ slopes
            self.novelty[owners[span]] -= np.einsum("ij,ij->i", added, added)

        step = np.clip(-(-len(rows) // _TASKS), *_ROWS_PER_TASK)
        self._gram.team.map(fill, spans(len(rows), step))

    def result(self) -> tuple[Indices, Floats]:
        return self._owners[: self.rank], self._rows[: self.rank, : self.rank].copy()

    def _move(self, candidates: Indices, places: Indices) -> None:
        """The rows that were at these places go to those that are vacated."""
        sources = np.argsort(self._owners)[candidates]
        before = np.concatenate([sources, np.setdiff1d(places, sources, assume_unique=True)])
        after = np.concatenate([places, np.setdiff1d(sources, places, assume_unique=True)])
        self._owners[after] = self._owners[before]
        self._rows[after, : self.rank] = self._rows[before, : self.rank]
