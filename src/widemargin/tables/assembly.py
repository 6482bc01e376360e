"""From a grid of cells to typed tables."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from widemargin.tables import limits
from widemargin.tables.columns import Column
from widemargin.tables.data import DataError, Kind, Notation, Options, Table, shown
from widemargin.tables.grid import Cells, Grid
from widemargin.tables.kinds import Evidence
from widemargin.tables.layout import name_key
from widemargin.tables.source import Source
from widemargin.tables.streams import map_columns, surveyed
from widemargin.tables.trimming import data_chunks

_FEW_COLUMNS = 50  # pandas is slow with many columns unless it copies them into one block
_TEXT = pd.StringDtype("pyarrow", np.nan)


def tables(source: Source, grid: Grid, options: Options, whole: bool) -> Iterator[Table]:
    def chunks() -> Iterator[Cells]:
        return data_chunks(source, grid, options) if grid.is_sheet else grid.chunks()

    def add(cells: Cells) -> None:
        if whole:
            budget.spend(2 * cells.n_bytes + 16 * len(cells.lines) * (len(cells.columns) + 1))
        survey.add(cells)

    survey, budget = _Survey(source, grid, options), limits.MemoryBudget(source.name)
    for index, parts in enumerate(surveyed(chunks, add, whole)):
        if not parts:
            raise DataError(source.name, "the file has no rows of data")
        if not index:
            survey.decide()
        yield survey.table(parts, () if index else source.notes)


class _Survey:
    """Sees every chunk, then fixes one reading for all of them."""

    def __init__(self, source: Source, grid: Grid, options: Options) -> None:
        self._source, self._grid = source, grid
        self._stated = options.get("kinds") or {}
        self._evidence = [
            Evidence(
                name,
                self._stated.get(name, options.get("other_kind")),
                options.get("decimal"),
                grid,
                Notation(*options.get("notations", {}).get(name, ())),
            )
            for name in _names(source, grid.names, list(self._stated))
        ]
        self._kinds: dict[int, Kind] = {}
        self._decimals: dict[int, str] = {}
        self._notations: dict[str, Notation] = {}

    def add(self, cells: Cells) -> None:
        for evidence, column in zip(self._evidence, cells.columns, strict=True):
            evidence.add(column, cells.lines)

    def decide(self) -> None:
        for position, evidence in enumerate(self._evidence):
            is_named = self._grid.names[position] or evidence.name in self._stated
            if is_named or not evidence.is_empty:
                self._kinds[position] = evidence.kind()
                evidence.remark(self._source, self._kinds[position])
        if any(self._grid.names) and (
            unnamed := [j for j in self._kinds if j and not self._grid.names[j]]
        ):
            self._source.note(self._source.name, f"column {unnamed[0] + 1} has values but no name")
        numeric = [position for position, kind in self._kinds.items() if kind == "number"]
        marks = {mark for position in numeric for mark in self._evidence[position].marks}
        if len(marks) > 1:
            self._source.note(
                self._source.name, "some columns have decimal points, and some commas"
            )
        for position in numeric:
            evidence = self._evidence[position]
            self._notations[evidence.name] = notation = evidence.notation(self._source, marks)
            self._decimals[position] = notation.mark or "."

    def table(self, parts: list[Cells], notes: tuple[str, ...]) -> Table:
        lines = np.concatenate([part.lines for part in parts])
        numbers = np.empty((len(self._decimals), len(lines)))  # one allocation, for huge pages
        slots = dict(zip(self._decimals, numbers, strict=True))

        def convert(position: int) -> Any:
            columns = [part.columns[position] for part in parts]
            if mark := self._decimals.get(position):
                pieces = [column.as_numbers(mark) for column in columns]
                return np.concatenate(pieces, out=slots[position])
            return _as_text(columns, self._kinds[position])

        names = [self._evidence[position].name for position in self._kinds]
        converted = map_columns(convert, list(self._kinds), len(lines))
        if len(numbers) == len(names):
            frame = pd.DataFrame(numbers.T, columns=names, copy=False)
        else:
            by_name = dict(zip(names, converted, strict=True))
            frame = pd.DataFrame(by_name, pd.RangeIndex(len(lines)), copy=len(names) > _FEW_COLUMNS)
        kinds = dict(zip(names, self._kinds.values(), strict=True))
        texts = {
            name: [part.columns[position].texts for part in parts]
            for name, position in zip(names, self._kinds, strict=True)
        }

        def text(name: str, kind: Kind) -> pd.Series:
            return pd.Series(_as_text(map(Column, texts[name]), kind), name=name)

        return Table(lines, notes, self._grid.place, frame, kinds, self._notations, text)


def _as_text(columns: Iterable[Column], kind: Kind) -> Any:
    texts = pa.chunked_array([column.spellings.as_text(kind) for column in columns])
    return _TEXT.__from_arrow__(texts)


def _names(source: Source, given: list[str], wanted: list[str]) -> list[str]:
    """A different name for each column, in the caller's spelling where that is certain."""
    names = [name or f"column {index + 1}" for index, name in enumerate(given)]
    taken, repeats = set(names), Counter[str]()
    for index, name in enumerate(names):
        repeats[name] += 1
        if repeats[name] > 1:
            while (renamed := f"{name} ({repeats[name]})") in taken:
                repeats[name] += 1
            taken.add(renamed)
            names[index] = renamed
    if repeated := [name for name, count in repeats.items() if count > 1]:
        source.note(
            source.name, f"numbered the repeats of column names such as {shown(repeated[0])}"
        )
    missing = {name_key(name): name for name in wanted if name not in taken}
    if not missing:
        return names
    keys, exact = [name_key(name) for name in names], set(wanted)
    counts = Counter(keys)
    return [
        missing.get(key, name) if counts[key] == 1 and name not in exact else name
        for name, key in zip(names, keys, strict=True)
    ]
