"""Open a path or standard input, decompress it, and detect its format from its signature."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any, Literal

import pyarrow as pa

from pipeseer.data import limits

Source = str | os.PathLike[str]
FileFormat = Literal["text", "parquet", "workbook"]

MAX_COMPRESSION_DEPTH = 4
NON_FEATURE_COLUMN_COUNT = 3  # Target, weight and group do not count towards the size limits.
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    rb"\x04\x22\x4d\x18": lambda stream: pa.CompressedInputStream(stream, "lz4"),
}


class FileError(ValueError):
    """A file cannot be read or written as a table."""


class FileWarning(UserWarning):
    """Part of a file, such as a title row, was not read as data."""


@dataclass(frozen=True)
class ReadOptions:
    """The parameters of `read_table` and `read_batches` that the format readers use."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    header: bool = True
    header_row: int | tuple[int, int] | None = None
    keep_empty: bool = False

    def __post_init__(self) -> None:
        if self.header_row is None:
            return
        if not self.header:
            raise ValueError(f"header_row={self.header_row!r} cannot be used with header=False.")
        bounds = self.header_row if isinstance(self.header_row, tuple) else (self.header_row,) * 2
        if len(bounds) != 2 or not 1 <= bounds[0] <= bounds[1]:
            raise ValueError(
                "header_row must be a row number from 1, or a (first, last) pair of them, "
                f"got {self.header_row!r}."
            )

    @property
    def first_line(self) -> int:
        """The 1-based number of the first line that may belong to the table."""
        return self.header_row[0] if isinstance(self.header_row, tuple) else self.header_row or 1


def warn_file(message: str) -> None:
    warnings.warn(message, FileWarning, stacklevel=2)


def format_excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def check_table_size(row_count: int, column_count: int) -> None:
    """Raise FileError if the part of a file that is known so far exceeds a limit of `fit`."""
    feature_count = column_count - NON_FEATURE_COLUMN_COUNT
    if feature_count > limits.MAX_COLUMNS:
        raise FileError(
            f"it has {column_count:,} columns, and the limit is {limits.MAX_COLUMNS:,}."
        )
    if row_count > limits.MAX_ROWS:
        raise FileError(f"it has more rows than the limit of {limits.MAX_ROWS:,}.")
    if row_count * feature_count > limits.MAX_CELLS:
        raise FileError(
            f"it has more cells (rows times columns) than the limit of {limits.MAX_CELLS:,}."
        )


class PrefixedStream(io.RawIOBase):
    """A stream with bytes that were already read put back in front, since pipes cannot seek."""

    def __init__(self, prefix: bytes, stream: IO[bytes]) -> None:
        self.prefix, self.stream = prefix, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.prefix[: len(buffer)] or self.stream.read(len(buffer))
        self.prefix = self.prefix[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def open_source(source: Source, stack: ExitStack) -> tuple[FileFormat, IO[bytes]]:
    """Return the format and a decompressed binary stream, which `stack` closes."""
    stream: IO[bytes] = (
        sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))  # noqa: SIM115
    )
    is_seekable = stream.seekable() and stream.tell() == 0
    for _ in range(MAX_COMPRESSION_DEPTH):
        signature = stream.read(16)
        buffered = io.BufferedReader(PrefixedStream(signature, stream), 1 << 16)
        if pattern := next((key for key in DECOMPRESSORS if re.match(key, signature)), None):
            stream, is_seekable = stack.enter_context(DECOMPRESSORS[pattern](buffered)), False
            continue
        if re.match(rb"ARROW1\0|\x80[\4\5]\x95|SQLite format 3\0", signature):
            raise FileError("it is a Feather, pickle or SQLite file. Save it as CSV or Parquet.")
        if not signature.startswith((b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return "text", buffered
        if not is_seekable:  # These formats need random access.
            stream = stack.enter_context(tempfile.SpooledTemporaryFile(1 << 26))  # noqa: SIM115
            shutil.copyfileobj(buffered, stream)
        member = open_zip_member(stream, stack) if signature.startswith(b"PK") else None
        if member is None:
            stream.seek(0)
            return "parquet" if signature.startswith(b"PAR1") else "workbook", stream
        stream, is_seekable = member, False
    raise FileError(f"it has {MAX_COMPRESSION_DEPTH} or more compression layers. Decompress it.")


def open_zip_member(stream: IO[bytes], stack: ExitStack) -> IO[bytes] | None:
    """Open the only file in a zip archive. Return None if the archive is a workbook."""
    archive = stack.enter_context(zipfile.ZipFile(stream))
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        return None
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        names = ", ".join(member.filename for member in members[:5])
        raise FileError(
            f"the archive contains {len(members)} files ({names}), expected 1. Extract the table."
        )
    if members[0].flag_bits & 1:
        raise FileError("the archive is password-protected. Extract the table.")
    return stack.enter_context(archive.open(members[0]))
