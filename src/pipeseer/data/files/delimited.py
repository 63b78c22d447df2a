"""Read CSV, TSV and space-aligned text as batches of string columns."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple, TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pipeseer.data.files.cells import (
    SAMPLE_ROW_COUNT,
    Row,
    get_modal_length,
    get_nonempty,
    infer_decimal_mark,
)
from pipeseer.data.files.dialect import Dialect
from pipeseer.data.files.footer import MAX_FOOTER_LINES, TOTAL_LABEL, ends_with_totals, find_footer
from pipeseer.data.files.header import Header, find_header, has_only_names
from pipeseer.data.files.sniffer import detect_dialect
from pipeseer.data.files.source import FileError, ReadOptions, format_excerpt, warn_file
from pipeseer.runtime.text import format_count

# Sizes are in characters.
CHUNK_SIZE = 1 << 23
HEAD_SIZE = 1 << 18  # The text that the dialect and the header are detected from.
MIN_HEAD_LINES = 40
MAX_ROW_SIZE = 1 << 26
MARKUP = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\s*<(?i:\?xml|!doctype|html|table)')
EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=([\t !#-/:-@^|~])"?[,;\t]*(?=\n)')


class Chunk(NamedTuple):
    """Complete rows of text."""

    text: str
    line: int
    is_well_formed: bool


def read_lines(stream: TextIO, size: int) -> str:
    """Read `size` characters and the rest of the last line, including a line feed."""
    text = stream.read(size)
    if text and not text.endswith("\n"):
        rest = stream.readline(MAX_ROW_SIZE)
        if len(rest) == MAX_ROW_SIZE:
            raise FileError(f"a line is longer than the limit of {MAX_ROW_SIZE:,} characters.")
        text += rest if rest.endswith("\n") else rest + "\n"
    return text


def read_head(stream: TextIO) -> str:
    text = read_lines(stream, HEAD_SIZE).removeprefix("\ufeff")
    while text.count("\n") < MIN_HEAD_LINES and len(text) < CHUNK_SIZE:
        if not (next_lines := read_lines(stream, len(text) + 1)):
            break
        text += next_lines
    return text


def skip_lines(head: str, stream: TextIO, line_count: int) -> str:
    """Return the head of the text that follows the first `line_count` lines."""
    while head and line_count >= head.count("\n"):
        line_count -= head.count("\n")
        head = read_head(stream)
    return head.split("\n", line_count)[-1] + read_head(stream)


def read_delimited(
    head: str, stream: TextIO, options: ReadOptions
) -> tuple[list[str], str | None, Iterator[pa.Table]]:
    """Return the column names, the decimal mark and at least one batch."""
    if MARKUP.match(head):
        raise FileError("it contains JSON, XML or HTML. Save the table as CSV, Parquet or Excel.")
    declaration = EXCEL_SEPARATOR_LINE.match(head)
    head, line = head[declaration.end() :] if declaration else head, options.first_line
    if line > 1:
        head = skip_lines(head, stream, line - 1)
    dialect = Dialect(declaration[1]) if declaration else detect_dialect(head)
    head = dialect.normalize(head)
    rows = [row for row in dialect.sample_rows(head, line) if get_nonempty(row.cells)]
    if rows and any("\0" in cell.rstrip("\0") for cell in rows[0].cells):
        raise FileError("it contains NUL bytes. If it is text, try --encoding utf-16-le.")
    if options.header and has_row_names(rows, head, dialect.separator):
        rows[0].cells.insert(0, "")
    header = find_header(rows, "line", options)
    header_rows = takewhile(
        lambda item: item[0].line <= header.last_line, dialect.iter_rows(head, line, strict=False)
    )
    start = max((end for _, end in header_rows), default=0)
    sample = [row for row in rows if row.line > header.last_line]
    chunks = iter_chunks(head[start:], stream, dialect, line + head.count("\n", 0, start))
    chunks = drop_footer(chunks, dialect, sample, len(header.names))
    if options.keep_empty and len(header.names) == 1:
        chunks = quote_empty_lines(chunks, dialect)
    tables: Iterator[pa.Table] = (parse_chunk(chunk, dialect, header) for chunk in chunks)
    if len(header.names) > 1:  # In a single column, `""` is a missing value.
        if header.last_line >= header.line:
            names = next(row.cells for row in rows if row.line == header.line)
            tables = drop_matching_rows(tables, names, "the header is repeated")
        if not options.keep_empty:
            tables = drop_matching_rows(tables, [""] * len(header.names), "every cell is empty")
    decimal = infer_decimal_mark(sample, dialect.separator, options.decimal)
    return header.names, decimal, drop_totals(tables)


def has_row_names(rows: list[Row], head: str, separator: str) -> bool:
    """Return whether the header has no cell above the row names, as in R's `write.table`."""
    if len(rows) < 2 or len(rows[0].cells) + 1 != get_modal_length(rows[1:]):
        return False
    header, *data_rows = rows
    is_quoted = re.match(r'\s*".*"\n"', head) is not None
    # In unquoted CSV, an extra cell is more likely a decimal comma.
    if not is_quoted and (separator == "," or len(header.cells) < 2):
        return False
    return (
        data_rows[0].line == header.line + 1
        and (is_quoted or has_only_names(header.cells))
        and not has_only_names(data_rows[0].cells)
        and len({row.cells[0] for row in data_rows}) == len(data_rows)
        and any(row.get_cell(len(header.cells)) for row in data_rows)
    )


