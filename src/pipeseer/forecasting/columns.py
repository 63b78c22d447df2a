"""Read the id, time and covariate columns of a long table."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from pipeseer.data.categories import factorize_labels
from pipeseer.data.columns import StringColumn, TimestampColumn, to_seconds
from pipeseer.data.findings import format_names
from pipeseer.data.parsing.date_columns import (
    MIXED_TIME_ZONES,
    convert_to_timestamps,
    to_datetime_index,
)
from pipeseer.data.parsing.dates import split_utc_offsets
from pipeseer.data.parsing.number_columns import convert_to_numbers
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.table import Table
from pipeseer.forecasting.time_grid import Times

MAX_CATEGORIES = 12  # The rarer categories of a covariate share one code.
INTEGER_DATE_RANGES = {"%Y%m": (190_001, 219_912), "%Y%m%d": (19_000_101, 21_991_231)}


def create_table(X: Any, key_names: list[Any]) -> Table:
    """The time and id columns may be levels of a pandas index, and the time may be a period."""
    if isinstance(X, pd.DataFrame):
        if levels := [name for name in key_names if name in X.index.names and name not in X]:
            X = X.reset_index(levels)
        for name in key_names:
            if isinstance(X.dtypes.get(name), pd.PeriodDtype):
                X = X.copy(deep=False)
                X[name] = X[name].dt.start_time
    return Table(X)


def find_column(table: Table, name: str, table_name: str) -> int:
    if name not in (names := table.get_names()):
        raise ValueError(f"{table_name} lacks the column {name!r}. It has: {format_names(names)}.")
    return names.index(name)


def read_ids(
    table: Table, names: tuple[str, ...], table_name: str
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Return each row's series index, and the sorted ids of the series, column by column."""
    series = np.zeros(table.row_count, np.int64)
    ids: tuple[np.ndarray, ...] = ()
    for name in names:
        column = table.get_column(find_column(table, name, table_name))
        if isinstance(column, StringColumn):
            texts = np.array([text.strip() or None for text in column.values.to_pylist()], object)
            codes, labels = pd.factorize(texts, sort=True)
            codes = codes[column.codes]
        else:
            is_timestamp = isinstance(column, TimestampColumn)
            array = to_datetime_index(column[0]).to_numpy() if is_timestamp else column
            codes, labels = pd.factorize(array, sort=True)
        if missing_count := np.count_nonzero(codes < 0):
            raise ValueError(
                f"id_column={name!r} is missing in {missing_count:,} rows of {table_name}, first "
                f"in row {codes.argmin()}. Every row needs the id of its series."
            )
        series, pairs = pd.factorize(series * len(labels) + codes, sort=True)
        ids = (
            *(column_ids[pairs // len(labels)] for column_ids in ids),
            labels[pairs % len(labels)],
        )
    return series, ids


def format_id(ids: tuple[np.ndarray, ...], series: int) -> str:
    """Return text such as " of series 'a'", which is empty without an id column."""
    return f" of series {', '.join(map(repr, get_id_keys(ids, [series])[0]))}" if ids else ""


def get_id_keys(ids: tuple[np.ndarray, ...], series: Any = slice(None)) -> list[tuple[str, ...]]:
    """Return keys that are equal for 7, 7.0 and "7", since files and frames differ in types."""
    columns = [
        [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in c[series].tolist()]
        for c in ids
    ]
    return list(zip(*columns, strict=True)) if ids else [()]


def match_ids(ids: tuple[np.ndarray, ...], reference: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return the index in `reference` of each of `ids`, or -1."""
    indices = {key: index for index, key in enumerate(get_id_keys(reference))}
    return np.array([indices.get(key, -1) for key in get_id_keys(ids)], np.int64)


def infer_integer_date_format(table: Table, schema: ColumnSchema) -> str | None:
    """Recognize integers such as 202401, which jump at the end of a year, as dates."""
    if schema.column_type != "number":
        return None
    numbers = pd.unique(
        convert_to_numbers(table.get_column(schema.position), schema, table.decimal)
    )
    for date_format, (low, high) in INTEGER_DATE_RANGES.items():
        is_in_range = ((numbers >= low) & (numbers <= high) & (numbers % 1 == 0)).all()
        if is_in_range and not np.isnan(_parse_integer_dates(numbers, date_format)).any():
            return date_format
        if is_in_range and (numbers % 100 <= 53).all() and np.ptp(numbers) > 53:
            raise ValueError(
                f"time_column={schema.name!r} holds codes such as {numbers.max():.0f}, which are "
                "neither dates nor evenly spaced numbers. Convert them to dates."
            )
    return None


def _parse_integer_dates(numbers: np.ndarray, date_format: str) -> np.ndarray:
    texts = numbers.astype(np.int64).astype(str)
    return to_seconds(pd.to_datetime(texts, format=date_format, errors="coerce").to_numpy())


def read_times(
    table: Table, schema: ColumnSchema, integer_date_format: str | None, table_name: str
) -> tuple[np.ndarray, Times]:
    """Return each row's index into the distinct times."""
    column = table.get_column(find_column(table, schema.name, table_name))
    is_timestamp = isinstance(column, TimestampColumn)
    if schema.column_type == "date" or (is_timestamp and integer_date_format):
        values = convert_to_timestamps(column, schema)
    else:
        values = np.asarray(convert_to_numbers(column, schema, table.decimal), float)
    if not (is_valid := np.isfinite(values)).all():
        raise ValueError(
            f"time_column={schema.name!r} is missing or invalid in {np.count_nonzero(~is_valid):,} "
            f"rows of {table_name}, first in row {is_valid.argmin()}."
        )
    codes, utc = pd.factorize(values, sort=True)
    if integer_date_format and not is_timestamp:
        numbers, utc = utc, _parse_integer_dates(utc, integer_date_format)
        for number in numbers[np.isnan(utc)]:
            raise ValueError(f"{number:.0f} in {table_name} is not a date {integer_date_format!r}.")
    local, time_zone = utc, schema.time_zone
    if time_zone == MIXED_TIME_ZONES:
        time_zone = column.time_zone if isinstance(column, TimestampColumn) else None
    if time_zone is not None:
        aware = to_datetime_index(utc).tz_localize("UTC").tz_convert(time_zone)
        local = to_seconds(aware.tz_localize(None).to_numpy())
    elif schema.time_zone and isinstance(column, StringColumn):
        local, offsets = utc.copy(), np.nan_to_num(split_utc_offsets(column.values)[1])
        local[codes] = values + offsets[column.codes]
    return codes, Times(utc, local)


def find_frequent_categories(table: Table, schema: ColumnSchema) -> tuple[str, ...]:
    if schema.column_type != "category":
        return ()
    codes, labels = factorize_labels(table.get_column(schema.position))
    counts = Counter[str]()
    for label, count in zip(labels, np.bincount(codes, minlength=len(labels)), strict=True):
        counts[label] += int(count)
    ranked = sorted(filter(None, counts), key=lambda label: (-counts[label], label))
    return tuple(ranked[:MAX_CATEGORIES])


def read_covariate(
    table: Table, schema: ColumnSchema, categories: tuple[str, ...], table_name: str
) -> np.ndarray:
    """Return float32 values or category indices, with NaN for a missing value."""
    column = table.get_column(find_column(table, schema.name, table_name))
    if schema.column_type == "category":
        codes, labels = factorize_labels(column)
        indices = {label: float(index) for index, label in enumerate(categories)} | {"": np.nan}
        return np.array([indices.get(label, -1) for label in labels], np.float32)[codes]
    numbers = (convert_to_numbers(column, schema, table.decimal) - schema.offset) * schema.scale
    return np.where(np.abs(numbers) < 1e18, numbers, np.nan).astype(np.float32)
