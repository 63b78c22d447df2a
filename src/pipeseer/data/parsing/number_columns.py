"""Convert a column to numbers on the scale that it had in training."""

import warnings

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pipeseer.data.categories import BOOLEAN_VALUES, count_unparsed_values, to_string_column
from pipeseer.data.columns import ColumnData, StringColumn
from pipeseer.data.findings import DriftWarning
from pipeseer.data.parsing.numerals import (
    OTHER_DECIMAL_MARK,
    PERCENT,
    SHORT_DURATION,
    WITH_UNIT,
    ParsedNumbers,
    are_same_currency,
    find_currencies,
    parse_numbers,
    strip_unit,
)
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.sentinels import compute_sentinel_limits, find_sentinels

GROUPED_PATTERN = r"^\D*\d{1,3},\d{3}\D*$"
ValueRange = tuple[float, float]


def convert_to_numbers(
    column: ColumnData,
    schema: ColumnSchema,
    hint: str | None,
    value_range: ValueRange | None = None,
) -> np.ndarray:
    """Return one number per row.

    `hint` is the decimal mark of the file. `value_range` is the training range, if it is known.
    """
    value_range = schema.value_range or value_range
    if isinstance(column, np.ndarray):
        if schema.notation is None:
            return column
        return rescale_plain_numbers(column.astype(float), schema, value_range)
    column = strip_unit(to_string_column(column), schema.unit)
    parsed = parse_with_fallback(column, schema, hint, value_range)
    if unparsed := count_unparsed_values(column, parsed.values):
        if value_range and 0 <= value_range[0] <= value_range[1] < 1.001:
            for index in np.flatnonzero(np.isnan(parsed.values)).tolist():
                word = column.values[index].as_py().strip().lower()
                parsed.values[index] = BOOLEAN_VALUES.get(word, np.nan)
        other_unit = next(filter(WITH_UNIT.fullmatch, unparsed), None)
        is_majority = 2 * sum(unparsed.values()) > len(column.codes)
        if other_unit and is_majority and not schema.unparsed_fraction:
            raise ValueError(
                f"Column {schema.name!r} has the value {other_unit!r}, but its training values had "
                f"{f'the unit {schema.unit!r}' if schema.unit else 'no unit'}. Convert the values."
            )
        check_unparsed(column, parsed.values, schema)
    return apply_notation(column, parsed, schema, value_range)[column.codes]


def parse_with_fallback(
    column: StringColumn, schema: ColumnSchema, hint: str | None, value_range: ValueRange | None
) -> ParsedNumbers:
    """Parse with the training decimal mark, and with the other mark where that fails.

    A column that was numeric in training has no evidence for the meaning of `1,234`. There the
    value near the training range wins, or the integer if training held only integers.
    """
    decimal = schema.decimal or hint or "."
    parsed = parse_numbers(column, decimal)
    numbers, is_implausible = parsed.values, np.zeros(len(parsed.values), bool)
    low, high = value_range or (-np.inf, np.inf)
    margin = (high - low or abs(high) + 1) / 2
    if schema.source != "string":
        is_implausible = (numbers < low - margin) | (numbers > high + margin)
        if decimal == "." and hint != "," and is_implausible.any():
            is_implausible &= pc.match_substring(column.values, ",").to_numpy(zero_copy_only=False)
    if schema.is_integer and hint == OTHER_DECIMAL_MARK[decimal]:
        is_implausible |= numbers > np.floor(numbers)
    if not is_implausible.any() and not count_unparsed_values(column, numbers):
        return parsed
    other = parse_numbers(column, OTHER_DECIMAL_MARK[decimal])
    needs_other = np.isnan(numbers) & ~np.isnan(other.values)
    is_implausible &= (other.values >= low - margin) & (other.values <= high + margin)
    is_ambiguous = ((numbers < other.values) | (numbers > other.values)) & ~is_implausible
    was_consistent = not schema.unparsed_fraction and schema.notation != "grouped"
    if needs_other.any() and is_ambiguous.any() and was_consistent:
        raise ValueError(
            f"Column {schema.name!r} had the decimal mark {decimal!r} in training, but "
            f"{column.values[needs_other.argmax()].as_py()!r} has the other one, so "
            f"{column.values[is_ambiguous.argmax()].as_py()!r} is ambiguous. Write the values "
            "as in training, or pass them as numbers."
        )
    use_other = needs_other | is_implausible
    numbers[use_other], parsed.markers[use_other] = (
        other.values[use_other],
        other.markers[use_other],
    )
    return parsed


