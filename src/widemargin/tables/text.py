"""From bytes in any encoding to blocks of whole UTF-8 lines."""

import codecs
from collections.abc import Iterator

import numpy as np

from widemargin.tables import limits
from widemargin.tables.data import DataError, shown
from widemargin.tables.scanning import Allocator, Text, count, padded
from widemargin.tables.source import Source
from widemargin.tables.streams import with_last

# What spreadsheets and editors write. Rarer code pages would only be mistaken for these.
_ENCODINGS = [
    *("utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp874", "cp932", "cp949", "cp950", "gb18030"),
    *(f"cp{page}" for page in range(1250, 1257)),
]
_HOLE = bytes(512)  # what a crash or an unfinished download leaves in place of data


def line_blocks(
    source: Source, encoding: str | None, allocate: Allocator = np.empty
) -> Iterator[tuple[tuple[int, Text], bool]]:
    """Each block after the number of its first line, and whether it is the last.

    Every line ends in a line feed.
    """
    line, follows_return = 1, False
    rest: list[bytes] = []
    try:
        for block, is_last in _as_utf8(source, encoding):
            if follows_return and block:
                block, follows_return = block.removeprefix(b"\n"), False
            if b"\r" in block:
                follows_return = block.endswith(b"\r")
                block = _with_line_feeds(block)
            if b"\0" in block and (hole := block.find(_HOLE)) >= 0:
                place = source.line(line + block.count(b"\n", 0, hole))
                raise DataError(place, "a run of zero bytes; the file is damaged, or is not text")
            if is_last and not block.endswith(b"\n"):
                block += b"\n"
            end = block.rfind(b"\n") + 1
            if sum(map(len, rest)) + (block.find(b"\n") if end else len(block)) > limits.LINE_BYTES:
                raise DataError(source.line(line), "the line is longer than the limit of 64 MiB")
            if end:
                lines, rest = padded(*rest, memoryview(block)[:end], allocate=allocate), []
                first_line, line = line, line + count(lines, ord("\n"))
                yield (first_line, lines), is_last
            rest.append(block[end:])
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        raise DataError(
            source.line(line + before.count(b"\n")),
            f"this is not in {encoding or 'the encoding of the lines above'}; "
            "pass the right --encoding, or save the file as UTF-8",
        ) from None


def _with_line_feeds(block: bytes) -> bytes:
    """In place of CRLF and CR. `replace` takes ten times as long over a pair of bytes."""
    codes = np.frombuffer(block, np.uint8)
    returns = (codes == ord("\r")).nonzero()[0]
    if len(lone := returns[codes.take(returns + 1, mode="clip") != ord("\n")]):
        codes = codes.copy()
        codes[lone] = ord("\n")
        block = codes.tobytes()
    return block.replace(b"\r", b"")


def _as_utf8(source: Source, encoding: str | None) -> Iterator[tuple[bytes, bool]]:
    decoder = _decoder(source, encoding) if encoding else None
    for index, (block, is_last) in enumerate(with_last(source.blocks())):
        # Until a byte beyond ASCII comes, there is nothing to tell encodings apart by.
        is_wide = index == 0 and block.count(b"\0", 0, 64) > len(block[:64]) // 4
        if decoder is None and (is_wide or not block.isascii()):
            decoder = _decoder(source, _encoding_of(source, block, is_wide, is_last))
        if decoder is not None:
            block = decoder.decode(block, is_last).replace("\ufeff", "").encode()
        yield block, is_last


def _decoder(source: Source, encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # unlike a look-up, this refuses codecs such as "hex"
    except LookupError:
        raise DataError(source.name, f"there is no encoding named {shown(encoding)}") from None
    return codecs.getincrementaldecoder(encoding)()


def _encoding_of(source: Source, block: bytes, is_wide: bool, is_last: bool) -> str:
    try:
        if not is_wide:
            codecs.utf_8_decode(block, "strict", is_last)
            return "utf-8"
    except UnicodeDecodeError:
        pass
    from charset_normalizer import from_bytes

    if not is_wide and not block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        lines = block.splitlines()
        telling = [line for line in lines[: None if is_last else -1] if not line.isascii()]
        block = b"\n".join(telling[:500] or lines[-1:])
    matches = from_bytes(block, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    if (best := matches.best()) is None:
        raise DataError(source.name, "this is not text in a known encoding; pass --encoding")
    # A few accents fit many code pages equally well, and the Western one is by far the commonest.
    tied = (match.could_be_from_charset for match in matches if match.chaos <= best.chaos)
    encoding = "cp1252" if any("cp1252" in names for names in tied) else best.encoding
    if not encoding.startswith("utf"):
        source.note(source.name, f"read as {encoding}; if letters look wrong, pass --encoding")
    return encoding
