"""Locate the header in the first rows of a file: below titles, above units and survey labels."""

import math
import re
from itertools import pairwise
from typing import NamedTuple

from pipeseer.data.categories import MISSING_TOKENS
from pipeseer.data.files.cells import (
    ColumnSample,
    Row,
    find_numeric_columns,
    get_modal_length,
    get_nonempty,
    is_missing,
    is_numeric,
    is_text,
    sample_columns,
    trim_sparse_rows,
)
from pipeseer.data.files.source import (
    FileError,
    ReadOptions,
    check_table_size,
    format_excerpt,
    warn_file,
)
from pipeseer.runtime.text import format_count

MAX_SUBHEADER_ROWS = 3
MAX_SUBHEADER_PROBABILITY = 0.01  # A row that is less likely than this as data is a subheader.
UNIT = re.compile(
    r"\(.{0,15}\)|\[.{0,15}\]|[-–%$€£#]|°[CF]?|units?|years?|days?|hours?|min|sec|pcs|count|EUR|USD"
    r"|GBP|(?:[kcmµ]?(?:m[23²³]?|g|s|l|L|Wh?|Pa|Hz)|h|ft|lbs?)(?:/\w{1,3})?"
)
SURVEYMONKEY_LABELS = {"Response", "Open-Ended Response"}
# A horizontal rule, or the import identifier in the last header row of Qualtrics.
HEADER_TERMINATOR = re.compile(r':?[-=]{3,}[-=+: ]*|\{"?ImportId"?:.*')
CENSORED_NUMBER = re.compile(r"[<>≤≥]=? ?[\d.,]+|\d+\+")
YEAR = re.compile(r"(?:1[89]|2[01])\d\d")


class Header(NamedTuple):
    names: list[str]
    line: int  # Of the names or, in a file without a header, of the first data row.
    last_line: int  # Every row after this line is data.


def generate_column_names(column_count: int) -> list[str]:
    return [f"column_{number}" for number in range(1, column_count + 1)]


def find_header(rows: list[Row], row_noun: str, options: ReadOptions) -> Header:
    """Return the header, and warn about the rows that are skipped.

    Parameters
    ----------
    rows : list of Row
        The first non-empty rows, from `options.first_line` on.
    row_noun : {"line", "row"}
        The word for a row in messages.
    options : ReadOptions
        `header` and `header_row` override the detection.
    """
    if options.header_row is not None and (not rows or rows[0].line != options.first_line):
        raise FileError(f"--header-row names {row_noun} {options.first_line}, which is empty.")
    if not rows:
        raise FileError("it is empty.")
    check_table_size(0, get_modal_length(rows))
    if isinstance(options.header_row, tuple):
        last_line = options.header_row[1]
        subheaders = [row for row in rows[1:] if row.line <= last_line]
        return Header(join_names(rows[0], subheaders), rows[0].line, last_line)
    index = 0 if options.header_row else find_header_index(rows, options.header)
    row, rows_below = rows[index], rows[index + 1 :]
    if not options.header or (not options.header_row and is_data_row(row, rows_below, row_noun)):
        if options.header or index:
            warn_file(
                f"There is no header: the data start at {row_noun} {row.line}, and the columns are "
                f"named column_1 to column_{len(row.cells)}. See --header-row."
            )
        return Header(generate_column_names(len(row.cells)), row.line, row.line - 1)
    if index:
        skipped = format_count(index, row_noun)
        warn_file(f"The header is {row_noun} {row.line}: skipped {skipped} above it.")
    subheaders = find_subheaders(rows_below)
    for subheader in subheaders:
        content = "units" if has_only_units(subheader) else "a further header"
        warn_file(f"Skipped {row_noun} {subheader.line}, which contains {content}.")
    names = join_names(row, subheaders)
    if index and is_group_header(rows[index - 1], row):
        names = [name.strip() or rows[index - 1].get_cell(i) for i, name in enumerate(names)]
    return Header(names, row.line, (subheaders or [row])[-1].line)


def has_only_names(cells: list[str]) -> bool:
    return not any(
        is_numeric(cell) or cell.lower() in MISSING_TOKENS for cell in get_nonempty(cells)
    )


def has_only_units(row: Row) -> bool:
    return all(map(UNIT.fullmatch, get_nonempty(row.cells)))


def is_group_header(upper_row: Row, row: Row) -> bool:
    """Return whether `upper_row`, directly above `row`, has names for several columns."""
    is_adjacent = row.is_directly_below(upper_row)
    return (
        is_adjacent and len(get_nonempty(upper_row.cells)) > 1 and has_only_names(upper_row.cells)
    )


