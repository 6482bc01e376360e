"""A table's cells before they have kinds, whatever file they come from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from widemargin.tables.columns import Column


@dataclass
class Cells:
    """Consecutive rows."""

    columns: list[Column]
    lines: np.ndarray
    n_bytes: int

    def without(self, rows: np.ndarray) -> Self:
        if not len(rows):
            return self
        kept = np.delete(np.arange(len(self.lines)), rows)
        columns = [column.taken(kept) for column in self.columns]
        return type(self)(columns, self.lines[kept], self.n_bytes)


@dataclass
class Grid:
    names: list[str]
    """As the header has them, so perhaps empty or repeated. All are empty without a header."""
    chunks: Callable[[], Iterator[Cells]]
    place: Callable[[int], str]
    delimiter: str = ""
    is_sheet: bool = True
    """Whether people lay the format out, so that some rows may not be data."""
