"""A column's texts, tidied and judged mostly once for each distinct one."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.tables import numbers
from widemargin.tables import spelling_loops as loops
from widemargin.tables.data import Kind
from widemargin.tables.layout import BLANKS

_SORTS_OF_GAPS = {
    **dict.fromkeys(numbers.NUMBER_GAPS, loops.LEVEL),
    **dict.fromkeys(numbers.NONES, loops.NONE),
    **dict.fromkeys(numbers.TEXT_GAPS, loops.GAP_WORD),
    "NA": loops.NA,
    "": loops.EMPTY,
}
GAP_TABLE = np.array(
    [
        [int.from_bytes(gap.encode(), "little") for gap in _SORTS_OF_GAPS],
        [*_SORTS_OF_GAPS.values()],
    ],
    np.int64,
)
_GAPS = {
    "verbatim": loops.EMPTY,
    "text": loops.EMPTY | loops.NA | loops.GAP_WORD,
    "number": loops.EMPTY | loops.NA | loops.GAP_WORD | loops.NONE | loops.LEVEL,
}
_FULL_WIDTH_NUMBER = re.compile(r"[-+.,\d＋－．，]+")


class Spellings:
    """Of an array of large strings. Masks and numbers have an entry for each of `distinct`."""

    def __init__(self, texts: pa.Array) -> None:
        texts = texts.fill_null("") if texts.null_count else texts
        self.distinct, self._codes = _encoded(texts)
        """The texts without stray spaces. Where repeats are rare, they stay."""
        self._sorts = np.empty(len(self.distinct), np.uint8)
        self.seen = self._classify()
        """All the sorts that occur."""
        self._tidy_rows = texts
        if self.seen & (loops.PADDED | loops.FOREIGN):
            self.distinct, self._tidy_rows = _tidied(self.distinct, self.seen), None
            self.seen = self._classify()
        self._numbers: dict[str, np.ndarray] = {}

    def _classify(self) -> int:
        return loops.classify(*_buffers(self.distinct), GAP_TABLE, self._sorts)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of `distinct` to one for each row."""
        return values if self._codes is None else values.take(self._codes)

    def count(self, mask: np.ndarray) -> int:
        """Of the rows."""
        n_marked = np.count_nonzero(mask)
        if n_marked == len(mask):
            return len(mask if self._codes is None else self._codes)
        return int(n_marked and np.count_nonzero(self.by_row(mask)))

    def text_at(self, row: int) -> str:
        return str(self.distinct[row if self._codes is None else self._codes.item(row)].as_py())

    def are(self, sorts: int) -> np.ndarray:
        return (self._sorts & sorts).astype(bool)

    def numbers(self, mark: str) -> np.ndarray:
        if mark not in self._numbers:
            values = np.full(len(self.distinct), np.nan)
            if self.seen & loops.NUMERAL:
                is_numeral = self.are(loops.NUMERAL)
                values[is_numeral] = numbers.parse(self.distinct.filter(is_numeral), mark)
            self._numbers[mark] = values
        return self._numbers[mark]

    def as_text(self, kind: Kind) -> pa.Array:
        """For each row. Null for what is a gap in a column of this kind."""
        texts = self.distinct
        if self.seen & _GAPS[kind]:
            texts = pc.if_else(self.are(_GAPS[kind]), pa.scalar(None, texts.type), texts)
        elif self._tidy_rows is not None:
            return self._tidy_rows
        return texts if self._codes is None else texts.take(self._codes)


def _buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each text starts, and their bytes. Always read-only, so that the loops compile once."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    joined = np.frombuffer(data or b"", np.uint8, starts.item(-1))
    starts.setflags(write=False)
    joined.setflags(write=False)
    return starts, joined


def _encoded(texts: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
    """The distinct texts and each row's place among them, unless repeats are rare."""
    codes, firsts, keys = (np.empty(len(texts), kind) for kind in (np.int32, np.int32, np.int64))
    slots = np.zeros(1 << (3 * len(texts) // 2).bit_length(), np.int32)
    n_distinct = loops.encode(*_buffers(texts), codes, firsts, keys, slots)
    return (texts.take(firsts[:n_distinct]), codes) if n_distinct else (texts, None)


def _tidied(texts: pa.Array, seen: int) -> pa.Array:
    if seen & loops.FOREIGN:
        texts.validate(full=True)  # a damaged Parquet file may hold any bytes
    texts = pc.utf8_trim(texts, BLANKS)
    if unicodedata.is_normalized("NFKC", str(_buffers(texts)[1].data, "utf-8")):
        return texts
    is_foreign = pc.invert(pc.string_is_ascii(texts))
    normal = [_normalised(text) for text in texts.filter(is_foreign).to_pylist()]
    return pc.replace_with_mask(texts, is_foreign, pa.array(normal, texts.type))


def _normalised(text: str) -> str:
    text = text.replace("\xa0", " ").replace("\u202f", " ")
    return unicodedata.normalize("NFKC" if _FULL_WIDTH_NUMBER.fullmatch(text) else "NFC", text)
