"""Writing a file so that a failure leaves the old one as it was."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

_STANDARD_OUTPUTS = (1, 2)


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], mode: Literal["w", "wb"] = "w", *, encoding: str = "utf-8"
) -> Iterator[IO[Any]]:
    """Open ``path`` for writing. It changes only if the block ends without an exception.

    A replaced file keeps its permissions, and a symbolic link keeps pointing at it. Pipes, devices
    and ``/dev/stdout`` cannot be replaced, so they are written directly. Line ends are left alone.
    """
    text: dict[str, Any] = {} if "b" in mode else {"encoding": encoding, "newline": ""}
    try:
        old = Path(path).stat()
    except FileNotFoundError:
        old = None
    if old is not None and (direct := _direct_target(path, old)) is not None:
        with open(direct, mode, closefd=not isinstance(direct, int), **text) as stream:
            yield stream
        return

    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
    if old is not None and not os.access(target, os.W_OK):
        raise PermissionError(13, "Permission denied", os.fspath(path))
    permissions = 0o666 if old is None else 0o600  # never wider than the old file, even briefly
    try:
        descriptor = os.open(
            draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), permissions
        )
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with os.fdopen(descriptor, mode, **text) as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
        if old is not None:
            _inherit(draft, old)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _direct_target(path: str | os.PathLike[str], status: os.stat_result) -> str | int | None:
    """What to open in place of a draft, if ``path`` is not a file of its own."""
    # Through its descriptor, a redirected standard output keeps its position (`>> log`).
    for descriptor in _STANDARD_OUTPUTS:
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None if stat.S_ISREG(status.st_mode) else os.fspath(path)


def _inherit(draft: Path, old: os.stat_result) -> None:
    """Give the draft the old file's owner and permissions, as far as the system allows."""
    with suppress(OSError, AttributeError):
        os.chown(draft, old.st_uid, old.st_gid)
    with suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))
