"""The least time in which a kernel fit's values could be computed, by BLAS and NumPy's exp."""

import os
import timeit

import numpy as np
import scipy.sparse as sp

from benchmarks.data import load


def floor_seconds(case, folder, kernel_values):
    """None for sparse data, whose cost no GEMM rate describes."""
    X = load(case, folder).X
    if sp.issparse(X):
        return None
    square = np.ones((2048, 2048), np.float32)
    per_product = min(timeit.repeat(lambda: square @ square, number=1, repeat=5)) / 2048**3
    values, out = -np.ones((2, 2**14), np.float32)
    per_exp = min(timeit.repeat(lambda: np.exp(values, out=out), number=20, repeat=20)) / 20 / 2**14
    return kernel_values * (X.shape[1] * per_product + per_exp / os.cpu_count())
