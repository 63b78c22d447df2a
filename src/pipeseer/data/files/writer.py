"""Write batches to one CSV, TSV or Parquet file, escaping spreadsheet formulas."""

import bz2
import gzip
import lzma
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeseer.data.files.source import FileError, Source, warn_file
from pipeseer.runtime.atomic_write import open_atomic
from pipeseer.runtime.text import format_count

COMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file),
    ".bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
}
UNSUPPORTED_SUFFIXES = {".arff", ".feather", ".json", ".jsonl", ".ods", ".xls", ".xlsx"}
UNSUPPORTED_SUFFIXES |= {".lz4", ".zip", ".zst"}
FORMULA_PREFIX = r"^\s*[-+=@＝＋－＠]|^[\t\r]"
SIGN_OR_SIGNED_NUMBER = r"^ *[-+]*$|^ *[-+][\d.,]+([eE][-+]?\d+)?%?$"


def write_batches(batches: Iterable[pd.DataFrame], destination: Source) -> int:
    """Write batches to one file, atomically.

    Parameters
    ----------
    batches : iterable of DataFrame
        Frames with the same columns.
    destination : str or path-like
        The file, or "-" for standard output. The suffix selects the format: ".parquet", ".tsv",
        or else CSV, optionally followed by ".gz", ".bz2" or ".xz".

    Returns
    -------
    row_count : int
        The number of rows written.
    """
    path = Path(Path(destination).name.lower())
    compressor = COMPRESSORS.get(path.suffix)
    suffix = Path(path.stem).suffix if compressor else path.suffix
    if suffix in UNSUPPORTED_SUFFIXES:
        raise FileError(
            f"Cannot write {destination}: use a name that ends in .csv, .tsv or .parquet."
        )
    with ExitStack() as stack:
        file = (
            sys.stdout.buffer
            if destination == "-"
            else stack.enter_context(open_atomic(destination))
        )
        stack.callback(file.flush)
        if compressor:
            file = stack.enter_context(compressor(file))
        if suffix in (".parquet", ".pq"):
            return write_parquet(batches, file)
        return write_delimited(batches, file, "\t" if suffix in (".tsv", ".tab") else ",")


def convert_to_arrow(column: pd.Series) -> pa.Array:
    try:
        array = pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # An object column of mixed types.
        array = pa.array(column.astype("string"), from_pandas=True)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    return array.cast(pa.string()) if array.type in (pa.null(), pa.large_string()) else array


def write_parquet(batches: Iterable[pd.DataFrame], file: IO[bytes]) -> int:
    from pyarrow import parquet

    row_count, writer = 0, None
    with ExitStack() as stack:
        for frame in batches:
            table = pa.table(
                {str(name): convert_to_arrow(column) for name, column in frame.items()}
            )
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table.cast(writer.schema))
            row_count += len(table)
    return row_count


def write_delimited(batches: Iterable[pd.DataFrame], file: IO[bytes], separator: str) -> int:
    row_count = escaped_count = 0
    for index, frame in enumerate(batches):
        sections = [[format_column(column) for _, column in frame.items()]]
        if index == 0:
            sections.insert(0, [format_column(pd.Series([str(name)])) for name in frame.columns])
        for columns in sections:
            lines = pc.binary_join_element_wise(*(cells for cells, _ in columns), separator)
            file.write("".join((line or '""') + "\n" for line in lines.to_pylist()).encode())
            escaped_count += sum(count for _, count in columns)
        row_count += len(frame)
    if escaped_count:
        warn_file(
            f"Put an apostrophe before {format_count(escaped_count, 'cell')} that a spreadsheet "
            "would run as a formula. A .parquet output keeps such text unchanged."
        )
    return row_count


def format_column(column: pd.Series) -> tuple[pa.Array, int]:
    """Return the quoted and escaped cells, and the number of formulas that were escaped."""
    array = convert_to_arrow(column)
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return array.cast(pa.string()).fill_null(""), 0
    if array.type != pa.string():
        array = convert_to_arrow(column.astype("string"))
    cells = array.fill_null("")
    is_safe = pc.match_substring_regex(cells, SIGN_OR_SIGNED_NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(cells, FORMULA_PREFIX), is_safe)
    cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
    # Every common separator is quoted, because a spreadsheet may split at any of them.
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    cells = pc.if_else(pc.match_substring_regex(cells, r'[",;|\t\r\n]'), quoted, cells)
    return cells, pc.sum(is_formula).as_py() or 0
