"""Data files as people save them: CSV, Excel, Parquet and LIBSVM text. See docs/commands.md."""

from widemargin.tables.data import Data, DataError, Kind, Notation, Options, SparseRows, Table
from widemargin.tables.reading import iter_data, read_data
from widemargin.tables.writing import write_csv

__all__ = [
    "Data",
    "DataError",
    "Kind",
    "Notation",
    "Options",
    "SparseRows",
    "Table",
    "iter_data",
    "read_data",
    "write_csv",
]
