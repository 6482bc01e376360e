"""The compiled parser of delimited text.

A field runs from just after one of the `edges` to the next, and is named by the first of the two.
"""

import numpy as np

from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.tables.decimals import MINUS, POINT, ZERO, is_sign, number, short_number
from widemargin.tables.scanning import (
    STRETCH,
    byte_at,
    copy_stretch,
    lowest_bit,
    n_bits,
    places_of,
    word_at,
)

# What a column's cells have shown. A mark is sure where it cannot be setting off thousands.
HAS_POINT, SURE_POINT, HAS_COMMA, SURE_COMMA, HAS_CODE, HAS_WORD, HAS_OPEN, HAS_GAP_WORD = (
    1 << bit for bit in range(8)
)
EDGES_AT_ONCE = 8
BAND = 128  # rows whose text stays in the cache while their columns are read in turn

_LINE_FEED, _SPACE, _QUOTE, _COMMA = b'\n ",'
_LONG_FIELD = 14  # bytes; below such a field, few will fit in a word


@jit
def scan(
    text: np.ndarray, delimiter: int, edges: np.ndarray, firsts: np.ndarray, lines: np.ndarray
) -> tuple[int, bool, bool]:
    """Fill in the edges, and for each record its first field and the line feeds before it.

    Returns the number of complete records, whether the quotes in turn open and close a field or
    come in pairs inside one, and whether the last is left open.
    """
    edges[0], firsts[0], lines[0] = -1, 0, 0
    n_fields = n_records = n_feeds = within = closing = strays = 0
    may_open = -1
    for at in range(0, len(text), STRETCH):
        quotes, feeds = places_of(text, at, _QUOTE), places_of(text, at, _LINE_FEED)
        separators = places_of(text, at, delimiter) | feeds
        parity = quotes
        for power in range(6):
            parity ^= parity << (1 << power)
        within = parity ^ (within >> 63)  # the top bits carry over from the stretch before
        follows_edge = (separators | quotes) << 1 | (may_open < 0)
        follows_closing = (quotes & ~within) << 1 | (closing < 0)
        may_open, closing = separators | quotes, quotes & ~within
        strays |= (quotes & within & ~follows_edge) | (follows_closing & ~may_open)

        separators &= ~within
        while feeds:
            feed = feeds & -feeds
            feeds, n_feeds = feeds ^ feed, n_feeds + 1
            if feed & separators:
                n_records += 1
                firsts[np.uint64(n_records)] = n_fields + 1 + n_bits(separators & (feed - 1))
                lines[np.uint64(n_records)] = n_feeds
        slot, n_fields = n_fields + 1, n_fields + n_bits(separators)
        while separators:  # writing too many costs less than a branch for each
            for _ in range(EDGES_AT_ONCE):
                edges[np.uint64(slot)] = at + lowest_bit(separators)
                separators, slot = separators & (separators - 1), slot + 1
    return n_records, strays == 0, within < 0


@borrowing_helper
def _content(text: np.ndarray, edges: np.ndarray, field: int) -> tuple[int, int]:
    """Where the field starts and stops, without its quotes and the spaces inside them."""
    start, stop = edges[np.uint64(field)] + 1, edges[np.uint64(field + 1)]
    if byte_at(text, start) == _QUOTE:
        start, stop = start + 1, stop - 1
    while byte_at(text, start) == _SPACE:
        start += 1
    while stop > start and byte_at(text, stop - 1) == _SPACE:
        stop -= 1
    return start, stop


@borrowing_helper
def _signs_of(initial: int, size: int, n_whole: int, mark: int, value: float) -> int:
    """Of a number whose `size` bytes after the sign start with `initial`."""
    is_whole, has_zero_first = n_whole == size, initial == ZERO
    is_code = is_whole & ((has_zero_first & (size > 1)) | (abs(value) >= 2**53))
    is_sure = (size - n_whole != 4) | (n_whole > 3) | (n_whole == 0) | has_zero_first
    signs = (HAS_POINT + SURE_POINT * is_sure) * (not is_whole)
    signs = signs * (mark == POINT) | HAS_COMMA * signs * (mark == _COMMA)
    return signs | HAS_CODE * is_code | HAS_OPEN * (value == np.inf)


