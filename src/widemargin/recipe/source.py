"""Lining a data file up with the one that a model was trained on."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from widemargin.recipe.cells import as_numbers, with_columns
from widemargin.recipe.columns import require_columns
from widemargin.recipe.dates import as_dates
from widemargin.tables import Data, SparseRows, Table

LABEL = "label"  # the name of the target in LIBSVM text
_FEW_COLUMNS = 100


def is_dense(X: Any) -> bool:
    """LIBSVM text is also how plain tables of measurements are shared, and those need scaling."""
    n_rows, n_columns = X.shape
    return bool(X.nnz >= (0.1 if n_columns <= _FEW_COLUMNS else 1 / 3) * n_rows * n_columns > 0)


def refuse_precomputed(data: Data) -> None:
    if isinstance(data, SparseRows) and data.precomputed:
        raise ValueError(
            "The data is a precomputed kernel (its lines begin 0:1, 0:2, ...), not features. "
            "Use `widemargin svm-train -t 4` for it."
        )


def refuse_named_target(data: Data, target: str | None) -> None:
    if isinstance(data, SparseRows) and target not in (None, LABEL):
        raise ValueError("--target does not apply to LIBSVM text, whose labels begin its lines.")


def numbered_table(X: Any, zero_based: bool, names: list[str] | None = None) -> pd.DataFrame:
    """Columns named by their indices in the file. Those that it never mentions are zero."""
    first = 0 if zero_based else 1
    places = np.arange(X.shape[1]) if names is None else np.array(names, dtype=int) - first
    X = sp.csr_array(X, copy=True)
    X.resize(X.shape[0], places.max() + 1)
    return pd.DataFrame(X[:, places].toarray(), columns=(places + first).astype(str), copy=False)


def line_up(data: Any, source: dict[str, Any], names: list[str] | None) -> Any:
    """The features of `data`, a file's or Python's, as the preprocessor takes them.

    `names` are the features in training, or None if those were a sparse matrix.
    """
    refuse_precomputed(data)
    rows = (
        data.frame if isinstance(data, Table) else data.X if isinstance(data, SparseRows) else data
    )
    if not isinstance(rows, pd.DataFrame):
        if source["format"] == "table":
            raise ValueError("The model matches a table's columns by name, and this data has none.")
        return rows if names is None else numbered_table(rows, source["zero_based"], names)
    if names is None or (isinstance(data, Table) and source["format"] == "libsvm"):
        raise ValueError("The model was trained on LIBSVM text, but this data is a table.")
    require_columns(names, rows.columns)
    place = data.place if isinstance(data, Table) else None
    habits = source.get("dates", {})
    dates = {name: as_dates(rows[name], own, place) for name, own in habits.items()}
    return with_columns(rows[names], dates)


def line_up_bare(data: Any, estimator: Any, target: str | None) -> Any:
    """For an estimator saved from Python: by name if it was fitted with names, else by position."""
    names, width = getattr(estimator, "feature_names_in_", None), estimator.n_features_in_
    if isinstance(data, SparseRows):
        if data.X.shape[1] > width and data.X[:, width:].count_nonzero():
            raise ValueError(f"The data has {data.X.shape[1]} features, and the model {width}.")
        table = numbered_table(data.X, True, list(map(str, range(width)))) if width < 1000 else None
        rows = sp.csr_array(data.X, copy=True) if table is None else table.to_numpy()
        if table is None:
            rows.resize(len(data), width)
        return rows if names is None else pd.DataFrame(rows, columns=names)
    if not isinstance(data, Table):
        return data
    columns = [name for name in data.frame.columns if name != target] if names is None else names
    require_columns(columns, data.frame.columns)
    if len(columns) != width:
        raise ValueError(
            f"The model takes {width} unnamed columns in order, but the data has {len(columns)}."
        )
    rows = np.column_stack([as_numbers(data.frame[name], data.place) for name in columns])
    return rows if names is None else pd.DataFrame(rows, columns=names)
