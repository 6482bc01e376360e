"""The members of an uncompressed ZIP archive, as PKWARE's APPNOTE defines it.

zipfile reads the table of contents. It would copy the members twice more, and its checksum is nine
times as slow. Sizes and offsets are written in their ZIP64 form, so that one layout serves all.
"""

import mmap
import struct
import threading
from collections.abc import Iterable, Mapping
from typing import Any
from zipfile import ZipInfo

from zlib_ng.zlib_ng import crc32, crc32_combine

from widemargin.runtime.arrays import spans
from widemargin.runtime.files import Piece
from widemargin.runtime.team import Team

SIGNATURE = b"PK\3\4"

_BYTES_PER_TASK = 2**22
_ZIP64, _IN_ZIP64_FIELD = 45, 2**32 - 1  # the version that a reader needs, and what a size reads
_UNIX, _PERMISSIONS = 3, 0o644 << 16
_DATE = 1 << 5 | 1  # 1980-01-01, so that equal members give equal archives

# What a member's own header shares with its entry in the table of contents.
_DESCRIPTION = struct.Struct("<H6xHIIIHH")
_SIZES, _SIZES_AND_OFFSET = struct.Struct("<HHQQ"), struct.Struct("<HHQQQ")
_PLACEMENT = struct.Struct("<6xII")
_END_64, _END_64_LOCATOR = struct.Struct("<4sQHH8xQQQQ"), struct.Struct("<4s4xQI")
_END = struct.Struct("<4s4xHHII2x")


def zipped(members: Mapping[str, list[Piece]]) -> list[Piece]:
    """The archive's pieces in order, among which are the members' own."""
    pieces, offset, contents = [], 0, b""
    for title, own in members.items():
        name, size, checksum = title.encode("ascii"), 0, 0
        for piece in own:
            size, checksum = size + piece.nbytes, crc32(piece, checksum)
        facts = _ZIP64, _DATE, checksum, _IN_ZIP64_FIELD, _IN_ZIP64_FIELD, len(name)
        header = SIGNATURE + _DESCRIPTION.pack(*facts, _SIZES.size) + name
        header += _SIZES.pack(1, _SIZES.size - 4, size, size)
        contents += b"PK\1\2" + bytes([_ZIP64, _UNIX])
        contents += _DESCRIPTION.pack(*facts, _SIZES_AND_OFFSET.size)
        contents += _PLACEMENT.pack(_PERMISSIONS, _IN_ZIP64_FIELD) + name
        contents += _SIZES_AND_OFFSET.pack(1, _SIZES_AND_OFFSET.size - 4, size, size, offset)
        pieces += [memoryview(header), *own]
        offset += len(header) + size
    extent = len(members), len(members), len(contents)
    end = _END_64.pack(b"PK\6\6", _END_64.size - 12, _ZIP64, _ZIP64, *extent, offset)
    end += _END_64_LOCATOR.pack(b"PK\6\7", offset + len(contents), 1)
    end += _END.pack(b"PK\5\6", *extent, _IN_ZIP64_FIELD)
    return [*pieces, memoryview(contents + end)]


def read_member(stream: Any, member: ZipInfo, pieces: Iterable[Piece]) -> None:
    """Fill the pieces, whose sizes add up to the member's. Damage is a ValueError."""
    stream.seek(member.header_offset)
    header = stream.read(len(SIGNATURE) + _DESCRIPTION.size)
    if len(header) < len(SIGNATURE) + _DESCRIPTION.size or not header.startswith(SIGNATURE):
        raise ValueError(f"{member.filename} is not where it is said to be")
    stream.read(sum(_DESCRIPTION.unpack_from(header, len(SIGNATURE))[-2:]))  # its name and extras
    checksum = 0
    for piece in pieces:
        if piece.nbytes <= _BYTES_PER_TASK:
            _fill(stream, piece)
            checksum = crc32(piece, checksum)
        else:
            checksum = _fill_on_threads(stream, piece.reshape(-1).view("u1"), checksum)
    if checksum != member.CRC:
        raise ValueError(f"the checksum of {member.filename} is wrong")


def _fill(stream: Any, piece: Piece) -> None:
    if stream.readinto(piece) != piece.nbytes:
        raise ValueError("it ends early")


def _fill_on_threads(stream: Any, content: Piece, checksum: int) -> int:
    """One thread reads at a time. New pages and the checksum take as long, and are shared out."""
    start, lock = stream.tell(), threading.Lock()

    def fill(span: slice) -> tuple[int, int]:
        part = content[span]
        part[:: mmap.PAGESIZE] = 0
        with lock:
            stream.seek(start + span.start)
            _fill(stream, part)
        return crc32(part), len(part)

    with Team() as team:
        for own, length in team.map(fill, spans(len(content), _BYTES_PER_TASK)):
            checksum = crc32_combine(checksum, own, length)
    stream.seek(start + len(content))
    return checksum
