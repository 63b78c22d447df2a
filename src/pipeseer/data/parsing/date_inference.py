"""Infer whether a string column holds dates, and their format, century and time zone."""

import datetime as dt
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeseer.data.columns import StringColumn
from pipeseer.data.parsing.date_columns import (
    MIXED_TIME_ZONES,
    apply_utc_offsets,
    fill_serial_dates,
    get_max_year,
    parse_local_times,
)
from pipeseer.data.parsing.dates import (
    ISO_FORMAT,
    add_centuries,
    get_years,
    infer_date_format,
    infer_day_order,
    is_day_first,
    normalize_date,
    parse_with_format,
    split_utc_offsets,
)
from pipeseer.data.parsing.number_inference import sample_texts
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.table import sample_evenly

# Two-digit years are first parsed into this century, which no real date is in.
PLACEHOLDER_CENTURY = 2800
MAX_YEARS_AHEAD = 35  # Covers the maturity of a 30-year loan.


def resemble_dates(texts: list[str]) -> bool:
    formats = (infer_date_format(normalize_date(text), True) for text in texts if len(text) < 100)
    return 2 * sum(date_format is not None for date_format in formats) > len(texts)


def fit_date_column(column: StringColumn, schema: ColumnSchema) -> np.ndarray:
    """Complete `schema` from a training column, and return the seconds of its distinct values.

    Raises ValueError if the order of the day, month and year is ambiguous.
    """
    local, offsets = split_utc_offsets(column.values)
    if schema.date_format is None:
        texts = sample_texts(column)
        formats = Counter(infer_date_format(normalize_date(text), True) for text in texts)
        date_format = next(filter(None, (key for key, _ in formats.most_common())), ISO_FORMAT)
        if is_day_first(date_format) is not None:
            examples = find_day_order_examples(local) + texts
            date_format = infer_day_order(examples, schema.name) or date_format
            check_year_position(local, schema.name, date_format)
        schema.date_format = date_format
    seconds = parse_local_times(
        column, local, schema.date_format, schema.name, PLACEHOLDER_CENTURY + 99
    )
    seconds = fill_serial_dates(local, resolve_centuries(seconds, schema), schema)
    distinct_offsets = np.unique(offsets[~np.isnan(offsets + seconds)])
    if len(distinct_offsets) == 1:
        zone = str(dt.timezone(dt.timedelta(seconds=distinct_offsets[0])))
        schema.time_zone = zone.removeprefix("UTC") or "UTC"
    elif len(distinct_offsets):
        schema.time_zone = MIXED_TIME_ZONES
    return apply_utc_offsets(seconds, offsets, schema)


def resolve_centuries(seconds: np.ndarray, schema: ColumnSchema) -> np.ndarray:
    """Move two-digit years out of the placeholder century, and set `schema.year_range`."""
    years = get_years(seconds)
    is_two_digit = years // 100 == PLACEHOLDER_CENTURY // 100
    schema.year_range = infer_year_range(seconds)
    if not is_two_digit.any():
        return seconds
    if schema.year_range and np.count_nonzero(years < 2100) >= 10:
        max_year = get_max_year(schema.year_range)
    else:
        max_year = infer_last_year(np.unique(years[is_two_digit] % 100).astype(int))
    seconds = add_centuries(seconds, np.where(is_two_digit, (max_year - years) // 100, 0))
    schema.year_range = infer_year_range(seconds)
    return seconds


def infer_last_year(two_digit_years: np.ndarray) -> int:
    """Return the last year of the shortest span that covers the sorted `two_digit_years`."""
    current_year = dt.date.today().year
    gaps = np.diff(two_digit_years, append=two_digit_years[0] + 100)
    if gaps.max() <= 3:  # They cover a whole century, as dates of birth can.
        return current_year
    latest = min(current_year + MAX_YEARS_AHEAD, current_year + 105 - gaps.max())
    return int(latest - (latest - two_digit_years[gaps.argmax()]) % 100)


def infer_year_range(seconds: np.ndarray) -> tuple[int, int] | None:
    """Return the first and last year, without placeholders such as 1900 and 9999."""
    seconds = seconds[(seconds >= -2_145_916_800) & (seconds < 4_070_908_800)]  # 1902 to 2098.
    if not len(seconds):
        return None
    first, last = get_years(np.array([seconds.min(), seconds.max()]))
    return int(first), int(last)


def check_year_position(values: pa.Array, name: str, date_format: str) -> None:
    """21/03/25 may be in 2021, if the column then spans a shorter period."""
    year_first = re.sub(r"^%[dm](.)%[dm](.)%y", r"%y\1%m\2%d", date_format)
    if year_first == date_format:
        return
    values = values.take(sample_evenly(len(values), 200))
    as_last, as_first = (
        parse_with_format(values, date_format),
        parse_with_format(values, year_first),
    )
    is_parsed = ~np.isnan(as_last)
    if is_parsed.sum() > 2 and np.ptp(as_first[is_parsed]) < np.ptp(as_last[is_parsed]):
        raise ValueError(
            f"The dates in column {name!r} are ambiguous: in "
            f"{values[is_parsed.argmax()].as_py()!r} the year could be first or last. Set the "
            f"column in `column_types` to {year_first!r} or {date_format!r}."
        )


def find_day_order_examples(values: pa.Array) -> list[str]:
    """Return a few values whose first field is above 12, and a few whose second field is."""
    day, month = "(1[3-9]|2[0-9]|3[01])", "(0?[1-9]|1[0-2])"
    examples = []
    for first, second in ((day, month), (month, day)):
        matches = pc.match_substring_regex(values, rf"^\D*{first}[-/.] ?{second}[-/.]")
        examples += values.filter(matches)[:10].to_pylist()
    return examples
