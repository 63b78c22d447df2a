"""Convert a column to timestamps with the format, century and time zone of training."""

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeseer.data.categories import count_unparsed_values, to_string_column
from pipeseer.data.columns import ColumnData, StringColumn, TimestampColumn, to_seconds
from pipeseer.data.parsing.dates import (
    add_centuries,
    get_years,
    infer_day_order,
    is_day_first,
    parse_dates,
    parse_serial_dates,
    split_utc_offsets,
)
from pipeseer.data.parsing.number_columns import check_unparsed
from pipeseer.data.schema import ColumnSchema

MIXED_TIME_ZONES = "mixed"


def convert_to_timestamps(column: ColumnData, schema: ColumnSchema) -> np.ndarray:
    """Return seconds since 1970 for each row, in UTC if training had a time zone."""
    if isinstance(column, TimestampColumn):
        seconds = align_centuries(column.seconds, schema)
        if column.time_zone is None:
            return localize(seconds, schema)
        if schema.time_zone is None:
            aware = to_datetime_index(seconds).tz_localize("UTC").tz_convert(column.time_zone)
            check_naive_offsets(to_seconds(aware.tz_localize(None).to_numpy()) - seconds, schema)
        return seconds
    column = to_string_column(column)
    local, offsets = split_utc_offsets(column.values)
    max_year = get_max_year(schema.year_range)
    seconds = parse_local_times(column, local, schema.date_format, schema.name, max_year)
    if count_unparsed_values(column, seconds):
        check_day_order(local, seconds, schema, max_year)
        seconds = fill_serial_dates(local, seconds, schema)
        check_unparsed(column, seconds, schema)
    return apply_utc_offsets(align_centuries(seconds, schema), offsets, schema)[column.codes]


def parse_local_times(
    column: StringColumn, local: pa.Array, date_format: str | None, name: str, max_year: int
) -> np.ndarray:
    """If `date_format` has no day order, values like 25/03/2021 must determine their own."""
    seconds = parse_dates(local, date_format, None, max_year)
    unparsed = count_unparsed_values(column, seconds) if is_day_first(date_format) is None else {}
    if other_format := infer_day_order(unparsed, name):
        return parse_dates(local, date_format, is_day_first(other_format), max_year)
    return seconds


def fill_serial_dates(values: pa.Array, seconds: np.ndarray, schema: ColumnSchema) -> np.ndarray:
    if schema.year_range is None or not np.isnan(seconds).any():
        return seconds
    return np.where(np.isnan(seconds), parse_serial_dates(values, schema.year_range), seconds)


def get_max_year(year_range: tuple[int, int] | None) -> int:
    """Return the last year of the century that is centered on `year_range`."""
    return max((sum(year_range) + 100) // 2, year_range[1]) if year_range else 2068


def align_centuries(seconds: np.ndarray, schema: ColumnSchema) -> np.ndarray:
    """Two-digit training years leave the century open: move full years to the one chosen."""
    if "%y" not in (schema.date_format or "") or schema.year_range is None:
        return seconds
    years, (first, last) = get_years(seconds), schema.year_range
    shifts = (years < first).astype(int) - (years > last)
    is_in_range = (years + 100 * shifts >= first) & (years + 100 * shifts <= last)
    return add_centuries(seconds, shifts * is_in_range)


def apply_utc_offsets(seconds: np.ndarray, offsets: np.ndarray, schema: ColumnSchema) -> np.ndarray:
    """Convert local times to the training time zone. An offset of NaN marks a naive value."""
    if schema.time_zone is None:
        check_naive_offsets(offsets[~np.isnan(seconds)], schema)
        return seconds
    result, is_naive = seconds - offsets, np.isnan(offsets) & ~np.isnan(seconds)
    if is_naive.any():
        result[is_naive] = localize(seconds[is_naive], schema)
    return result


def check_naive_offsets(offsets: np.ndarray, schema: ColumnSchema) -> None:
    if (np.abs(offsets) >= 1).any():
        raise ValueError(
            f"Column {schema.name!r} had no time zone in training, and now has one, so its times "
            "are ambiguous. Convert them to the zone of the training data and remove the zone, as "
            "with .dt.tz_convert(zone).dt.tz_localize(None)."
        )


def localize(seconds: np.ndarray, schema: ColumnSchema) -> np.ndarray:
    """Interpret naive times in the training time zone."""
    if schema.time_zone in (None, "UTC"):
        return seconds
    if schema.time_zone == MIXED_TIME_ZONES:
        if (seconds % 86_400 > 0).any():
            raise ValueError(
                f"Column {schema.name!r} has times without a time zone, and its training values "
                "have several UTC offsets. Add the zone or offset to every value."
            )
        return seconds
    aware = to_datetime_index(seconds).tz_localize(
        schema.time_zone, ambiguous=np.ones(len(seconds), bool), nonexistent="shift_forward"
    )
    return to_seconds(aware.tz_convert(None).to_numpy())


def to_datetime_index(seconds: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((seconds * 1e6).round().astype("M8[us]"))


def check_day_order(
    values: pa.Array, seconds: np.ndarray, schema: ColumnSchema, max_year: int
) -> None:
    """If 07/23 shows that day and month are swapped, 07/03 would be parsed wrongly."""
    day_first = is_day_first(schema.date_format)
    if day_first is None:
        return
    swapped = parse_dates(values, None, not day_first, max_year)
    only_swapped = np.isnan(seconds) & ~np.isnan(swapped)
    only_original = np.isnan(swapped) & ~np.isnan(seconds)
    if only_swapped.sum() > only_original.sum() and (np.abs(swapped - seconds) > 0).any():
        expected, actual = ("day", "month") if day_first else ("month", "day")
        raise ValueError(
            f"Column {schema.name!r} had the {expected} first in training, and now has the "
            f"{actual} first, as in {values[only_swapped.argmax()].as_py()!r}. Write its dates as "
            "in training, or year first."
        )
