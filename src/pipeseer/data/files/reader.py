"""Read a file as one DataFrame or as a stream of them."""

import codecs
import io
import lzma
import os
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeseer.data.files.arff import is_arff, read_arff
from pipeseer.data.files.delimited import read_delimited, read_head
from pipeseer.data.files.numeric_columns import convert_numeric_column
from pipeseer.data.files.source import (
    FileError,
    FileWarning,
    ReadOptions,
    Source,
    check_table_size,
    open_source,
)
from pipeseer.data.table import deduplicate_names

PARQUET_BATCH_CELL_COUNT = 1 << 21
# A file that expands beyond both of these has its rows counted before more of it is loaded.
MAX_UNCHECKED_BYTES = 1 << 26
MAX_UNCHECKED_EXPANSION = 50
CORRUPTION_ERRORS = (EOFError, NotImplementedError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)

type Column = pa.Array | pa.ChunkedArray | pd.Series  # Workbooks give Series, others Arrow.


@dataclass
class TableStream:
    """An open file: its column names, and batches that are lists of columns."""

    header: list[str]
    batches: Iterator[list[Column]]
    has_numeric_strings: bool = False
    decimal: str | None = None
    row_count: int = 0  # If the file declares it.

    def __post_init__(self) -> None:
        check_table_size(0, len(self.header))
        names = [unicodedata.normalize("NFC", name).strip() for name in self.header]
        self.names = deduplicate_names([name or f"Unnamed: {i}" for i, name in enumerate(names)])
        self.unnamed_indices = [index for index, name in enumerate(names) if not name]

    def iter_checked_batches(self) -> Iterator[list[Column]]:
        """Yield the batches, and raise FileError as soon as they exceed a size limit."""
        check_table_size(self.row_count, len(self.header))
        row_count = 0
        for columns in self.batches:
            row_count += len(columns[0]) if columns else 0
            check_table_size(row_count, len(columns))
            yield columns

    def build_frame(
        self, columns: list[Column], should_convert: Callable[[str], bool]
    ) -> pd.DataFrame:
        """Build a frame, clearing `columns` so that strings are freed as they are converted."""
        arrays = {}
        for index, name in enumerate(self.names):
            column, columns[index] = columns[index], None
            if self.has_numeric_strings and column.type == pa.string() and should_convert(name):
                column = convert_numeric_column(column, self.decimal)
            arrays[name] = column if isinstance(column, pd.Series) else convert_to_pandas(column)
        frame = pd.DataFrame(arrays, copy=False)
        if self.decimal:
            frame.attrs["decimal"] = self.decimal
        return frame


def normalize_column_name(name: object) -> str:
    """Return a key that ignores letter case, spacing and Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def read_table(
    source: Source,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    header: bool = True,
    header_row: int | tuple[int, int] | None = None,
    as_written: Collection[str] = (),
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet, Excel, OpenDocument or ARFF file, compressed or not.

    In a text file, columns of plain numbers become numeric, and all others keep their strings.

    Parameters
    ----------
    source : str or path-like
        The file, or "-" for standard input. Its content determines the format.
    encoding : str, default=None
        The encoding of a text file. None means UTF-8.
    sheet : str, default=None
        The sheet of a workbook. None selects the largest visible sheet.
    header : bool, default=True
        False declares that the file has no header. Its columns are named "column_1", and so on.
    header_row : int or (int, int), default=None
        The 1-based line or sheet row of the column names. None detects it. A pair gives the first
        and last row of the header, and turns off the detection of further header rows.
    as_written : collection of str, default=()
        Columns that keep their strings even if they are numeric.
    decimal : {".", ","}, default=None
        The decimal mark to assume if the file does not show one.

    Returns
    -------
    frame : DataFrame
        The table. `frame.attrs["decimal"]` is the file's decimal mark, if it is known.

    Raises
    ------
    FileError
        If the file is unreadable, ambiguous, or larger than the limits of `fit`.

    Warns
    -----
    FileWarning
        For each part of the file that is skipped, such as a title or footnotes.
    """
    options = ReadOptions(encoding, sheet, decimal, header, header_row)
    with open_table(source, options) as table:
        batches = load_batches(table, source, options)
        columns = [concatenate_column(parts) for parts in zip(*batches, strict=True)]
        del batches
        empty_names = [table.names[i] for i in table.unnamed_indices if is_empty(columns[i])]
        string_keys = set(map(normalize_column_name, as_written))
        frame = table.build_frame(
            columns, lambda name: normalize_column_name(name) not in string_keys
        )
    pa.default_memory_pool().release_unused()
    return frame.drop(columns=empty_names) if empty_names else frame


def read_batches(
    source: Source,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    header: bool = True,
    header_row: int | tuple[int, int] | None = None,
    numbers: Collection[str] = (),
    decimal: str | None = None,
    keep_empty: bool = False,
) -> Iterator[pd.DataFrame]:
    """Read a file in batches of bounded size, without inferring types from a batch.

    Parameters
    ----------
    source, encoding, sheet, header, header_row, decimal
        See `read_table`.
    numbers : collection of str, default=()
        Columns of a text file to convert in each batch where they contain only plain numbers.
        All other columns keep their strings.
    keep_empty : bool, default=False
        Keep rows in which every cell is empty, so that the output lines up with the file.

    Yields
    ------
    batch : DataFrame
        The next rows. A file with no rows yields one empty batch.
    """
    options = ReadOptions(encoding, sheet, decimal, header, header_row, keep_empty)
    with open_table(source, options) as table:
        numeric_names = () if table.decimal == "," else numbers
        for columns in table.batches:
            yield table.build_frame(columns, numeric_names.__contains__)


