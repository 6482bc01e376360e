"""Shards on the workers of a Dask cluster. Importing this module imports Dask.

Everything on a worker is the result of a pure task, so Dask itself rebuilds what a dead one held.
"""

import asyncio
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
import numpy as np
import scipy.sparse as sp
from dask.utils import funcname
from distributed import Client, Future

from widemargin.rows.lazy import whole_rows
from widemargin.rows.shards import Pieces, Shards, arguments_of, stack_rows
from widemargin.runtime.arrays import Indices, Matrix, spans, take_rows
from widemargin.runtime.blas import single_threaded_blas

_MOST_SHARD_ROWS, _MOST_SHARD_VALUES = 2**19, 2**26
_MESSAGE_VALUES = 2**19
# Dask would advise scattering a large argument, but it cannot rebuild what was scattered.
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
_CONFIG_LOCK = threading.Lock()


class _Call:
    """A function with its plain arguments, which Dask would otherwise search for keys."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._function = function
        self._plain = [None if isinstance(each, Future) else each for each in arguments]
        self._gaps = [at for at, each in enumerate(arguments) if isinstance(each, Future)]
        self.keys = [arguments[at].key for at in self._gaps]
        self.__name__ = f"widemargin-{funcname(function).strip('_')}"

    def __call__(self, *resident: Any) -> Any:
        arguments = self._plain.copy()
        for at, value in zip(self._gaps, resident, strict=True):
            arguments[at] = value
        with single_threaded_blas():
            return self._function(*arguments)


class ClusterShards(Shards):
    """The rows of a Dask array or DataFrame, cut evenly for the workers' threads.

    `check` validates one partition, which may be empty, and returns it as a matrix.
    """

    def __init__(self, X: Any, client: Client, check: Callable[[Any], Matrix]) -> None:
        self._client = client
        partitions = client.compute(list(np.ravel(whole_rows(X).to_delayed())))
        partitions = [self._submit(check, [each]) for each in partitions]
        sizes = client.gather([self._submit(_size, [each]) for each in partitions])
        counts, widths, entries = np.transpose(sizes).tolist()
        if not (n_rows := sum(counts)):
            raise ValueError("X has 0 samples, but at least 1 is required.")
        if len(distinct := {w for w, count in zip(widths, counts, strict=True) if count}) > 1:
            raise ValueError(f"The partitions of X differ in width: {sorted(distinct)}.")
        self.shape = n_rows, distinct.pop()
        self._rows_per_message = _MESSAGE_VALUES * n_rows / max(sum(entries), n_rows)

        while not (workers := client.nthreads()):  # all have just died, and others may come
            client.wait_for_workers(1)
        threads = [worker for worker, count in workers.items() for _ in range(count)]
        least = max(n_rows / _MOST_SHARD_ROWS, sum(entries) / _MOST_SHARD_VALUES)
        count = min(len(threads) * math.ceil(least / len(threads)), n_rows)
        self.edges = [n_rows * shard // count for shard in range(count + 1)]
        self._homes = [threads[shard % len(threads)] for shard in range(count)]
        starts = np.cumsum([0, *counts]).tolist()
        self.blocks = Pieces(self._assemble(shard, partitions, starts) for shard in range(count))

    def map(self, function: Callable[..., Any], *arguments: Any) -> Pieces:
        return Pieces(
            self._submit(function, arguments_of(shard, arguments), home)
            for shard, home in enumerate(self._homes)
        )

    def collect(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(self._client.gather(list(self.map(function, *arguments))))

    def exchange(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The scheduler batches its messages about tasks, which takes five times as long as a
        broadcast. Any shard that a broadcast misses, for whatever reason, gets a task after all.
        """
        own = [arguments_of(shard, arguments) for shard in range(len(self._homes))]
        for each in itertools.chain(*own):
            if isinstance(each, Future) and not each.done():
                each.exception()  # waits, and fetches nothing
        calls = [_Call(function, each) for each in own]
        replies = self._client.run(_answer, calls, self._homes, on_error="ignore")
        results = {shard: each for reply in replies.values() for shard, each in reply.items()}
        if missed := [shard for shard in range(len(calls)) if shard not in results]:
            self._rehome()
            tasks = [self._submit(function, own[shard], self._homes[shard]) for shard in missed]
            results.update(zip(missed, self._client.gather(tasks), strict=True))
        return [results[shard] for shard in range(len(calls))]

    def share(self, value: Any) -> Any:
        return self._submit(_first, [value])

    def __getitem__(self, rows: Indices) -> Matrix:
        """Many rows, such as the support vectors, come in batches and are never held twice."""
        batches, shape = spans(len(rows), self._rows_per_message), (len(rows), self.shape[1])
        if len(batches) < 2:
            return self._take(rows)
        if sp.issparse(empty := self._take(rows[:0])):
            return _appended((self._take(rows[batch]) for batch in batches), shape, empty.dtype)
        taken = np.empty(shape, empty.dtype)
        for batch in batches:
            taken[batch] = self._take(rows[batch])
        return taken

    def _take(self, rows: Indices) -> Matrix:
        places, numbers = self.locate(rows)
        stacked = stack_rows(self.exchange(take_rows, self.blocks, numbers))
        order = np.concatenate(places)
        return stacked if (np.diff(order) > 0).all() else stacked[np.argsort(order)]

    def _rehome(self) -> None:
        """Give the shards of workers that have gone to those with the most room."""
        threads = self._client.nthreads()
        for shard, home in enumerate(self._homes):
            if threads and home not in threads:
                self._homes[shard] = min(threads, key=lambda w: self._homes.count(w) / threads[w])

    def _assemble(self, shard: int, partitions: list[Future], starts: list[int]) -> Future:
        """Partitions are cut where they lie, so that only the rows needed travel."""
        first, stop = self.edges[shard : shard + 2]
        cuts = [
            self._submit(take_rows, [partition, slice(max(first - start, 0), stop - start)])
            for partition, start, end in zip(partitions, starts, starts[1:], strict=False)
            if max(first, start) < min(stop, end)
        ]
        return self._submit(_stack, cuts, self._homes[shard])

    def _submit(
        self, function: Callable[..., Any], arguments: Sequence[Any], home: str | None = None
    ) -> Future:
        resident = [each for each in arguments if isinstance(each, Future)]
        with _CONFIG_LOCK, dask.config.set(_QUIET):
            return self._client.submit(
                _Call(function, arguments),
                *resident,
                pure=False,
                workers=home,
                allow_other_workers=home is not None,
            )


