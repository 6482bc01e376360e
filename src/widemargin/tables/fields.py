"""Records as columns. Numbers are read at once, and texts are copied out only on demand."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.tables import delimited_loops as loops
from widemargin.tables.columns import Column, Plain, n_numbers
from widemargin.tables.grid import Cells
from widemargin.tables.numbers import MARKS
from widemargin.tables.records import Records, pooled
from widemargin.tables.spellings import GAP_TABLE

_PROSE_BYTES = 32  # a field, on average
_MARKS_BY_SIGNS = {0: MARKS, loops.HAS_POINT: ".", loops.HAS_COMMA: ","}


def split(records: Records, width: int) -> Cells:
    """The first `width` fields of each record, which must have that many or be an empty line."""
    firsts, lines = records.firsts[:-1], records.lines[:-1]
    if not (is_filled := records.lengths() > 1).all():
        firsts, lines = firsts[is_filled], lines[is_filled]
    values = pooled(width * len(lines), np.float64).reshape(width, len(lines))
    signs = np.zeros(width, np.int64)
    scratch = np.empty(loops.SCRATCH_SIZE, np.int64)
    loops.read_numbers(records.text, records.edges, firsts, GAP_TABLE, values, signs, scratch)
    plains = [
        _plain(records, firsts, index, values[index], sign)
        for index, sign in enumerate(signs.tolist())
    ]

    def texts(index: int) -> pa.Array:
        return records.contents(firsts + index)

    # Beside prose, the texts of a few numbers cost less to keep than the whole block.
    is_prose = len(records.text) > _PROSE_BYTES * values.size
    columns = [
        Column(partial(texts, index), plain)
        if plain and not is_prose
        else Column.of(texts(index), plain)
        for index, plain in enumerate(plains)
    ]
    return Cells(columns, lines, records.text.nbytes + records.edges.nbytes + values.nbytes)


def _plain(
    records: Records, firsts: np.ndarray, column: int, values: np.ndarray, signs: int
) -> Plain | None:
    marks = _MARKS_BY_SIGNS.get(signs & (loops.HAS_POINT | loops.HAS_COMMA))
    is_sure = signs & loops.HAS_SURE_MARK
    if marks is None or signs & loops.HAS_WORD or (signs & loops.HAS_CODE and not is_sure):
        return None
    if signs & loops.HAS_GAP_WORD and np.isnan(values).all():
        return None
    if signs & loops.HAS_OPEN:
        rows = np.flatnonzero(np.isinf(values))
        texts = records.contents(firsts[rows] + column)
        values[rows] = (pc.replace_substring(texts, ",", ".") if marks == "," else texts).cast("f8")
        if np.isinf(values).any():
            return None
    count = n_numbers(values) if signs & loops.HAS_GAP else len(values)
    return Plain(marks, values, count, marks != MARKS and not is_sure)
