"""The zip container of a model file: its manifest, format version and size limit."""

import io
import json
import os
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from pipeseer.runtime.atomic_write import open_atomic

FORMAT_VERSION = 2
FORMAT_KEY = "pipeseer_format"
MANIFEST_NAME = "manifest.json"
MAX_UNCOMPRESSED_BYTES = 4_000_000_000
_ZIP_ERRORS = (BadZipFile, EOFError, OSError, RuntimeError, ValueError, OverflowError, zlib.error)


class ModelFileError(ValueError):
    """A model cannot be saved, or a file cannot be loaded as a model."""


def write_archive(
    path: str | os.PathLike[str], manifest: dict[str, Any], parts: Mapping[str, bytes]
) -> None:
    manifest = {FORMAT_KEY: FORMAT_VERSION, **manifest, "parts": list(parts)}
    parts = {MANIFEST_NAME: json.dumps(manifest, indent=1).encode(), **parts}
    _check_size(sum(map(len, parts.values())), "The model")
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, content in parts.items():
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED, compresslevel=1)
    with open_atomic(path) as file:
        file.write(buffer.getbuffer())


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the manifest and the parts that it lists, after verifying their checksums."""
    with open(path, "rb") as file:
        header = file.read(64)
        if not header:
            raise ModelFileError(f"{path} is empty, so it is not a pipeseer model.")
        if not b"PK\x03\x04".startswith(header[:4]):
            raise ModelFileError(f"{path} is not a pipeseer model.{_describe_header(header)}")
        try:
            return _read_zip(file, str(path))
        except ModelFileError:
            raise
        except (*_ZIP_ERRORS, KeyError, TypeError) as error:
            raise ModelFileError(f"{path} is damaged or truncated ({error}).") from None


def is_replaceable(path: str | os.PathLike[str]) -> bool:
    """Whether saving to `path` would overwrite nothing but a model file."""
    if not os.path.isfile(path):
        return not os.path.exists(path)
    try:
        with ZipFile(path) as archive:
            return FORMAT_KEY.encode() in archive.open(MANIFEST_NAME).read(1024)
    except (*_ZIP_ERRORS, KeyError):
        return False


def check_uncompressed_size(archive: ZipFile, path: str) -> None:
    """The declared sizes are binding, because `zipfile` reads no further than they say."""
    _check_size(sum(part.file_size for part in archive.infolist()), path)


def _check_size(byte_count: int, subject: str) -> None:
    if byte_count > MAX_UNCOMPRESSED_BYTES:
        raise ModelFileError(
            f"{subject} is {byte_count / 1e6:,.0f} MB uncompressed, and the limit for a model "
            f"file is {MAX_UNCOMPRESSED_BYTES / 1e6:,.0f} MB."
        )


def _read_zip(file: BinaryIO, path: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    with ZipFile(file) as archive:
        check_uncompressed_size(archive, path)
        has_manifest = MANIFEST_NAME in archive.namelist()
        manifest = json.loads(archive.read(MANIFEST_NAME)) if has_manifest else None
        if not isinstance(manifest, dict) or FORMAT_KEY not in manifest:
            raise ModelFileError(f"{path} is a zip archive, but not a pipeseer model.")
        if not 1 <= manifest[FORMAT_KEY] <= FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has format {manifest[FORMAT_KEY]}, from pipeseer "
                f"{manifest['versions']['pipeseer']}, and this version reads formats 1 to "
                f"{FORMAT_VERSION}. Upgrade pipeseer to load it."
            )
        return manifest, {name: archive.read(name) for name in manifest["parts"]}


def _describe_header(header: bytes) -> str:
    if header.startswith(b"\x80"):
        return " It looks like a pickle, which could run code: `load` reads what `save` wrote."
    if header.startswith(b"version https://git-lfs"):
        return " It is a Git LFS pointer: fetch the file itself with `git lfs pull`."
    return ""
