"""The sizes past which a file is refused. docs/commands.md lists them."""

from widemargin.runtime import memory
from widemargin.tables.data import DataError

LINE_BYTES = 64 * 2**20
COLUMNS = 200_000
FEATURE_INDEX = 2**28
WORKBOOK_BYTES = 2 * 2**30  # unpacked
SHEET_CELLS = 100_000_000  # in the rectangle around the filled cells
UNPACKED_BYTES = 32 * 2**30  # of a compressed workbook or Parquet file, which goes to disk

_UNCHECKED_BYTES = 64 * 2**20


def check_columns(place: str, count: int) -> None:
    if count > COLUMNS:
        raise DataError(
            place, f"{count:,} columns, and the limit is {COLUMNS:,}; use LIBSVM text for wide data"
        )


class MemoryBudget:
    """Refuses a file that is read whole as soon as it needs over half of the free memory."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._spent = 0
        self._limit: int | None = None

    def spend(self, count: int) -> None:
        self._spent += count
        if self._spent <= _UNCHECKED_BYTES:
            return
        if self._limit is None:
            self._limit = memory.available() // 2
        if self._spent > self._limit:
            raise too_large(self._name)


def too_large(name: str) -> DataError:
    return DataError(name, "too large to hold in this machine's free memory; use fewer rows")
