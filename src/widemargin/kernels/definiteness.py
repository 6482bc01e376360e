"""Whether a kernel matrix is one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from widemargin.runtime.arrays import Values, count_rows, to_dense

MOST_ROWS = 10_000  # the time is cubic


@dataclass(frozen=True)
class Definiteness:
    """The verdict of `check_psd`. It is true when the matrix is positive semi-definite."""

    is_symmetric: bool
    is_psd: bool
    min_eigenvalue: float  # of the matrix's symmetric part

    def __bool__(self) -> bool:
        return self.is_psd


def check_psd(kernel: Callable[[Any, Any], Any], X: Any) -> Definiteness:
    """Whether `kernel(X, X)` is symmetric and positive semi-definite, but for rounding."""
    if (n_rows := count_rows(X)) > MOST_ROWS:
        raise ValueError(
            f"check_psd takes up to {MOST_ROWS:,} rows, not {n_rows:,}. Pass a sample."
        )
    if not callable(kernel):
        raise ValueError(
            f"check_psd needs a kernel such as Gaussian() or a function, not {kernel!r}."
        )
    K = to_dense(kernel(X, X))
    K = check_array(K, dtype=[np.float64, np.float32], input_name="kernel(X, X)")
    if K.shape != (n_rows, n_rows):
        raise ValueError(f"kernel(X, X) has shape {K.shape}, but X has {n_rows} rows.")
    return definiteness(K, float(np.finfo(K.dtype).eps))


def definiteness(K: Values, eps: float) -> Definiteness:
    """The verdict on a matrix whose entries were computed with the precision `eps`."""
    slack = 100 * eps * float(np.abs(K).max())
    is_symmetric = bool(np.abs(K - K.T).max() <= slack)
    least = float(np.linalg.eigvalsh(np.add(K, K.T, dtype=np.float64) / 2)[0])
    return Definiteness(is_symmetric, is_symmetric and least >= -slack * len(K) ** 0.5, least)
