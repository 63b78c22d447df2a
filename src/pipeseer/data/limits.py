"""Size limits of input tables."""

import pyarrow.compute as pc

from pipeseer.data.columns import StringColumn

MAX_ROWS = 50_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 2_000_000_000  # 8 GB as float32. The zeros of a sparse matrix count too.
MAX_CLASSES = 1_000
MAX_CELL_LENGTH = 1_000_000  # Characters.


def check_shape(row_count: int, column_count: int) -> None:
    for count, noun in ((row_count, "sample"), (column_count, "feature")):
        if count == 0:
            raise ValueError(
                f"The table is empty: it has 0 {noun}(s) (shape=({row_count}, {column_count})) "
                "while a minimum of 1 is required."
            )
    for count, limit, noun in (
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, MAX_CELLS, "cells (rows times columns)"),
    ):
        if count > limit:
            raise ValueError(f"The table has {count:,} {noun}, and the limit is {limit:,}.")


def check_cell_length(column: StringColumn, name: str) -> None:
    if column.values.get_total_buffer_size() > MAX_CELL_LENGTH:
        max_length = pc.max(pc.utf8_length(column.values)).as_py()
        if max_length > MAX_CELL_LENGTH:
            raise ValueError(
                f"Column {name!r} has a cell of {max_length:,} characters, and the limit is "
                f"{MAX_CELL_LENGTH:,}. Shorten it, or add the column to `ignore`."
            )
