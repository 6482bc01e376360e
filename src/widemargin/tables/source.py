"""A file's bytes, unpacked, as often as a reader needs them."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

from widemargin.tables import limits
from widemargin.tables.data import DataError, shown

BLOCK_BYTES = 2**21

_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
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
        self._is_stdin = os.fspath(path) == "-"
        self.name = "standard input" if self._is_stdin else os.fspath(path)
        self.path = Path(path)
        self._notes: set[tuple[str, str]] = set()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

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

    def is_folder(self) -> bool:
        return not self._is_stdin and self.path.is_dir()

    def blocks(self, size: int | None = None) -> Iterator[bytes]:
        self._spool_if_pipe()
        # A reader that fails may leave this generator waiting, so the source closes the file too.
        with self._cleanup.enter_context(self.path.open("rb")) as file:
            try:
                with self._unpacked(file) as stream:
                    while block := stream.read(size or BLOCK_BYTES):
                        yield block
            except DAMAGE as error:
                raise DataError(self.name, f"the file is damaged or cut short ({error})") from None

    @cached_property
    def start(self) -> bytes:
        return next(self.blocks(512), b"")

    def unpacked_path(self) -> Path:
        """A file with the unpacked bytes, for the formats that are not read front to back."""
        with self.path.open("rb") as file:
            if file.read(512) == self.start:
                return self.path
        with self._scratch().open("wb") as copy:
            for block in self.blocks():
                if copy.tell() > limits.UNPACKED_BYTES:
                    raise DataError(self.name, "it unpacks to over 32 GiB; unpack it first")
                copy.write(block)
        return Path(copy.name)

    def _scratch(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory())) / "data"

    def _spool_if_pipe(self) -> None:
        if not self._is_stdin and self.path.is_file():
            return
        if not self._is_stdin and self.path.is_char_device():
            raise DataError(self.name, "this is a device, not a data file")
        with ExitStack() as stack:
            pipe = sys.stdin.buffer if self._is_stdin else stack.enter_context(self.path.open("rb"))
            self.path, self._is_stdin = self._scratch(), False
            shutil.copyfileobj(pipe, stack.enter_context(self.path.open("wb")))

    @contextmanager
    def _unpacked(self, file: IO[bytes]) -> Iterator[IO[bytes]]:
        magic = file.read(10)
        file.seek(0)
        with ExitStack() as stack:
            for signature, unpack in _COMPRESSIONS.items():
                if re.match(signature, magic):
                    file = stack.enter_context(unpack(file))
            if magic.startswith(ZIP):
                archive = stack.enter_context(zipfile.ZipFile(file))
                if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                    file = stack.enter_context(archive.open(self._only_member(archive)))
                else:
                    file.seek(0)
            yield file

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
