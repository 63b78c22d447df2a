"""Read one sheet of an Excel or OpenDocument workbook."""

import datetime as dt
import re
from typing import IO, Any

import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from pipeseer.data.files.cells import SAMPLE_ROW_COUNT, Row, infer_decimal_mark
from pipeseer.data.files.footer import MAX_FOOTER_LINES, ends_with_totals, find_footer
from pipeseer.data.files.header import Header, find_header, join_names
from pipeseer.data.files.numeric_columns import MAX_EXACT_INTEGER
from pipeseer.data.files.source import FileError, ReadOptions, check_table_size, warn_file
from pipeseer.data.files.workbook_xml import CellRange, read_sheet_details
from pipeseer.runtime.text import format_count

Grid = list[list[Any]]

DATE_COLUMN_NAME = re.compile(
    r"(?i)(?<![a-z])(?<!to[ _-])(?:date|datetime|timestamp|datum|fecha)(?![a-z])"
    r"|(?-i:(?<=[a-z])(?<!To)Date$)"
)
SERIAL_RANGE = (7_306, 73_051)  # 1920 to 2099, in days from the 1900 epoch.


def read_workbook(
    stream: IO[bytes], options: ReadOptions
) -> tuple[list[str], str | None, list[pd.Series]]:
    """Return the column names, the decimal mark of numbers stored as text, and the columns.

    Cells keep their types: 1.234 is a number, and "007" is text.
    """
    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        sheet = select_sheet(workbook, options.sheet)
        check_table_size(sheet.height, sheet.width)
        details = read_sheet_details(stream, sheet.name)
        merged_ranges = details.merged_ranges or get_merged_ranges(sheet)
        grid = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise FileError(f"the workbook is corrupt or password-protected ({error}).") from error
    first_column = sheet.start[1] if sheet.start else 0
    lines = [
        line
        for line, row in enumerate(grid, 1)
        if line >= options.first_line and any(map(is_nonempty, row))
    ]

    def format_rows(lines: list[int]) -> list[Row]:
        return [Row(line, format_cells(grid[line - 1][first_column:])) for line in lines]

    head = format_rows(lines[:SAMPLE_ROW_COUNT])
    header = extend_header(find_header(head, "row", options), head, merged_ranges)
    lines = [line for line in lines if line > header.last_line]
    sample = [row for row in head if row.line > header.last_line]
    tail = format_rows(lines[-MAX_FOOTER_LINES:])
    footer_line = find_footer(tail, sample, len(header.names), "row") or len(grid) + 1
    lines = [line for line in lines if line < footer_line]
    if ends_with_totals([row.cells for row in format_rows(lines[-SAMPLE_ROW_COUNT:])]):
        footer_line = lines.pop()
    for line, reference in details.uncached_formulas:
        if header.line <= line and (line < footer_line or footer_line > len(grid)):
            raise FileError(
                f"cell {reference} of sheet {sheet.name!r} has a formula without a cached value. "
                "Recalculate and save the workbook in Excel or LibreOffice."
            )
    all_lines = range(header.last_line + 1, max(lines, default=0) + 1)
    named_columns = [first_column + i for i, name in enumerate(header.names) if name.strip()]
    fill_merged_cells(grid, merged_ranges, all_lines, named_columns)
    if not options.keep_empty and len(all_lines) > len(lines):
        skipped = format_count(len(all_lines) - len(lines), "row")
        warn_file(f"Skipped {skipped} in which every cell is empty.")
    rows = [grid[line - 1][first_column:] for line in (all_lines if options.keep_empty else lines)]
    texts = [cell for row in rows[:SAMPLE_ROW_COUNT] for cell in row if isinstance(cell, str)]
    columns = [
        build_column([normalize_cell(row[index]) for row in rows], name, details.epoch)
        for index, name in enumerate(header.names)
    ]
    return header.names, infer_decimal_mark([Row(0, texts)], "", None), columns


def select_sheet(workbook: CalamineWorkbook, name: str | None) -> CalamineSheet:
    """Return the named sheet, or the visible one with the most cells."""
    if name is not None and name not in workbook.sheet_names:
        raise FileError(f"it has no sheet {name!r}, only {', '.join(workbook.sheet_names)}.")
    visible_names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    sheets = [load_sheet(workbook, name) for name in ([name] if name else visible_names)]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise FileError("the sheet is empty.")
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if len(sheets) > 1:
        names = ", ".join(sheet.name for sheet in sheets)
        warn_file(f"Read {largest.name!r}, the largest of the sheets {names}. See --sheet.")
    return largest


def load_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument: `read_sheet_details` has its merged cells.
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def get_merged_ranges(sheet: CalamineSheet) -> list[CellRange]:
    try:
        return sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        return []


def extend_header(header: Header, head: list[Row], merged_ranges: list[CellRange]) -> Header:
    """Add to the header the rows that its vertically merged cells cover."""
    bottom_lines = [end[0] + 1 for start, end in merged_ranges if start[0] + 1 == header.line]
    last_line = max(bottom_lines, default=0)
    if last_line <= header.last_line or header.last_line < header.line:
        return header
    first, *subheaders = (row for row in head if header.line <= row.line <= last_line)
    return Header(join_names(first, subheaders), header.line, last_line)


def fill_merged_cells(
    grid: Grid, merged_ranges: list[CellRange], lines: range, named_columns: list[int]
) -> None:
    """Copy the value of each merged range in `lines` to all of its cells."""
    for (top, left), (bottom, right) in merged_ranges:
        columns = [column for column in named_columns if left < column <= right]
        is_section_title = bool(columns) and len(columns) >= len(named_columns) - 1
        if top + 1 in lines and left < len(grid[top]) and not is_section_title:
            for row in grid[top : bottom + 1]:
                for column in (left, *columns):
                    row[column] = grid[top][left]


def is_nonempty(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def normalize_cell(cell: Any) -> Any:
    """Restore integers, which workbooks store as floats. Return None for an empty cell."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER:
        return int(cell)
    return cell if is_nonempty(cell) else None


def format_cells(cells: list[Any]) -> list[str]:
    return [str(normalize_cell(cell)) if is_nonempty(cell) else "" for cell in cells]


def convert_serial_dates(cells: list[Any], name: str, epoch: dt.datetime) -> list[Any]:
    """Convert day counts to dates, in a column of dates or one that is named as such."""
    cell_types = set(map(type, cells))
    has_dates = cell_types & {dt.date, dt.datetime}
    if not cell_types & {int, float} or not (has_dates or DATE_COLUMN_NAME.search(name)):
        return cells
    is_serial = [
        type(cell) in (int, float) and SERIAL_RANGE[0] <= cell < SERIAL_RANGE[1] for cell in cells
    ]
    if sum(is_serial) < 0.9 * sum(type(cell) in (int, float) for cell in cells):
        return cells
    return [
        epoch + dt.timedelta(seconds=round(cell * 86_400)) if convert else cell
        for cell, convert in zip(cells, is_serial, strict=True)
    ]


def build_column(cells: list[Any], name: str, epoch: dt.datetime) -> pd.Series:
    cells = convert_serial_dates(cells, name, epoch)
    inferred_type = pd.api.types.infer_dtype(cells, skipna=True)
    if inferred_type in ("date", "datetime"):
        return pd.Series(cells, dtype="datetime64[us]")
    if inferred_type == "integer" and None in cells:
        return pd.Series(cells, dtype="Int64")
    return pd.Series(cells)