async def _answer(calls: list[_Call], homes: list[str], dask_worker: Any) -> dict[int, Any]:
    """Make the calls whose shards this worker has ready, on its own threads."""
    held, start = dask_worker.data, asyncio.get_running_loop().run_in_executor
    running = {
        shard: start(dask_worker.executor, call, *(held[key] for key in call.keys))
        for shard, call in enumerate(calls)
        if homes[shard] == dask_worker.address and all(key in held for key in call.keys)
    }
    return dict(zip(running, await asyncio.gather(*running.values()), strict=True))


def _appended(batches: Iterable[Matrix], shape: tuple[int, int], dtype: Any) -> Matrix:
    """Sparse rows, stacked in arrays that grow in place."""
    data, indices, counts = np.empty(0, dtype), np.empty(0, np.int32), [np.zeros(1, np.intp)]
    for batch in batches:
        for whole, part in ((data, batch.data), (indices, batch.indices)):
            whole.resize(len(whole) + len(part), refcheck=False)
            whole[len(whole) - len(part) :] = part
        counts.append(np.diff(batch.indptr))
    indptr = np.concatenate(counts).cumsum(dtype=sp.get_index_dtype(maxval=len(data)))
    return sp.csr_array((data, indices, indptr), shape)


def _size(X: Matrix) -> tuple[int, int, int]:
    return X.shape[0], X.shape[1], X.size


def _stack(*blocks: Matrix) -> Matrix:
    return stack_rows(blocks)


def _first(value: Any) -> Any:
    return value