def iter_chunks(text: str, stream: TextIO, dialect: Dialect, line: int) -> Iterator[Chunk]:
    """Split `text`, followed by the rest of `stream`, at row boundaries."""
    while next_lines := read_lines(stream, max(CHUNK_SIZE, len(text))):
        text += dialect.normalize(next_lines)
        is_well_formed = dialect.is_well_formed(text)
        end = len(text) if is_well_formed else dialect.find_last_row_end(text)
        if len(text) - end > MAX_ROW_SIZE:
            raise FileError(
                f"line {line} opens a quote that does not close in {MAX_ROW_SIZE:,} characters."
            )
        rows_text, text = text[:end], text[end:]
        yield Chunk(rows_text, line, is_well_formed or dialect.is_well_formed(rows_text))
        line += rows_text.count("\n")
    yield Chunk(text, line, dialect.is_well_formed(text))


def drop_footer(
    chunks: Iterator[Chunk], dialect: Dialect, sample: list[Row], width: int
) -> Iterator[Chunk]:
    """Remove footnotes. The last chunk is buffered, so chunk boundaries do not affect them."""
    last = next(chunks)
    for chunk in chunks:
        if chunk.text.count("\n") > MAX_FOOTER_LINES:
            yield last
            last = chunk
        else:
            is_well_formed = last.is_well_formed and chunk.is_well_formed
            last = Chunk(last.text + chunk.text, last.line, is_well_formed)
    body, *tail_lines = last.text.rsplit("\n", MAX_FOOTER_LINES + 1)
    is_long = len(tail_lines) > MAX_FOOTER_LINES
    start = dialect.find_last_row_end(body + "\n") if is_long else 0
    text, line = last.text[start:], last.line + last.text.count("\n", 0, start)
    tail = [row for row, _ in dialect.iter_rows(text, line, False) if get_nonempty(row.cells)]
    if footer_line := find_footer(tail, sample, width, "line"):
        last_row_line = max(row.line for row in tail if row.line < footer_line)
        end = next(
            end for row, end in dialect.iter_rows(text, line, False) if row.line == last_row_line
        )
        last = last._replace(text=last.text[: start + end])
    yield last


