"""Convert any array to one of three forms: NumPy numbers, `TimestampColumn` or `StringColumn`."""

import datetime as dt
import decimal
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MAX_EXACT_INTEGER = 2**53  # float64 merges neighboring integers above this.


class TimestampColumn(NamedTuple):
    """Seconds since 1970, in UTC if there is a `time_zone`."""

    seconds: np.ndarray
    time_zone: str | None = None


class StringColumn(NamedTuple):
    """Row `i` holds `values[codes[i]]`, so each distinct value is parsed once. A null is ""."""

    codes: np.ndarray
    values: pa.Array
    is_numeric: np.ndarray | None = None  # For mixed objects: which `values` were numbers.

    def count_occurrences(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))


ColumnData = np.ndarray | TimestampColumn | StringColumn


def take_column_rows(column: ColumnData, rows: np.ndarray) -> ColumnData:
    if isinstance(column, TimestampColumn):
        return column._replace(seconds=column.seconds[rows])
    if isinstance(column, StringColumn):
        codes, used = pd.factorize(column.codes[rows])
        is_numeric = None if column.is_numeric is None else column.is_numeric[used]
        return StringColumn(codes, column.values.take(used), is_numeric)
    return column[rows]


def to_seconds(timestamps: np.ndarray) -> np.ndarray:
    """Convert through microseconds, so that every unit rounds alike and no year overflows."""
    return timestamps.astype("M8[us]").view("m8[us]") / np.timedelta64(1, "s")


def is_polars(value: Any) -> bool:
    return any(cls.__module__.startswith("polars.") for cls in type(value).__mro__)


def convert_polars_series(series: Any) -> pa.ChunkedArray | np.ndarray:
    """Arrow has no 128-bit integers, and would receive the addresses of `Object` values."""
    if any(name in str(series.dtype) for name in ("Object", "Int128")):
        return np.fromiter(series.to_list(), object, len(series))
    return pa.chunked_array(series)


def to_column_data(array: Any) -> ColumnData:
    """Convert a NumPy, pandas or Arrow array. Durations become seconds."""
    if isinstance(array, np.ndarray):
        kind = array.dtype.kind
        if kind == "f" and array.itemsize not in (4, 8):
            return array.astype(float)
        if kind in "fiub":
            return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        if kind == "c":
            raise ValueError("Complex data not supported.")
        if kind == "M":
            return TimestampColumn(to_seconds(array))
        if kind == "m":
            return array / np.timedelta64(1, "s")
        return convert_object_array(array.astype(object, copy=False))
    if isinstance(array, pa.Array | pa.ChunkedArray):
        return convert_arrow_array(array)
    if isinstance(array, pd.Categorical):
        return decode_dictionary(to_column_data(pd.Index(array.categories).array), array.codes)
    if isinstance(array, pd.arrays.NumpyExtensionArray):
        return to_column_data(np.asarray(array))
    if isinstance(array, pd.arrays.PeriodArray):
        array = array.to_timestamp()
    if isinstance(array, pd.arrays.DatetimeArray) and array.tz is not None:
        return convert_arrow_array(pa.array(array))
    if hasattr(array, "__arrow_array__") and not isinstance(array, pd.arrays.IntervalArray):
        return convert_arrow_array(array.__arrow_array__())
    return to_column_data(np.asarray(array))


def decode_dictionary(dictionary: ColumnData, codes: np.ndarray) -> ColumnData:
    """Expand a dictionary-encoded column, in which code -1 is a null."""
    if isinstance(dictionary, TimestampColumn):
        return dictionary._replace(seconds=np.append(dictionary.seconds, np.nan)[codes])
    if isinstance(dictionary, np.ndarray):
        if (codes >= 0).all():
            return dictionary[codes]
        return convert_arrow_array(pa.array(dictionary).take(pa.array(codes, mask=codes < 0)))
    values = pa.concat_arrays([dictionary.values, pa.array([""], dictionary.values.type)])
    is_numeric = None if dictionary.is_numeric is None else np.append(dictionary.is_numeric, False)
    with_null = StringColumn(np.append(dictionary.codes, [len(values) - 1]), values, is_numeric)
    return take_column_rows(with_null, codes)


