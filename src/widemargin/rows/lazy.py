"""Dask collections, and the client that computes them. Importing this module imports Dask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dask
import pandas as pd
from distributed import Client, get_worker, worker_client


def whole_rows(X: Any) -> Any:
    """X, with all of a row in one partition."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array or a DataFrame, but X has {X.ndim} dimension(s).")
    return X.rechunk({1: -1}) if hasattr(X, "rechunk") and X.numblocks[1] > 1 else X


def current_client() -> Client | None:
    try:
        return Client.current()
    except ValueError:
        return None


@contextmanager
def free_to_wait() -> Iterator[None]:
    """Inside a Dask task, give up the worker's thread, which the tasks waited for may need."""
    try:
        get_worker()
    except ValueError:
        pass
    else:
        with worker_client() as client, client.as_current():
            yield
        return
    yield


def map_rows(function: Callable[[Any], Any], X: Any, example: Any) -> Any:
    """`function` of each partition, lazily. `example` is its result for some rows.

    A DataFrame gives a Series or DataFrame with its index, and an array gives an array.
    """
    empty = example[:0]
    # As a task of its own, the model is sent to each worker once.
    shared = dask.delayed(_Predictor(function, empty), traverse=False, pure=False)
    if hasattr(X, "map_partitions"):
        meta = _indexed(empty, X._meta.index)
        return X.map_partitions(_apply, shared, meta=meta, enforce_metadata=False)
    chunks = X.chunks[0], *((length,) for length in empty.shape[1:])
    dropped = [1] if empty.ndim == 1 else []
    return X.map_blocks(_apply, shared, chunks=chunks, drop_axis=dropped, meta=empty)


class _Predictor:
    def __init__(self, function: Callable[[Any], Any], empty: Any) -> None:
        self.function, self.empty = function, empty


def _apply(X: Any, predictor: _Predictor) -> Any:
    values = predictor.function(X) if X.shape[0] else predictor.empty
    return _indexed(values, X.index) if isinstance(X, pd.DataFrame) else values


def _indexed(values: Any, index: pd.Index) -> pd.Series | pd.DataFrame:
    return pd.Series(values, index) if values.ndim == 1 else pd.DataFrame(values, index)