def is_surveymonkey_subheader(row: Row) -> bool:
    cells = set(get_nonempty(row.cells))
    return bool(cells & SURVEYMONKEY_LABELS) and (
        not row.get_cell(0) or cells <= SURVEYMONKEY_LABELS
    )


def is_header_terminator(row: Row) -> bool:
    cells = get_nonempty(row.cells)
    return 2 * len(cells) > len(row.cells) and all(map(HEADER_TERMINATOR.fullmatch, cells))


def count_named_numeric_columns(rows: list[Row], index: int) -> int:
    """Count the numeric columns below `rows[index]`. Return 0 unless it names them all."""
    row, rows_below = rows[index], rows[index + 1 :]
    if not has_only_names(row.cells):
        return 0
    columns = [column for column in find_numeric_columns(rows_below) if column or row.get_cell(0)]
    if not all(map(row.get_cell, columns)):
        return 0
    pairs = (pair for other in rows_below for pair in zip(row.cells, other.cells, strict=False))
    return 0 if any(name == cell and name.strip() for name, cell in pairs) else len(columns)


def is_better_header(rows: list[Row], index: int, best_cells: list[str], length: int) -> bool:
    """Return whether `rows[index]` is the header, and `best_cells` above it only a title."""
    row = rows[index]
    if is_surveymonkey_subheader(row) or is_header_terminator(row):
        return False
    extra_name_count = len(set(get_nonempty(row.cells))) - len(set(get_nonempty(best_cells)))
    follows_gap = not row.is_directly_below(rows[index - 1])
    if len(best_cells) != length == len(row.cells):
        is_new_block = follows_gap and has_only_names(row.cells)
        return is_new_block or count_named_numeric_columns(rows, index) > 0
    if extra_name_count == 0 and follows_gap:
        # One word in a numeric column may be an invalid value, but two words are names.
        return count_named_numeric_columns(rows, index) > has_only_names(best_cells)
    return extra_name_count > 0 and count_named_numeric_columns(rows, index) > 0


def find_header_index(rows: list[Row], has_header: bool) -> int:
    """Return the index of the first row of the table, below any title rows."""
    rows = trim_sparse_rows(rows)
    length = get_modal_length(rows)
    if not has_header:
        return next(index for index, row in enumerate(rows) if len(row.cells) == length)
    lower_rows = rows[len(rows) // (4 if len(rows) > 8 else 2) :]
    width = max(len(get_nonempty(row.cells[:length])) for row in lower_rows)

    def is_wide(cells: list[str]) -> bool:
        has_unnamed_index = len(cells) == 2 and not cells[0].strip()
        return 2 * (len(get_nonempty(cells)) + has_unnamed_index) > width

    def is_sparse_data(cells: list[str]) -> bool:
        values = get_nonempty(cells)
        return len(cells) == length and sum(map(is_numeric, values)) > max(len(values) / 2, 1)

    best = next(index for index, row in enumerate(rows) if is_wide(row.cells))
    while best and is_sparse_data(rows[best].cells) and is_sparse_data(rows[best - 1].cells):
        best -= 1
    is_below_header = not has_only_names(rows[best].cells) or is_surveymonkey_subheader(rows[best])
    if best and is_below_header and is_group_header(rows[best - 1], rows[best]):
        return best - 1  # The header names only a few of the columns.
    for index in range(best + 1, min(best + 30, len(rows))):
        best_cells, cells = rows[best].cells, rows[index].cells
        is_complete = len(get_nonempty(best_cells)) >= width and has_only_names(best_cells)
        if is_wide(cells) and is_better_header(rows, index, best_cells, length):
            best = index
        elif is_complete and not has_only_names(cells):
            break
    return best


def find_subheaders(rows: list[Row]) -> list[Row]:
    """Return the leading rows of `rows` that continue the header."""
    candidates = rows[:MAX_SUBHEADER_ROWS]
    count = max((i + 1 for i, row in enumerate(candidates) if is_header_terminator(row)), default=0)
    if any(is_numeric(cell) for row in rows[:count] for cell in row.cells):
        count = 0
    while count < len(candidates) and is_subheader(rows[count], rows[count + 1 :], count > 0):
        count += 1
    return rows[:count]


def is_subheader(row: Row, rows_below: list[Row], follows_subheader: bool) -> bool:
    """Return whether `row` contains units, question texts or other labels instead of data."""
    if is_surveymonkey_subheader(row):
        labels = {(i, cell) for i, cell in enumerate(row.cells) if cell in SURVEYMONKEY_LABELS}
        return not any(other.get_cell(i) == label for other in rows_below for i, label in labels)
    if has_only_units(row) and any(map(row.get_cell, find_numeric_columns(rows_below))):
        return True
    if not has_only_names(row.cells) or any(map(CENSORED_NUMBER.fullmatch, row.cells)):
        return False
    columns = sample_columns(row, rows_below)
    # The column of a checkbox question contains only its own label.
    if any(cell in column.counts and len(column.counts) > 1 for cell, column in columns):
        return False
    labels_below = [cell for cell, column in columns if column.is_numeric and is_text(cell)]
    if len(set(labels_below)) > 1 and len(rows_below) > 1:
        return True
    outliers = [
        (cell, column)
        for cell, column in columns
        if (is_text(cell) or column.is_numeric) and column.estimate_probability(cell) <= 0.2
    ]
    probability = math.prod(column.estimate_probability(cell) for cell, column in outliers)
    has_numeric_column = any(column.is_numeric for _, column in outliers)
    return (
        len(outliers) >= (2 if has_numeric_column else 3)
        and sum(is_text(cell) for cell, _ in outliers) >= (1 if follows_subheader else 2)
        and probability < MAX_SUBHEADER_PROBABILITY
    )


def join_names(row: Row, subheaders: list[Row]) -> list[str]:
    """Name the columns that share one header cell `cell: label`, by the row below it."""
    if not subheaders or is_header_terminator(subheaders[0]):
        return row.cells
    subheader, names, group = subheaders[0], [], ""
    for index in range(max(len(row.cells), len(subheader.cells))):
        name, label = row.get_cell(index), subheader.get_cell(index)
        group = name or group
        starts_group = not row.get_cell(index + 1) and subheader.get_cell(index + 1)
        is_grouped = label and label not in SURVEYMONKEY_LABELS and (not name or starts_group)
        names.append(": ".join(filter(None, [group, label])) if is_grouped else name)
    return names


def parse_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".") if "." not in cell else cell.replace(",", ""))
    except ValueError:
        return None


