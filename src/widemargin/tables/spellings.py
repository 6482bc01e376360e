"""A column's texts, tidied and judged mostly once for each distinct one."""

import re
import unicodedata
from collections.abc import Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.tables import numbers
from widemargin.tables.data import Kind
from widemargin.tables.layout import BLANKS
from widemargin.tables.numbers import NUMBER_GAPS, TEXT_GAPS

_GAPS = {"number": NUMBER_GAPS, "text": TEXT_GAPS | {""}, "verbatim": frozenset({""})}
_GAP_WORDS = pa.array(sorted(NUMBER_GAPS), pa.large_string())
_LONGEST_GAP = max(len(word.encode()) for word in NUMBER_GAPS)
_SAMPLE = 1000
_ASCII_BLANKS = "".join(filter(str.isascii, BLANKS))
_FULL_WIDTH_NUMBER = re.compile(r"[-+.,\d＋－．，]+")


class Spellings:
    """Of an array of large strings. Masks and numbers have an entry for each of `distinct`."""

    def __init__(self, texts: pa.Array) -> None:
        texts = texts.fill_null("") if texts.null_count else texts
        self._codes: np.ndarray | None = None
        distinct = texts
        if len(texts) < _SAMPLE or len(texts[:_SAMPLE].unique()) < 0.9 * _SAMPLE:
            encoded = texts.dictionary_encode()
            distinct, self._codes = encoded.dictionary, encoded.indices.to_numpy()
        self.distinct = _tidied(distinct)
        """The texts without stray spaces. Where repeats are rare, they stay."""
        self._tidy_rows = texts if self.distinct is distinct else None
        self._numbers: dict[str, np.ndarray] = {}

        offsets, data = _buffers(self.distinct)
        self._gaps: dict[str, np.ndarray] = {}
        if len(short := np.flatnonzero(offsets[1:] - offsets[:-1] <= _LONGEST_GAP)):
            which = pc.index_in(self.distinct.take(short), _GAP_WORDS)
            for index in set(which.unique().to_pylist()) - {None}:
                is_word = which.to_numpy(zero_copy_only=False) == index
                self._gaps[_GAP_WORDS[index].as_py()] = short[is_word]
        # No number starts with a letter, and this test is far quicker than their pattern.
        initials = data.take(offsets[:-1], mode="clip") if len(data) else data
        self.non_words = np.flatnonzero(initials.view(np.int8) < ord("A"))  # or beyond ASCII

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
        return str(self.distinct[row if self._codes is None else self._codes[row]].as_py())

    def is_among(self, gap_words: Set[str]) -> np.ndarray:
        mask = np.zeros(len(self.distinct), bool)
        for word in self._gaps.keys() & gap_words:
            mask[self._gaps[word]] = True
        return mask

    def is_gap(self, kind: Kind) -> np.ndarray:
        return self.is_among(_GAPS[kind])

    def numbers(self, mark: str) -> np.ndarray:
        if mark not in self._numbers:
            values = np.full(len(self.distinct), np.nan)
            if len(places := self.non_words):
                values[places] = numbers.parse(self.distinct.take(places), mark)
            self._numbers[mark] = values
        return self._numbers[mark]

    def as_text(self, kind: Kind) -> pa.Array:
        """For each row. Null for what is a gap in a column of this kind."""
        texts = self.distinct
        if (is_gap := self.is_gap(kind)).any():
            texts = pc.if_else(is_gap, pa.scalar(None, texts.type), texts)
        elif self._tidy_rows is not None:
            return self._tidy_rows
        return texts if self._codes is None else texts.take(self._codes)


def _buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each text starts, and their bytes."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return starts, np.frombuffer(data or b"", np.uint8, starts[-1])


def _tidied(texts: pa.Array) -> pa.Array:
    """The very same array, if it is plain to see that there is nothing to do."""
    offsets, data = _buffers(texts)
    if data.max(initial=0) < 128:
        ends = (data.take(at, mode="clip") for at in (offsets[:-1], offsets[1:] - 1))
        is_trim = not len(data) or min(each.min() for each in ends) > ord(" ")
        return texts if is_trim else pc.ascii_trim(texts, _ASCII_BLANKS)
    texts = pc.utf8_trim(texts, BLANKS)
    is_foreign = pc.invert(pc.string_is_ascii(texts))
    normal = [_normalised(text) for text in texts.filter(is_foreign).to_pylist()]
    return pc.replace_with_mask(texts, is_foreign, pa.array(normal, texts.type))


def _normalised(text: str) -> str:
    text = text.replace("\xa0", " ").replace("\u202f", " ")
    return unicodedata.normalize("NFKC" if _FULL_WIDTH_NUMBER.fullmatch(text) else "NFC", text)
