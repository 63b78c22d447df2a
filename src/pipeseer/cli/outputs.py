"""Check output paths before any work, so that no command destroys an input or unrelated file."""

import os
import re
import stat
import sys
import zipfile
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import IO, Any

import click

from pipeseer.runtime.atomic_write import check_writable

SIGNATURE_SIZE = 4096
COMPRESSED_SIGNATURE = rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ\0"


class FileType(Enum):
    MODEL = "a pipeseer model"
    TABLE = "a table"
    REPORT = "a pipeseer report"
    SCRIPT = "a script exported by pipeseer"
    ONNX = "an ONNX model"
    DATABASE = "a store or other database"
    STORE_EXPORT = "an exported store"
    PORTFOLIO = "a pipeseer portfolio"
    WEIGHTS = "a file of network weights"
    ARCHIVE = "a workbook or an archive"


SIGNATURES = {
    rb"SQLite format 3\0": FileType.DATABASE,
    rb"\xd0\xcf\x11\xe0": FileType.ARCHIVE,
    rb"(?s)\s*<!doctype html>.*pipeseer report</title>": FileType.REPORT,
    rb'(?s)""".*by\s+pipeseer\s+\d': FileType.SCRIPT,
    rb"(?s)\x08.\x12\x08pipeseer": FileType.ONNX,
    rb"# Written by `pipeseer portfolio`": FileType.PORTFOLIO,
    rb"(?:[^\n<#]*[,\t])?(?:prediction|baseline)(?:[,\t\n]|$)": FileType.TABLE,
}
# For files without a signature. A page or script that pipeseer did not write has no type.
SUFFIX_TYPES = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".parquet", ".pq"], FileType.TABLE),
    **dict.fromkeys([".seer", ".partial"], FileType.MODEL),
    ".onnx": FileType.ONNX,
}


def detect_file_type(path: Path) -> FileType | None:
    """Return the type of an existing file from its content, or else from its suffix."""
    with path.open("rb") as file:
        signature = file.read(SIGNATURE_SIZE)
    if signature.startswith(b"PK\x03\x04"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if "manifest.json" in names and b'"pipeseer_format"' in archive.read("manifest.json"):
                return FileType.MODEL
            return FileType.WEIGHTS if "weights.npy" in names else FileType.ARCHIVE
    if signature.startswith(b"PAR1"):
        from pyarrow import ArrowException, parquet

        with suppress(ArrowException, OSError):
            is_store = b"pipeseer_store" in (parquet.read_schema(path).metadata or {})
            return FileType.STORE_EXPORT if is_store else FileType.TABLE
    suffix = path.suffix.lower()
    if re.match(COMPRESSED_SIGNATURE, signature):
        inner_suffix = Path(path.stem).suffix.lower()
        is_table = inner_suffix in ("", ".txt") or SUFFIX_TYPES.get(inner_suffix) is FileType.TABLE
        return FileType.TABLE if is_table else FileType.ARCHIVE
    matches = (file_type for key, file_type in SIGNATURES.items() if re.match(key, signature))
    return next(matches, SUFFIX_TYPES.get(suffix))


def is_same_file(output: str, source: str) -> bool:
    """Return whether two paths, of which "-" is stdout or stdin, are one regular file."""

    def get_identity(path: str, stream: IO[Any]) -> object:
        with suppress(OSError, ValueError, AttributeError):
            status = os.fstat(stream.fileno()) if path == "-" else os.stat(path)
            return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else object()
        return object() if path == "-" else os.path.realpath(path)  # It may be created later.

    return get_identity(output, sys.stdout) == get_identity(source, sys.stdin)


def check_output(output: str, file_type: FileType, *inputs: str | None) -> None:
    """Raise a Click exception unless `output` can be written without losing data.

    An existing file is replaced only if it is empty or has the type `file_type`, and is none of
    `inputs`. Tables can also go to standard output, a pipe or a device.
    """
    for source in filter(None, inputs):
        if is_same_file(output, source):
            name = "standard input" if source == "-" else source
            raise click.UsageError(f"The output would overwrite {name}. Choose another path.")
    path = Path(output)
    if output == "-" or (path.exists() and not path.is_file()):
        if file_type is FileType.TABLE and (output == "-" or not path.is_dir()):
            return
        raise click.UsageError(f"The output must be a file, got {output}.")
    if path.exists() and path.stat().st_size:
        existing_type = detect_file_type(path)
        if existing_type is not file_type:
            state = f"is {existing_type.value}," if existing_type else "exists and is"
            raise click.UsageError(
                f"{output} {state} not {file_type.value}. Choose another output path, or delete "
                "the file."
            )
    try:
        check_writable(output)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        reason = "its directory does not exist" if is_missing else error.strerror
        raise click.ClickException(f"Cannot write {output}: {reason}.") from None
