"""Array types, and the memory layout that the vector loops rely on."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from widemargin.runtime.jit import brief_jit
from widemargin.runtime.simd import STRIP_BYTES

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Values: TypeAlias = NDArray[Any]  # float32 or float64
Matrix: TypeAlias = Any  # a two-dimensional NumPy array, or a SciPy CSR matrix

CACHE_LINE = 64


@brief_jit
def aligned(size: int, dtype: Any) -> Values:
    """An uninitialised flat array that starts on a cache line, which doubles the rate of loads."""
    spare = np.empty(size + CACHE_LINE, dtype)
    skip = -np.intp(spare.ctypes.data) % CACHE_LINE // spare.itemsize
    return spare[skip : skip + size]


def padded_length(length: int, dtype: np.dtype[Any]) -> int:
    """`length`, rounded up to whole strips."""
    return length + -length % (STRIP_BYTES // dtype.itemsize)


def padded(n_rows: int, n_columns: int, dtype: np.dtype[Any]) -> Values:
    """An uninitialised, aligned matrix with its rows padded to whole strips."""
    stride = padded_length(n_columns, dtype)
    return aligned(n_rows * stride, dtype).reshape(n_rows, stride)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Numba compiles anew for each mix of writable and read-only arguments."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def spans(length: int, step: float) -> list[slice]:
    """Consecutive slices of `step` items, at least one each, that cover `length` items."""
    size = max(1, int(step))
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def inner(a: Floats, b: Floats) -> float:
    """a · b without BLAS, whose sums depend on its number of threads."""
    return float(np.add.reduce(a * b))


def sums_by(keys: NDArray[Any], values: Floats, length: int = 0) -> Floats:
    """The sum of the values for each key, from 0 up."""
    return np.bincount(keys, values, length).astype(np.float64, copy=False)


def to_dense(X: Any) -> Any:
    return X.toarray() if sp.issparse(X) else X


def even_sample(indices: Indices, most: int) -> Indices:
    """Up to `most` of the indices, at even steps."""
    return np.ascontiguousarray(indices[:: -(-len(indices) // most)])


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Indices | slice) -> Any:
    """Some rows of an array, sparse matrix, table or list, as the same kind of thing."""
    if isinstance(X, list) and not isinstance(rows, slice):
        return [X[row] for row in rows]
    return getattr(X, "iloc", X)[rows]
