"""The compiled parser of delimited text.

A field runs from just after one of the `edges` to the next, and is named by the first of the two.
"""

import numpy as np

from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.tables.decimals import (
    FULL,
    MINUS,
    POINT,
    ZERO,
    digits,
    eight_digits,
    is_sign,
    number,
    rounded,
)
from widemargin.tables.scanning import (
    STRETCH,
    byte_at,
    copy_stretch,
    lowest_bit,
    n_bits,
    places_of,
    word_at,
)
from widemargin.tables.spelling_loops import NONE, sort_of_gap

# What a column's cells have shown. A mark is sure where it cannot be setting off thousands.
HAS_POINT, HAS_COMMA, HAS_SURE_MARK, HAS_CODE, HAS_WORD, HAS_OPEN, HAS_GAP, HAS_GAP_WORD = (
    1 << bit for bit in range(8)
)
EDGES_AT_ONCE = 8

_BAND = 128  # rows whose text stays in the cache while their columns are read in turn
# Where the scratch has each fact about a band's cells. Fixed offsets let the loops be vectorised.
SCRATCH_SIZE = 7 * _BAND
_START, _SIZE, _INITIAL, _WORD, _MANTISSA, _DECIMALS, _MARK = range(0, SCRATCH_SIZE, _BAND)
_LONGEST_BARE = 24
_LINE_FEED, _SPACE, _QUOTE, _COMMA = b'\n ",'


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
    signs = (HAS_POINT * (mark == POINT) | HAS_COMMA * (mark == _COMMA)) * (not is_whole)
    signs |= HAS_SURE_MARK * (is_sure & (signs != 0))
    return signs | HAS_CODE * is_code | HAS_OPEN * (value == np.inf)


@borrowing_helper
def _read_bare(
    text: np.ndarray,
    edges: np.ndarray,
    firsts: np.ndarray,
    column: int,
    values: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Read the cells of just a sign, digits and a mark, as most are, and leave NaN for the others.

    The loops that compute are kept apart from those that look up, to run on several rows at once.
    """
    for row in range(len(firsts)):
        field = np.uint64(firsts[row] + column)
        start, stop = edges[field] + 1, edges[field + np.uint64(1)]
        scratch[_START + row], scratch[_SIZE + row] = start, stop - start
        scratch[_INITIAL + row] = word_at(text, start)
    longest = 0
    for row in range(len(firsts)):
        sign = scratch[_INITIAL + row] & 255
        scratch[_START + row] += is_sign(sign)
        scratch[_SIZE + row] -= is_sign(sign)
        scratch[_INITIAL + row] = scratch[_INITIAL + row] >> 8 * is_sign(sign) & 255
        scratch[_MANTISSA + row] = scratch[_DECIMALS + row] = scratch[_MARK + row] = 0
        values[row], longest = 1 - 2 * (sign == MINUS), max(longest, scratch[_SIZE + row])
    unit = 1
    for n_later in range(0, min(longest, _LONGEST_BARE), 8):  # a word at a time, from the end
        for row in range(len(firsts)):
            n_earlier = max(scratch[_SIZE + row] - n_later - 8, 0)
            scratch[_WORD + row] = scratch[_START + row] + n_earlier
        for row in range(len(firsts)):
            scratch[_WORD + row] = word_at(text, scratch[_WORD + row])
        most, tenth = 10 * FULL // unit, unit // 10  # too much to be valid, but no overflow
        for row in range(len(firsts)):
            size = min(scratch[_SIZE + row] - n_later, 8)
            part, mark, n_decimals = eight_digits(scratch[_WORD + row], size)
            scratch[_MANTISSA + row] += min(part, most) * (tenth if scratch[_MARK + row] else unit)
            scratch[_DECIMALS + row] += (n_decimals + n_later) * (mark != 0)
            scratch[_MARK + row] += mark
        unit *= 10**8
    seen = 0
    for row in range(len(firsts)):
        size, mark = scratch[_SIZE + row], scratch[_MARK + row]
        mantissa, n_decimals = scratch[_MANTISSA + row], scratch[_DECIMALS + row]
        is_valid = (mark <= POINT) & (size > (mark != 0)) & (size <= _LONGEST_BARE)
        is_valid &= mantissa < FULL
        value = rounded(mantissa, -n_decimals)
        n_whole = size - n_decimals - (mark != 0)
        seen |= _signs_of(scratch[_INITIAL + row], size, n_whole, mark, value) * is_valid
        values[row] *= value if is_valid else np.nan
    return seen


@borrowing_helper
def _read_any(text: np.ndarray, start: int, stop: int, gaps: np.ndarray) -> tuple[float, int]:
    """A cell's value and signs."""
    if stop <= start:
        return np.nan, HAS_GAP
    point, end, value = number(text, start, POINT if byte_at(text, stop) == _COMMA else _COMMA)
    if end != stop or np.isnan(value):
        is_gap = sort_of_gap(text, start, stop, gaps) & ~NONE
        return np.nan, HAS_GAP | HAS_GAP_WORD if is_gap else HAS_WORD
    first = start + is_sign(byte_at(text, start))
    initial, mark = byte_at(text, first), byte_at(text, point)
    is_no_group = end - point == 4 and digits(text, point + 1, 0)[0] < end  # as in 1.5e3
    return value, _signs_of(initial, end - first + is_no_group, point - first, mark, value)


@jit
def read_numbers(
    text: np.ndarray,
    edges: np.ndarray,
    firsts: np.ndarray,
    gaps: np.ndarray,
    values: np.ndarray,
    signs: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill in each column's signs, and its `values` up to its first word, with NaN for gaps."""
    for band in range(0, len(firsts), _BAND):
        some = firsts[band : band + _BAND]
        for column in range(len(values)):
            if signs[column] & HAS_WORD:
                continue
            cells = values[column][band:]
            seen = signs[column] | _read_bare(text, edges, some, column, cells, scratch)
            for row in range(len(some)):
                if np.isnan(cells[row]) and not seen & HAS_WORD:
                    start, stop = _content(text, edges, some[row] + column)
                    cells[row], shown = _read_any(text, start, stop, gaps)
                    seen |= shown
            signs[column] = seen


@jit
def extent(edges: np.ndarray, fields: np.ndarray) -> int:
    """The bytes that these fields take, with their quotes and delimiters."""
    size = 0
    for index in range(len(fields)):
        size += edges[np.uint64(fields[index] + 1)] - edges[np.uint64(fields[index])]
    return size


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
