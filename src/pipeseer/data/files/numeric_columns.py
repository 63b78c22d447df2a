"""Convert string columns to numbers where the conversion is lossless and unambiguous."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_EXACT_INTEGER = 2**53  # Of float64.
PROBE_SIZE = 50  # A failing cast of a whole column is slow, so this many cells are tried first.


def convert_numeric_column(strings: pa.ChunkedArray, decimal: str | None = ".") -> pa.ChunkedArray:
    """Return int64 or float64 values, or `strings` itself if any cell is not a plain number."""
    if cast_to_numbers(strings.slice(0, PROBE_SIZE)) is None:
        return strings
    numbers = cast_to_numbers(strings)
    if numbers is None or any(map(has_code_prefix, strings.chunks)):
        return strings
    if pa.types.is_integer(numbers.type) and not numbers.null_count:
        return numbers
    numbers = numbers.cast(pa.float64(), safe=False)
    if not pc.all(pc.is_finite(numbers), min_count=0).as_py():
        return strings
    inexact = strings.filter(pc.greater_equal(pc.abs(numbers), float(MAX_EXACT_INTEGER)))
    if pc.any(pc.match_substring_regex(inexact, r"^-?\d+$")).as_py():
        return strings
    return strings if decimal != "." and may_have_thousands_points(strings) else numbers


def cast_to_numbers(strings: pa.ChunkedArray) -> pa.ChunkedArray | None:
    is_empty = pc.equal(strings, "")
    if pc.any(is_empty).as_py():
        strings = pc.if_else(is_empty, pa.scalar(None, strings.type), strings)
    for data_type in (pa.int64(), pa.float64()):
        try:
            strings.slice(0, PROBE_SIZE).cast(data_type)
            return strings.cast(data_type)
        except pa.ArrowInvalid:
            continue
    return None


def has_code_prefix(chunk: pa.Array) -> bool:
    """Return whether a cell starts like 007, 0x1F or +4420. Reads the buffers, for speed."""
    _, offset_buffer, data_buffer = chunk.buffers()
    if not len(chunk) or data_buffer is None or not data_buffer.size:
        return False
    offsets = np.frombuffer(offset_buffer, np.int32, len(chunk) + 1, chunk.offset * 4)
    starts, ends, data = offsets[:-1], offsets[1:], np.frombuffer(data_buffer, np.uint8)
    starts = starts + (data.take(starts, mode="clip") == ord("-"))
    starts = starts[ends - starts > 1]
    first_bytes, second_bytes = data[starts], data[starts + 1]
    is_zero_padded = (first_bytes == ord("0")) & (second_bytes != ord("."))
    return bool((is_zero_padded | (first_bytes == ord("+"))).any())


def may_have_thousands_points(strings: pa.ChunkedArray) -> bool:
    """Return whether there are points, and each could be a thousands separator, as in 1.234."""
    with_points = strings.filter(pc.match_substring(strings, "."))
    return all(
        pc.all(pc.match_substring_regex(cells, r"^-?[1-9]\d{0,2}\.\d{3}$")).as_py()
        for cells in (with_points.slice(0, PROBE_SIZE), with_points)
    )
