"""Detect footnotes and totals below a table."""

import re
from itertools import pairwise

from pipeseer.data.files.cells import (
    SAMPLE_ROW_COUNT,
    ColumnSample,
    Row,
    get_nonempty,
    is_missing,
    is_numeric,
    is_text,
    sample_columns,
)
from pipeseer.data.files.source import format_excerpt, warn_file
from pipeseer.runtime.text import format_count

MAX_FOOTER_LINES = 60
MAX_LABEL_LENGTH = 60  # A column with longer values is free text.
TOTAL_LABEL = re.compile(
    r"(?i)(?:grand )?totals?:?|sum(?:me|a)?:?|gesamt:?|totale|合计|合計|итого:?"
)
SUMMARY_LABEL = re.compile(rf"{TOTAL_LABEL.pattern}|average|mean|median|count|min|max")
FOOTNOTE_PREFIX = re.compile(
    r"(?i)[*†‡§©¹²³※]|```|#\s|\(\d+ rows?\b|\d+ rows? (?:selected|in set)|[(\[]?\w\w?[)\]]\s+\w"
    r"|[^\W\d][\w ]{1,30}[:：](?:\s|$)|(?:foot)?notes?$|sources?$|end of "
    r"|(?:generated|exported|downloaded|extracted|retrieved|printed|last updated|copyright)\b"
)


def find_footer(tail: list[Row], sample: list[Row], width: int, row_noun: str) -> int | None:
    """Return the line at which the footnotes start, if there are any, and warn about them.

    Parameters
    ----------
    tail : list of Row
        The last non-empty rows of the file.
    sample : list of Row
        The first non-empty data rows. In a short file they overlap `tail`.
    width : int
        The number of columns.
    row_noun : {"line", "row"}
        The word for a row in messages.
    """
    start = None
    for index in range(len(tail) - 1, 0, -1):
        row = tail[index]
        rows_above = [other for other in sample if other.line < row.line]
        if not rows_above or has_data_values(row, rows_above, width):
            break
        gap_count = sum(not lower.is_directly_below(upper) for upper, lower in pairwise(rows_above))
        is_double_spaced = 2 * gap_count >= len(rows_above)
        follows_gap = not is_double_spaced and not row.is_directly_below(tail[index - 1])
        if is_footnote(row, rows_above, width, follows_gap):
            start = index
    if start is None:
        return None
    warn_file(
        f"Skipped {format_count(len(tail) - start, row_noun)} of footnotes from {row_noun} "
        f"{tail[start].line}: {format_excerpt(' '.join(get_nonempty(tail[start].cells)))}."
    )
    return tail[start].line


def has_data_values(row: Row, rows_above: list[Row], width: int) -> bool:
    """Return whether `row` has a number or a known category, which rules out a footnote."""
    label = get_nonempty(row.cells)[0]
    if FOOTNOTE_PREFIX.match(label) or SUMMARY_LABEL.fullmatch(label):
        return any(label == other.get_cell(0) for other in rows_above)
    if len(row.cells) == width and any(map(is_numeric, row.cells[1:])):
        return True
    return any(
        is_text(cell) and cell in column.counts for cell, column in sample_columns(row, rows_above)
    )


def is_footnote(row: Row, rows_above: list[Row], width: int, follows_gap: bool) -> bool:
    cells = get_nonempty(row.cells)
    label_column = ColumnSample(rows_above, [cell.strip() for cell in row.cells].index(cells[0]))
    if TOTAL_LABEL.fullmatch(cells[0]):  # `ends_with_totals` checks a row that has numbers.
        return len(cells) == 1 < width
    if SUMMARY_LABEL.fullmatch(cells[0]):
        return follows_gap and width > 1
    columns = sample_columns(row, rows_above)
    is_irregular = len(row.cells) != width or any(
        column.missing_count <= 0.2 * column.row_count if is_missing(cell) else column.is_numeric
        for cell, column in columns
        if not is_numeric(cell)
    )
    has_prefix = FOOTNOTE_PREFIX.match(cells[0]) and (
        sum(map(bool, map(FOOTNOTE_PREFIX.match, label_column.counts))) <= 0.2 * len(rows_above)
    )
    max_length = max(map(len, label_column.counts), default=0)
    if not follows_gap and (max_length > MAX_LABEL_LENGTH or "\n" in cells[0]):
        return False  # In a column of free text, any sentence may be data.
    if has_prefix:
        has_numbers = any(is_numeric(cell) and column.is_numeric for cell, column in columns[1:])
        return follows_gap or (is_irregular and not has_numbers)
    if not is_irregular:
        return False
    if follows_gap and len(" ".join(cells).split()) > 2:
        return True
    word_count = len(cells[0].split())
    if label_column.is_numeric:
        return is_text(cells[0]) and word_count > 1
    is_alone = len(cells) == 1 or len(row.cells) != width
    return is_alone and len(rows_above) > 2 and word_count > 2 and len(cells[0]) > 2 * max_length


def ends_with_totals(tail: list[list[str]]) -> bool:
    """Return whether the last row is labelled as a total and differs from the data above it."""
    tail = [*filter(get_nonempty, tail[:-1]), *tail[-1:]]
    if len(tail) < 3 or len(get_nonempty(tail[-1])) < 2:
        return False
    label, *totals = get_nonempty(tail[-1])
    if not TOTAL_LABEL.fullmatch(label) or not all(map(is_numeric, totals)):
        return False
    is_total = False
    for column in zip(*tail, strict=True):
        *values, cell = map(str.strip, column)
        if cell == label and label in values:
            return False
        if cell == label:
            is_total |= all(map(is_numeric, values))
        else:
            is_total |= is_sum(values, cell) if cell else all(values)
    if is_total:
        warn_file(f"Skipped the last row, {format_excerpt(label)}, which contains totals.")
    return is_total


def is_sum(cells: list[str], total_cell: str) -> bool:
    try:
        values, total = [float(cell) for cell in cells if cell], float(total_cell)
    except ValueError:
        return False
    if len(cells) >= SAMPLE_ROW_COUNT - 1:  # `cells` is only the end of the column.
        return total >= sum(values) > 10 * max(values, default=0) > 0
    return sum(map(bool, values)) > 1 and abs(total - sum(values)) <= 1e-3 * abs(total)
