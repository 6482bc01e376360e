"""One column of one chunk, as numbers or as text."""

import re
import unicodedata
from collections.abc import Callable, Sequence, Set
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.tables import numbers
from widemargin.tables.data import Kind
from widemargin.tables.layout import BLANKS
from widemargin.tables.numbers import MARKS, NUMBER_GAPS, TEXT_GAPS

_GAPS = {"number": NUMBER_GAPS, "text": TEXT_GAPS | {""}, "verbatim": frozenset({""})}
_SHORT_WORDS = pa.array(sorted(NUMBER_GAPS), pa.large_string())
_LONGEST_WORD = max(len(word.encode()) for word in NUMBER_GAPS)
_SAMPLE = 1000
_ASCII_BLANKS = "".join(filter(str.isascii, BLANKS))
_FULL_WIDTH_NUMBER = re.compile(r"[-+.,\d＋－．，]+")


def _tidied(text: str) -> str:
    text = text.replace("\xa0", " ").replace("\u202f", " ")
    return unicodedata.normalize("NFKC" if _FULL_WIDTH_NUMBER.fullmatch(text) else "NFC", text)


def _buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each of these large strings starts, and their bytes."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return starts, np.frombuffer(data or b"", np.uint8, starts[-1])


class Plain(NamedTuple):
    """Finite numbers and gaps that leave nothing to judge."""

    marks: str
    """The decimal marks that give these values."""
    values: np.ndarray


class Column:
    """Each view is computed when first needed, and mostly once for each distinct text."""

    def __init__(self, texts: Callable[[], pa.Array], plain: Plain | None = None) -> None:
        self.texts = texts
        self.plain = plain
        self._numbers: dict[str, np.ndarray] = {}

    @classmethod
    def of(cls, texts: pa.Array) -> Self:
        return cls(lambda: texts)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        sources = [part.texts for part in parts]

        def texts() -> pa.Array:
            return pa.concat_arrays([source() for source in sources])

        plains = [part.plain for part in parts if part.plain]
        marks = "".join(mark for mark in MARKS if all(mark in plain.marks for plain in plains))
        if len(plains) < len(parts) or not marks:
            return cls(texts)
        return cls(texts, Plain(marks, np.concatenate([plain.values for plain in plains])))

    def taken(self, rows: np.ndarray) -> Self:
        texts, plain = self.texts, self.plain
        return type(self)(
            lambda: texts().take(rows), plain and Plain(plain.marks, plain.values[rows])
        )

    @cached_property
    def _encoded(self) -> tuple[pa.Array, np.ndarray | None]:
        texts, codes = self.texts(), None
        texts = texts.fill_null("") if texts.null_count else texts
        if len(texts) < _SAMPLE or len(texts[:_SAMPLE].unique()) < 0.9 * _SAMPLE:
            encoded = texts.dictionary_encode()
            texts, codes = encoded.dictionary, encoded.indices.to_numpy()
        offsets, data = _buffers(texts)
        if data.max(initial=0) < 128:
            ends = (data.take(at, mode="clip") for at in (offsets[:-1], offsets[1:] - 1))
            is_trim = not len(data) or min(each.min() for each in ends) > ord(" ")
            return texts if is_trim else pc.ascii_trim(texts, _ASCII_BLANKS), codes
        texts = pc.utf8_trim(texts, BLANKS)
        is_foreign = pc.invert(pc.string_is_ascii(texts))
        tidied = [_tidied(text) for text in texts.filter(is_foreign).to_pylist()]
        return pc.replace_with_mask(texts, is_foreign, pa.array(tidied, texts.type)), codes

    @property
    def distinct(self) -> pa.Array:
        """The texts without stray spaces. Where repeats are rare, they stay."""
        return self._encoded[0]

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of `distinct` to one for each row."""
        codes = self._encoded[1]
        return values if codes is None else values.take(codes)

    def text_at(self, row: int) -> str:
        texts, codes = self._encoded
        return str(texts[row if codes is None else codes[row]].as_py())

    @cached_property
    def _short_words(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions in `distinct` of the spellings of gaps, and which each one is."""
        offsets, _ = _buffers(self.distinct)
        if not len(short := np.flatnonzero(offsets[1:] - offsets[:-1] <= _LONGEST_WORD)):
            return short, short
        which = pc.index_in(self.distinct.take(short), _SHORT_WORDS).fill_null(-1).to_numpy()
        return short[which >= 0], which[which >= 0]

    def is_among(self, gap_words: Set[str]) -> np.ndarray:
        """For each of `distinct`."""
        positions, which = self._short_words
        mask = np.zeros(len(self.distinct), bool)
        if len(positions):
            mask[positions] = np.array([word in gap_words for word in sorted(NUMBER_GAPS)])[which]
        return mask

    def is_gap(self, kind: Kind) -> np.ndarray:
        return self.is_among(_GAPS[kind])

    def distinct_numbers(self, mark: str) -> np.ndarray:
        if mark not in self._numbers:
            values = np.full(len(self.distinct), np.nan)
            if len(places := self._non_words):
                values[places] = numbers.parse(self.distinct.take(places), mark)
            self._numbers[mark] = values
        return self._numbers[mark]

    @cached_property
    def _non_words(self) -> np.ndarray:
        """No number starts with a letter, and this test is far quicker than their pattern."""
        offsets, data = _buffers(self.distinct)
        initials = data.take(offsets[:-1], mode="clip") if len(data) else data
        return np.flatnonzero(initials.view(np.int8) < ord("A"))  # or beyond ASCII

    def as_numbers(self, mark: str) -> np.ndarray:
        """NaN for gaps, and for what is not a number."""
        if self.plain and mark in self.plain.marks:
            return self.plain.values
        return self.by_row(self.distinct_numbers(mark))

    def as_text(self, kind: Kind) -> pa.Array:
        """Null for what is a gap in a column of this kind."""
        texts, codes = self._encoded
        if (is_gap := self.is_gap(kind)).any():
            texts = pc.if_else(is_gap, pa.scalar(None, texts.type), texts)
        return texts if codes is None else texts.take(codes)
