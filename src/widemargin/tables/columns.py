"""One column of one chunk, as numbers or as text."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from widemargin.tables.spellings import Spellings


class Plain(NamedTuple):
    """Finite numbers and gaps that leave nothing to judge, except perhaps the decimal mark."""

    marks: str
    """The decimal marks that give these values."""
    values: np.ndarray
    n_numbers: int
    is_ambiguous: bool = False
    """Whether their one mark could as well be setting off thousands."""


def n_numbers(values: np.ndarray) -> int:
    return int(np.count_nonzero(np.isfinite(values)))


class Column:
    """Its numbers if they are plain, and its texts on demand."""

    def __init__(self, texts: Callable[[], pa.Array], plain: Plain | None = None) -> None:
        self.texts = texts
        self.plain = plain
        self._spellings: Spellings | None = None

    @classmethod
    def of(cls, texts: pa.Array, plain: Plain | None = None) -> Self:
        """Unless plain, spelled out at once, on the thread that has just read it."""
        column = cls(lambda: texts, plain)
        column._spellings = None if plain else Spellings(texts)
        return column

    @property
    def spellings(self) -> Spellings:
        # Before Python 3.12, a cached_property would let only one thread work at a time.
        self._spellings = self._spellings or Spellings(self.texts())
        return self._spellings

    def taken(self, rows: np.ndarray) -> Self:
        texts, plain = self.texts, self.plain
        if plain:
            values = plain.values[rows]
            plain = plain._replace(values=values, n_numbers=n_numbers(values))
        return type(self)(lambda: texts().take(rows), plain)

    def as_numbers(self, mark: str) -> np.ndarray:
        """NaN for gaps, and for what is not a number."""
        if self.plain and mark in self.plain.marks:
            return self.plain.values
        return self.spellings.by_row(self.spellings.numbers(mark))
