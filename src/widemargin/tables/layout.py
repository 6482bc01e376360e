"""Where the table is among titles, units and footnotes."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import median, mode
from typing import Any

from widemargin.tables.data import DataError, Options, shown
from widemargin.tables.numbers import NUMBER_GAPS, UNIT, count_numbers, is_number
from widemargin.tables.source import Source

SAMPLE_ROWS = 100
BLANKS = " \t\n\r\0\x1a\xa0\u200b\u202f\u3000"

_MOST_TITLES = _MOST_FOOTNOTES = 30
_SAMPLE_COLUMNS = 40  # from each end
_FOOTNOTE = re.compile(
    r"(?i)©|\(?\d+ (rows?|records?)\b|(sources?|notes?|quelle|fuente|fonte) ?:"
    r"|(generated|exported|created|printed|downloaded) (on|by|at|from)\b|end of \w+$"
)
_NO_UNIT = re.compile(r"[(\[].*[)\]]|[-–]?")


class Row:
    def __init__(self, line: int, cells: Sequence[str], next_line: int = 0) -> None:
        self.line, self.next_line = line, next_line or line + 1
        self.cells = [cell.strip(BLANKS) for cell in cells]
        self.filled = len(self.cells) - self.cells.count("")

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def text(self) -> str:
        return shown(" ".join(filter(None, self.cells)))

    @property
    def is_comment(self) -> bool:
        return self[0].startswith(("# ", "```")) or (self[0].startswith("#") and self.filled == 1)


class Rows(Sequence[Row]):
    """The rows at these positions. Each is made only when it is asked for."""

    def __init__(self, positions: Sequence[int], read: Callable[[int], Row]) -> None:
        self._positions, self._read = positions, read

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[Row]:
        return map(self._read, self._positions)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._positions[index]
        return Rows(chosen, self._read) if isinstance(index, slice) else self._read(chosen)


@dataclass
class Layout:
    names: list[str]
    first_line: int
    starts_with_prose: bool = False


def name_key(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    words = unicodedata.normalize("NFKC", name).casefold().split()
    return "".join(words).replace("_", "").replace("#", "")


class _Profile:
    """What the second half of the sample says about each column."""

    def __init__(self, rows: Rows) -> None:
        body = list(rows[len(rows) // 2 :])  # all, since a stride could follow a file's own rhythm
        self.width = mode([len(row.cells) for row in body])
        self.filled = median([row.filled for row in body])
        self._most_filled = max(row.filled for row in body)
        self.numeric: list[int] = []
        self.textual: list[int] = []
        ends = range(self.width)[:_SAMPLE_COLUMNS], range(self.width)[-_SAMPLE_COLUMNS:]
        padded = [row.cells + [""] * (self.width - len(row.cells)) for row in body]
        for column in sorted({*ends[0], *ends[1]}):
            if cells := [cell for row in padded if (cell := row[column]) not in NUMBER_GAPS]:
                is_numeric = 2 * count_numbers(cells) > len(cells)
                (self.numeric if is_numeric else self.textual).append(column)

    def count(self, row: Row) -> tuple[int, int]:
        """The row's words and numbers, in the columns of numbers."""
        cells = [cell for column in self.numeric if (cell := row[column]) not in NUMBER_GAPS]
        numbers = count_numbers(cells)
        return len(cells) - numbers, numbers

    def is_comment(self, row: Row) -> bool:
        if len(row.cells) != self.width:
            return row[0].startswith(("#", "```"))
        return row.filled == 1 and row[0].startswith(("# ", "```"))

    def is_title(self, row: Row) -> bool:
        if self.width == 1 or self.is_comment(row):
            return self.is_comment(row)
        if row.filled == 1 and row[0]:
            return self.filled > 1 or (self._most_filled > 1 and len(row.cells) < self.width)
        if not row[0] and row.filled == self.width - 1:
            return False  # a header with no name for the row numbers
        return 2 * row.filled <= self.filled and (row.filled <= 2 or not self.count(row)[1])


def find_layout(
    source: Source, rows: Rows, place: Callable[[int], str], options: Options
) -> Layout:
    """Find the header, if any, and the first row of data, from the first rows that hold text."""
    if not rows:
        raise DataError(source.name, "the file has no rows")
    profile = _Profile(rows)
    start = _header_candidate(rows, profile, options)
    has_header = options.get("header")
    if has_header is None:
        has_header = _is_header(source, rows[start:], profile, place, options)
    if not has_header:
        start = next((index for index, row in enumerate(rows) if not profile.is_comment(row)), 0)
    skipped = [row for row in rows[:start] if not row[0].startswith("#")]
    if len(skipped) > _MOST_TITLES or any(row.filled > 1 and is_number(row[0]) for row in skipped):
        raise DataError(
            place(rows[start].line), "a second table seems to start here; keep only one"
        )
    if start:
        more = f" and {start - 1} more above the table" if start > 1 else " above the table"
        source.note(place(rows[0].line), f"skipped {rows[0].text}{more}")
    if not has_header:
        if options.get("header") is None and not options.get("kinds"):
            source.note(source.name, "found no header; if the first row is one, pass --header")
        return Layout([""] * profile.width, rows[start].line)

    header, body = rows[start], rows[start + 1 :]
    above = header
    if len(body) > 1 and _is_units(body[0], profile):
        source.note(place(body[0].line), f"skipped the units {body[0].text}")
        above, body = body[0], body[1:]
    if not body:
        raise DataError(source.name, "the file has a header but no rows")
    names = _trimmed(
        [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in header.cells]
    )
    if len(names) < len(header.cells):
        reach = min(len(header.cells), max(len(_trimmed(row.cells)) for row in body))
        names += [""] * (reach - len(names))
    return Layout(
        names,
        above.next_line if options.get("keep_empty_rows") else body[0].line,
        name_key(header[0]) in map(name_key, options.get("free_text", ())),
    )


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end] if end < len(cells) else cells


