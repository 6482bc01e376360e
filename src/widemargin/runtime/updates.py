"""Matrices updated in place by BLAS and LAPACK, while other threads run.

NumPy's routines cannot work in place, and SciPy's wrappers hold the GIL. So these call SciPy's
Cython interface. The matrices share one floating type, and each has contiguous rows.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import lapack

from widemargin.runtime.arrays import Floats, Values

_BRIEF_FACTOR = 128  # rows; the wrapper is the quicker call, and is soon done


def subtract_product(out: Values, left: Values, right: Values) -> None:
    """out -= left @ right."""
    (n_rows, n_columns), depth = out.shape, len(right)
    assert (left.shape, right.shape) == ((n_rows, depth), (depth, n_columns))
    _call("blas", "gemm", b"N", b"N", n_columns, n_rows, depth, -1.0, right, left, 1.0, out)


def add_square(out: Values, rows: Values) -> None:
    """out += rows @ rows.T, in the lower triangle alone."""
    assert out.shape == (len(rows), len(rows))
    _call("blas", "syrk", b"U", b"T", *rows.shape, 1.0, rows, 1.0, out)


def factorise(matrix: Floats) -> bool:
    """Replace the lower triangle by its Cholesky factor. Return whether it has one."""
    assert matrix.flags.c_contiguous
    if len(matrix) < _BRIEF_FACTOR:
        return not lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)[1]
    _call("lapack", "potrf", b"U", len(matrix), matrix, failed := ctypes.c_int())
    return not failed.value


def _call(library: str, name: str, *arguments: Any) -> None:
    """Fortran takes pointers, sees each matrix transposed, and wants its stride after it."""
    (dtype,) = {each.dtype.char for each in arguments if isinstance(each, np.ndarray)}
    prefix, real = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}[dtype]
    scalars: dict[type, Any] = {bytes: ctypes.c_char, int: ctypes.c_int, float: real}
    pointers: list[Any] = []
    for each in arguments:
        if not isinstance(each, np.ndarray):
            kind = scalars.get(type(each))
            pointers.append(ctypes.byref(kind(each) if kind else each))
        elif not each.size:
            return
        else:
            assert each[0].flags.c_contiguous
            stride = max(each.strides[0] // each.itemsize, each.shape[1])
            pointers += each.ctypes.data, ctypes.byref(ctypes.c_int(stride))
    _routine(library, prefix + name, len(pointers))(*pointers)


@cache
def _routine(library: str, name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
