"""Workbooks: xlsx, xlsb, xls and ods."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from widemargin.tables import limits
from widemargin.tables.columns import Column, Plain, n_numbers
from widemargin.tables.data import DataError, Options, shown
from widemargin.tables.grid import Cells, Grid
from widemargin.tables.layout import BLANKS, SAMPLE_ROWS, Row, Rows, find_layout, footer_start
from widemargin.tables.numbers import MARKS, is_ambiguous
from widemargin.tables.source import DAMAGE, Source

# A cell with content. A row's first and last are enough, but they are no quicker to find.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_FAR_CELL = re.compile(rb'r="[A-Z](?:[A-Z]|\d{6})')  # beyond Z99999, and far quicker to look for


def grid(source: Source, options: Options) -> Grid:
    name, first_row, values = _sheet(source, options.get("sheet"))
    decimal = options.get("decimal") or "."

    def place(line: int) -> str:
        return f"{source.name}, sheet {shown(name)}, row {line}"

    @cache
    def row(position: int) -> Row:
        return Row(first_row + position, [_text(value, decimal) for value in values[position]])

    def is_filled(position: int) -> bool:
        return any(type(value) is not str or value.strip(BLANKS) for value in values[position])

    positions = range(len(values))
    sample = list(islice(filter(is_filled, positions), SAMPLE_ROWS))
    layout = find_layout(source, Rows(sample, row), place, options)
    positions = positions[layout.first_line - first_row :]
    upwards = map(row, filter(is_filled, reversed(positions)))
    if (end := footer_start(source, upwards, layout, place)) is not None:
        positions = positions[: end - layout.first_line]
    by_column = zip(*values[positions.start : positions.stop], strict=True)
    columns = [_column(column, decimal) for column in by_column]
    cells = Cells(columns, first_row + np.array(positions), n_bytes=0)  # _sheet has counted them
    names = layout.names + [""] * (len(columns) - len(layout.names))
    return Grid(names, lambda: iter([cells]), place)


def _column(values: tuple[Any, ...], decimal: str) -> Column:
    types = set(map(type, values))
    if types == {str}:
        return Column.of(pa.array(values, pa.large_string()))
    texts = cache(lambda: pa.array([_text(value, decimal) for value in values], pa.large_string()))
    if not types <= {float, int, str} or (
        str in types and any(x for x in values if type(x) is str)
    ):
        return Column(texts)
    numbers = [np.nan if x == "" else x for x in values] if str in types else values
    floats = np.array(numbers, float)
    return Column(texts, Plain(MARKS, floats, n_numbers(floats)))


def _text(value: Any, decimal: str) -> str:
    """The cell as a CSV file would hold it, so that both are read by the same rules."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        text = repr(value).removesuffix(".0").replace(".", decimal)
        return text + "0" if text[-4:-3] == decimal and is_ambiguous(text) else text
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def _sheet(source: Source, wanted: str | int | None) -> tuple[str, int, list[list[Any]]]:
    """The sheet's name, the number of its first filled row, and its values from there on."""
    import python_calamine as calamine

    path = source.unpacked_path()
    try:
        _check_size(source, path)
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as workbook:
            visible = [
                sheet.name
                for sheet in workbook.sheets_metadata
                if sheet.typ == calamine.SheetTypeEnum.WorkSheet
                and sheet.visible == calamine.SheetVisibleEnum.Visible
            ]
            names = visible if wanted is None else [_named(source, workbook.sheet_names, wanted)]
            filled = []
            for name in names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.start is not None:
                    filled.append(sheet)
            sheet = _only_table(source, filled)
            limits.MemoryBudget(source.name).spend(100 * sheet.height * sheet.width)
            return sheet.name, sheet.start[0] + 1, sheet.to_python()
    except calamine.PasswordError:
        raise DataError(source.name, "the workbook has a password; save it without") from None
    except (calamine.CalamineError, *DAMAGE) as error:
        raise DataError(source.name, f"this is not a readable workbook ({error})") from None


def _named(source: Source, names: list[str], wanted: str | int) -> str:
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    spelled = {name.strip().casefold(): name for name in names}
    choices = numbered if isinstance(wanted, int) else numbered | spelled
    if name := choices.get(str(wanted).strip().casefold()):
        return name
    raise DataError(source.name, f"no sheet {shown(wanted)}; there are {_listed(names)}")


def _only_table(source: Source, sheets: list[Any]) -> Any:
    if not sheets:
        raise DataError(source.name, "the sheet has no rows")
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
    if len(tables) > 1:
        names = _listed([sheet.name for sheet in tables])
        raise DataError(source.name, f"several sheets hold data ({names}); choose with --sheet")
    if len(sheets) > 1:
        source.note(source.name, f"read the sheet {shown(tables[0].name)}; --sheet chooses another")
    return tables[0]


def _listed(names: list[str]) -> str:
    return ", ".join(map(shown, names[:10])) + (", ..." if len(names) > 10 else "")


def _check_size(source: Source, path: Path) -> None:
    """Calamine allocates the whole rectangle around a sheet's cells, and aborts if it cannot."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
            raise DataError(source.name, "the workbook unpacks to over 2 GiB; save it as CSV")
        for name in archive.namelist():
            if re.search(r"worksheets/[^/]+\.xml$", name):
                _check_extent(source, archive, name)


def _check_extent(source: Source, archive: zipfile.ZipFile, name: str) -> None:
    def blocks() -> Iterator[bytes]:
        tail = b""
        with archive.open(name) as member:
            while block := member.read(2**20):
                yield tail + block
                tail = block[-200:]

    if not any(map(_FAR_CELL.search, blocks())):
        return
    letters: set[bytes] = set()
    n_rows = 0
    for found in filter(None, map(_FILLED_CELL.findall, blocks())):
        letters.update(column for column, _ in found)
        n_rows = max(n_rows, int(found[-1][1][:12]))
    last = max(letters, key=lambda column: (len(column), column), default=b"")[:4]
    n_columns = sum(26**power * (letter - 64) for power, letter in enumerate(reversed(last)))
    if n_rows * n_columns > limits.SHEET_CELLS:
        raise DataError(
            source.name,
            f"a sheet reaches column {last.decode()} and row {n_rows:,}, over the limit of "
            f"{limits.SHEET_CELLS:,} cells; clear any stray cells there",
        )
    limits.MemoryBudget(source.name).spend(32 * n_rows * n_columns)