def load_batches(table: TableStream, source: Source, options: ReadOptions) -> list[list[Column]]:
    """Load all batches. A highly compressed file is first checked in a pass that keeps no rows."""
    batches, iterator = [], table.iter_checked_batches()
    if source != "-" and os.path.isfile(source) and not table.row_count:
        remaining_bytes = max(
            MAX_UNCHECKED_BYTES, MAX_UNCHECKED_EXPANSION * os.path.getsize(source)
        )
        for columns in iterator:
            batches.append(columns)
            remaining_bytes -= sum(column.nbytes for column in columns)
            if remaining_bytes < 0:
                with (
                    ExitStack() as stack,
                    warnings.catch_warnings(action="ignore", category=FileWarning),
                ):
                    for _ in open_stream(source, options, stack).iter_checked_batches():
                        pass
                break
    return [*batches, *iterator]


@contextmanager
def open_table(source: Source, options: ReadOptions) -> Iterator[TableStream]:
    """Open a table. Any read error inside the block becomes a FileError that names the file."""
    try:
        with ExitStack() as stack:
            yield open_stream(source, options, stack)
    except (FileError, UnicodeError, OSError, pa.ArrowInvalid, *CORRUPTION_ERRORS) as error:
        name = "standard input" if source == "-" else source
        message = format_read_error(error, options.encoding)
        raise FileError(f"Cannot read {name}: {message}") from error


def format_read_error(error: Exception, encoding: str | None) -> str:
    if isinstance(error, FileError):
        return str(error)
    if isinstance(error, UnicodeError):
        return (
            f"it is not {encoding or 'UTF-8'} text. Pass its encoding with --encoding, such as "
            "cp1252 (Excel's CSV in western languages) or utf-16 (Excel's Unicode text)."
        )
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror.lower()}."
    return f"it is corrupt or truncated ({error})."


def open_stream(source: Source, options: ReadOptions, stack: ExitStack) -> TableStream:
    file_format, stream = open_source(source, stack)
    if file_format == "workbook":
        from pipeseer.data.files.workbook import read_workbook

        names, decimal, columns = read_workbook(stream, options)
        return TableStream(names, iter([columns]), decimal=decimal, row_count=len(columns[0]))
    if options.sheet is not None:
        raise FileError(f"it is not a workbook, so it has no sheet {options.sheet!r}.")
    if file_format == "parquet":
        reject_header_options(options, "Parquet")
        return open_parquet(stream)
    return open_text(stream, options)


def reject_header_options(options: ReadOptions, format_name: str) -> None:
    if options.header_row is not None or not options.header:
        raise FileError(
            f"{format_name} declares its columns, so --header-row and --no-header do not apply."
        )


def open_text(stream: IO[bytes], options: ReadOptions) -> TableStream:
    try:
        text = io.TextIOWrapper(stream, codecs.lookup(options.encoding or "utf-8").name)
    except LookupError:
        raise FileError(f"{options.encoding!r} is not the name of a text encoding.") from None
    head = read_head(text)
    decimal: str | None = "."
    if is_arff(head):
        reject_header_options(options, "ARFF")
        names, tables = read_arff(chain(io.StringIO(head), text))
    else:
        names, decimal, tables = read_delimited(head, text, options)
    return TableStream(names, (table.columns for table in tables), True, decimal)


def open_parquet(stream: IO[bytes]) -> TableStream:
    from pyarrow import parquet

    # As nanoseconds, INT96 timestamps overflow outside the years 1677 to 2262.
    file = parquet.ParquetFile(
        stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    schema, row_count = file.schema_arrow, file.metadata.num_rows
    # pandas stores an unnamed index as a column with this prefix.
    names = {
        i: name for i, name in enumerate(schema.names) if not name.startswith("__index_level_")
    }
    batch_size = max(PARQUET_BATCH_CELL_COUNT // max(len(schema), 1), 256)
    batches = file.iter_batches(batch_size) if row_count else [schema.empty_table()]
    columns = ([batch.column(index) for index in names] for batch in batches)
    return TableStream(list(names.values()), columns, row_count=row_count)


def concatenate_column(parts: tuple[Column, ...]) -> Column:
    if len(parts) == 1:
        return parts[0]
    chunks = [chunk for part in parts for chunk in getattr(part, "chunks", [part])]
    return pa.chunked_array(chunks, parts[0].type)


def is_empty(column: Column) -> bool:
    if isinstance(column, pd.Series):
        return bool(column.isna().all())
    if column.type != pa.string():
        return column.null_count == len(column)
    return pc.all(pc.equal(pc.utf8_trim_whitespace(column), ""), min_count=0).as_py()


def convert_to_pandas(column: pa.Array | pa.ChunkedArray) -> Any:
    """Convert to NumPy where that is exact. Integers with nulls, for example, stay in Arrow."""
    data_type, types = column.type, pa.types
    is_integral = types.is_integer(data_type) or types.is_boolean(data_type)
    if (is_integral and not column.null_count) or types.is_floating(data_type):
        return column.to_numpy(zero_copy_only=False)
    if types.is_dictionary(data_type) or types.is_timestamp(data_type):
        return column.to_pandas()
    if types.is_string(data_type) or types.is_large_string(data_type):
        return pd.arrays.ArrowStringArray(column)
    return pd.arrays.ArrowExtensionArray(column)
