"""Whether a column holds numbers or text, from the evidence of all its rows."""

import re
from collections.abc import Callable
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.tables import numbers
from widemargin.tables.columns import Column, Plain
from widemargin.tables.data import DataError, Kind, Notation, shown
from widemargin.tables.grid import Grid
from widemargin.tables.layout import name_key
from widemargin.tables.numbers import MARKS, NUMBER_GAPS, UNIT, flags
from widemargin.tables.source import Source
from widemargin.tables.spelling_loops import EMPTY, GAP_WORD, LEVEL, NA, NONE, NUMERAL, WORD
from widemargin.tables.spellings import Spellings

_GAPS = {"NA": NA, "gap word": NA | GAP_WORD, "none": NONE, "level": NONE | LEVEL}
_FEW = 10  # distinct numbers; up to here they may be levels, such as 1, 2, 3 and "4+"
_CODE = r"^[-+]?(0\d+|\d{17,}|9\d{15})$"  # padded with zeros, or too long for float64
_PLACE_CODE = re.compile("[A-Z]{2}|EMEA|APAC|LATAM")  # among these, NA is Namibia or North America
_INFINITY = r"(?i)^[-+]?(inf|infinity|∞)$"
_MOST_CATEGORIES, _LONGEST_CATEGORY = 200, 100
_SAMPLE = 64
_AMOUNT = r"[-+]?\d[\d.,]*"
_QUANTITY = re.compile(
    rf"{_AMOUNT} ?{UNIT}|([A-Z]{{3}} |USD|EUR|GBP|CHF|[A-Z]+\$|kr\.?|Rs\.?) ?{_AMOUNT}"
)


class Cell(NamedTuple):
    line: int
    content: str | float
    mark: str = "."

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return repr(self.content).removesuffix(".0").replace(".", self.mark)


