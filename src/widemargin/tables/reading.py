"""The two ways to read a data file, and the choice of its reader."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Unpack

from widemargin.tables import limits
from widemargin.tables.data import Data, DataError, Options
from widemargin.tables.source import ZIP, Source

_PARQUET = b"PAR1\x15"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_OTHER_FORMATS = {
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "an archive that must be unpacked",
    rb"\x1f\x8b": "compressed twice",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89HDF": "an HDF5 file",
    rb"ARROW1\0": "a Feather file",
    rb"SQLite format": "a database",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table)": "HTML or XML",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON",
    rb"(?i)(\s*%[^\n]*\n)*\s*@relation\s": "ARFF",
    rb"version https://git-lfs": "a Git LFS pointer, not the data",
}
_SAMPLE_LINES = 50
_PAIRS = re.compile(
    rb"(([^\s,;]+|[-\d,]+)\s+)?(qid:\S+|[-+]?\d+:([^\s,;:|]+|[-\d,]+(?=\s+\d+:)))(\s+\d+:|$)"
)
_TIME_OF_DAY = re.compile(rb"\b[0-2]?\d:[0-5]\d(?!\S)")
_TABLE_NAME = re.compile(r"\.(csv|tsv|tab)(\.\w+)?$", re.IGNORECASE)


def read_data(path: str | os.PathLike[str], **options: Unpack[Options]) -> Data:
    """Read a whole CSV, TSV, Excel, Parquet or LIBSVM file, compressed or not.

    Parameters
    ----------
    path : str or path
        A file, a pipe, a folder of Parquet parts, or "-" for standard input.
    format : {"table", "libsvm"}, optional
        How to read a text file. By default its content decides.
    encoding, delimiter, decimal : str, optional
        The text's encoding, the character between fields, and the decimal mark.
    sheet : str or int, optional
        A workbook's sheet, by its name or its number from 1.
    header : bool, optional
        Whether a row names the columns. Without one they are "column 1", "column 2" and so on.
    kinds : dict of str to {"number", "text", "verbatim"}, optional
        How to read these columns, where the file has them. A column whose name differs only in
        case or spacing takes the name given here.
    other_kind : {"number", "text", "verbatim"}, optional
        How to read the other columns. By default their values decide.
    notations : dict, optional
        Another table's `notations`. Its decimal marks settle cells such as 2.500, and a column in
        another unit is refused.
    free_text : collection of str, optional
        Columns that may hold any words, so that no cell of theirs is taken for a footnote.
    keep_empty_rows : bool, default=False
        Whether rows of empty cells count, unless they end the table.
    n_features : int, optional
        The least width of a LIBSVM file's matrix.
    zero_based : bool, optional
        Whether a LIBSVM file's indices start at 0. By default they do if an index 0 occurs.

    Returns
    -------
    Table or SparseRows

    Raises
    ------
    DataError
        If the file is bad or ambiguous.
    """
    (data,) = _read(path, options, whole=True)
    return data


def iter_data(path: str | os.PathLike[str], **options: Unpack[Options]) -> Iterator[Data]:
    """The rows of `read_data` in pieces, in bounded memory.

    A file of several pieces is read twice, so that all of them have the same columns and kinds,
    and any fault is raised before the first. The first piece has all the notes.
    """
    return _read(path, options, whole=False)


def _read(path: str | os.PathLike[str], options: Options, whole: bool) -> Iterator[Data]:
    _check(options)
    with Source(path) as source:
        try:
            yield from _pieces(source, options, whole)
        except MemoryError:
            raise limits.too_large(source.name) from None


def _check(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"unknown option {min(unknown)!r}")
    if options.get("format") not in (None, "table", "libsvm"):
        raise ValueError("format must be 'table' or 'libsvm'")
    if options.get("decimal") not in (None, ".", ","):
        raise ValueError("the decimal mark must be '.' or ','")
    kinds = {options.get("other_kind"), *(options.get("kinds") or {}).values()}
    if not kinds <= {None, "number", "text", "verbatim"}:
        raise ValueError("a column's kind must be 'number', 'text' or 'verbatim'")


def _pieces(source: Source, options: Options, whole: bool) -> Iterator[Data]:
    # The imports wait, because LIBSVM text needs neither pandas nor Arrow.
    form = _format_of(source, options)
    if form == "libsvm":
        from widemargin.tables.libsvm import sparse_rows

        return sparse_rows(source, options, whole)
    from widemargin.tables import assembly, delimited, excel, parquet

    reader = {"table": delimited, "excel": excel, "parquet": parquet}[form]
    return assembly.tables(source, reader.grid(source, options), options, whole)


def _format_of(source: Source, options: Options) -> str:
    start = _PARQUET if source.is_folder() else source.start
    if start.startswith((_PARQUET, ZIP, _OLD_EXCEL)):
        if options.get("format") == "libsvm":
            raise DataError(source.name, "this is a workbook or Parquet, not LIBSVM text")
        return "parquet" if start.startswith(_PARQUET) else "excel"
    for signature, description in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise DataError(
                source.name, f"this is {description}; give CSV, Excel, Parquet or LIBSVM text"
            )
    if form := options.get("format"):
        return form
    return "table" if options.get("delimiter") or not _is_libsvm(source, options) else "libsvm"


def _is_libsvm(source: Source, options: Options) -> bool:
    """Whether the first lines hold index:value pairs, and not times of day under a header."""
    start = next(source.blocks(2**18), b"")
    expects_libsvm = options.get("zero_based") is not None or bool(options.get("n_features"))
    if b":" not in start and not expects_libsvm:
        return False
    # Only ASCII matters here, which UTF-16 pads with zeros.
    start = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    uncommented = (
        line[0].partition(b"#")[0].strip()[:200] for line in re.finditer(rb"[^\r\n]+", start)
    )
    lines = list(islice(filter(None, uncommented), _SAMPLE_LINES))
    paired = [bool(_PAIRS.match(line)) for line in lines]
    bare = [bool(re.fullmatch(rb"[-+.\deE]+", line)) for line in lines]
    if not any(paired):
        return all(bare) and expects_libsvm
    has_header = not (bare[0] or b":" in lines[0])
    if has_header or _TABLE_NAME.search(source.name):
        lines = [_TIME_OF_DAY.sub(b"", line) for line in lines]
        if all(line.count(b":") < 2 for line in lines):
            return False
    return 2 * (sum(paired) + sum(bare)) >= len(lines)