def apply_notation(
    column: StringColumn,
    parsed: ParsedNumbers,
    schema: ColumnSchema,
    value_range: ValueRange | None,
) -> np.ndarray:
    """Bring values in any notation to the scale of the training notation."""
    numbers, markers = parsed.values.copy(), parsed.markers
    present = set(markers.tolist())
    currencies = sorted({*find_currencies(markers), *filter(None, [schema.currency])})
    if not are_same_currency(currencies) and not schema.is_declared:
        raise ValueError(
            f"Column {schema.name!r} mixes {' and '.join(currencies)}, so its amounts are not "
            "comparable. Convert them to one currency, or set the column to 'number' in "
            "`column_types` when fitting to use them as they are."
        )
    if SHORT_DURATION in present:
        is_short = markers == SHORT_DURATION
        if schema.duration_unit:
            numbers[is_short] /= 3600 / schema.duration_unit
        else:
            default = 1 if value_range and value_range[1] > 6 * 3600 else None
            numbers[is_short] *= choose_scale(
                numbers[is_short], 1 / 60, default, schema, value_range
            )
    if PERCENT in present and schema.notation != "percent":
        is_percent, high = markers == PERCENT, max(map(abs, value_range or (np.inf,)))
        fraction_default = 0.01 if high <= 1.001 else 1 if high > 2 else None
        numbers[is_percent] *= choose_scale(
            numbers[is_percent], 0.01, fraction_default, schema, value_range
        )
    if schema.notation == "grouped":
        matches = pc.match_substring_regex(column.values, GROUPED_PATTERN)
        is_plain = ~matches.to_numpy(zero_copy_only=False)
    elif schema.notation:
        is_plain = markers != (PERCENT if schema.notation == "percent" else SHORT_DURATION)
    else:
        return numbers
    numbers[is_plain] = rescale_plain_numbers(numbers[is_plain], schema, value_range)
    return numbers


def rescale_plain_numbers(
    numbers: np.ndarray, schema: ColumnSchema, value_range: ValueRange | None
) -> np.ndarray:
    """0.5 may be 50%, 5.123 may be `5,123`, and 2,700 seconds may be `45:00`."""
    if value_range is None:
        return numbers
    factor = 1 / 60 if schema.duration_unit == 60 else 60
    factor = {"percent": 100, "grouped": 1000}.get(schema.notation or "", factor)
    default = None if schema.notation == "percent" else 1
    is_sentinel = find_sentinels(numbers, compute_sentinel_limits(*np.array(value_range)))
    scale = choose_scale(numbers[~is_sentinel], factor, default, schema, value_range)
    return np.where(is_sentinel, numbers, numbers * scale)


def choose_scale(
    numbers: np.ndarray,
    factor: float,
    default: float | None,
    schema: ColumnSchema,
    value_range: ValueRange | None,
) -> float:
    """Return 1 or `factor`, whichever puts `numbers` in the training range.

    If both do and there are too few values to tell, return `default`, or raise if it is None.
    """
    magnitudes = pd.unique(np.abs(numbers[np.isfinite(numbers) & (numbers != 0)]))
    if not len(magnitudes) or value_range is None or not any(value_range):
        return 1
    low, high = max(value_range[0], -value_range[1], 0), max(map(abs, value_range))
    candidates = np.outer([1, factor], magnitudes)
    is_plausible = ((candidates >= low / 2) & (candidates <= high * 1.5)).mean(axis=1) >= 0.9
    medians = np.median(candidates, axis=1)
    if is_plausible.sum() == 1:
        return factor if is_plausible[1] else 1
    reference = (
        (schema.typical_value or high / 2) if is_plausible.all() else medians.clip(low, high)
    )
    distances = np.abs(np.log(medians / reference))
    # Fewer values suffice if the training median is known, and if one scale is far closer to it.
    min_count = 10 if schema.typical_value is None else 2 if np.ptp(distances) > 3 else 5
    if not is_plausible.any() or len(magnitudes) >= min_count:
        return factor if distances[1] < distances[0] else 1
    if default is None:
        raise ValueError(
            f"Column {schema.name!r} is written in another notation than in training (percentages "
            f"or fractions, hours or minutes), and a value could mean {candidates[0, 0]:g} or "
            f"{candidates[1, 0]:g} on the training scale. Write it as in training."
        )
    return default


def check_unparsed(column: StringColumn, parsed: np.ndarray, schema: ColumnSchema) -> None:
    """Warn of more unparsable values than in training, and raise if the column has changed type."""
    unparsed = count_unparsed_values(column, parsed)
    count, expected = sum(unparsed.values()), schema.unparsed_fraction * len(column.codes)
    if len(unparsed) >= 5 and count > max(len(column.codes) / 2, 4 * expected):
        raise ValueError(
            f"Column {schema.name!r} had the type {schema.column_type!r} in training, but most of "
            f"its values, such as {next(iter(unparsed))[:40]!r}, cannot be parsed that way."
        )
    if count > (2 * expected + 2 if expected else 0):
        warnings.warn(
            f"Column {schema.name!r} had the type {schema.column_type!r} in training. Values that "
            f"cannot be parsed, such as {next(iter(unparsed))[:40]!r}, are treated as missing "
            f"({count:,} of {len(column.codes):,} rows).",
            DriftWarning,
            stacklevel=2,
        )
