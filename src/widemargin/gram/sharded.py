"""A kernel matrix whose rows stay in shards.

A product sends its shorter side, usually the few rows that changed, to every shard, and each
returns its share of the sums. A block is computed here, from rows fetched for it.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from widemargin.formulas import CHI2_DISTANCE, DOT, Formula, Term
from widemargin.gram.base import FLOAT32, FLOAT64, Gram, Grams, RemoteGram, Rounding
from widemargin.gram.build import build_gram, build_grams
from widemargin.gram.compiled import CompiledGram
from widemargin.rows.packing import Layout, choose_layout
from widemargin.rows.shards import Pieces, Shards, stack_rows
from widemargin.rows.survey import Survey
from widemargin.runtime.arrays import Floats, Indices, Matrix, Values, spans
from widemargin.runtime.team import Team

Build = Callable[..., Gram]

_VALUES_PER_MESSAGE = 2**20  # Dask holds several copies of a message on its way
# A round over so few rows (times the cost of a value) is done here sooner than a message returns.
_WORK_WORTH_SENDING = 1e6
# The rows of a level are fetched whole only if they are this few.
_MOST_FETCHED_VALUES, _MOST_FETCHED_SHARE, _ONE_TILE = 2**21, 0.3, 2048
_LAYOUT_ROWS = 2**18  # the layout depends on the number of fingerprints only up to here


def sharded_grams(
    formula: Formula, shards: Shards, summary: Survey | None, team: Team, centred: bool
) -> Grams:
    """As `build_grams`. Every shard packs its rows alike, so a value has the same bits in any."""
    if summary:
        summary = replace(summary, fingerprints=summary.fingerprints[:_LAYOUT_ROWS])
    build: Build = partial(build_gram, formula, survey=summary, centred=centred)
    exact = ShardedGram(partial(build, dtype=FLOAT64), FLOAT64, shards, team)
    if not all(shards.collect(_has_twin, shards.blocks, formula, summary, centred)):
        return Grams(exact, exact)
    if isinstance(formula, Term) and summary:
        layout = choose_layout(summary, centred or formula.measure not in (DOT, CHI2_DISTANCE))
        if layout.places is None:  # dense rows travel packed, at half the size
            shards = shards.transformed(partial(_in_float32, layout))
            build = partial(CompiledGram, formula, layout=Layout(None, layout.n_dense))
    return Grams(ShardedGram(partial(build, dtype=FLOAT32), FLOAT32, shards, team), exact)


def _in_float32(layout: Layout, X: Matrix) -> Values:
    return np.ascontiguousarray(layout.pack(X, FLOAT32, Team(1)).dense[:, : layout.n_dense])


def _has_twin(X: Matrix, formula: Formula, summary: Survey | None, centred: bool) -> bool:
    return build_grams(formula, X, summary, Team(1), centred, predicts=True).fast.dtype == FLOAT32


class _Packed:
    """A shard's provider, built on first use. If Dask moves it, it is built again."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._gram: Gram | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, (self._build,)

    def of(self, X: Matrix) -> Gram:
        self._gram = self._gram or self._build(X, team=Team(1))
        return self._gram


def _rounding(X: Matrix, packed: _Packed) -> Rounding:
    return packed.of(X).rounding()


def _all_rounding(shards: Shards, packed: Pieces) -> Rounding:
    parts = shards.collect(_rounding, shards.blocks, packed)
    return Rounding(*map(np.concatenate, zip(*parts, strict=True)))


def _own_columns(
    X: Matrix, packed: _Packed, rows: Matrix, weights: Floats, columns: Indices
) -> Floats:
    """The sums for this shard's `columns`, over rows that were sent."""
    crossed = packed.of(X).against(rows, Team(1)).transposed()
    return _product(crossed, np.arange(rows.shape[0]), weights, columns)


def _own_rows(
    X: Matrix, packed: _Packed, rows: Indices, weights: Floats, columns: Matrix
) -> Floats:
    """The sums over this shard's `rows`, for columns that were sent."""
    crossed = packed.of(X).against(columns, Team(1))
    return _product(crossed, rows, weights, np.arange(columns.shape[0]))


def _product(gram: Gram, rows: Indices, weights: Floats, columns: Indices) -> Floats:
    """Dask may deliver read-only arrays, for which Numba would compile anew."""
    sums = np.zeros((len(weights), len(columns)))
    if len(rows) and len(columns):
        writable = partial(np.require, requirements=["C", "W"])
        gram.accumulate(writable(rows), writable(weights), writable(columns), sums)
    return sums


