"""The container of a model file: a ZIP archive of one JSON document and the arrays' bytes."""

import io
import json
import math
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Sequence
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from widemargin import __version__
from widemargin.runtime.files import Piece
from widemargin.storage.zipped import SIGNATURE, read_member, zipped

FORMAT, VERSION = "widemargin-model", 1
MOST_DOCUMENT_BYTES, MOST_ARRAY_BYTES = 2**27, 2**36

_DOCUMENT, _ARRAYS = "model.json", "arrays.bin"
_ENCODER = json.JSONEncoder(check_circular=False, allow_nan=False, separators=(",", ":"))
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


def archived(model: Any, arrays: Sequence[NDArray[Any]]) -> list[Piece]:
    """The bytes of a file with this JSON and these arrays."""
    table = [{"dtype": name_in_file(each.dtype), "shape": each.shape} for each in arrays]
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "model": model,
        "arrays": table,
    }
    text = _ENCODER.encode(document).encode()
    size = sum(each.nbytes for each in arrays)
    if excess := _excess(len(text), size):
        raise ValueError(f"The model {excess}.")
    ordered = (np.ascontiguousarray(each, name_in_file(each.dtype)) for each in arrays)
    return zipped({_DOCUMENT: [memoryview(text)], _ARRAYS: list(map(_exported, ordered))})


def read_archive(stream: IO[bytes]) -> tuple[Any, list[NDArray[Any]]]:
    """The model's JSON and its arrays, which together take no more bytes than the file does."""
    _check_start(start := stream.read(8))
    if not stream.seekable():  # a ZIP archive is read from its end
        pipe, stream = stream, io.BytesIO()
        stream.write(start)
        shutil.copyfileobj(pipe, stream)
    members = _find_members(stream)
    text = np.empty(members[0].file_size, np.uint8)
    read_member(stream, members[0], [text])
    document = json.loads(text.tobytes())
    _check_version(document)
    return document["model"], _read_arrays(stream, members[1], document["arrays"])


def _check_start(start: bytes) -> None:
    if not start:
        raise Refusal("is empty")
    if start.startswith(b"svm_type"):
        raise Refusal("is a LIBSVM model: use svm-predict, or widemargin.load_libsvm")
    if start.startswith(b"\x80"):
        raise Refusal("looks like a pickle, which widemargin does not open, since that runs code")
    if not SIGNATURE.startswith(start[:4]):
        raise Refusal("is not a widemargin model")


def _find_members(stream: IO[bytes]) -> tuple[zipfile.ZipInfo, zipfile.ZipInfo]:
    file_size = stream.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(stream) as archive:
            members = archive.getinfo(_DOCUMENT), archive.getinfo(_ARRAYS)
    except zipfile.BadZipFile:
        raise Refusal("is truncated or damaged: its table of contents is missing") from None
    except KeyError:
        raise Refusal(f"is not a widemargin model: it lacks {_DOCUMENT} or {_ARRAYS}") from None
    if excess := _excess(*(member.file_size for member in members)):
        raise Refusal(excess)
    for member in members:
        if member.compress_type != zipfile.ZIP_STORED:
            raise Refusal("has compressed parts, which a widemargin model never has")
        is_whole = member.file_size == member.compress_size <= file_size
        is_inside = 0 <= member.header_offset < file_size
        require(is_whole and is_inside, f"{member.filename} is not where it is said to be")
    return members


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


def _read_arrays(stream: IO[bytes], member: zipfile.ZipInfo, table: Any) -> list[NDArray[Any]]:
    forms = [(entry["shape"], _dtype_named(entry["dtype"])) for entry in table]
    for shape, _ in forms:
        is_shape = len(shape) <= 32 and all(type(side) is int and side >= 0 for side in shape)
        require(is_shape, "an array has an impossible shape")
    total, size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms), member.file_size
    require(total == size, f"its arrays need {total:,} bytes, but it has {size:,}")
    arrays = [np.empty(*form) for form in forms]
    read_member(stream, member, map(_exported, arrays))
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


def _exported(array: NDArray[Any]) -> Piece:
    return array.view(np.int64) if array.dtype.kind in "mM" else array  # times export no buffer
