"""Matrix products that are added in place, by BLAS.

NumPy's cannot add to their result, and SciPy's wrappers hold the GIL. So these call SciPy's Cython
interface. The matrices share one floating type, and each has contiguous rows.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from numba.extending import get_cython_function_address

from widemargin.runtime.arrays import Values


def subtract_product(out: Values, left: Values, right: Values) -> None:
    """out -= left @ right."""
    (n_rows, n_columns), depth = out.shape, len(right)
    assert (left.shape, right.shape) == ((n_rows, depth), (depth, n_columns))
    _call("gemm", b"N", b"N", n_columns, n_rows, depth, -1.0, right, left, 1.0, out)


def add_square(out: Values, rows: Values) -> None:
    """out += rows @ rows.T, in the lower triangle alone."""
    assert out.shape == (len(rows), len(rows))
    _call("syrk", b"U", b"T", *rows.shape, 1.0, rows, 1.0, out)


def _call(name: str, *arguments: Any) -> None:
    """BLAS takes pointers, sees each matrix transposed, and wants its stride after it."""
    out = arguments[-1]
    prefix, real = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}[out.dtype.char]
    scalars: dict[type, Any] = {bytes: ctypes.c_char, int: ctypes.c_int, float: real}
    pointers: list[Any] = []
    for each in arguments:
        if kind := scalars.get(type(each)):
            pointers.append(ctypes.byref(kind(each)))
        elif not each.size:
            return
        else:
            assert each.dtype == out.dtype
            assert each[0].flags.c_contiguous
            stride = max(each.strides[0] // each.itemsize, each.shape[1])
            pointers += each.ctypes.data, ctypes.byref(ctypes.c_int(stride))
    _routine(prefix + name, len(pointers))(*pointers)


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