class ShardedGram(RemoteGram):
    def __init__(self, build: Build, dtype: np.dtype[Any], shards: Shards, team: Team) -> None:
        self.dtype, self.team = dtype, team
        self._build, self._shards = partial(build, team=team), shards
        self._packed = shards.map(_Packed, build)
        first = np.zeros(1, np.intp)
        self._recent = first, shards[first]  # the rows held here, ascending
        sample = self._build(self._recent[1])
        self.cost, self.batch = sample.cost, sample.batch
        self._focused: tuple[Indices, tuple[list[Indices], Pieces]] | None = None
        self._rounding = cache(partial(_all_rounding, shards, self._packed))  # copies share it

    @property
    def is_worth_caching(self) -> bool:
        """Whole kernel rows would have to come here."""
        return False

    def cached(self, columns: Indices, budget: int) -> Gram:
        return self

    def rounding(self) -> Rounding:
        return self._rounding()

    def focus(self, columns: Indices) -> Gram:
        if self._focused and self._focused[0] is columns:
            return self
        other, count = copy.copy(self), len(columns)
        few = min(_MOST_FETCHED_VALUES / self.cost, _MOST_FETCHED_SHARE * self._shards.shape[0])
        if count <= max(few, _ONE_TILE):  # then no tile needs a message of its own
            rows = np.unique(columns)
            other._recent = rows, self._fetch(rows)
            if count <= max(_WORK_WORTH_SENDING / self.cost, _ONE_TILE):
                return _Fetched(self._build(other._recent[1]), rows, self)
        other._focused = columns, self._place(columns)
        return other

    def fill(self, rows: Indices, columns: Indices, out: Values) -> None:
        both = np.union1d(rows, columns)
        X = self._fetch(both)
        if not np.isin(both, self._recent[0], kind="table").all():
            self._recent = both, X
        own = both.searchsorted(rows)
        self._build(X).fill(own, own if rows is columns else both.searchsorted(columns), out)

    def accumulate(self, rows: Indices, weights: Floats, columns: Indices, sums: Floats) -> None:
        shards, focused, at_once = self._shards, self._focused, _VALUES_PER_MESSAGE / self.cost
        resident = shards.blocks, self._packed
        if len(columns) < min(len(rows), at_once):  # as when the proof checks a few entries
            places, numbers = shards.locate(rows)
            shares = Pieces(weights[:, own] for own in places)
            sums += sum(shards.collect(_own_rows, *resident, numbers, shares, self._fetch(columns)))
            return
        places, numbers = focused[1] if focused and focused[0] is columns else self._place(columns)
        for chunk in spans(len(rows), at_once):
            self.team.check()
            message = self._fetch(rows[chunk]), weights[:, chunk]
            parts = shards.exchange(_own_columns, *resident, *message, numbers)
            for own, part in zip(places, parts, strict=True):
                sums[:, own] += part

    def _place(self, columns: Indices) -> tuple[list[Indices], Pieces]:
        """As `Shards.locate`, with the numbers left beside their shards."""
        places, numbers = self._shards.locate(columns)
        return places, self._shards.map(np.asarray, numbers)

    def _fetch(self, rows: Indices) -> Matrix:
        """A round changes only rows of its tile, and half of those stay for the next."""
        known, X = self._recent
        sources = np.minimum(known.searchsorted(rows), len(known) - 1)
        if len(missing := np.flatnonzero(known[sources] != rows)):
            X = stack_rows([X, self._shards[rows[missing]]])
            sources[missing] = len(known) + np.arange(len(missing))
        return X[sources]


class _Fetched(Gram):
    """The ascending `rows` of a sharded matrix, held here in `source`."""

    def __init__(self, source: Gram, rows: Indices, whole: Gram) -> None:
        self.dtype, self.cost, self.batch = source.dtype, source.cost, source.batch
        self.team, self._source, self._rows, self._whole = source.team, source, rows, whole

    def rounding(self) -> Rounding:
        return self._whole.rounding()

    def fill(self, rows: Indices, columns: Indices, out: Values) -> None:
        own = self._rows.searchsorted(rows)
        self._source.fill(own, own if rows is columns else self._rows.searchsorted(columns), out)

    def accumulate(self, rows: Indices, weights: Floats, columns: Indices, sums: Floats) -> None:
        self._source.accumulate(
            self._rows.searchsorted(rows), weights, self._rows.searchsorted(columns), sums
        )