@borrowing_helper
def _is_among(text: np.ndarray, start: int, stop: int, words: np.ndarray) -> bool:
    is_found = False
    if stop - start < 8:
        word = word_at(text, start) & ((1 << 8 * (stop - start)) - 1)
        for index in range(len(words)):
            is_found |= words[index] == word
    return is_found


@borrowing_helper
def _read_short(
    text: np.ndarray,
    edges: np.ndarray,
    firsts: np.ndarray,
    column: int,
    values: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Read the bare numbers that fit in a word, as most do, and leave NaN for the other cells."""
    words, sizes = scratch[0], scratch[1]
    for row in range(len(firsts)):
        field = np.uint64(firsts[row] + column)
        start = edges[field] + 1
        sign = byte_at(text, start)
        words[row] = word_at(text, start + is_sign(sign))
        sizes[row] = edges[field + np.uint64(1)] - start - is_sign(sign)
        values[row] = 1 - 2 * (sign == MINUS)
    seen = 0
    for row in range(len(firsts)):  # apart from the look-ups, this runs on several rows at once
        n_whole, mark, value = short_number(words[row], sizes[row])
        seen |= _signs_of(words[row] & 255, sizes[row], n_whole, mark, value) * (value == value)
        values[row] *= value
    return seen


@borrowing_helper
def _read_any(text: np.ndarray, start: int, stop: int, gap_words: np.ndarray) -> tuple[float, int]:
    """A cell's value and signs."""
    if stop <= start:
        return np.nan, 0
    point, end, value = number(text, start, POINT if byte_at(text, stop) == _COMMA else _COMMA)
    if end != stop or np.isnan(value):
        return np.nan, HAS_GAP_WORD if _is_among(text, start, stop, gap_words) else HAS_WORD
    first = start + is_sign(byte_at(text, start))
    initial, mark = byte_at(text, first), byte_at(text, point)
    return value, _signs_of(initial, end - first, point - first, mark, value)


@jit
def read_numbers(
    text: np.ndarray,
    edges: np.ndarray,
    firsts: np.ndarray,
    gap_words: np.ndarray,
    values: np.ndarray,
    signs: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill in each column's signs, and its `values` up to its first word, with NaN for gaps.

    `scratch` has two rows of `BAND` integers.
    """
    for band in range(0, len(firsts), BAND):
        some = firsts[band : band + BAND]
        for column in range(len(values)):
            if signs[column] & HAS_WORD:
                continue
            cells = values[column][band:]
            is_long = edges[some[0] + column + 1] - edges[some[0] + column] > _LONG_FIELD
            if not is_long:
                signs[column] |= _read_short(text, edges, some, column, cells, scratch)
            seen = signs[column]
            for row in range(len(some)):
                if (is_long or np.isnan(cells[row])) and not seen & HAS_WORD:
                    start, stop = _content(text, edges, some[row] + column)
                    cells[row], shown = _read_any(text, start, stop, gap_words)
                    seen |= shown
            signs[column] = seen


@jit
def gather(
    text: np.ndarray, edges: np.ndarray, fields: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    """Copy these fields into the buffers of an Arrow array. `out` needs a stretch to spare."""
    offsets[0] = size = 0
    for index in range(len(fields)):
        at, stop = _content(text, edges, fields[index])
        while at < stop:
            copy_stretch(text, at, out, size)
            to_quote = lowest_bit(places_of(text, at, _QUOTE)) + 1
            step = min(to_quote, STRETCH, stop - at)
            at, size = at + step + (step == to_quote), size + step  # one quote of each pair
        offsets[index + 1] = size
