"""Infer whether a string column holds numbers, and their notation."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from pipeseer.data.categories import NUMERIC_MISSING_TOKENS, count_unparsed_values
from pipeseer.data.columns import StringColumn
from pipeseer.data.parsing.number_columns import GROUPED_PATTERN, apply_notation
from pipeseer.data.parsing.numerals import (
    CENSORED_PATTERN,
    LONG_DURATION,
    MAGNITUDE_UNIT,
    PERCENT,
    SHORT_DURATION,
    WITH_UNIT,
    ParsedNumbers,
    find_currencies,
    parse_number,
    parse_numbers,
)
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.table import sample_evenly

DECIMAL_CHOICES = {"decimal point": ".", "decimal comma": ","}
DECIMAL_POINT_CURRENCIES = {"$", "US$", "USD", "£", "GBP", "¥", "JPY", "CNY", "₹", "INR", "₩"}


class NumberParseResult(NamedTuple):
    parsed: ParsedNumbers
    decimal: str | None  # None if no value depends on the decimal mark.
    unparsed: dict[str, int]  # The row count of each value that is neither parsed nor missing.
    is_ambiguous: bool = False  # Both marks parse every value, with different results.


def meets_parse_threshold(values: np.ndarray, unparsed: Mapping[str, int], row_count: int) -> bool:
    """Return whether the `unparsed` values are remarks or typos, rather than categories."""
    if not unparsed:
        return True
    parsed_count, word_count = int(np.count_nonzero(~np.isnan(values))), len(unparsed)
    unparsed_rows = sum(unparsed.values())
    if parsed_count <= max(10, 3 * word_count):
        return False
    if word_count <= 5:
        return parsed_count > 30 or unparsed_rows <= 0.05 * row_count
    # Many recurring words among recurring numbers are codes, such as 250 and V57.
    is_sporadic = unparsed_rows <= 2 * word_count or parsed_count > 0.1 * row_count
    return unparsed_rows <= 0.02 * row_count and is_sporadic


def sample_texts(column: StringColumn, max_count: int = 24) -> list[str]:
    """Return some distinct values, without missing-value tokens."""
    values = column.values
    if len(values) > max_count:
        values = values.take(sample_evenly(len(values), max_count))
    texts = [text.strip() for text in values.to_pylist()]
    return [text for text in texts if text.lower() not in NUMERIC_MISSING_TOKENS]


def resemble_numbers(texts: list[str]) -> bool:
    parsed_count = sum(
        not (math.isnan(parse_number(text, ".")) and math.isnan(parse_number(text, ",")))
        for text in texts
    )
    return 2 * parsed_count > len(texts)


def find_censored_value(column: StringColumn) -> str | None:
    """Return a value such as `<5` or `90+`, if there is one."""
    censored = column.values.filter(pc.match_substring_regex(column.values, CENSORED_PATTERN))
    return censored[0].as_py() if len(censored) else None


def infer_unit(texts: list[str]) -> str | None:
    """Return the `kg` of many values like `12 kg`, or `MAGNITUDE_UNIT` for `4.7K` beside `1.2M`."""
    if len(texts) <= 10 or (not texts[0][0].isdigit() and not texts[-1][0].isdigit()):
        return None
    matches = [match for match in map(WITH_UNIT.fullmatch, texts) if match]
    units = Counter(match[1] for match in matches)
    has_fraction = any(re.search(r"\d[.,]\d", match[0]) for match in matches)
    if has_fraction and units.keys() <= set("kKMB") and max(units.values()) < len(texts):
        return MAGNITUDE_UNIT
    return next((unit for unit, count in units.items() if count >= 0.9 * len(texts)), None)


def parse_number_column(
    column: StringColumn, hint: str | None, decimal: str | None = None
) -> NumberParseResult:
    """Parse with `decimal`, or else with the mark that parses more values. `hint` breaks a tie."""
    if decimal is not None:
        parsed = parse_numbers(column, decimal)
        return NumberParseResult(parsed, decimal, count_unparsed_values(column, parsed.values))
    # If only one mark parses a sample, the whole column need not be parsed twice.
    texts = sample_texts(column)
    failures = {mark: sum(math.isnan(parse_number(text, mark)) for text in texts) for mark in ".,"}
    best = min(failures, key=failures.__getitem__)
    is_clear = abs(failures["."] - failures[","]) > len(texts) / 2 and not failures[best]
    if column.is_numeric is None and is_clear:
        return parse_number_column(column, hint, best)
    point = parse_numbers(column, ".")
    if not pc.any(pc.match_substring_regex(column.values, "[.,]")).as_py():
        return NumberParseResult(point, None, count_unparsed_values(column, point.values))
    comma = parse_numbers(column, ",")
    lead = np.count_nonzero(np.isnan(comma.values)) - np.count_nonzero(np.isnan(point.values))
    differs = bool(((point.values < comma.values) | (point.values > comma.values)).any())
    decimal = "." if lead > 0 else "," if lead < 0 else (hint or ".") if differs else None
    parsed, other = (comma, point) if decimal == "," else (point, comma)
    if not differs and len(column.values) > 30:  # `1.5` beside `2,5`: each has only one meaning.
        failed = np.isnan(parsed.values)
        parsed.values[failed], parsed.markers[failed] = other.values[failed], other.markers[failed]
    unparsed = count_unparsed_values(column, parsed.values)
    return NumberParseResult(parsed, decimal, unparsed, differs and lead == 0)


def has_undetermined_commas(column: StringColumn, parsed: ParsedNumbers) -> bool:
    """Return whether all values are like `5,123`, with no sign that the comma groups thousands."""
    is_parsed = ~np.isnan(parsed.values) & (parsed.values != 0)
    if not pc.all(
        pc.match_substring_regex(column.values.filter(is_parsed), GROUPED_PATTERN)
    ).as_py():
        return False
    is_rounded = np.mean(parsed.values[is_parsed] % 100 == 0) > 0.5 and is_parsed.sum() >= 5
    return not is_rounded and not DECIMAL_POINT_CURRENCIES & set(parsed.markers.tolist())


def fit_notation(
    column: StringColumn, result: NumberParseResult, schema: ColumnSchema
) -> np.ndarray:
    """Record the notation of a training column in `schema`, and return its distinct values."""
    numbers, markers = result.parsed
    is_reference, present = np.isfinite(numbers), set(markers.tolist())
    schema.decimal = result.decimal
    schema.currency = next(iter(find_currencies(markers)), None)
    if SHORT_DURATION in present:
        is_short = markers == SHORT_DURATION
        schema.duration_unit = infer_duration_unit(
            numbers[is_short], numbers[markers == LONG_DURATION]
        )
        schema.notation = None if LONG_DURATION in present else "short_duration"
        numbers = np.where(is_short, numbers / (3600 / schema.duration_unit), numbers)
        is_reference &= is_short | (markers == LONG_DURATION)
    elif PERCENT in present:  # The majority decides between percentages and plain numbers.
        is_percent = markers == PERCENT
        if 2 * np.count_nonzero(is_percent) >= np.count_nonzero(is_reference):
            schema.notation = "percent"
        is_reference &= is_percent if schema.notation else ~is_percent
    elif result.is_ambiguous and result.decimal == ".":
        schema.notation = "grouped" if has_undetermined_commas(column, result.parsed) else None
    if schema.notation or present & {PERCENT, SHORT_DURATION}:
        fit_value_range(numbers[is_reference], schema)
    return apply_notation(column, result.parsed, schema, schema.value_range)


def fit_value_range(values: np.ndarray, schema: ColumnSchema) -> None:
    """Round to three significant digits, so that the schema holds no exact cell value."""
    if len(values):
        statistics = values.min(), values.max(), np.median(np.abs(values))
        low, high, schema.typical_value = (float(f"{value:.3g}") for value in statistics)
        schema.value_range = low, high


def infer_duration_unit(short_seconds: np.ndarray, long_seconds: np.ndarray) -> int:
    """Return 60 if the two-field values are minutes and seconds, or 3600 if hours and minutes."""
    max_field = short_seconds.max() // 3600
    if not len(long_seconds):
        return 60 if 24 < max_field < 60 else 3600
    hours = long_seconds // 3600
    if max_field > 24:
        return 60 if np.median(hours) < max_field / 4 else 3600
    # A time of day with stray seconds covers the day, and a duration that reaches 1:00:00 does not.
    return 60 if hours.max() <= 2 and 2 * hours.max() < max_field < 23 else 3600
