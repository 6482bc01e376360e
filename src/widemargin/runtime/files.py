"""Writing a file so that a failure leaves the old one as it was."""

# pathlib would take a tenth of the time to save a small model.
# ruff: noqa: PTH101, PTH105, PTH108, PTH114, PTH116, PTH118

import itertools
import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, Literal, TypeAlias

Piece: TypeAlias = Any  # contiguous bytes that have `nbytes`: an array or a memoryview

_STANDARD_OUTPUTS = (1, 2)
_WRITE = os.O_WRONLY | getattr(os, "O_BINARY", 0)
_PIECES_AT_ONCE, _MOST_UNSENT_BYTES = 64, 2**23


@contextmanager
def atomic_write(path: str | os.PathLike[str], mode: Literal["w", "wb"] = "w") -> Iterator[IO[Any]]:
    """Open ``path`` for writing. It changes only if the block ends without an exception.

    A replaced file keeps its permissions, and a symbolic link keeps pointing at it. Pipes, devices
    and ``/dev/stdout`` cannot be replaced, so they are written directly. Text is UTF-8, and its
    line ends are left alone.
    """
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    with _descriptor(path) as descriptor, open(descriptor, mode, closefd=False, **text) as stream:
        yield stream


def write_pieces(path: str | os.PathLike[str], pieces: Sequence[Piece]) -> None:
    """As `atomic_write`, with no copy, and with the disk at work before the last piece."""
    pending, sent, written = deque(pieces), 0, 0
    with _descriptor(path, sum(piece.nbytes for piece in pieces)) as descriptor:
        while pending:
            if written - sent >= _MOST_UNSENT_BYTES:
                with suppress(OSError, AttributeError):  # this advice starts the write-back
                    os.posix_fadvise(descriptor, sent, written - sent, os.POSIX_FADV_DONTNEED)
                sent = written
            written += _write_some(descriptor, pending)


def _write_some(descriptor: int, pending: deque[Piece]) -> int:
    """Remove what one call takes, and return its size."""
    batch, room = [], _MOST_UNSENT_BYTES
    for piece in itertools.islice(pending, _PIECES_AT_ONCE):
        batch.append(piece if piece.nbytes <= room else memoryview(piece).cast("B")[:room])
        if (room := room - piece.nbytes) <= 0:
            break
    count = (
        os.writev(descriptor, batch) if hasattr(os, "writev") else os.write(descriptor, batch[0])
    )
    left = count
    while pending and pending[0].nbytes <= left:
        left -= pending.popleft().nbytes
    if left:
        pending[0] = memoryview(pending[0]).cast("B")[left:]
    return count


@contextmanager
def _descriptor(path: str | os.PathLike[str], size: int = 0) -> Iterator[int]:
    """Of a draft that then replaces ``path``. At least ``size`` bytes must be written to it."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old is not None and (direct := _open_directly(path, old)) is not None:
        try:
            yield direct
        finally:
            os.close(direct)
        return

    target = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    if old is not None and not os.access(target, os.W_OK):
        raise PermissionError(13, "Permission denied", os.fspath(path))
    permissions = 0o666 if old is None else 0o600  # never wider than the old file, even briefly
    try:
        descriptor = os.open(draft, _WRITE | os.O_CREAT | os.O_EXCL, permissions)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        try:
            if size:  # blocks that are reserved together are quicker to fill
                with suppress(OSError, AttributeError):
                    os.posix_fallocate(descriptor, 0, size)
            yield descriptor
            if old is not None:
                _inherit(draft, old)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(draft, target)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft)
        raise


def _open_directly(path: str | os.PathLike[str], status: os.stat_result) -> int | None:
    """A descriptor to use in place of a draft, if ``path`` is not a file of its own."""
    # Through its descriptor, a redirected standard output keeps its position (`>> log`).
    for descriptor in _STANDARD_OUTPUTS:
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return os.dup(descriptor)
    return None if stat.S_ISREG(status.st_mode) else os.open(os.fspath(path), _WRITE)


def _inherit(draft: str, old: os.stat_result) -> None:
    """Give the draft the old file's owner and permissions, as far as the system allows."""
    with suppress(OSError, AttributeError):
        os.chown(draft, old.st_uid, old.st_gid)
    with suppress(OSError):
        os.chmod(draft, stat.S_IMODE(old.st_mode))
