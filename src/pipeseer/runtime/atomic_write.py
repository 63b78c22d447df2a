"""Atomic file writes: a failure leaves the existing file unchanged."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which is written to in place."""
    return path.exists() and not path.is_file()


def get_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.tmp")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise the OSError that writing to `path` would raise, without modifying it."""
    path = Path(path)
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    if not is_special_file(path):
        temporary_path = get_temporary_path(path.resolve())
        try:
            temporary_path.touch(exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        temporary_path.unlink()


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary binary file that replaces `path` if the block exits without an error."""
    check_writable(path)
    if is_special_file(Path(path)):
        with open(path, "wb") as file:
            yield file
        return
    path = Path(path).resolve()  # Replace the target of a symbolic link, not the link.
    temporary_path = get_temporary_path(path)
    try:
        with open(temporary_path, "xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
