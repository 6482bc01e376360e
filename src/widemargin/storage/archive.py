"""The container of a model file: a ZIP archive of one JSON document and the arrays' bytes."""

import io
import json
import math
import os
import re
import shutil
import struct
import sys
import zipfile
from collections.abc import Sequence
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from widemargin import __version__
from widemargin.runtime.arrays import spans

FORMAT, VERSION = "widemargin-model", 1
MOST_DOCUMENT_BYTES, MOST_ARRAY_BYTES = 2**27, 2**36

_DOCUMENT, _ARRAYS = "model.json", "arrays.bin"
_CHUNK_BYTES = 2**18  # stays in the cache between the checksum and the copy
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a member: the lengths of the two fields that follow
_DTYPE = re.compile(r"\|[biu]1|<[iuf][248]|(<U|\|S)[1-9]\d{0,8}|<[mM]8\[[a-zA-Z]{1,2}\]")


class ModelFileError(ValueError):
    """The file cannot be read as a model. The message says why."""


class Refusal(Exception):
    """A reason to refuse a file other than damage, worded to follow the file's name."""


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


@lru_cache
def name_in_file(dtype: np.dtype[Any]) -> str | None:
    """None if a file cannot hold this type."""
    name = dtype.newbyteorder("<").str
    return name if _DTYPE.fullmatch(name) else None


def write_archive(stream: IO[bytes], model: Any, arrays: Sequence[NDArray[Any]]) -> None:
    table = [{"dtype": name_in_file(each.dtype), "shape": each.shape} for each in arrays]
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "model": model,
        "arrays": table,
    }
    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    size = sum(each.nbytes for each in arrays)
    if excess := _excess(len(text), size):
        raise ValueError(f"The model {excess}.")
    # A bare ZipInfo has a fixed date, so equal models give equal files.
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        with archive.open(zipfile.ZipInfo(_ARRAYS), "w", force_zip64=True) as member:
            for array in arrays:
                for chunk in _chunks(np.ascontiguousarray(array, name_in_file(array.dtype))):
                    member.write(chunk.data)


def read_archive(stream: IO[bytes]) -> tuple[Any, list[NDArray[Any]]]:
    """The model's JSON and its arrays, which together take no more bytes than the file does."""
    _check_start(start := stream.read(8))
    if not stream.seekable():  # a ZIP archive is read from its end
        pipe, stream = stream, io.BytesIO()
        stream.write(start)
        shutil.copyfileobj(pipe, stream)
    file_size = stream.seek(0, os.SEEK_END)
    try:
        archive = zipfile.ZipFile(stream)
    except zipfile.BadZipFile:
        raise Refusal("is truncated or damaged: its table of contents is missing") from None
    with archive:
        if not {_DOCUMENT, _ARRAYS} <= set(archive.namelist()):
            raise Refusal(f"is not a widemargin model: it lacks {_DOCUMENT} or {_ARRAYS}")
        members = archive.getinfo(_DOCUMENT), archive.getinfo(_ARRAYS)
        if excess := _excess(*(member.file_size for member in members)):
            raise Refusal(excess)
        for member in members:
            if member.compress_type != zipfile.ZIP_STORED:
                raise Refusal("has compressed parts, which a widemargin model never has")
            is_whole = member.file_size == member.compress_size <= file_size
            is_inside = 0 <= member.header_offset < file_size
            require(is_whole and is_inside, f"{member.filename} is not where it is said to be")
        document = json.loads(archive.read(_DOCUMENT))
        _check_version(document)
        archive.open(_ARRAYS).close()  # checks its header
        return document["model"], _read_arrays(stream, members[1], document["arrays"])


def _check_start(start: bytes) -> None:
    if not start:
        raise Refusal("is empty")
    if start.startswith(b"svm_type"):
        raise Refusal("is a LIBSVM model: use svm-predict, or widemargin.load_libsvm")
    if start.startswith(b"\x80"):
        raise Refusal("looks like a pickle, which widemargin does not open, since that runs code")
    if not b"PK\x03\x04".startswith(start[:4]):
        raise Refusal("is not a widemargin model")


def _check_version(document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Refusal("is not a widemargin model")
    version = document["version"]
    require(type(version) is int and version > 0, "its version is not a positive integer")
    if version > VERSION:
        raise Refusal(
            f"has format version {version}, which is newer than the {VERSION} that widemargin "
            f"{__version__} reads. Upgrade widemargin"
        )


def _excess(document_bytes: int, array_bytes: int) -> str | None:
    for size, limit, what in (
        (document_bytes, MOST_DOCUMENT_BYTES, "description takes"),
        (array_bytes, MOST_ARRAY_BYTES, "arrays take"),
    ):
        if size > limit:
            return f"is too large: its {what} {size:,} bytes, and the limit is {limit:,}"
    return None


def _read_arrays(stream: Any, member: zipfile.ZipInfo, table: Any) -> list[NDArray[Any]]:
    """Straight from the file, since zipfile would copy every byte twice more, with a slower CRC."""
    forms = [(entry["shape"], _dtype_named(entry["dtype"])) for entry in table]
    total, size = 0, member.file_size
    for shape, dtype in forms:
        is_shape = len(shape) <= 32 and all(type(side) is int and side >= 0 for side in shape)
        require(is_shape, "an array has an impossible shape")
        total += math.prod(shape) * dtype.itemsize
    require(total == size, f"its arrays need {total:,} bytes, but it has {size:,}")
    stream.seek(member.header_offset)
    stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    arrays, checksum = [np.empty(*form) for form in forms], 0
    for array in arrays:
        for chunk in _chunks(array):
            require(stream.readinto(chunk) == chunk.nbytes, "an array ends early")
            checksum = crc32(chunk.data, checksum)
    require(checksum == member.CRC, f"the checksum of {_ARRAYS} is wrong")
    for array in arrays:
        if array.dtype.kind == "U":
            require(array.reshape(-1).view("<u4").max(initial=0) <= sys.maxunicode, "bad text")
    if sys.byteorder == "little":
        return arrays
    return [array.astype(array.dtype.newbyteorder("=")) for array in arrays]


@lru_cache
def _dtype_named(name: str) -> np.dtype[Any]:
    require(_DTYPE.fullmatch(name), f"{name[:20]!r} is not a type of array")
    return np.dtype(name)


def _chunks(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Parts of a C-ordered array, as buffers."""
    if array.nbytes <= _CHUNK_BYTES and array.dtype.kind not in "mM":  # times export no buffer
        return [array]
    content = array.reshape(-1).view(np.uint8)
    return [content[span] for span in spans(len(content), _CHUNK_BYTES)]
