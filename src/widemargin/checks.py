"""Checks on what users pass in. Each failure is a ValueError that names its cause."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from widemargin.gram.devices import on_host
from widemargin.runtime.arrays import Floats, Matrix

# How scikit-learn's validation is asked for rows.
ROW_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64, "order": "C"}
LARGEST_SIZE = 1e75  # the solvers square products of these
_SMALL_INPUT, _LARGE_INPUT = 2**18, 2**23  # values
_REAL_TYPES = [np.dtype(order + code) for code in "dfe?bBhHiIqQ" for order in "=<>"]


class Rule(NamedTuple):
    holds: Callable[[Any], Any]
    wording: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.holds(value) or other.holds(value),
            f"{self.wording} or {other.wording}",
        )


def number(holds: Callable[[Any], bool], wording: str, kind: type = Real) -> Rule:
    def check(value: Any) -> bool:
        plain = value.item() if isinstance(value, np.floating) else value  # float32 would overflow
        return isinstance(value, kind) and holds(plain)

    return Rule(check, wording)


def one_of(*options: str) -> Rule:
    wording = ", ".join(map(repr, options))
    return Rule(
        lambda value: isinstance(value, str) and value in options,
        wording if len(options) == 1 else f"one of {wording}",
    )


NONE = Rule(lambda value: value is None, "None")
BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "a boolean")
FINITE = number(math.isfinite, "a finite number")
POSITIVE = number(lambda value: 0 < value < math.inf, "a positive, finite number")
# The solvers multiply up to four such numbers.
MODERATE = number(lambda value: 1e-60 <= value <= 1e60, "a positive number, from 1e-60 to 1e60")
COST = MODERATE | number(lambda value: value == math.inf, "infinity, to allow no slack")
NON_NEGATIVE = number(lambda value: 0 <= value < math.inf, "a non-negative, finite number")
COUNT = number(lambda value: value >= 0, "a non-negative integer", Integral)
DEGREE = number(lambda value: 0 <= value <= 1000, "an integer from 0 to 1,000", Integral)
GAMMA = NON_NEGATIVE | one_of("scale", "auto")


def check_value(owner: str, name: str, value: Any, rule: Rule) -> None:
    if not rule.holds(value):
        raise ValueError(
            f"The {name!r} parameter of {owner} must be {rule.wording}. Got {value!r} instead."
        )


def check_parameters(owner: object, rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        check_value(type(owner).__name__, name, getattr(owner, name), rule)


def lean_row_format(X: Any) -> dict[str, Any]:
    """`ROW_FORMAT`, except that large dense input keeps its type and order, and is not copied."""
    if sp.issparse(X) or math.prod(getattr(X, "shape", ())) <= _LARGE_INPUT:
        return ROW_FORMAT
    return {"dtype": _REAL_TYPES}


def is_plain(array: Any, ndim: int) -> bool:
    """Whether scikit-learn's checks, which take longer than a small fit, would hand it back."""
    return (
        type(array) is np.ndarray
        and array.dtype == np.float64
        and array.ndim == ndim
        and array.flags.c_contiguous
        and 0 < array.size <= _SMALL_INPUT
        and bool(np.isfinite(array).all())
    )


def validated(model: Any, X: Any, reset: bool, **form: Any) -> Any:
    """As `validate_data`, for a form that plain float64 rows, dense or CSR, already have."""
    if hasattr(X, "iloc") and X.size <= _SMALL_INPUT:
        if is_plain(rows := np.ascontiguousarray(X.to_numpy()), 2):
            validate_data(model, X, reset=reset, skip_check_array=True)
            return rows
    elif not hasattr(model, "feature_names_in_"):
        is_csr = sp.issparse(X) and X.format == "csr" and X.ndim == 2
        if is_plain(X.data, 1) if is_csr else is_plain(X, 2):
            if reset:
                model.n_features_in_ = X.shape[1]
            if getattr(model, "n_features_in_", None) == X.shape[1]:
                return X
    return validate_data(model, X, reset=reset, **form)


def as_column(y: Any) -> Any:
    is_column = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf"
    return y if is_column else column_or_1d(on_host(y), warn=True)


def well_formed(X: Matrix) -> Matrix:
    """Validated rows whose indices, if any, are in range, since the compiled loops trust them."""
    if not sp.issparse(X):
        return X
    X = sp.csr_array(X)  # this checks the arrays' lengths
    largest = X.indices.view(f"u{X.indices.itemsize}").max(initial=0)  # a negative one is huge
    if largest >= X.shape[1] or (X.indptr[1:] < X.indptr[:-1]).any():
        raise ValueError(
            f"X is a damaged sparse matrix: its indices must be >= 0 and < {X.shape[1]}, and its "
            "indptr must be non-decreasing."
        )
    return X


def for_dense_weights(model: Any, X: Any) -> Matrix:
    """New rows for a product with a dense w, in which any value that is not finite will show."""
    form = lean_row_format(X) | {"order": None}
    return well_formed(validated(model, X, False, ensure_all_finite=False, **form))


def canonical(X: Matrix) -> Matrix:
    """Validated rows, with a sparse matrix sorted and free of repeats. X itself is kept."""
    if not sp.issparse(X):
        return X
    X = well_formed(X)
    if not X.has_canonical_format or not X.data.all():
        X = X.copy()
        X.sum_duplicates()
        X.eliminate_zeros()
    return X


def check_rows(X: Any, name: str = "X") -> Matrix:
    return canonical(check_array(X, input_name=name, **ROW_FORMAT))


def check_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    sample_weight = on_host(sample_weight)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but it contains {weights.min():g}.")
    if not weights.any():
        raise ValueError(
            "sample_weight is zero for every row: at least one weight must be non-zero."
        )
    if not MODERATE.holds(weights.max()):
        raise ValueError(
            f"The largest sample_weight must be {MODERATE.wording}, not {weights.max():g}."
        )
    return weights


def check_target_length(y: Any, n_rows: int) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if shape[:1] != (n_rows,):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n_rows} rows, "
            f"but y has shape {shape}."
        )


def check_targets(y: Any, weights: Floats) -> Floats:
    """Real targets, in one column or several."""
    check_target_length(y, len(weights))
    if type(y) is np.ndarray and y.dtype.kind in "biu":
        y = y.astype(np.float64)
    if not is_plain(y, 1):
        y = check_array(on_host(y), ensure_2d=False, dtype=np.float64, input_name="y")
    if not np.abs(y[weights > 0]).max() < LARGEST_SIZE:
        raise ValueError("y holds values too large to be finite in the solver. Scale it.")
    return y
