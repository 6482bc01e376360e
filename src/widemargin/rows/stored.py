"""The operator for rows held in memory, dense or sparse."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import scipy.sparse as sp

from widemargin.rows import loops
from widemargin.rows.loops import Store
from widemargin.rows.operator import Rows
from widemargin.rows.survey import CHUNK_VALUES
from widemargin.runtime.arrays import Floats, Indices, Matrix, read_only, spans
from widemargin.runtime.simd import REGISTER_BYTES
from widemargin.runtime.team import Team

_SPARSE_ENTRY_COST = 5  # in dense values
_ROW_OVERHEAD = 16
_BLAS_SPEED_UP = 6  # of a multiply-add in a matrix product, over one that streams from memory
# Work is cut by its size alone: into pieces worth waking a thread for, and short enough for Ctrl-C.
_LEAST_PIECE, _LARGEST_PIECE, _USUAL_PIECES = 2**20, 2**29, 8
_BLOCK_VALUES, _LEAST_BLOCK_ROWS = 2**15, 512
_SAMPLE_ROWS, _LEAST_BATCH = 128, 8
_FAR = 8  # a column this many times its own range from zero is worth shifting


class StoredRows(Rows):
    """The rows `index` of a store. They may repeat."""

    def __init__(self, store: Store, index: Indices, n_columns: int, team: Team) -> None:
        self.store, self.index, self.team = store, index, team
        self.n_rows, self.n_columns = len(index), n_columns
        self._squared_norms: Floats | None = None
        if store.width:
            self.row_cost = n_columns + _ROW_OVERHEAD
            self.outer_cost = self.row_cost * (2 + n_columns / 2 / _BLAS_SPEED_UP)
        else:
            entries = len(store.values) / max(len(store.starts) - 1, 1)
            self.row_cost = _SPARSE_ENTRY_COST * entries + _ROW_OVERHEAD
            self.outer_cost = self.row_cost * (1 + entries / 2)

    @classmethod
    def of(cls, X: Matrix, team: Team) -> "StoredRows":
        """All rows of X, read where they lie."""
        if sp.issparse(X):
            store = _store(X.data, X.indptr, X.indices, 0)
        else:
            store = _store(X.reshape(-1), np.empty(0), np.empty(0), X.shape[1])
        return cls(store, np.arange(X.shape[0]), X.shape[1], team)

    def times(self, v: Floats) -> Floats:
        V = v if v.ndim > 1 else v[None]
        V = V if V.flags.carray else V.copy()  # the one form that the loop is compiled for
        out = np.empty((len(V), self.n_rows))
        self.team.map(
            lambda span: loops.multiply(self.store, self.index, span.start, span.stop, V, out),
            self._pieces(self.row_cost * len(V)),
        )
        return out if v.ndim > 1 else out[0]

    def transposed_times(self, u: Floats) -> Floats:
        U = np.ascontiguousarray(u if u.ndim > 1 else u[None])

        def combine(span: slice) -> Floats:
            out = np.zeros((len(U), self.n_columns + REGISTER_BYTES // 8))
            loops.combine(self.store, self.index, span.start, span.stop, U, out)
            return out

        sample = U[:, :: self.n_rows // _SAMPLE_ROWS + 1]
        live = np.count_nonzero(sample) / max(sample.shape[1], 1)
        total = self._sum(combine, self.row_cost * live + len(U), len(U) * self.n_columns)
        return total[slice(None) if u.ndim > 1 else 0, : self.n_columns]

    def normal_matrix(self, weights: Floats) -> Floats:
        order = self.n_columns + 1

        def add_up(span: slice) -> Floats:
            index, own = self.index[span], weights[span]
            if self.store.width and not index.size:
                return np.zeros((order, order))
            if self.store.width:
                size = max(_BLOCK_VALUES // order, _LEAST_BLOCK_ROWS)
                blocks = (
                    loops.gather_scaled(self.store, index[part], own[part])
                    for part in spans(len(index), size)
                )
                return reduce(np.ndarray.__iadd__, (block.T @ block for block in blocks))
            out = np.zeros((order, order))
            loops.add_outer_products(self.store, index, own, out)
            return out

        return self._sum(add_up, self.outer_cost, order**2)

    def normal_diagonal(self, weights: Floats) -> Floats:
        return self._squares(weights)[1]

    def squared_norms(self) -> Floats:
        if self._squared_norms is None:
            self._squared_norms = self._squares(np.zeros(self.n_rows))[0]
        return self._squared_norms

    def to_matrix(self) -> Matrix:
        """A copy of the rows."""
        values, starts, columns, width = self.store
        if width:
            return values.reshape(-1, width)[self.index]
        shape = len(starts) - 1, self.n_columns
        narrow = starts.astype(np.int32) if len(values) < 2**31 else starts  # or SciPy widens all
        return sp.csr_array((values, columns.view(np.int32), narrow), shape)[self.index]

    def gram_rows(self, places: Indices) -> Floats:
        block, is_dense = self.to_matrix(), self.store.width > 0
        matrix = np.empty((len(places), self.n_rows))
        transposed = block.T if is_dense else block.T.tocsr()

        def fill(span: slice) -> None:
            products = block[places[span]] @ transposed
            matrix[span] = products if is_dense else products.toarray()

        row_cost = self.row_cost * self.n_rows / _BLAS_SPEED_UP
        self.team.map(fill, self.subset(places)._pieces(row_cost, block.size // 8))
        return matrix

    def subset(self, places: Indices) -> "StoredRows":
        return StoredRows(self.store, self.index[places], self.n_columns, self.team)

    def _squares(self, weights: Floats) -> tuple[Floats, Floats]:
        by_row = np.empty(self.n_rows)

        def add_up(span: slice) -> Floats:
            by_column = np.zeros(self.n_columns)
            loops.add_squares(self.store, self.index[span], weights[span], by_row[span], by_column)
            return by_column

        return by_row, self._sum(add_up, 2 * self.row_cost, self.n_columns)

    def _pieces(self, row_cost: float, result_size: int = 0) -> list[slice]:
        work = row_cost * self.n_rows
        if work < _LEAST_PIECE:
            return [slice(0, self.n_rows)]
        size = min(max(work / _USUAL_PIECES, _LEAST_PIECE, 32 * result_size), _LARGEST_PIECE)
        count = max(1, round(work / size))
        return spans(self.n_rows, -(-self.n_rows // count))

    def _sum(self, part: Callable[[slice], Floats], row_cost: float, result_size: int) -> Floats:
        """The sum over pieces, in order, with only a few of their results in memory at a time."""
        pieces = self._pieces(row_cost, result_size)
        if len(pieces) == 1:
            self.team.check()
            return part(pieces[0])
        batches = spans(len(pieces), max(self.team.size, 2**22 / result_size))
        parts = (each for batch in batches for each in self.team.map(part, pieces[batch]))
        return reduce(np.ndarray.__iadd__, parts)


def products(X: Matrix, V: Floats, team: Team) -> Floats:
    """V Xᵀ. Rows that cannot be read where they lie are converted a batch at a time."""
    is_plain = X.dtype == np.float64 and not sp.issparse(X) and X.flags.aligned
    if sp.issparse(X) or (is_plain and X.flags.c_contiguous):
        return StoredRows.of(X, team).times(V)
    out, V = np.empty((len(V), len(X))), np.array(V, order="C")

    def fill(span: slice) -> None:
        if is_plain and X.flags.f_contiguous:  # as tables are
            loops.multiply_columns(read_only(X.T), span.start, span.stop, V, out)
        else:
            out[:, span] = StoredRows.of(X[span], team).times(V)

    team.map(fill, spans(len(X), max(CHUNK_VALUES / X.shape[1], _LEAST_BATCH)))
    return out


def _plain(array: Matrix, dtype: type) -> Matrix:
    """In the one form that the loops are compiled for."""
    array = np.ascontiguousarray(array, dtype)
    return read_only(array if array.flags.aligned else array.copy())


def _store(values: Floats, starts: Matrix, columns: Matrix, width: int) -> Store:
    columns = _plain(columns, np.int32).view(np.uint32)
    return Store(_plain(values, np.float64), _plain(starts, np.intp), columns, width)


def _sample(X: Matrix, rows: Indices) -> Matrix:
    return X[rows[:: len(rows) // _SAMPLE_ROWS + 1]].astype(np.float64, copy=False)


def _sampled_extremes(X: Matrix, rows: Indices) -> tuple[Floats, Floats]:
    sample = _sample(X, rows)
    low, high = sample.min(axis=0), sample.max(axis=0)
    return (low.toarray().ravel(), high.toarray().ravel()) if sp.issparse(X) else (low, high)


def column_ranges(X: Matrix, rows: Indices) -> Floats:
    """The ranges of the columns that vary, in a sample of these rows."""
    low, high = _sampled_extremes(X, rows)
    return (high - low)[high > low]


def far_origin(X: Matrix, rows: Indices) -> Floats:
    """A point to measure from: zero, but for columns that lie far from zero for their range."""
    low, high = _sampled_extremes(X, rows)
    with np.errstate(invalid="ignore", over="ignore"):  # the caller has yet to refuse such values
        return np.where(np.abs(low) / _FAR > high - low, low / 2 + high / 2, 0)


def arrange(X: Matrix, rows: Indices, team: Team, origin: Floats | None = None) -> StoredRows:
    """All rows of X less `origin`, in whichever form is quicker for the `rows` that matter."""
    if origin is not None and origin.any():
        ones = sp.csr_array(np.ones((X.shape[0], 1))) if sp.issparse(X) else None
        X = X - (origin if ones is None else ones @ sp.csr_array(origin[None]))
    if sp.issparse(X):
        is_full = X.nnz > X.shape[0] * X.shape[1] / 2
        return StoredRows.of(X.toarray() if is_full else X, team)
    sample = _sample(X, rows)
    if _SPARSE_ENTRY_COST * np.count_nonzero(sample) >= sample.size or X.size < CHUNK_VALUES:
        return StoredRows.of(X, team)
    chunks = spans(len(X), CHUNK_VALUES / 2 / X.shape[1])
    parts = team.map(lambda span: loops.compress(_plain(X[span], np.float64)), chunks)
    counts, columns, values = map(np.concatenate, zip(*parts, strict=True))
    store = _store(values, np.concatenate([[0], np.cumsum(counts)]), columns.view(np.int32), 0)
    return StoredRows(store, np.arange(len(X)), X.shape[1], team)