def convert_arrow_array(array: Any) -> ColumnData:
    dtype, types = array.type, pa.types
    if isinstance(array, pa.ChunkedArray):
        has_view_dictionary = types.is_dictionary(dtype) and types.is_string_view(dtype.value_type)
        if array.num_chunks > 1 and has_view_dictionary:  # Arrow cannot unify these.
            array = array.cast(pa.dictionary(pa.int32(), pa.large_string()))
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if types.is_large_string(dtype) or types.is_string(dtype):
        if len(array) == 1 and not array.null_count:
            return StringColumn(np.zeros(1, np.intp), array)
        encoded = (array.fill_null("") if array.null_count else array).dictionary_encode()
        return StringColumn(encoded.indices.to_numpy(), encoded.dictionary)
    if types.is_string_view(dtype):
        return convert_arrow_array(array.cast(pa.large_string()))
    if types.is_binary_view(dtype):
        return convert_arrow_array(array.cast(pa.large_binary()))
    if types.is_dictionary(dtype):
        codes = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return decode_dictionary(convert_arrow_array(array.dictionary), codes)
    if types.is_run_end_encoded(dtype):
        return convert_arrow_array(pc.run_end_decode(array))
    if types.is_null(dtype):
        return np.full(len(array), np.nan)
    if types.is_timestamp(dtype):
        return TimestampColumn(to_seconds(array.to_numpy(zero_copy_only=False)), dtype.tz)
    if types.is_time(dtype):
        nanoseconds = array.cast(pa.time64("ns")).cast(pa.int64())
        return nanoseconds.to_numpy(zero_copy_only=False) / 1e9
    if types.is_decimal(dtype):
        strings = array.cast(pa.string())
        numbers = strings.cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_inexact = (np.abs(numbers) > MAX_EXACT_INTEGER).any()
        return convert_arrow_array(strings) if is_inexact else numbers
    if array.null_count and types.is_boolean(dtype):
        return convert_arrow_array(array.cast(pa.string()))
    if array.null_count and types.is_integer(dtype):
        bounds = pc.min_max(array).as_py().values()
        if any(abs(bound or 0) > MAX_EXACT_INTEGER for bound in bounds):
            return convert_arrow_array(array.cast(pa.string()))
    if types.is_nested(dtype) or isinstance(dtype, pa.BaseExtensionType):
        return convert_object_array(np.fromiter(array.to_pylist(), object, len(array)))
    return to_column_data(array.to_numpy(zero_copy_only=False))


def convert_object_array(objects: np.ndarray) -> ColumnData:
    inferred = pd.api.types.infer_dtype(objects, skipna=True)
    try:
        if inferred in ("string", "integer", "floating", "mixed-integer-float", "boolean", "empty"):
            return convert_arrow_array(pa.array(objects, from_pandas=True))
    except pa.ArrowException, OverflowError, UnicodeError:
        pass  # For example an integer wider than 64 bits, which is formatted below.
    distinct: dict[tuple[str, bool], int] = {}
    codes = [distinct.setdefault(pair, len(distinct)) for pair in format_objects(objects)]
    values = pa.array([text.encode(errors="replace") for text, _ in distinct], pa.large_string())
    is_numeric = np.array([is_number for _, is_number in distinct], bool)
    return StringColumn(np.array(codes, np.intp), values, is_numeric)


def format_objects(objects: np.ndarray) -> Iterable[tuple[str, bool]]:
    """Yield each object as a string, and whether it was a number."""
    for value, is_missing in zip(objects, pd.isna(objects), strict=True):
        if is_missing:
            yield "", False
        elif isinstance(value, str | bool | np.bool_):
            yield str(value), False
        elif isinstance(value, dt.timedelta | np.timedelta64):
            yield str(pd.Timedelta(value) / pd.Timedelta(seconds=1)), True
        elif isinstance(value, int | float | np.integer | np.floating | decimal.Decimal):
            yield str(value), True
        elif isinstance(value, complex):
            raise ValueError("Complex data not supported.")
        else:
            yield value.decode(errors="replace") if isinstance(value, bytes) else str(value), False
