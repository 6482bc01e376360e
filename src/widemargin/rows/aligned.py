"""Keeping the rows of X beside their targets. Importing this module imports Dask.

A sort, merge or shuffle may order its rows anew each time it is computed, and Dask computes again
whatever a worker takes with it. So all collections must come from one run of one graph.
"""

import uuid
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import scipy.sparse as sp
from distributed import Client, SchedulerPlugin, futures_of

from widemargin.rows.lazy import current_client, whole_rows
from widemargin.rows.shards import is_dask

_ATTEMPTS = 3


def evaluate_together(X: Any, others: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """X, left on its cluster if it has one, and the other collections, brought here.

    A partition of the returned X raises an error if it is ever rebuilt with other contents.
    """
    if not is_dask(X) or (client := current_client()) is None:
        X, *values = dask.compute(X, *others.values(), traverse=False)
        return X, dict(zip(others, values, strict=True))
    given = whole_rows(X), *others.values()
    for _ in range(_ATTEMPTS):
        departures = _count_departures(client)
        X, values = _evaluate(*given)
        if not others or _count_departures(client) == departures:
            return X, dict(zip(others, values, strict=True))
        if len({frozenset(future.key for future in futures_of(each)) for each in given}) > 1:
            break  # they were persisted apart, so another run would reuse whatever was rebuilt
    raise RuntimeError(
        "A worker left while X and y were being computed, so their rows may no longer match. "
        "Try again, and if you persisted them separately, first persist the table that has both."
    )


def _evaluate(*collections: Any) -> tuple[Any, tuple[Any, ...]]:
    """Under new keys, or Dask would reuse what is left of an earlier run for only some of them."""
    rename = partial(_renamed, uuid.uuid4().hex)
    X, *held = dask.persist(*(_on_partitions(rename, each) for each in collections))
    digests = dask.compute(*map(dask.delayed(_digest), np.ravel(X.to_delayed())))
    return _on_partitions(partial(_unchanged, digests), X), dask.compute(*held)


def _on_partitions(function: Callable[..., Any], collection: Any) -> Any:
    for name in ("map_partitions", "map_blocks"):
        if hasattr(type(collection), name):
            return getattr(collection, name)(function, meta=collection._meta)
    return collection


def _renamed(_: str, rows: Any) -> Any:
    return rows


def _unchanged(
    digests: tuple[int, ...], rows: Any, block_id: Any = None, partition_info: Any = None
) -> Any:
    """Dask gives an array's chunk its `block_id`, and a table's its `partition_info`."""
    if _digest(rows) != digests[block_id[0] if block_id else partition_info["number"]]:
        raise RuntimeError(
            "A partition of X was lost, and Dask rebuilt it with other rows or in another order, "
            "so it no longer matches y. Try again, or save the table first and read it back."
        )
    return rows


def _digest(rows: Any) -> int:
    """Of the values and their order, however they are laid out in memory."""
    if isinstance(rows, pd.DataFrame):
        rows = pd.util.hash_pandas_object(rows, index=False)
    elif sp.issparse(rows):
        entries = sp.coo_array(rows)
        rows = np.c_[entries.row, entries.col, entries.data]
    rows = np.ravel(rows)
    return zlib.crc32(pd.util.hash_array(rows) if rows.dtype == object else rows.view(np.uint8))


class _Departures(SchedulerPlugin):
    """It stays on the scheduler, where it also sees a worker that comes and goes again."""

    name, idempotent, count = "widemargin-departures", True, 0

    def remove_worker(self, **_: Any) -> None:
        self.count += 1


def _count_departures(client: Client) -> int:
    client.register_plugin(_Departures())
    return int(client.run_on_scheduler(_read_departures))


def _read_departures(dask_scheduler: Any) -> int:
    return int(dask_scheduler.plugins[_Departures.name].count)
