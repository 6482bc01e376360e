"""Parquet: one file, or a folder of parts as Spark and Dask write them."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.tables import limits
from widemargin.tables.columns import Column, Plain, n_numbers
from widemargin.tables.data import DataError, Options, shown
from widemargin.tables.grid import Cells, Grid
from widemargin.tables.numbers import MARKS
from widemargin.tables.source import Source, by_numbers
from widemargin.tables.streams import map_columns

_BATCH_BYTES = 2**25
_MOST_ROWS = 2**18
_EXACT_INTEGERS = 2**53
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def grid(source: Source, options: Options) -> Grid:
    paths = _parts(source) if source.is_folder() else [source.unpacked_path()]
    labels = [str(path) for path in paths] if source.is_folder() else [source.name]
    names: list[str] = []
    counts = []
    for path, label in zip(paths, labels, strict=True):
        with _opened(path, label) as file:
            limits.check_columns(label, file.metadata.num_columns)
            own = _names(label, file.schema_arrow, _partition(source, path))
            names = names or own
            if odd := set(own) ^ set(names):
                raise DataError(
                    label, f"column {shown(min(odd))} is in only one of this and {labels[0]}"
                )
            counts.append(file.metadata.num_rows)
    starts = [0, *accumulate(counts)]

    def place(line: int) -> str:
        part = bisect_left(starts, line) - 1
        return f"{labels[part]}, row {line - starts[part]}"

    def chunks() -> Iterator[Cells]:
        for path, label, line in zip(paths, labels, starts, strict=False):
            partition = _partition(source, path)
            with _opened(path, label) as file:
                for batch in filter(len, file.iter_batches(_batch_rows(file.metadata))):
                    size = len(batch)
                    arrays = {key: pa.repeat(value, size) for key, value in partition.items()}
                    arrays |= zip(batch.schema.names, batch.columns, strict=True)
                    columns = map_columns(_column, [arrays[name] for name in names], size)
                    lines, line = np.arange(line + 1, line + 1 + size), line + size
                    yield Cells(columns, lines, batch.get_total_buffer_size())

    return Grid([name.strip() for name in names], chunks, place, is_sheet=False)


@contextmanager
def _opened(path: Path, label: str) -> Iterator["pa.parquet.ParquetFile"]:
    from pyarrow.parquet import ParquetFile

    try:
        with pa.OSFile(os.fsencode(path)) as stream:  # Arrow's threads read it without the GIL
            yield ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    except (DataError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(label, f"this is not a readable Parquet file ({error})") from None


def _batch_rows(metadata: "pa.parquet.FileMetaData") -> int:
    """Fewer rows at once where they are wide, or hold long texts."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    stored = (group.total_byte_size // max(1, group.num_rows) for group in groups)
    row_bytes = max([8 * metadata.num_columns, *stored])
    return max(1, min(_MOST_ROWS, _BATCH_BYTES // row_bytes))


def _parts(source: Source) -> list[Path]:
    """In the order of their numbers, without the hidden files and markers such as _SUCCESS."""
    paths = [
        path
        for path in source.path.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(source.path).parts)
    ]
    if not any(path.suffix.lower() in (".parquet", ".parq", ".pq", "") for path in paths):
        raise DataError(source.name, "this is a folder with no Parquet parts; name a file in it")
    return sorted(paths, key=lambda path: by_numbers(str(path)))


def _partition(source: Source, path: Path) -> dict[str, pa.Scalar]:
    """The values in folder names such as year=2024."""
    folders = path.relative_to(source.path).parts[:-1] if source.is_folder() else ()
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {
        key: pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
        for key, value in pairs
    }


def _names(label: str, schema: pa.Schema, partition: dict[str, pa.Scalar]) -> list[str]:
    """A named pandas index goes first, as it does in a CSV file."""
    if len(set(schema.names)) < len(schema):
        raise DataError(label, "two columns have the same name; rename one")
    for field in schema:
        if pa.types.is_nested(field.type):
            raise DataError(
                label,
                f"column {shown(field.name)} holds lists or records; give each value a column",
            )
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in schema.names if not _UNNAMED_INDEX.fullmatch(name)]
    if not names:
        raise DataError(label, "the file has no columns")
    names.sort(key=lambda name: name not in index)
    return names + [key for key in partition if key not in names]


def _column(array: pa.Array) -> Column:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    is_integer = pa.types.is_integer(array.type)
    if is_integer or pa.types.is_floating(array.type):
        values = array.to_numpy(zero_copy_only=False).astype(float, copy=False)
        count = n_numbers(values)
        if is_integer:
            is_plain = not (np.abs(values) >= _EXACT_INTEGERS).any()
        else:
            is_plain = count + array.null_count == len(array) or not np.isinf(values).any()
        if is_plain:
            return Column(partial(array.cast, pa.large_string()), Plain(MARKS, values, count))
    return Column.of(_texts(array))


def _texts(array: pa.Array) -> pa.Array:
    stored = array.type
    if stored == pa.large_string():
        return array
    array.validate(full=stored != pa.string())  # `Spellings` validates text, where it is not ASCII
    if pa.types.is_boolean(stored):
        array = pc.if_else(array, "True", "False")
    elif isinstance(stored, pa.BaseExtensionType) or pa.types.is_duration(stored):
        array = pa.array([None if x is None else str(x) for x in array.to_pylist()], pa.string())
    texts = array.cast(pa.large_string())
    if pa.types.is_timestamp(stored):
        return pc.replace_substring_regex(texts, r"( 00:00:00)?(\.0+)?$", "")
    if pa.types.is_decimal(stored):
        return pc.replace_substring_regex(texts, r"\.\d{3}$", r"\00")  # so, not thousands
    return texts
