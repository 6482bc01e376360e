"""Sparing the garbage collector a search that would find nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """For importing and loading compiled code, whose objects last.

    There are enough of them to set off searches of the whole heap, of a tenth of a second each.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