class Evidence:
    """What one column's cells have shown so far."""

    def __init__(
        self, name: str, stated: Kind | None, decimal: str | None, grid: Grid, earlier: Notation
    ) -> None:
        self.name, self._stated, self._grid, self._earlier = name, stated, grid, earlier
        self._marks = decimal or MARKS
        self.is_empty = True
        self._n_numbers = self._n_words = 0
        self._some_numbers: set[float] = set()
        self._some_words: set[str] = set()
        self._first: dict[str, Cell] = {}  # of each sort of cell
        self._units: dict[str, Cell] = {}
        self._categories: set[str] = set()

    def add(self, column: Column, lines: np.ndarray) -> None:
        wants_numbers = self._stated in (None, "number")
        if wants_numbers and column.plain and self._marks in (MARKS, *column.plain.marks):
            self._add_plain(lines, column.plain, column.texts)
            return
        spellings = column.spellings
        self.is_empty &= spellings.seen == EMPTY
        if len(self._categories) <= _MOST_CATEGORIES:
            self._categories.update(spellings.distinct[: 2 * _MOST_CATEGORIES].to_pylist())

        def first(is_sort: np.ndarray) -> Cell:
            row = int(spellings.by_row(is_sort).argmax())
            return Cell(lines.item(row), spellings.text_at(row))

        sorts = {name: spellings.are(gaps) for name, gaps in _GAPS.items() if spellings.seen & gaps}
        if wants_numbers:
            sorts["word"] = is_word = spellings.are(WORD | NUMERAL)
            if spellings.seen & NUMERAL:
                readings = [spellings.numbers(mark) for mark in self._marks]
                is_word &= np.isnan(readings[0]) & np.isnan(readings[-1])
                sorts |= self._add_numerals(spellings, readings, first)
            self._n_words += spellings.count(is_word)
            if len(self._some_words) <= 2:
                for index in is_word.nonzero()[0][:_SAMPLE].tolist():
                    self._some_words.add(spellings.distinct[index].as_py())
                    if len(self._some_words) > 2:
                        break
        for sort, is_sort in sorts.items():
            if sort not in self._first and np.count_nonzero(is_sort):
                self._first[sort] = first(is_sort)

    def _add_plain(self, lines: np.ndarray, plain: Plain, texts: Callable[[], pa.Array]) -> None:
        # On wide tables NumPy's cost for each call would tell, so this looks at single values.
        marks, values = plain.marks, plain.values
        self.is_empty &= not plain.n_numbers
        self._n_numbers += plain.n_numbers
        if marks != MARKS and not plain.is_ambiguous:
            if marks not in self._first:
                row = 0 if values.item(0) % 1 > 0 else int((values % 1 > 0).argmax())
                self._first[marks] = Cell(lines.item(row), values.item(row), marks)
        elif len(self._some_numbers) <= _FEW:
            self._some_numbers.update([x for x in values[:_SAMPLE].tolist() if x == x])
        if plain.is_ambiguous and "ambiguous" not in self._first:
            for row, text in enumerate(map(str, texts())):
                if numbers.is_ambiguous(text):
                    self._first["ambiguous"] = Cell(lines.item(row), text)
                    break
        # Workbooks and Parquet store 10% as 0.1, so there a small number shows no unit.
        least = 0 if self._grid.delimiter else 1
        if "" not in self._units:
            row = 0 if abs(values.item(0)) > least else int((np.abs(values) > least).argmax())
            if abs(values.item(row)) > least:
                self._units[""] = Cell(lines.item(row), values.item(row), marks[0])

    def _add_numerals(
        self, spellings: Spellings, readings: list[np.ndarray], first: Callable[[np.ndarray], Cell]
    ) -> dict[str, np.ndarray]:
        """Given their values under each mark. Returns which texts are of each sort."""
        texts, values = spellings.distinct, np.fmax(readings[0], readings[-1])
        if not (is_number := ~np.isnan(values)).any():
            return {}
        self._n_numbers += spellings.count(is_number)
        if len(self._some_numbers) <= _FEW:
            self._some_numbers.update(values[is_number][:_SAMPLE].tolist())
        units = numbers.units(texts)
        is_amount = is_number & (values != 0)
        for unit in pc.unique(units.filter(is_amount)).to_pylist():
            self._units.setdefault(unit, first(is_amount & flags(pc.equal(units, unit))))
        is_shared = ~np.isnan(readings[0]) & ~np.isnan(readings[-1])
        by_mark = zip(self._marks, readings, strict=True)
        return {mark: ~np.isnan(reading) & ~is_shared for mark, reading in by_mark} | {
            "ambiguous": is_shared & (readings[0] != readings[-1]),
            "infinite": np.isinf(values) | flags(pc.match_substring_regex(texts, _INFINITY)),
            "code": flags(pc.match_substring_regex(texts, _CODE)),
        }

    def kind(self) -> Kind:
        """Raises if the column is meant as numbers, but some cell is none."""
        if self._stated == "number" or (self._stated is None and self._is_numeric()):
            self._check_numbers()
            return "number"
        has_real_na = "NA" in self._first and any(
            map(_PLACE_CODE.fullmatch, self._categories - {"NA"})
        )
        return "verbatim" if self._stated == "verbatim" or has_real_na else "text"

    def _is_numeric(self) -> bool:
        if "code" in self._first and not self.marks:
            return False
        if not self._n_words:
            return bool(self._n_numbers) or "level" not in self._first
        if "infinite" in self._first and self._n_numbers and len(self._some_words) <= 2:
            return True
        if self._n_words >= self._n_numbers:
            return False
        share = self._n_words / (self._n_words + self._n_numbers)
        if len(self._some_numbers) > _FEW or self.marks:
            return share <= 0.1 or len(self._some_words) == 1
        return self._n_words == 1 or share <= 0.01

    def _check_numbers(self) -> None:
        as_text = "" if self._stated else f", or pass --text {shown(self.name)} if it holds text"
        if cell := self._first.get("infinite"):
            raise self._error(cell, "is not a finite number; correct it, or empty the cell")
        if cell := self._first.get("word"):
            count = f" ({self._n_words:,} such cells)" if self._n_words > 1 else ""
            raise self._error(
                cell,
                f"is not a number, in a column of numbers{count}; correct or empty it{as_text}",
            )
        if len(self.marks) < 2 and len(self._units) < 2:
            return
        clashes = [[self._first[mark] for mark in self.marks], list(self._units.values())]
        if "%" not in self._units:
            clashes[1] = [cell for unit, cell in self._units.items() if unit]
        for what, cells in zip(("decimal mark", "unit"), clashes, strict=True):
            if len(cells) > 1:
                earlier, later = sorted(cells, key=attrgetter("line"))[:2]
                raise self._error(
                    later,
                    f"has another {what} than {shown(earlier.text)} above it; "
                    f"write them alike{as_text}",
                )

    @property
    def marks(self) -> str:
        """The decimal marks that some cell cannot be read without."""
        return "".join(filter(self._first.__contains__, MARKS))

    def notation(self, source: Source, in_other_columns: set[str]) -> Notation:
        """Of this column of numbers. Raises if its unit is not the earlier one."""
        unit, earlier = max(self._units, default=None), self._earlier.unit
        is_known = unit is not None and earlier is not None
        if is_known and unit != earlier and ("%" in (unit, earlier) or (unit and earlier)):
            expected = f"in {earlier}" if earlier else "bare numbers"
            raise self._error(
                self._units[unit or ""],
                f"has another unit than the training data, which was {expected}; write them alike",
            )
        return Notation(self._decimal(source, in_other_columns), unit, self._grid.delimiter)

    def _decimal(self, source: Source, in_other_columns: set[str]) -> str | None:
        if len(own := self.marks or self._marks) == 1:
            return own
        candidates, delimiter = set(in_other_columns), self._grid.delimiter
        if (cell := self._first.get("ambiguous")) is None:
            return candidates.pop() if len(candidates) == 1 else None
        if earlier := self._earlier.mark:
            if delimiter == "," != self._earlier.delimiter and len(self._grid.names) > 1:
                candidates = candidates or {"."}
            candidates = {earlier} if earlier in candidates else candidates | {earlier}
        mark = "." if "." in cell.text else ","
        if len(candidates) == 1:
            (decimal,) = candidates
        elif not candidates and (delimiter == "," or (mark == "." and delimiter != ";")):
            decimal = "."
        else:
            raise self._error(
                cell,
                "may have a decimal mark or a thousands separator; pass --decimal . or --decimal ,",
            )
        if decimal != mark:
            source.note(
                self._at(cell),
                f"read {shown(cell.text)} as {cell.text.replace(mark, '')}; "
                f"if it has decimals, pass --decimal {mark}",
            )
        return decimal

    def remark(self, source: Source, kind: Kind) -> None:
        """Note what the user might not expect of the column's kind."""

        def note(sort: str, remark: str) -> None:
            if cell := self._first.get(sort):
                source.note(self._at(cell), remark.format(shown(cell.text)))

        if self._stated:
            return
        if kind != "verbatim":
            note("none" if kind == "number" else "gap word", "read {} as a gap, here and below")
        if kind == "number":
            return
        words = self._categories - NUMBER_GAPS
        if not self._n_words:
            note("code", "read the column as text, for codes like {}")
        elif self._n_numbers > self._n_words:
            note("word", "read the column as text, for values like {}")
        elif len(words) > _FEW and _are_quantities(words):
            note("word", "read the column as text; for numbers, take the unit out of {}")
        if len(self._categories) <= _MOST_CATEGORIES and (pair := _look_alikes(words)):
            source.note(
                f"{source.name}, column {shown(self.name)}",
                f"{shown(pair[0])} and {shown(pair[1])} look alike, but are different values",
            )

    def _at(self, cell: Cell) -> str:
        return f"{self._grid.place(cell.line)}, column {shown(self.name)}"

    def _error(self, cell: Cell, problem: str) -> DataError:
        return DataError(self._at(cell), f"{shown(cell.text)} {problem}")


def _are_quantities(words: set[str]) -> bool:
    """Whether each is a number with a known unit, or all have the same word after their number."""
    endings = (re.sub(f"^{_AMOUNT}", "", word) for word in words)
    is_one_ending = all(one == other for one, other in pairwise(endings))
    return is_one_ending or all(map(_QUANTITY.fullmatch, words))


def _look_alikes(words: set[str]) -> tuple[str, str] | None:
    firsts: dict[str, str] = {}
    for text in sorted(word for word in words if len(word) <= _LONGEST_CATEGORY):
        first = firsts.setdefault(name_key(text).rstrip(".") or text, text)
        if first is not text and first.casefold() != text.casefold():
            return first, text
    return None
