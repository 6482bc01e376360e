"""Splitting delimited text into records, with its quotes made regular.

A quote left open must not swallow the rows after it, and the compiled parser trusts its text to
follow RFC 4180. So all text passes through here first.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from widemargin.tables import delimited_loops as loops
from widemargin.tables import limits
from widemargin.tables.data import DataError
from widemargin.tables.layout import Row
from widemargin.tables.scanning import STRETCH, Text, count, padded

_UNCLOSED = "a field starts with a quote, but does not end with one"


@dataclass
class Records:
    """The complete records of a text. Its quotes may be irregular, which makes them wrong."""

    text: Text
    delimiter: str
    edges: np.ndarray
    """Field i is text[edges[i] + 1 : edges[i + 1]]."""
    firsts: np.ndarray
    """Each record's first field, and then that of the record to come."""
    lines: np.ndarray
    """Likewise the first line."""
    is_regular: bool
    is_open: bool
    """Whether the text ends within quotes."""

    @classmethod
    def of(cls, text: Text, delimiter: str, first_line: int) -> Self:
        n_lines = count(text, ord("\n"))
        edges = pooled(n_lines + count(text, ord(delimiter)) + loops.EDGES_AT_ONCE, np.int32)
        firsts, lines = np.empty(n_lines + 1, np.int64), np.empty(n_lines + 1, np.int64)
        size, *state = loops.scan(text, ord(delimiter), edges, firsts, lines)
        return cls(
            text, delimiter, edges, firsts[: size + 1], lines[: size + 1] + first_line, *state
        )

    def __len__(self) -> int:
        return len(self.lines) - 1

    def bounds(self) -> np.ndarray:
        """Record i is text[bounds[i] : bounds[i + 1]], with its line feed."""
        return self.edges.take(self.firsts) + 1

    def lengths(self) -> np.ndarray:
        bounds = self.bounds()
        return bounds[1:] - bounds[:-1]

    def widths(self) -> np.ndarray:
        return self.firsts[1:] - self.firsts[:-1]

    def texts(self) -> list[bytes]:
        text = self.text.tobytes()
        return [text[start:stop] for start, stop in pairwise(self.bounds().tolist())]

    def row(self, index: int) -> Row:
        """One record, for a closer look."""
        first, end = self.firsts[index : index + 2].tolist()
        text, edges = self.text.data, self.edges[first : end + 1]
        if '"' not in (joined := str(text[edges.item(0) + 1 : edges.item(-1)], "utf-8")):
            cells = joined.split(self.delimiter)
        else:
            fields = [str(text[at + 1 : to], "utf-8") for at, to in pairwise(edges.tolist())]
            cells = [each[1:-1].replace('""', '"') if '"' in each else each for each in fields]
        return Row(self.lines.item(index), cells, self.lines.item(index + 1))

    def contents(self, fields: np.ndarray) -> pa.Array:
        """These fields, without their quotes and outer spaces."""
        offsets = pooled(len(fields) + 1, np.int64)
        copied = pooled(loops.extent(self.edges, fields) + STRETCH, np.uint8)
        loops.gather(self.text, self.edges, fields, offsets, copied)
        buffers = pa.py_buffer(offsets), pa.py_buffer(copied[: offsets[-1]])
        return pa.LargeStringArray.from_buffers(len(fields), *buffers)

    def above(self, line: int) -> Self:
        stop = self.lines.searchsorted(line) + 1
        return replace(self, firsts=self.firsts[:stop], lines=self.lines[:stop])

    def rewritten(self, texts: list[bytes]) -> Self:
        """With another regular text for each record."""
        return replace(self.of(padded(b"".join(texts)), self.delimiter, 0), lines=self.lines)


def pooled(size: int, dtype: type[np.generic]) -> np.ndarray:
    """Uninitialised, from Arrow's pool. At a block's sizes NumPy would fault in each small page."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def quoted(field: bytes) -> bytes:
    return b'"' + field.replace(b'"', b'""') + b'"'


def record_blocks(
    blocks: Iterable[tuple[int, list[Text], bool]], delimiter: str, place: Callable[[int], str]
) -> Iterator[tuple[Records, bool]]:
    """The records in blocks of whole lines, each with its first line and whether it is the last."""
    rest, rest_line = b"", 0
    for line, texts, is_last in blocks:
        line = rest_line if rest else line
        records, unclosed = regular_records(texts, delimiter, line, is_last, rest)
        if unclosed is not None:
            raise DataError(place(line + unclosed), _UNCLOSED)
        rest = records.text[records.edges[records.firsts[-1]] + 1 :].tobytes()
        rest_line = int(records.lines[-1])
        if len(rest) > limits.LINE_BYTES:
            raise DataError(place(rest_line), _UNCLOSED + " within the limit of 64 MiB")
        if len(records):
            yield records, is_last


def regular_records(
    texts: list[Text], delimiter: str, line: int, is_last: bool, start: bytes = b""
) -> tuple[Records, int | None]:
    """Also how many lines come before a quote that is never closed, if there is one.

    `start` is what the records before have left over. A space as the delimiter stands for any run
    of blanks.
    """
    if delimiter == " ":
        rows = b"".join(text.data for text in texts).splitlines()
        texts, delimiter = [padded(b"".join(b"\t".join(_words(row)) + b"\n" for row in rows))], "\t"
    is_one = len(texts) == 1 and not start
    text = texts[0] if is_one else padded(start, *(text.data for text in texts), allocate=pooled)
    records = Records.of(text, delimiter, line)
    joins_lines = records.is_open or records.lines.item(-1) - line > len(records)
    is_suspect = joins_lines and delimiter == "\t" and _has_a_row_on_each_line(text.tobytes())
    if records.is_regular and not is_suspect and not (is_last and records.is_open):
        return records, None
    regular, unclosed = _made_regular(text.tobytes(), delimiter, is_last)
    return Records.of(padded(regular), delimiter, line), unclosed


def _words(line: bytes) -> list[bytes]:
    return re.findall(rb'"(?:[^"]|"")*+"(?!\S)|\S+', line) if b'"' in line else line.split()


def _has_a_row_on_each_line(text: bytes) -> bool:
    """Many TSV files know no quoting. Then their quotes are text, and must not join lines."""
    tabs = {line.count(b"\t") for line in text.splitlines() if line}
    return len(tabs) == 1 and tabs != {0}


def _made_regular(text: bytes, delimiter: str, is_last: bool) -> tuple[bytes, int | None]:
    """The text with stray quotes escaped, and the first line where one is left open."""
    edge = re.escape(delimiter).encode() + rb"\n"
    is_plain_tsv = delimiter == "\t" and _has_a_row_on_each_line(text)
    inside = rb'(?:[^"%b]++|"")*+' % (edge if is_plain_tsv else b"")
    unfinished = b"" if is_last else rb"|\Z"
    pattern = rb'(?<![^%b])(?: *+("%b(?:"(?= *+[%b])%b)) *+|[^%b"]*+"[^%b]*+)'
    unclosed: list[int] = []

    def regular(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return match[1]
        if delimiter != "\t" and match[0].lstrip().startswith(b'"') and match[0].count(b'"') == 1:
            unclosed.append(match.start())
        return quoted(match[0])

    result = re.sub(pattern % (edge, inside, edge, unfinished, edge, edge), regular, text)
    return result, text.count(b"\n", 0, unclosed[0]) if unclosed else None