def is_increasing(cells: list[str]) -> bool:
    values = [value for value in map(parse_number, cells) if value is not None]
    return len(values) > 2 and all(left < right for left, right in pairwise(values))


def is_in_range(cell: str, column: ColumnSample) -> bool:
    """Return whether a numeric cell has the notation and magnitude of the column's values."""
    value = parse_number(cell)
    values = [other for other in map(parse_number, column.counts) if other is not None]
    if value is None or not values:
        return value is None and not values
    margin = 2 * (max(values) - min(values))
    return min(values) - margin <= value <= max(values) + margin


def is_data_row(row: Row, rows_below: list[Row], row_noun: str) -> bool:
    """Return whether the first row of the table is data. Raise FileError if that is ambiguous."""
    if len(row.cells) > 1:  # Concatenated files repeat their header.
        rows_below = [other for other in rows_below if other.cells != row.cells]
    columns = sample_columns(row, rows_below)
    texts = [(cell, column) for cell, column in columns if is_text(cell)]
    if any(column.is_numeric and cell not in column.counts for cell, column in texts):
        return False
    numbers = [cell for cell in get_nonempty(row.cells) if is_numeric(cell)]
    repeated_count = sum(column.counts[cell] > (not numbers) for cell, column in texts)
    new_count = sum(
        cell not in column.counts and column.estimate_probability(cell) <= 0.1
        for cell, column in texts
    )
    if not numbers:
        return repeated_count > 2 * new_count and 2 * repeated_count >= len(texts)
    if repeated_count > new_count:
        return True
    numeric = [(cell, column) for cell, column in columns if is_numeric(cell)]
    is_positional = numbers == [str(index) for index in range(len(numbers))]  # As pandas writes.
    are_years = all(map(YEAR.fullmatch, numbers)) and not any(
        all(map(YEAR.fullmatch, column.counts)) for _, column in numeric if column.counts
    )
    is_axis = is_increasing(numbers) and (
        10 * sum(is_increasing(other.cells) for other in rows_below) <= len(rows_below)
    )
    fit_count = sum(is_in_range(cell, column) for cell, column in numeric)
    fits_columns = bool(numeric) and fit_count >= 0.8 * len(numeric)
    if are_years or (is_axis and len(numbers) > 5):
        return False
    if is_positional and (len(numbers) > 2 or not fits_columns or new_count):
        return False
    if fits_columns and not (is_axis or new_count or is_positional):
        return True
    name_count = sum(not is_missing(cell) for cell in row.cells) - len(numbers)
    if name_count and not fits_columns and (new_count or len(rows_below) not in range(1, 5)):
        return False
    raise FileError(
        f"{row_noun} {row.line} could be column names or data: "
        f"{format_excerpt(', '.join(row.cells))}. Pass --header-row {row.line} or --no-header "
        f"(in Python, header_row={row.line} or header=False)."
    )
