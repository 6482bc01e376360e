"""The features of a model whose rows stay in shards: their columns, a map's, or Nyström's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack

from widemargin.gram.centers import Centers
from widemargin.rows.operator import Operator
from widemargin.rows.shards import Shards
from widemargin.rows.stored import StoredRows, arrange, far_origin
from widemargin.runtime.arrays import Floats, Indices, Matrix, even_sample, spans, take_rows
from widemargin.runtime.team import Team

Fetch = Callable[[Indices], StoredRows]

MOST_VALUES = 2**26  # of features held at once
_HEADROOM = 1.2  # for later working sets, whose sizes vary
_ROWS_PER_TASK, _TRIANGLE_STEP = 512, 192
_ORIGIN_SAMPLE = 128


class _Products(Protocol):
    def times(self, v: Floats) -> Floats: ...

    def transposed_times(self, u: Floats) -> Floats: ...


class Basis(Protocol):
    """All that a shard needs to know of the features."""

    def operator(self, X: Any, team: Team) -> Operator: ...

    def batches(self, X: Any, rows: Indices) -> Iterator[tuple[slice, _Products]]:
        """Spans of these rows, each with values that are computed once for all its products."""


class _Stored(Basis):
    def batches(self, X: Matrix, rows: Indices) -> Iterator[tuple[slice, Operator]]:
        yield slice(None), self.operator(X, Team(1)).subset(rows)


@dataclass(frozen=True)
class _Columns(_Stored):
    origin: Floats

    def operator(self, X: Matrix, team: Team) -> StoredRows:
        if not self.origin.any():
            return StoredRows.of(X, team)
        return arrange(X, np.arange(X.shape[0]), team, self.origin)


@dataclass(frozen=True)
class _Mapped(_Stored):
    function: Callable[[Matrix], Floats]

    def operator(self, X: Matrix, team: Team) -> StoredRows:
        return StoredRows.of(self.function(X), team)


class Features:
    """The rows' own columns, less an `origin` that suits the rows with weight in `centre_on`.

    The solver sees weights w with the penalty ½‖w‖², and shards see coefficients of the `basis`.
    """

    def __init__(self, shards: Shards, team: Team, centre_on: Floats | None = None) -> None:
        self.shards, self.team, self.width = shards, team, shards.shape[1]
        self.origin = np.zeros(self.width)
        if centre_on is not None:
            sample = even_sample(np.flatnonzero(centre_on), _ORIGIN_SAMPLE)
            self.origin = far_origin(shards[sample], np.arange(len(sample)))
        self._basis: Basis = _Columns(self.origin)
        self.basis = shards.share(self._basis)

    def coefficients(self, weights: Floats) -> Floats:
        """From w, along the last axis."""
        return weights

    def in_basis(self, theta: Floats) -> Floats:
        """The coefficients, and then an intercept whether θ has one or not."""
        return np.append(self.coefficients(theta[: self.width]), theta[self.width :].sum())

    def whiten(self, sums: Floats) -> Floats:
        """From a sum of rows in the basis to the same sum of their features."""
        return sums

    def outputs_at(self, rows: Indices, theta: Floats) -> Floats:
        """The values of a few rows, computed here."""
        in_basis = self.in_basis(theta)
        operator = self._basis.operator(self.shards[rows], self.team)
        return operator.times(in_basis[:-1]) + in_basis[-1]

    def prepare_for(self, n_visits: float) -> None:
        """A hint that each row will be fetched about this often."""

    def fetcher(self) -> Fetch:
        """A function that brings some rows' features here. They last until its next call."""
        return lambda rows: arrange(self.shards[rows], np.arange(len(rows)), self.team, self.origin)


class MappedFeatures(Features):
    """What a function makes of the rows, computed at each use."""

    def __init__(
        self, shards: Shards, team: Team, function: Callable[[Matrix], Floats], width: int
    ) -> None:
        self.shards, self.team, self.width, self._function = shards, team, width, function
        self._basis = _Mapped(function)
        self.basis = shards.share(self._basis)

    def fetcher(self) -> Fetch:
        return lambda rows: StoredRows.of(self._function(self.shards[rows]), self.team)


class NystromFeatures(Features):
    """φ(x) = L⁻¹k(x), where k(x) holds the kernel values at the centres, whose matrix is LLᵀ."""

    def __init__(
        self, shards: Shards, team: Team, centers: Centers, factor: Floats, row_cost: float
    ) -> None:
        self.shards, self.team, self.centers, self.row_cost = shards, team, centers, row_cost
        self.width, self.basis, self.factor = len(factor), shards.share(centers), factor
        self._basis = centers
        self._all_rows: StoredRows | None = None

    @cached_property
    def inverse(self) -> Floats:
        return lapack.dtrtri(self.factor.T)[0].T

    def coefficients(self, weights: Floats) -> Floats:
        return lapack.dtrtrs(self.factor.T, weights.T)[0].T

    def whiten(self, sums: Floats) -> Floats:
        return lapack.dtrtrs(self.factor.T, sums.T, trans=1)[0].T

    def fetcher(self) -> Fetch:
        return _Whitened(self).fetch if self._all_rows is None else self._all_rows.subset

    def prepare_for(self, n_visits: float) -> None:
        """Compute all features at once, if there is room and each row will be wanted so often."""
        n_rows = self.shards.shape[0]
        if n_visits > 2 and n_rows * self.width <= MOST_VALUES:
            self._all_rows = self.fetcher()(np.arange(n_rows))

    def write(self, rows: Indices, places: Indices, out: Floats) -> None:
        """Put these rows' features at these places."""
        X, inverse = self.shards[rows], self.inverse

        def fill(span: slice) -> None:
            values = self.centers.operator(take_rows(X, span), self.team).to_matrix()
            features = np.empty(values.shape)
            for part in spans(self.width, _TRIANGLE_STEP):  # skips most of the zeros
                known = slice(part.stop)
                np.matmul(values[:, known], inverse[part, known].T, out=features[:, part])
            out[places[span]] = features

        self.team.map(fill, spans(len(rows), _ROWS_PER_TASK))


class _Whitened:
    """A working set's features. The next keeps those that it shares, and overwrites the rest."""

    def __init__(self, features: NystromFeatures) -> None:
        self._features = features
        self._store, self._owners = np.empty((0, features.width)), np.empty(0, np.intp)

    def fetch(self, rows: Indices) -> StoredRows:
        wanted = np.unique(rows)
        if len(wanted) > len(self._store):
            self._store = np.empty((int(_HEADROOM * len(wanted)), self._features.width))
            self._owners = np.full(len(self._store), -1)
        new = np.setdiff1d(wanted, self._owners)
        places = np.flatnonzero(~np.isin(self._owners, wanted))[: len(new)]
        if len(new):
            self._features.write(new, places, self._store)
        self._owners[places] = new
        order = np.argsort(self._owners)
        index = order[self._owners[order].searchsorted(rows)]
        return StoredRows.of(self._store, self._features.team).subset(index)
