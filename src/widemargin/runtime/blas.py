"""BLAS and LAPACK on one thread, so that their sums do not depend on the number of cores."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> ThreadpoolController:
    """The lookup takes milliseconds, and finds only what is loaded."""
    import scipy.linalg  # noqa: F401  SciPy ships a BLAS of its own, beside NumPy's

    return ThreadpoolController().select(user_api="blas")


class _SharedLimit:
    """The limit is process-wide: the first holder sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[object] = set()
        self._restore = ExitStack()

    def acquire(self, holder: object) -> None:
        with self._lock:
            if not self._holders:
                self._restore.enter_context(_libraries().limit(limits=1))
            self._holders.add(holder)

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            if not self._holders:
                self._restore.close()

    def forget_holders(self) -> None:
        """A forked child has none of the threads that held the limit, or the lock."""
        self._lock = threading.Lock()
        self._holders.clear()
        self._restore.close()


_LIMIT = _SharedLimit()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.forget_holders)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS to the calling thread inside the block. Blocks may nest and overlap."""
    holder = object()
    try:
        _LIMIT.acquire(holder)
        yield
    finally:
        _LIMIT.release(holder)
