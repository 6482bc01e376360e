"""LIBSVM text: a label, perhaps a qid, and index:value pairs on each line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import scipy.sparse as sp

from widemargin.tables import libsvm_loops as loops
from widemargin.tables import limits
from widemargin.tables.data import DataError, Options, SparseRows, shown
from widemargin.tables.scanning import Text, count, padded
from widemargin.tables.source import Source
from widemargin.tables.streams import map_ahead, surveyed
from widemargin.tables.text import line_blocks

_PROBLEMS = {
    loops.BAD_LABEL: "the label {} is not a number",
    loops.BAD_PAIR: "expected index:value, but found {}",
    loops.BAD_VALUE: "the value in {} is not a finite number",
    loops.BAD_QID: "{} must be qid:N, with at most 18 digits, straight after the label",
    loops.DISORDER: "indices must rise along a line, but {} comes after a larger or equal one",
    loops.HUGE_INDEX: f"the index in {{}} is over the limit of {limits.FEATURE_INDEX:,}",
}


@dataclass
class _Block:
    lines: np.ndarray
    labels: np.ndarray
    qids: np.ndarray
    ends: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    def line_of_value(self, position: int) -> int:
        return int(self.lines[np.searchsorted(self.ends, position, side="right") - 1])


class _Survey:
    """What holds for the whole file."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source = source
        self._least_width = options.get("n_features", 0)
        self._stated_base = options.get("zero_based")
        self._largest_index = 0
        self._first: dict[tuple[str, bool], int] = {}  # the first line with and without a field
        self.zero_based = bool(self._stated_base)

    def add(self, block: _Block) -> None:
        present = {"label": ~np.isnan(block.labels), "qid": block.qids != loops.NO_QID}
        for name, mask in present.items():
            for state in (True, False):
                if (rows := np.flatnonzero(mask == state)).size:
                    self._first.setdefault((name, state), block.lines[rows[0]])
            if (name, True) in self._first and (name, False) in self._first:
                raise DataError(
                    self._source.line(self._first[name, False]),
                    f"no {name}, though line {self._first[name, True]} has one",
                )
        self._largest_index = int(block.indices.max(initial=self._largest_index))
        if block.indices.min(initial=1) == 0:
            if self._stated_base is False:
                place = self._source.line(block.line_of_value(int(block.indices.argmin())))
                raise DataError(place, "index 0, but the indices were expected to start at 1")
            self.zero_based = True

    def rows(self, blocks: Sequence[_Block], notes: tuple[str, ...]) -> SparseRows:
        lines, labels, qids, indices, values = (
            np.concatenate([getattr(block, name) for block in blocks])
            for name in ("lines", "labels", "qids", "indices", "values")
        )
        ends = np.concatenate([[0], *(np.diff(block.ends) for block in blocks)]).cumsum()
        if not self.zero_based:
            indices -= 1
        width = max(self._least_width, self._largest_index + self.zero_based, 1)
        return SparseRows(
            lines,
            notes,
            self._source.line,
            sp.csr_matrix((values, indices, ends), shape=(len(lines), width)),
            labels if ("label", True) in self._first else None,
            qids if ("qid", True) in self._first else None,
            self.zero_based,
        )


def sparse_rows(source: Source, options: Options, whole: bool) -> Iterator[SparseRows]:
    def add(block: _Block) -> None:
        if whole:
            budget.spend(2 * sum(array.nbytes for array in vars(block).values()))
        survey.add(block)

    survey, budget = _Survey(source, options), limits.MemoryBudget(source.name)
    for index, blocks in enumerate(surveyed(lambda: _blocks(source, options), add, whole)):
        if not blocks:
            raise DataError(source.name, "the file has no rows")
        yield survey.rows(blocks, () if index else source.notes)


def parse_libsvm(
    text: bytes, name: str, first_line: int = 1, **options: Unpack[Options]
) -> SparseRows:
    """LIBSVM rows that are part of another file, such as a model's support vectors."""
    source = Source(name)
    block = _parse(source, first_line, padded(text.replace(b"\r\n", b"\n"), b"\n"))
    survey = _Survey(source, options)
    survey.add(block)
    return survey.rows([block], ())


def _blocks(source: Source, options: Options) -> Iterator[_Block]:
    texts = line_blocks(source, options.get("encoding"))
    parsed = map_ahead(lambda text, _: _parse(source, *text), texts)
    return (block for block in parsed if len(block.lines))


def _parse(source: Source, first_line: int, text: Text) -> _Block:
    n_lines, n_pairs = (count(text, byte) for byte in b"\n:")
    lines, qids = np.empty((2, n_lines), np.int64)
    ends = np.zeros(n_lines + 1, np.int64)
    indices, numbers = np.empty(n_pairs, np.int32), np.empty(n_pairs + n_lines)
    unrounded = np.empty((len(numbers), 3), np.int32)
    fault, position, n_rows, n_unrounded = loops.parse(
        text, limits.FEATURE_INDEX, lines, qids, ends, indices, numbers, unrounded
    )
    if fault:
        raise _error(source, first_line, text.tobytes(), fault, position)
    slots, starts, stops = unrounded[:n_unrounded].T
    data = text.data
    numbers[slots] = [
        float(data[a:b]) for a, b in zip(starts.tolist(), stops.tolist(), strict=True)
    ]
    parsed = _Block(
        lines[:n_rows] + first_line,
        numbers[n_pairs : n_pairs + n_rows],
        qids[:n_rows],
        ends[: n_rows + 1],
        indices[: ends[n_rows]],
        numbers[: ends[n_rows]],
    )
    for slot in slots[np.isinf(numbers[slots])]:
        line = parsed.line_of_value(slot) if slot < n_pairs else parsed.lines[slot - n_pairs]
        raise DataError(source.line(line), "a number is too large for float64")
    return parsed


def _error(source: Source, first_line: int, block: bytes, fault: int, position: int) -> DataError:
    token = block[position : position + 100].split()[0].decode(errors="replace")
    line = first_line + block.count(b"\n", 0, position)
    column = position - block.rfind(b"\n", 0, position)
    problem = _PROBLEMS[fault].format(shown(token))
    if fault == loops.BAD_LABEL and re.fullmatch(r"\d+(,\d+)+,?", token):
        problem += "; several labels on a line, and decimal commas, are not supported"
    return DataError(f"{source.line(line)}, character {column}", problem)
