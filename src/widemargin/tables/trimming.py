"""Rows among the data that are not data: empty ones, repeated headers and totals."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from widemargin.tables.data import Options
from widemargin.tables.grid import Cells, Grid
from widemargin.tables.layout import BLANKS, Row
from widemargin.tables.numbers import MARKS, NUMBER_GAPS, flags, is_number
from widemargin.tables.source import Source
from widemargin.tables.streams import with_last

_TOTAL = re.compile(
    r"(?i)(grand |overall )?(total(s|e|t|es)?|totaal|sum|summe|suma|somme|gesamt\w*|итого|всего"
    r"|合計|合计|总计|합계|(?P<mean>average|mean|avg|mittelwert|moyenne|promedio))( general)?:?"
)
_MOST_TOTALS = 3
_ROUNDING = 0.005


def data_chunks(source: Source, grid: Grid, options: Options) -> Iterator[Cells]:
    if not options.get("keep_empty_rows"):
        return _without_totals(source, grid, _filled_chunks(source, grid, False))
    chunks = _without_padding(_filled_chunks(source, grid, True))
    return _without_padding(_without_totals(source, grid, chunks))


def _without_totals(source: Source, grid: Grid, chunks: Iterator[Cells]) -> Iterator[Cells]:
    for cells, is_last in with_last(chunks):
        if is_last:
            cells = cells.without(_totals(source, grid, cells))
        if len(cells.lines):
            yield cells


def _without_padding(chunks: Iterator[Cells]) -> Iterator[Cells]:
    """Empty rows wait for a filled one, so that those at the end never come."""
    waiting: list[Cells] = []
    for cells in chunks:
        rows, empty = np.arange(len(cells.lines)), _rows_like(cells, [""] * len(cells.columns))
        end = np.delete(rows, empty).max(initial=-1) + 1
        if end:
            yield from waiting
            yield cells.without(rows[end:])
            waiting = []
        if end < len(rows):
            waiting.append(cells.without(rows[:end]))


def _filled_chunks(source: Source, grid: Grid, keep_empty: bool) -> Iterator[Cells]:
    first_empty, first_header = np.inf, np.inf
    for cells in grid.chunks():
        if not keep_empty and len(empty := _rows_like(cells, [""] * len(grid.names))):
            first_empty = min(first_empty, cells.lines[empty[0]])
            cells = cells.without(empty)
        is_named = len(grid.names) > 1 and not all(map(is_number, filter(None, grid.names)))
        if is_named and len(headers := _rows_like(cells, grid.names)):
            first_header = min(first_header, cells.lines[headers[0]])
            source.note(grid.place(int(first_header)), "skipped the repeats of the header")
            cells = cells.without(headers)
        if len(cells.lines):
            if first_empty < cells.lines[-1]:
                source.note(grid.place(int(first_empty)), "skipped this and any other empty rows")
            yield cells


def _rows_like(cells: Cells, texts: Sequence[str]) -> np.ndarray:
    """The rows that hold just these texts. Plain numbers rule out most rows at the least cost."""
    is_possible = np.ones(len(cells.lines), bool)
    pairs = list(zip(cells.columns, texts, strict=True))
    for column, text in pairs:
        if column.plain and not is_number(text):
            is_possible &= np.isnan(column.plain.values)
            if not is_possible.any():
                break
    rows = np.flatnonzero(is_possible)
    for column, text in pairs:
        if len(rows):
            is_equal = pc.equal(pc.utf8_trim(column.texts().take(rows), BLANKS), text)
            rows = rows[flags(is_equal.fill_null(not text))]
    return rows


def _totals(source: Source, grid: Grid, cells: Cells) -> np.ndarray:
    """The last rows, if they are called totals or means and the rows above bear that out."""
    count = len(cells.lines)
    suspects: list[Row] = []
    for position in reversed(range(count)[-_MOST_TOTALS:]):
        if (plain := cells.columns[0].plain) and not np.isnan(plain.values[position]):
            break
        first = (cells.columns[0].texts()[position].as_py() or "").strip(BLANKS)
        if first and not _TOTAL.fullmatch(first):
            break
        texts = [column.texts()[position].as_py() or "" for column in cells.columns]
        row = Row(int(cells.lines[position]), texts)
        if not row.filled or not (_label(row) or all(map(is_number, filter(None, row.cells)))):
            break
        suspects.insert(0, row)
    while suspects and not _adds_up(grid, suspects[0], cells):
        if _label(row := suspects.pop(0)) and not _is_category(cells, row):
            source.note(
                grid.place(row.line),
                f"read {row.text} as data, as the rows above do not add up to it",
            )
    for row in suspects:
        source.note(grid.place(row.line), f"skipped the totals {row.text}")
    return np.arange(count - len(suspects), count)


def _is_category(cells: Cells, row: Row) -> bool:
    """Whether the row's label, such as "Average", is also a value in other rows."""
    if not (label := _label(row)):
        return False
    spellings = cells.columns[row.cells.index(label[0])].spellings
    is_label = spellings.by_row(flags(pc.equal(spellings.distinct, label[0])))
    return len(row.cells) == 1 or is_label.sum() > 1


def _label(row: Row) -> re.Match[str] | None:
    return _TOTAL.fullmatch(next(filter(None, row.cells), ""))


def _adds_up(grid: Grid, row: Row, last: Cells) -> bool:
    columns = [index for index, cell in enumerate(row.cells) if is_number(cell)][:20]
    position = int(last.lines.searchsorted(row.line))
    label = _label(row)

    def readings(cells: Cells, rows: slice) -> np.ndarray:
        return np.array(
            [[cells.columns[j].as_numbers(mark)[rows] for mark in MARKS] for j in columns]
        )

    if _is_category(last, row):
        return False
    if not columns:
        return all(cell in NUMBER_GAPS or _TOTAL.fullmatch(cell) for cell in row.cells)
    sums, counts = np.zeros((2, len(columns), len(MARKS)))
    with np.errstate(all="ignore"):
        for cells in grid.chunks():
            if n_above := int(cells.lines.searchsorted(row.line)):
                values = readings(cells, slice(n_above))
                sums += np.nansum(values, axis=2)
                counts += (~np.isnan(values)).sum(axis=2)
        expected = sums / counts if label and label["mean"] else sums
        stated = readings(last, slice(position, position + 1))[:, :, 0]
        is_close = np.isclose(stated, expected, rtol=_ROUNDING if label else 1e-9, atol=0)
    matches = (is_close & (sums != 0) & (counts >= (1 if label else 5))).any(axis=1)
    if label:  # a value is near its column's mean by chance, but hardly near its sum
        return bool(matches.all() if label["mean"] else matches.any())
    return bool(matches.all()) and len(columns) > 1
