"""Rows in the form that the kernel loops read.

Every measure is a sum over columns, so the columns can be split freely: well-filled ones are kept
dense and the rest in CSR form. Dense and sparse input then share one format and one loop.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from widemargin.rows.survey import CHUNK_VALUES, Survey
from widemargin.runtime.arrays import Floats, Indices, Matrix, Values, read_only, spans
from widemargin.runtime.simd import REGISTER_BYTES
from widemargin.runtime.team import Team

# Costs of a kernel value, in dense columns.
SPARSE_ENTRY_COST = 2.5
_SPARSE_PART_COST = 8
_LEAST_LARGE_COLUMNS, _MOST_LARGE_VALUES = 32, 2**23


class PackedRows(NamedTuple):
    dense: Values  # (n_rows, at least one register's width)
    n_dense: int
    indptr: Indices
    indices: NDArray[np.int32]
    data: Values
    n_sparse: int


@dataclass(frozen=True)
class Layout:
    """Where each column goes. Rows to be compared must be packed by the same layout."""

    centre: Floats | None  # subtracted from the dense columns
    n_dense: int
    n_sparse: int = 0
    # Per column: its place among the sparse columns, or ~(its place among the dense ones).
    places: NDArray[np.int32] | None = None

    @property
    def origin(self) -> Floats:
        """The centre, over all columns."""
        assert self.centre is not None
        if self.places is None:
            return self.centre
        origin = np.zeros(len(self.places))
        origin[self.places < 0] = self.centre
        return origin

    def pack(self, X: Matrix, dtype: np.dtype[Any], team: Team) -> PackedRows:
        n_rows = X.shape[0]
        width = max(self.n_dense, REGISTER_BYTES // dtype.itemsize)
        all_dense = self.places is None and not sp.issparse(X)
        if all_dense and self.centre is None and _is_packed(X, dtype, width):
            return self._assemble(X, [])
        dense = np.zeros((n_rows, width), dtype)

        def pack_span(span: slice) -> tuple[Indices, NDArray[np.int32], Values]:
            with np.errstate(over="ignore"):  # too large for float32: infinitely far away
                if all_dense:
                    centre = 0.0 if self.centre is None else self.centre
                    out = dense[span, : self.n_dense]
                    np.subtract(X[span], centre, out=out, dtype=np.float64, casting="same_kind")
                    return _NO_ENTRIES
                return self._split(X if span == slice(0, n_rows) else X[span], dense[span])

        values_per_row = X.nnz / max(n_rows, 1) + width if sp.issparse(X) else X.shape[1]
        parts = team.map(pack_span, spans(n_rows, CHUNK_VALUES / values_per_row))
        return self._assemble(dense, parts if self.n_sparse else [])

    def _split(self, X: Matrix, dense: Values) -> tuple[Indices, NDArray[np.int32], Values]:
        """Fill `dense`, and return the rest: entries per row, their columns and their values."""
        if sp.issparse(X):
            rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
            columns, values = X.indices, X.data
        else:
            rows, columns = np.divmod(np.flatnonzero(X != 0), X.shape[1])
            values = X[rows, columns]
        places = ~columns if self.places is None else self.places[columns]
        in_dense = np.flatnonzero(places < 0)
        dense_places, dense_values = ~places[in_dense], values[in_dense]
        if self.centre is not None:
            dense[:, : self.n_dense] = -self.centre
            dense_values = dense_values - self.centre[dense_places]
        dense[rows[in_dense], dense_places] = dense_values
        rest = np.flatnonzero(places >= 0)
        counts = np.bincount(rows[rest], minlength=len(dense))
        return counts, places[rest], values[rest].astype(dense.dtype)

    def _assemble(self, dense: Values, parts: list[Any]) -> PackedRows:
        if parts:
            counts, indices, data = map(np.concatenate, zip(*parts, strict=True))
            indptr = np.concatenate([[0], np.cumsum(counts)])
        else:
            indptr, indices, data = *_NO_ENTRIES[:2], np.empty(0, dense.dtype)
        return PackedRows(read_only(dense), self.n_dense, indptr, indices, data, self.n_sparse)


_NO_ENTRIES = (np.empty(0, np.intp), np.empty(0, np.int32), np.empty(0))


def _is_packed(X: Matrix, dtype: np.dtype[Any], width: int) -> bool:
    return X.dtype == dtype and X.shape[1] == width and X.flags.c_contiguous and X.flags.aligned


def choose_layout(survey: Survey, centred: bool, largest_sparse: float = np.inf) -> Layout:
    """The cheapest layout for rows like the surveyed ones.

    Distances over sparse columns lose digits, so columns with entries above `largest_sparse`, such
    as times, are kept dense however empty they are, as far as memory allows.
    """
    is_dense = survey.fill * SPARSE_ENTRY_COST > 1
    if survey.peaks is not None:
        large = np.flatnonzero(survey.peaks > largest_sparse)
        room = max(_LEAST_LARGE_COLUMNS, _MOST_LARGE_VALUES // len(survey.fingerprints))
        is_dense[large[np.argsort(-survey.peaks[large])[:room]]] = True
    n_dense = int(is_dense.sum())
    cost = n_dense + SPARSE_ENTRY_COST * survey.fill[~is_dense].sum() + _SPARSE_PART_COST
    if cost > 0.6 * len(is_dense):  # a small gain would be lost again in packing
        return Layout(survey.mean if centred else None, len(is_dense))
    is_sparse = ~is_dense & (survey.fill > 0)
    n_sparse = int(is_sparse.sum())
    # Columns that training never uses share one last place, which only new rows can touch.
    places = np.full(len(is_dense), n_sparse, dtype=np.int32)
    places[is_sparse] = np.arange(n_sparse)
    places[is_dense] = ~np.arange(n_dense)
    return Layout(survey.mean[is_dense] if centred else None, n_dense, n_sparse + 1, places)
