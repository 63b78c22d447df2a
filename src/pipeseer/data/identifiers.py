"""Detect integer columns that identify rows instead of describing them."""

import re
from enum import StrEnum

import numpy as np
from scipy.special import chdtrc

from pipeseer.data.columns import StringColumn

LONG_CODE_DIGITS = 15
ID_WORDS = {"id", "uid", "uuid", "guid", "key", "pk", "idx", "rowid", "rownum", "rownames"}
ID_NAMES = {"", "index", "row", "no", "nr", "number", "serial", "unnamed", "record", "obs"}
ENTITY_WORDS = {"row", "record", "serial", "case", "customer", "account", "order", "invoice"}
ENTITY_WORDS |= {"s", "sl"}
ORDER_WORDS = {"t", "time", "timestamp", "date", "day", "week", "month", "quarter", "year", "hour"}
ORDER_WORDS |= {"minute", "second", "period", "step", "epoch", "cycle", "age", "rank"}
COUNTER_WORDS = ID_NAMES | ENTITY_WORDS | {"seq", "sequence", "line", "entry", "sample", "counter"}
COUNTER_WORDS |= {"num", "item", "subject", "patient", "participant", "respondent", "ticket", "ref"}


class DropReason(StrEnum):
    """Why a column is not used. The values are shown to the user."""

    IGNORED = "ignored"
    EMPTY = "empty"
    CONSTANT = "constant"
    IDENTIFIER = "an id"
    UNIQUE_LABEL = "a label for each row"
    ROW_NUMBER = "a row number"
    SORTED_ROW_NUMBER = "a row number, in the order of the target"
    UNSUPPORTED_TEXT = "free text, which ONNX cannot read"


def split_name(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def has_identifier_name(name: str) -> bool:
    words = split_name(name)
    if not words:
        return name in ("", "#")
    if words[0] in ID_WORDS - {"key"} or words[-1] in ID_WORDS or " ".join(words) in ID_NAMES:
        return True
    return words[-1] in ("no", "nr", "num", "number", "index") and words[0] in ENTITY_WORDS


def are_padded_codes(texts: list[str], column: StringColumn) -> bool:
    """Return whether these are repeating digit strings with leading zeros, such as postcodes."""
    is_padded = any(len(text) > 2 and text[0] == "0" for text in texts)
    repeats = len(column.values) < len(column.codes) / 2
    return is_padded and repeats and all(map(str.isdecimal, texts))


def are_long_codes(distinct: np.ndarray, row_count: int) -> bool:
    """Return whether long integers are codes: they repeat, or differ only beyond float64."""
    if (distinct % 1000 == 0).all():  # Rounded amounts, or timestamps in a fine unit.
        return False
    return len(distinct) <= row_count / 2 or len(set(distinct.astype(float))) < 0.9 * len(distinct)


def detect_identifier(
    name: str, values: np.ndarray, y: np.ndarray, is_classification: bool
) -> DropReason | None:
    """Return the reason to drop an integer column, or None if it may be a measurement."""
    is_finite = np.isfinite(values)
    values = values[is_finite].astype(np.int64 if values.dtype.kind in "iu" else float)
    row_count, is_named_id, words = len(values), has_identifier_name(name), split_name(name)
    if row_count < (5 if is_named_id else 10):
        return None
    steps = np.diff(np.sort(values))
    distinct_count, span = np.count_nonzero(steps) + 1, steps.sum(dtype=float)
    # Measurements this dense would repeat. A counter does not, even in a subset of the rows.
    is_dense = span < row_count * min(row_count / 30, 20)
    is_dense |= span < row_count and values.min() in (0, 1)
    if not is_named_id:
        is_evenly_spaced = row_count >= 20 and steps.min() == steps.max()
        is_ordinal = ORDER_WORDS & {word.removesuffix("s") for word in words}
        if distinct_count < row_count or not (is_dense or is_evenly_spaced) or is_ordinal:
            return None
    y = y[is_finite][np.argsort(values, kind="stable")]
    is_target_sorted = distinct_count > 0.3 * row_count and is_sorted(y, is_classification)
    if is_named_id:
        if is_target_sorted:
            return DropReason.SORTED_ROW_NUMBER
        return DropReason.IDENTIFIER if distinct_count >= 0.9 * row_count else None

    is_descriptive = any(len(word) > 2 for word in words) and not COUNTER_WORDS & set(words)
    starts_at_origin = 0 <= values.min() <= max(1, span / 20)
    if is_target_sorted:
        if not is_classification and is_smooth(np.diff(y) / steps):
            return None
        if is_descriptive and not starts_at_origin:
            raise ValueError(
                f"Column {name!r} holds unique integers that order the target perfectly. If it is "
                f"a measurement, pass column_types={{{name!r}: 'number'}}. If it numbers the rows "
                "of a sorted file, add it to `ignore`."
            )
        return DropReason.SORTED_ROW_NUMBER
    if not is_dense:
        return None
    if not is_classification and np.mean(np.diff(y) ** 2) < y.var():  # Half the value for noise.
        return None
    counts_rows = starts_at_origin and bool((np.diff(values) > 0).all())
    may_be_measurement = not counts_rows and (is_descriptive or not starts_at_origin)
    if may_be_measurement and compute_trend_p_value(y, is_classification) < 1e-3:
        return None
    return DropReason.ROW_NUMBER


def is_sorted(y: np.ndarray, is_classification: bool) -> bool:
    """Return whether `y` is sorted, or consists of a few sorted runs like concatenated files."""
    steps = np.diff(y)
    if is_classification:
        return bool(np.count_nonzero(steps) < len(np.unique(y)) * min(1 + len(y) // 50, 5))
    return bool(min((steps > 0).sum(), (steps < 0).sum()) <= min(len(y) // 50, 5))


def is_smooth(slopes: np.ndarray) -> bool:
    """A function of the column has similar consecutive slopes. Sorted random values do not."""
    return bool(np.median(np.abs(np.diff(slopes))) < 0.3 * np.median(np.abs(slopes)))


def compute_trend_p_value(y: np.ndarray, is_classification: bool, bin_count: int = 4) -> float:
    """Run a chi-squared test of the independence of `y` and its index."""
    if not is_classification:
        y = np.searchsorted(np.quantile(y, [1 / 3, 2 / 3]), y)
    observed = np.zeros((bin_count, y.max() + 1))
    np.add.at(observed, (np.arange(len(y)) * bin_count // len(y), y), 1)
    observed = observed[:, observed.any(axis=0)]
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(y)
    degrees_of_freedom = (bin_count - 1) * max(observed.shape[1] - 1, 1)
    return float(chdtrc(degrees_of_freedom, ((observed - expected) ** 2 / expected).sum()))
