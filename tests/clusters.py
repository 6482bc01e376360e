"""Dask clusters on which no wait is endless. Importing this skips a file if there is no Dask."""

import os
import signal
from contextlib import contextmanager

import pytest

distributed = pytest.importorskip("distributed")

from benchmarks.scale import local_cluster  # noqa: E402

_MOST_SECONDS = 240  # enough for every worker to compile on a busy machine


@contextmanager
def deadline():
    """Fail wherever the block is waiting, be that in the test, the product or Dask."""
    handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("The cluster hangs."))
    remaining = signal.alarm(_MOST_SECONDS)
    try:
        yield
    finally:
        signal.alarm(remaining)
        signal.signal(signal.SIGALRM, handler)


@pytest.fixture(autouse=True)
def in_time():
    with deadline():
        yield


@contextmanager
def running(n_workers):
    with deadline():
        cluster = local_cluster(n_workers)
    try:
        yield cluster
    finally:
        with deadline():
            cluster.close()


@contextmanager
def connected(n_workers):
    with running(n_workers) as cluster, distributed.Client(cluster) as client:
        yield client


def kill(client, worker):
    """Without warning, and for good: a restart would race with the closing of the cluster."""
    client.run(lambda dask_worker: dask_worker.close_gracefully(), workers=[worker], nanny=True)
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)
