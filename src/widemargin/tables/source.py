"""A file's bytes, unpacked, as often as a reader needs them."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from widemargin.tables import limits
from widemargin.tables.data import DataError, shown

BLOCK_BYTES = 2**21

_START_BYTES = 2**16
_COMPRESSIONS: dict[re.Pattern[bytes], Any] = {
    re.compile(rb"\x1f\x8b"): gzip.open,
    re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"): bz2.open,
    re.compile(rb"\xfd7zXZ\0"): lzma.open,
}
ZIP = b"PK\x03\x04"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "content.xml"}
# zipfile raises RuntimeError for a password and for an unknown method.
DAMAGE = (
    EOFError,
    OSError,
    RuntimeError,
    UnicodeError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def by_numbers(text: str) -> list[str | int]:
    """A key that sorts "line 9" before "line 10"."""
    pieces = re.split(r"([0-9]{1,18})", text)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


class Source:
    """One input and the notes about it. Use it in a `with` block."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._is_stdin, self._is_packed = os.fspath(path) == "-", False
        self.name = "standard input" if self._is_stdin else os.fspath(path)
        self.path = Path(path)
        self._notes: set[tuple[str, str]] = set()
        self.cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    @property
    def notes(self) -> tuple[str, ...]:
        """By their places, since the order in which threads come upon them varies."""
        notes = sorted(self._notes, key=lambda note: (by_numbers(note[0]), note[1]))
        return tuple(f"{place}: {remark}" for place, remark in notes)

    def note(self, place: str, remark: str) -> None:
        """Record a remark, once however often the file is read."""
        self._notes.add((place, remark))

    def line(self, number: int) -> str:
        return f"{self.name}, line {number}"

    @cached_property
    def _mode(self) -> int:
        return stat.S_IFIFO if self._is_stdin else self.path.stat().st_mode

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self._mode)

    @cached_property
    def start(self) -> bytes:
        """Enough of the bytes to tell the format by."""
        if not stat.S_ISREG(self._mode):
            self._spool()
        return next(self._read(_START_BYTES))[0]

    def blocks(self) -> Iterator[tuple[bytes, bool]]:
        """Each with whether it is the last."""
        if len(self.start) < min(_START_BYTES, BLOCK_BYTES):
            return iter([(self.start, True)])
        return self._read(BLOCK_BYTES)

    def _read(self, size: int) -> Iterator[tuple[bytes, bool]]:
        # A reader that fails may leave this generator waiting, so the source closes the file too.
        with self.cleanup.enter_context(self.path.open("rb")) as file, ExitStack() as stack:
            try:
                stream, is_last = self._unpacked(file, stack), False
                while not is_last:
                    block, is_last = stream.read(size), not stream.peek(1)
                    yield block, is_last
            except DAMAGE as error:
                raise DataError(self.name, f"the file is damaged or cut short ({error})") from None

    def unpacked_path(self) -> Path:
        """A file with the unpacked bytes, for the formats that are not read front to back."""
        if not self._is_packed:
            return self.path
        with self._scratch().open("wb") as copy:
            for block, _ in self.blocks():
                if copy.tell() > limits.UNPACKED_BYTES:
                    raise DataError(self.name, "it unpacks to over 32 GiB; unpack it first")
                copy.write(block)
        return Path(copy.name)

    def _scratch(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory())) / "data"

    def _spool(self) -> None:
        """A pipe can be read only once."""
        if stat.S_ISCHR(self._mode):
            raise DataError(self.name, "this is a device, not a data file")
        with nullcontext(sys.stdin.buffer) if self._is_stdin else self.path.open("rb") as pipe:
            self.path = self._scratch()
            with self.path.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)

    def _unpacked(self, file: io.BufferedReader, stack: ExitStack) -> Any:
        magic = file.peek(10)
        stream: Any = file
        for signature, unpack in _COMPRESSIONS.items():
            if signature.match(magic):
                stream = stack.enter_context(unpack(file))
        if magic.startswith(ZIP):
            archive = stack.enter_context(zipfile.ZipFile(file))
            if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                stream = stack.enter_context(archive.open(self._only_member(archive)))
            else:
                file.seek(0)
        self._is_packed = stream is not file
        return stream

    def _only_member(self, archive: zipfile.ZipFile) -> str:
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not re.search(r"(^|/)(\.[^./]|__MACOSX/)", name)
        ]
        if len(names) != 1:
            listed = ", ".join(map(shown, names[:3]))
            raise DataError(
                self.name, f"the archive holds {len(names)} files ({listed}); unpack the one to use"
            )
        return names[0]
