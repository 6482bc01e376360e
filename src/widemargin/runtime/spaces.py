"""Scratch memory that tasks use in turn, since fresh pages are slow to touch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray


class Spaces:
    """Threads may share it. It holds no more spaces than were in use at one time."""

    def __init__(self) -> None:
        self._free: list[NDArray[np.uint8]] = []

    @contextmanager
    def borrow(
        self, allocate: Callable[[], NDArray[np.uint8]], least: int = 0
    ) -> Iterator[NDArray[np.uint8]]:
        """A free space of at least so many bytes, or else a new one."""
        try:
            space = self._free.pop()
        except IndexError:
            space = None
        if space is None or len(space) < least:
            space = allocate()
        yield space
        self._free.append(space)
