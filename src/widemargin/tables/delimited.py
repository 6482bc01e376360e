"""CSV, TSV and their kin."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, islice
from statistics import median

import numpy as np

from widemargin.tables import limits
from widemargin.tables.data import DataError, Options, shown
from widemargin.tables.fields import split
from widemargin.tables.grid import Cells, Grid
from widemargin.tables.layout import BLANKS, SAMPLE_ROWS, Layout, Rows, find_layout, footer_start
from widemargin.tables.numbers import count_numbers, is_number
from widemargin.tables.records import Records, pooled, record_blocks, regular_records
from widemargin.tables.scanning import Text, padded
from widemargin.tables.source import Source
from widemargin.tables.streams import map_ahead
from widemargin.tables.text import line_blocks

_DELIMITERS = "\t;|,"  # the first wins a tie, as commas also come in numbers and prose
_SPELLED = {"\\t": "\t", "tab": "\t", "space": " "}
_COMMENT_OR_BLANK = re.compile(rb"\n(?:#.*|[^\S\n]*)(?=\n)")
_SAMPLE_BYTES = 2**18
_COLUMNS_A_BLOCK, _MOST_BLOCKS = 150, 16  # each column of a block has a fixed cost
_LEAST_RECORDS = 8
_MOST_SAMPLE_LINES = 20_000

_Blocks = Iterator[tuple[tuple[int, Text], bool]]
_Body = Iterator[tuple[int, list[Text], bool]]


def grid(source: Source, options: Options) -> Grid:
    read = partial(line_blocks, source, options.get("encoding"), pooled)
    sample, unused = _sample(read())
    passes = chain([unused], iter(read, None))  # the first goes on from the sample's blocks
    delimiter = options.get("delimiter")
    if stated := re.match(rb'"?sep=(.)"?[;,\t]*\n', sample, re.IGNORECASE):
        delimiter = delimiter or stated[1].decode()
        sample = sample[stated.end() - 1 :]
    delimiter = _SPELLED.get(delimiter, delimiter) if delimiter else _delimiter_of(sample)
    if (
        len(delimiter) != 1
        or not delimiter.isascii()
        or delimiter.isalnum()
        or delimiter in '"\r\n\0.+-'
    ):
        raise DataError(source.name, f"{shown(delimiter)} cannot be the delimiter")
    layout = find_layout(source, _sample_rows(source, sample, delimiter), source.line, options)

    def chunks() -> Iterator[Cells]:
        return _chunks(source, _body(next(passes), layout), options, delimiter, layout)

    return Grid(layout.names, chunks, source.line, delimiter)


def _sample(blocks: _Blocks) -> tuple[bytes, _Blocks]:
    """The first records, and all the blocks again.

    Lines are counted only where no quote is open, in case of long texts.
    """
    seen, lines = [], []
    size = n_records = n_quotes = 0
    for block in blocks:
        seen.append(block)
        for match in re.finditer(rb".*\n", block[0][1].data):
            lines.append(line := match[0])
            size, n_quotes = size + len(line), n_quotes + line.count(b'"')
            n_records += n_quotes % 2 == 0 and bool(line.strip(b" \t\n,;"))
            is_enough = n_records >= (_LEAST_RECORDS if size > _SAMPLE_BYTES else SAMPLE_ROWS)
            if is_enough or len(lines) >= _MOST_SAMPLE_LINES or size > limits.LINE_BYTES:
                return b"".join(lines), chain(seen, blocks)
    return b"".join(lines), iter(seen)


def _sample_records(sample: bytes, delimiter: str) -> Records:
    return regular_records([padded(sample)], delimiter, 1, is_last=True)[0]


def _sample_rows(source: Source, sample: bytes, delimiter: str) -> Rows:
    """The first that hold text."""
    records = _sample_records(sample, delimiter)
    if len(widths := records.widths()):
        widest = widths.argmax()
        limits.check_columns(source.line(records.lines.item(widest)), widths.item(widest))
    read, padding = cache(records.row), f'{BLANKS}"{records.delimiter}'.encode()
    texts = enumerate(records.texts())
    filled = [index for index, text in texts if text.lstrip(padding) or read(index).filled]
    return Rows(filled[:SAMPLE_ROWS], read)


def _delimiter_of(sample: bytes) -> str:
    """The one that splits the most lines into the same number of fields."""
    sample = _COMMENT_OR_BLANK.sub(b"", b"\n" + sample)[1:] or sample
    votes = {}
    for delimiter in _DELIMITERS:
        if delimiter.encode() not in sample:
            continue
        widths = _sample_records(sample, delimiter).widths().tolist()
        counts, last = Counter(widths), widths[-10:]
        del counts[1]
        # Titles are not split, but a lone column of prose is split only here and there.
        if counts and (widths[0] > 1 or 2 * last.count(1) < len(last)):
            votes[delimiter] = (max(counts.values()) + counts.total()) / len(widths)
    first, _, below = sample.decode().removesuffix("\n").partition("\n")
    if list(votes) == [","] and "," not in first and all(map(is_number, below.split("\n"))):
        return ";"  # one column, with decimal commas
    if votes:
        return max(votes, key=votes.__getitem__)
    others = (below or first).split("\n")
    rows = [line.split() for line in others[len(others) // 2 :]]
    words = [word for row in rows for word in row[:20]]
    is_aligned = len(first.split()) > 1 and median(map(len, rows)) > 1
    return " " if is_aligned and 2 * count_numbers(words) > len(words) else ","


def _chunks(
    source: Source, body: _Body, options: Options, delimiter: str, layout: Layout
) -> Iterator[Cells]:
    def parse(records: Records, is_last: bool) -> Cells:
        if is_last:
            records = _without_footer(source, records, layout)
        width = len(layout.names)
        if width == 1 and options.get("keep_empty_rows"):
            records = _with_empty_cells(records, layout)
        cells = split(_evened(source, records, width), width)
        if (
            width == 1
            and len(cells.lines)
            and records.lines.searchsorted(cells.lines[-1]) >= len(cells.lines)
        ):
            source.note(source.name, "skipped the empty lines; write NA for a gap in a lone column")
        return cells

    return map_ahead(parse, record_blocks(body, delimiter, source.line))


def _body(blocks: _Blocks, layout: Layout) -> _Body:
    """The rows' text. A wide table's blocks are joined. So is a short last one, for its footer."""
    held: list[Text] = []
    first_line = layout.first_line
    n_joined = min(1 + len(layout.names) // _COLUMNS_A_BLOCK, _MOST_BLOCKS)
    for (line, block), is_last in blocks:
        if line < layout.first_line:
            above = islice(re.finditer(rb"\n", block.data), first_line - line)
            line, block = first_line, block[max(feed.end() for feed in above) :]
        if len(held) >= n_joined and not (is_last and len(block) < _SAMPLE_BYTES):
            yield first_line, held, False
            first_line, held = line, []
        if len(block):
            held.append(block)
    yield first_line, held, True


def _without_footer(source: Source, records: Records, layout: Layout) -> Records:
    unblank = (records.lengths() > records.widths()).nonzero()[0]
    upwards = map(records.row, unblank[::-1])
    start = footer_start(source, upwards, layout, source.line)
    return records if start is None else records.above(start)


def _with_empty_cells(records: Records, layout: Layout) -> Records:
    """In a lone column an empty line is an empty cell, unless the file is double-spaced."""
    is_empty = records.lengths() == 1
    is_spacing = (records.lines[:-1] - layout.first_line) % 2 == 0
    if not is_empty.any() or (is_empty[is_spacing].all() and len(records) > 2):
        return records
    return records.rewritten([b'""\n' if text == b"\n" else text for text in records.texts()])


def _evened(source: Source, records: Records, width: int) -> Records:
    """Without the comments and blank rows among those that have another number of fields.

    Raises for the rest, unless they only have empty fields to spare.
    """
    spare = records.widths() - width
    odd = np.flatnonzero(spare)
    if not len(odd):
        return records
    spare, ends = spare[odd], records.firsts[odd + 1]
    has_only_delimiters = records.edges[ends] - records.edges[ends - spare.clip(0)] == spare
    skipped = []
    odd = odd[~has_only_delimiters & (records.lengths()[odd] > 1)]
    for index in odd.tolist():
        row = records.row(index)
        if len(row.cells) > width and not any(row.cells[width:]):
            continue
        if row.is_comment:
            source.note(source.name, "skipped the comment lines that start with '#'")
        elif row.filled:
            hint = "put quotes around values that hold the delimiter, or name every column"
            if len(row.cells) < width:
                hint = "complete the row, or delete it"
            raise DataError(
                source.line(row.line),
                f"expected {width} fields, but found {len(row.cells)}; {hint}",
            )
        skipped.append(index)
    texts = records.texts() if skipped else []
    for index in skipped:
        texts[index] = b"\n"
    return records.rewritten(texts) if skipped else records