def _header_candidate(rows: Rows, profile: _Profile, options: Options) -> int:
    """The position of the row that is the header if any is."""
    start = next((index for index, row in enumerate(rows) if not profile.is_title(row)), 0)
    n_details = 0
    for index, (above, row) in enumerate(pairwise(rows[start:-1]), start + 1):
        is_comment = above.is_comment
        follows_details = is_comment or (above.filled <= 2 and row.line > above.next_line)
        is_placed = (follows_details or index == start + 1) and not profile.is_title(row)
        if is_placed and row.filled >= profile.filled and row.cells != rows[start].cells:
            words, numbers = profile.count(row)
            if words and not numbers and not _is_units(row, profile):
                follows_groups = len(set(_trimmed(row.cells))) > len(set(above.cells) - {""})
                if follows_details or (follows_groups and words > 1):
                    return index
        n_details += not is_comment
        if not is_comment and (above.filled > 2 or n_details > _MOST_TITLES):
            break
    return start


def _is_units(row: Row, profile: _Profile) -> bool:
    if profile.count(row)[1] or not all(_NO_UNIT.fullmatch(row[at]) for at in profile.textual):
        return False
    cells = [row[column] for column in profile.numeric]
    n_units = sum(bool(re.fullmatch(UNIT, cell)) for cell in cells)
    n_others = sum(not _NO_UNIT.fullmatch(cell) for cell in cells) - n_units
    return len(row.cells) > 1 and bool(cells) and n_others <= n_units


def _is_header(
    source: Source,
    rows: Rows,
    profile: _Profile,
    place: Callable[[int], str],
    options: Options,
) -> bool:
    first, body = rows[0], rows[1:]
    known = {name_key(name) for name in options.get("kinds") or ()}
    if known and any(name_key(cell) in known for cell in first.cells if not is_number(cell)):
        return True
    if known and set(map(name_key, first.cells)) >= known and len(known) > 2:
        return True
    words, numbers = profile.count(first)
    if words <= numbers and {f"column{n + 1}" for n in range(min(2, profile.width))} <= known:
        return False
    if words > numbers:
        return True
    recurring = [any(row[column] == first[column] for row in body) for column in profile.textual]
    if not words and not numbers:
        is_data = bool(profile.numeric) or 2 * sum(recurring) >= max(1, len(recurring))
        return not is_data or (bool(recurring) and not any(recurring))
    if not any(recurring) and _numbers_are_names(first, body, profile):
        source.note(
            place(first.line), "took these numbers for names; if they are data, pass --no-header"
        )
        return True
    if words:
        raise DataError(
            place(first.line),
            f"cannot tell whether {first.text} names the columns; pass --header or --no-header",
        )
    return False


def _numbers_are_names(first: Row, body: Rows, profile: _Profile) -> bool:
    """Such as 0, 1, 2, years or wavelengths: they run one way, which rows of data do not."""

    def numbers(row: Row) -> list[float]:
        cells = (row[column].replace(",", ".") for column in profile.numeric)
        return [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?", cell)]

    def runs_one_way(values: list[float]) -> bool:
        return {(a < b) - (a > b) for a, b in pairwise(values)} in ({1}, {-1})

    names = numbers(first)
    below = [numbers(row) for row in body[:12]]
    if not runs_one_way(names) or not below:
        return False
    if all(name.is_integer() and 1800 <= name <= 2200 for name in names):
        return not all(1800 <= value <= 2200 for row in below for value in row)
    is_count = names[:3] == [0, 1, 2]
    return (is_count or len(names) >= 10) and not all(map(runs_one_way, below))


def footer_start(
    source: Source, upwards: Iterable[Row], layout: Layout, place: Callable[[int], str]
) -> int | None:
    """The line at which the notes below the table start, given the rows from the last up."""
    start = None
    for row, above in pairwise(islice((row for row in upwards if row.filled), _MOST_FOOTNOTES)):
        if row.filled > 1 or not row[0]:
            break
        is_apart = row.line > above.next_line and above.filled > 1 and len(row[0].split()) > 2
        is_marked = row[0].startswith(("#", "*")) and len(row.cells) == 1
        is_prose = layout.starts_with_prose and len(row.cells) >= len(layout.names)
        is_note = is_apart or is_marked or (_FOOTNOTE.match(row[0]) and not is_prose)
        if row[0] == "```" or (len(layout.names) > 1 and is_note):
            start = row
    if start is None:
        return None
    source.note(place(start.line), f"skipped the notes below the table, from {start.text} on")
    return start.line
