"""Compiled passes over the buffers of an Arrow array of texts, which need no padding."""

import numpy as np

from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.tables.decimals import MINUS, ZERO
from widemargin.tables.scanning import byte_at, word_at

# Each text is of one sort. A level is a gap only among numbers, and a numeral may be a number.
EMPTY, NA, GAP_WORD, NONE, LEVEL, NUMERAL, WORD = (1 << bit for bit in range(7))
# And any of them may have blanks at an end, or letters beyond ASCII.
PADDED, FOREIGN = 1 << 7, 1 << 8

_TRIAL_ROWS = 1000
_SPACE, _SLASH, _COLON, _FIRST_LETTER = b" /:A"
_MIXER = 0x5851F42D4C957F2D


@borrowing_helper
def _word(data: np.ndarray, at: int, stop: int) -> int:
    """Up to eight of the bytes from `at` to `stop`."""
    if at + 8 <= len(data):
        return word_at(data, at) & (-1 if stop - at >= 8 else (1 << 8 * (stop - at)) - 1)
    word = 0
    for index in range(at, stop):
        word |= byte_at(data, index) << 8 * (index - at)
    return word


@borrowing_helper
def sort_of_gap(data: np.ndarray, start: int, stop: int, gaps: np.ndarray) -> int:
    """Or 0 if it is none. `gaps` has their words, of under eight bytes, above their sorts."""
    sort = 0
    if stop - start < 8:
        word = _word(data, start, stop)
        for index in range(gaps.shape[1]):
            sort |= gaps[1, index] * (gaps[0, index] == word)
    return sort


@borrowing_helper
def _is_date(data: np.ndarray, start: int, stop: int) -> bool:
    """Or a time: digits, a dash, slash or colon, and more. The pattern of numbers is far slower."""
    at = start
    while at < stop - 1 and ZERO <= byte_at(data, at) <= ZERO + 9:
        at += 1
    return start < at < stop - 1 and byte_at(data, at) in (MINUS, _SLASH, _COLON)


@jit
def classify(offsets: np.ndarray, data: np.ndarray, gaps: np.ndarray, sorts: np.ndarray) -> int:
    """Fill in each text's sort. Returns all that occur, with PADDED and FOREIGN if they do."""
    bits = np.uint8(0)
    for at in range(np.uint64(offsets[0]), np.uint64(len(data))):
        bits = np.uint8(bits | data[at])
    seen = FOREIGN if bits > 127 else 0
    for index in range(len(sorts)):
        start, stop = offsets[index], offsets[index + 1]
        sort = sort_of_gap(data, start, stop, gaps)
        if start < stop:
            initial = byte_at(data, start)
            seen |= PADDED * (min(initial, byte_at(data, stop - 1)) <= _SPACE)
            is_word = _FIRST_LETTER <= initial <= 127 or _is_date(data, start, stop)
            sort = sort or (WORD if is_word else NUMERAL)
        sorts[index] = sort
        seen |= sort
    return seen


@borrowing_helper
def _key(data: np.ndarray, start: int, stop: int) -> int:
    """A text of under eight bytes with its size, or a negative hash of a longer one."""
    if stop - start < 8:
        return _word(data, start, stop) | stop - start << 56
    mixed = 0
    while start < stop:
        mixed = (mixed ^ mixed >> 32 ^ _word(data, start, stop)) * _MIXER
        start += 8
    return mixed | -1 << 63


@borrowing_helper
def _is_same(data: np.ndarray, start: int, stop: int, bounds: np.ndarray) -> bool:
    other, other_stop = bounds[0], bounds[1]
    if stop - start != other_stop - other:
        return False
    while start < stop and _word(data, start, stop) == _word(data, other, other_stop):
        start, other = start + 8, other + 8
    return start >= stop


@jit
def encode(
    offsets: np.ndarray,
    data: np.ndarray,
    codes: np.ndarray,
    firsts: np.ndarray,
    keys: np.ndarray,
    slots: np.ndarray,
) -> int:
    """Fill in each row's place among the distinct texts, and the first row and key of each.

    Returns how many there are, or 0 if repeats are rare in the first rows. `slots` is a hash table
    of zeros, whose size is a power of two above the number of rows.
    """
    n_distinct, n_trial = 0, min(len(codes), _TRIAL_ROWS)
    for row in range(len(codes)):
        start, stop = offsets[row], offsets[row + 1]
        key = _key(data, start, stop)
        probe = (key ^ key >> 32) * _MIXER >> 32
        while True:
            slot = np.uint64(probe & len(slots) - 1)
            code = slots[slot] - 1
            if code < 0:
                code, n_distinct = n_distinct, n_distinct + 1
                firsts[code], keys[code], slots[slot] = row, key, n_distinct
                break
            if keys[code] == key and (
                key >= 0 or _is_same(data, start, stop, offsets[firsts[code] :])
            ):
                break
            probe += 1
        codes[row] = code
        if row + 1 == n_trial and n_distinct >= 0.9 * n_trial:
            return 0
    return n_distinct
