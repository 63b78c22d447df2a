"""The type of a training column, and the parameters that parse it."""

from dataclasses import dataclass
from typing import Literal

ColumnType = Literal["number", "category", "date", "text"]
BLOCK_COLUMN_TYPES: dict[str, ColumnType] = {
    "numbers": "number",
    "categories": "category",
    "dates": "date",
    "texts": "text",
}


@dataclass
class ColumnSchema:
    """How to locate and parse one column. It holds no cell value.

    Attributes
    ----------
    name, position
        Locate the column in a table with and without column names.
    column_type
        Selects the block that the column is encoded into.
    source
        The storage type of the column in training.
    is_declared
        The type was set in `column_types`, so no value is taken for a missing-value code.
    is_duplicate_name
        The training table had several columns with this name.
    unparsed_fraction
        The fraction of training rows that failed to parse and were treated as missing.
    decimal
        The decimal mark of numeric strings.
    is_integer
        The training file held only integers.
    unit
        A suffix to remove, such as "kg".
    currency
        The currency symbol or code used in training.
    notation
        A training notation that does not determine the scale of plain numbers: "percent" (`12%` is
        12), "grouped" (`1,234` is 1234, with no evidence for the decimal mark) or "short_duration"
        (`12:30`, with no three-field duration beside it).
    duration_unit
        The seconds per unit of the first field of `12:30`, if training had such values.
    value_range, typical_value
        The rounded training range and median magnitude of a column with a `notation`, or a target.
    offset, scale
        The block holds `(value - offset) * scale`, computed in float64 and rounded to float32.
    date_format
        A `strptime` format, or "ISO8601".
    year_range
        The first and last training year. It resolves two-digit years and serial dates.
    time_zone
        The training time zone: None for naive timestamps, "mixed" for several UTC offsets.
    """

    name: str
    position: int
    column_type: ColumnType = "number"
    source: Literal["number", "string", "timestamp"] = "number"
    is_declared: bool = False
    is_duplicate_name: bool = False
    unparsed_fraction: float = 0.0
    decimal: str | None = None
    is_integer: bool = False
    unit: str | None = None
    currency: str | None = None
    notation: Literal["percent", "grouped", "short_duration"] | None = None
    duration_unit: int | None = None
    value_range: tuple[float, float] | None = None
    typical_value: float | None = None
    offset: float = 0.0
    scale: float = 1.0
    date_format: str | None = None
    year_range: tuple[int, int] | None = None
    time_zone: str | None = None
