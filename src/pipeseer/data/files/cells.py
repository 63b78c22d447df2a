"""Statistics of a sample of rows, shared by the dialect, header and footer heuristics."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from pipeseer.data.categories import NUMERIC_MISSING_TOKENS

SAMPLE_ROW_COUNT = 200
SAMPLE_COLUMN_COUNT = 200
NUMERIC_CELL = re.compile(r"[-+(]?[$€£¥]? ?[.,]?\d[\d.,:/'\s-]*(?:[eE][-+]?\d+)? ?[%$€£)]?")
# Numbers whose last punctuation mark cannot be a thousands separator, by that mark.
UNAMBIGUOUS_DECIMALS = {
    mark: re.compile(
        rf"[-+]?(?:\d+(?:[{group}]\d{{3}})*[{mark}](?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})[{mark}]\d{{3}})"
    )
    for mark, group in (".,", ",.")
}


class Row(NamedTuple):
    line: int  # 1-based line number in a text file, or row number in a sheet.
    cells: list[str]

    def is_directly_below(self, previous: Row) -> bool:
        """Return whether there is no empty line between `previous` and this row."""
        return self.line <= previous.line + 1 + sum(cell.count("\n") for cell in previous.cells)

    def get_cell(self, index: int) -> str:
        """Return the stripped cell, or an empty string past the end of the row."""
        return self.cells[index].strip() if index < len(self.cells) else ""


class ColumnSample:
    """The values of one column in a sample of rows."""

    def __init__(self, rows: list[Row], index: int) -> None:
        cells = (row.get_cell(index) for row in rows)
        self.counts = Counter(cell for cell in cells if not is_missing(cell))
        self.row_count = len(rows)
        self.missing_count = len(rows) - self.counts.total()

    @cached_property
    def text_count(self) -> int:
        return sum(count for cell, count in self.counts.items() if not is_numeric(cell))

    @property
    def is_numeric(self) -> bool:
        """Whether the values are numeric, apart from a few such as footnotes."""
        return bool(self.counts) and self.text_count <= 0.2 * self.counts.total()

    def estimate_probability(self, cell: str) -> float:
        """Estimate how likely a missing or new non-numeric value is in this column."""
        if is_missing(cell):
            count = self.missing_count
        elif self.is_numeric:
            count = self.text_count
        else:  # Good-Turing: new values are as frequent as the values that were seen once.
            count = list(self.counts.values()).count(1) if self.counts else self.row_count
        return (count + 1) / (self.row_count + 1)


def sample_columns(row: Row, sample: list[Row]) -> list[tuple[str, ColumnSample]]:
    """Pair each cell of `row` with the values of its column in `sample`."""
    column_count = min(get_modal_length(sample), SAMPLE_COLUMN_COUNT)
    return [(row.get_cell(index), ColumnSample(sample, index)) for index in range(column_count)]


def is_numeric(cell: str) -> bool:
    """Return whether a cell is a number, a date or a time, in any notation."""
    return len(cell) < 40 and NUMERIC_CELL.fullmatch(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in NUMERIC_MISSING_TOKENS


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_numeric(cell)


def get_nonempty(cells: Iterable[str]) -> list[str]:
    return [stripped for cell in cells if (stripped := cell.strip())]


def trim_sparse_rows(rows: list[Row]) -> list[Row]:
    """Drop the trailing single-cell rows, which may be footnotes, if most rows have more cells."""
    is_sparse = [len(row.cells) == 1 for row in rows]
    if 2 * sum(is_sparse) > len(rows) or not rows:
        return rows
    return rows[: len(rows) - is_sparse[::-1].index(False)]


def get_modal_length(rows: list[Row]) -> int:
    """Return the most common cell count in the second half of `rows`, below any title."""
    rows = trim_sparse_rows(rows)
    lengths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    return max(lengths, key=lambda length: (lengths[length], length), default=0)


def find_numeric_columns(rows: list[Row]) -> list[int]:
    """Return the indices of the columns whose first values are all numeric."""
    is_numeric_column: dict[int, bool] = {}
    for row in rows[:20]:
        for index, cell in enumerate(row.cells[:SAMPLE_COLUMN_COUNT]):
            if not is_missing(cell):
                is_numeric_column[index] = is_numeric_column.get(index, True) and is_numeric(cell)
    return [index for index, numeric in is_numeric_column.items() if numeric]


def infer_decimal_mark(rows: list[Row], separator: str, default: str | None) -> str | None:
    """Return the decimal mark of the unambiguous numbers, or else the separator's usual one."""
    cells = list(islice((cell.strip(" $€£%") for row in rows for cell in row.cells), 10_000))
    marks = [
        mark for mark, pattern in UNAMBIGUOUS_DECIMALS.items() if any(map(pattern.fullmatch, cells))
    ]
    if len(marks) == 1:
        return marks[0]
    if separator == ";":
        has_commas = any("," in cell and is_numeric(cell) for cell in cells)
        return "," if has_commas else default or ","
    return "." if separator == "," else default
