"""The compiled parser of LIBSVM text."""

import numpy as np

from widemargin.runtime.jit import borrowing_helper, jit
from widemargin.tables.decimals import MINUS, POINT, digits, number

OK, BAD_LABEL, BAD_PAIR, BAD_VALUE, BAD_QID, DISORDER, HUGE_INDEX = range(7)
NO_QID = np.iinfo(np.int64).min

_LINE_FEED, _SPACE, _HASH, _COLON, _QUESTION, _Q, _I, _D = b"\n #:?qid"


@borrowing_helper
def _ends_token(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _HASH) | ((byte >= 9) & (byte <= 12))


@jit
def parse(
    text: np.ndarray,
    largest_index: int,
    lines: np.ndarray,
    qids: np.ndarray,
    ends: np.ndarray,
    indices: np.ndarray,
    numbers: np.ndarray,
    unrounded: np.ndarray,
) -> tuple[int, int, int, int]:
    """Parse padded lines. Returns (fault, its position, rows, unrounded numbers).

    `numbers` takes the values, and then from `len(indices)` on the labels. Each that cannot be
    rounded here gets a row of `unrounded`: its place in `numbers`, its start and its end.
    """
    at = line = n_rows = n_values = n_open = 0
    previous, in_row = -1, False
    while at < len(text):
        byte = text[at]
        if byte == _HASH:
            while text[at] != _LINE_FEED:
                at += 1
            continue
        if _ends_token(byte):
            if byte == _LINE_FEED:
                line += 1
                if in_row:
                    n_rows += 1
                    ends[n_rows] = n_values
                    previous, in_row = -1, False
            at += 1
            continue

        token, is_first = at, not in_row
        if is_first:
            lines[n_rows], qids[n_rows], numbers[len(indices) + n_rows] = line, NO_QID, np.nan
            in_row = True
        at, index, _ = digits(text, token, 0)
        if at > token and text[at] == _COLON:
            if index <= previous or index > largest_index:
                return DISORDER if index <= previous else HUGE_INDEX, token, 0, 0
            indices[n_values] = previous = index
            start, slot, fault = at + 1, n_values, BAD_VALUE
            n_values += 1
            # Test rows of a precomputed kernel may have "0:?" for their serial number.
            if index == 0 and text[start] == _QUESTION and _ends_token(text[start + 1]):
                numbers[slot], at = 0.0, start + 1
                continue
        elif byte == _Q and text[token + 1] == _I and text[token + 2] == _D:
            if text[token + 3] != _COLON or previous >= 0 or qids[n_rows] != NO_QID:
                return BAD_QID, token, 0, 0
            start = token + 4 + (text[token + 4] == MINUS)
            at, qid, _ = digits(text, start, 0)
            if not 0 < at - start <= 18 or not _ends_token(text[at]):
                return BAD_QID, token, 0, 0
            qids[n_rows] = -qid if text[start - 1] == MINUS else qid
            continue
        elif is_first:
            start, slot, fault = token, len(indices) + n_rows, BAD_LABEL
        else:
            return BAD_PAIR, token, 0, 0

        _, at, value = number(text, start, POINT)
        if np.isnan(value) or not _ends_token(text[at]):
            return fault, token, 0, 0
        numbers[slot] = value
        if value == np.inf:
            unrounded[n_open, 0], unrounded[n_open, 1], unrounded[n_open, 2] = slot, start, at
            n_open += 1
    return OK, 0, n_rows, n_open