def quote_empty_lines(chunks: Iterable[Chunk], dialect: Dialect) -> Iterator[Chunk]:
    """Turn the empty lines of a single column into missing values, except at the end."""
    pending_count = 0
    for text, line, is_well_formed in chunks:
        parts, start, first_line = [], 0, line - pending_count
        for row, end in dialect.iter_rows(text, line):
            empty_count = row.line - line
            row_text = text[start:end].split("\n", empty_count)[-1]
            parts += ['""\n' * (pending_count + empty_count), row_text]
            pending_count, line, start = 0, line + text.count("\n", start, end), end
        pending_count += text.count("\n", start)
        yield Chunk("".join(parts), first_line, is_well_formed)


def parse_chunk(chunk: Chunk, dialect: Dialect, header: Header) -> pa.Table:
    text, width = chunk.text, len(header.names)
    schema = pa.schema([(str(index), pa.string()) for index in range(width)])
    # Arrow drops a leading byte-order mark, and reads a line of spaces as one cell.
    has_space_lines = width == 1 and re.search("^[ \x1a]+$", text, re.MULTILINE)
    if chunk.is_well_formed and text and text[0] != "\ufeff" and not has_space_lines:
        data = text.encode()
        try:
            return csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=schema.names, block_size=len(data), use_threads=False),
                csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True),
                csv.ConvertOptions(column_types=schema, check_utf8=False),
            )
        except pa.ArrowInvalid:
            pass  # A row has the wrong length. The code below resizes it or reports its line.
    rows = [
        row.cells if len(row.cells) == width else resize_row(row, header, dialect.separator)
        for row, _ in dialect.iter_rows(text, chunk.line)
    ]
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pa.table([pa.array(cells, pa.string()) for cells in columns], schema=schema)


def resize_row(row: Row, header: Header, separator: str) -> list[str]:
    """Pad or truncate a row that differs from the header only in trailing separators."""
    cells, width = row.cells, len(header.names)
    if get_nonempty(cells) and get_nonempty(cells[width:] + header.names[len(cells) :]):
        hint = f" A value that contains {separator!r} needs quotes." if len(cells) > width else ""
        reference = "the header" if header.last_line >= header.line else "the first row"
        raise FileError(
            f"line {row.line} has {format_count(len(cells), 'cell')}, but {reference} (line "
            f"{header.line}) has {width}: {format_excerpt(separator.join(cells))}.{hint}"
        )
    return (cells + [""] * width)[:width]


def drop_matching_rows(
    tables: Iterable[pa.Table], cells: list[str], description: str
) -> Iterator[pa.Table]:
    """Remove the rows that equal `cells`, ignoring surrounding whitespace and byte-order marks."""
    dropped_count = 0
    for table in tables:
        mask = pa.scalar(True)
        for column, cell in zip(table.columns, cells, strict=False):
            values = [cell.strip(), "\ufeff" + cell.strip()]
            mask = pc.and_(mask, pc.is_in(pc.utf8_trim_whitespace(column), pa.array(values)))
            if not pc.any(mask).as_py():
                break
        else:
            dropped_count += pc.sum(mask).as_py()
            table = table.filter(pc.invert(mask))
        yield table
    if dropped_count:
        warn_file(f"Skipped {format_count(dropped_count, 'row')} in which {description}.")


def drop_totals(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Remove a totals row. The last rows are buffered, so batch boundaries do not affect it."""
    last = next(tables)
    for table in tables:
        if len(table) >= SAMPLE_ROW_COUNT and len(last):
            yield last
            last = table
        else:
            last = pa.concat_tables([last, table])
    tail = last.slice(max(len(last) - SAMPLE_ROW_COUNT, 0))
    last_cells = get_nonempty(column[-1].as_py() for column in tail.columns if len(tail))
    if last_cells and TOTAL_LABEL.fullmatch(last_cells[0]):
        rows = zip(*(column.to_pylist() for column in tail.columns), strict=True)
        last = last.slice(0, len(last) - ends_with_totals([list(row) for row in rows]))
    yield last
