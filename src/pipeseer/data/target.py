"""Validate and parse the target, and infer the task from it."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from pipeseer.data.categories import count_unparsed_values
from pipeseer.data.columns import ColumnData, StringColumn, TimestampColumn, to_column_data
from pipeseer.data.findings import DataDiagnostics, DiagnosticCode, TargetWarning, format_names
from pipeseer.data.labels import encode_labels, get_labeled_mask, match_classes, to_label_array
from pipeseer.data.limits import MAX_CLASSES
from pipeseer.data.parsing.number_columns import convert_to_numbers
from pipeseer.data.parsing.number_inference import (
    DECIMAL_CHOICES,
    DECIMAL_POINT_CURRENCIES,
    find_censored_value,
    fit_notation,
    fit_value_range,
    infer_unit,
    meets_parse_threshold,
    parse_number_column,
    resemble_numbers,
    sample_texts,
)
from pipeseer.data.parsing.numerals import strip_unit
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.sentinels import (
    compute_sentinel_limits,
    find_sentinels,
    infer_sentinel_limits,
    is_certain_sentinel,
)
from pipeseer.data.table import Table

MAX_INFERRED_CLASSES = 10  # An integer target with no more distinct values is taken for classes.


def check_target(y: Any) -> np.ndarray:
    """Return `y` as a one-dimensional array."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    values = to_label_array(y)
    if values.ndim == 2 and values.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=2,
        )
        values = values[:, 0]
    if values.ndim == 0:
        raise ValueError(f"y should be a 1d array with a value for each row, got {y!r:.60}.")
    if values.ndim > 1 or (len(values) and isinstance(values[0], list | set | dict | np.ndarray)):
        raise ValueError(
            f"y should be a 1d array, but holds several targets for a row (shape {values.shape}). "
            "This model takes one. For lists of labels, fit on the columns of MultiLabelBinarizer."
        )
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return values


def get_target_name(y: Any) -> str:
    """Return the key of the target in `column_types`."""
    name = getattr(y, "name", None)
    return "target" if name is None or name == "" else str(name)


def get_decimal_hint(y: Any) -> str | None:
    return y.attrs.get("decimal") if isinstance(y, pd.Series | pd.DataFrame) else None


def infer_task(y: Any) -> tuple[bool, str]:
    """Return whether the task is classification, and a sentence with the reason."""
    values, mask = check_target(y), get_labeled_mask(y)
    column, class_count = to_column_data(values[mask]), len(encode_labels(y, mask)[0])
    if class_count == 2:
        return True, "The target has 2 values, so this is binary classification."
    classification = True, f"The target has {class_count:,} labels, so this is classification."
    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    if isinstance(column, TimestampColumn) or is_categorical:
        return classification
    if isinstance(column, StringColumn):
        column = strip_unit(column, infer_unit(sample_texts(column)))
        if not resemble_numbers(sample_texts(column)):
            return classification
        (numbers, _), _, unparsed, _ = parse_number_column(column, get_decimal_hint(y))
        is_binned = class_count <= MAX_INFERRED_CLASSES and find_censored_value(column)
        if is_binned or not meets_parse_threshold(numbers, unparsed, len(column.codes)):
            return classification
        column = numbers[~np.isnan(numbers)]
    if (column != np.floor(column.astype(float))).any():
        return False, "The target holds numbers with fractions, so this is regression."
    summary = f"The target holds {class_count:,} distinct integers"
    if class_count <= MAX_INFERRED_CLASSES and mask.sum() >= 2 * class_count:
        return True, (
            f"{summary}, which are treated as classes. If they are counts or ratings, set the task "
            "to regression."
        )
    if class_count <= 100:
        return False, (
            f"{summary}, which are treated as quantities (regression). If they are codes for "
            "classes, set the task to classification."
        )
    return False, f"{summary}, so this is regression."


def fit_numeric_target(
    y: Any, table: Table | None = None, declared_type: str | None = None
) -> tuple[np.ndarray, ColumnSchema]:
    """Return a regression target as float64 with NaN for missing values, and its schema.

    `table` may determine the decimal mark. `declared_type` is the target's `column_types` entry.
    """
    schema = ColumnSchema(get_target_name(y), -1, is_declared=declared_type is not None)
    column = to_target_column(y)
    if isinstance(column, StringColumn):
        schema.source, schema.unit = "string", infer_unit(sample_texts(column))
        column, hint = strip_unit(column, schema.unit), get_decimal_hint(y)
        result = parse_number_column(column, hint, DECIMAL_CHOICES.get(declared_type or ""))
        if result.is_ambiguous and (decimal := (table and infer_table_decimal(table)) or hint):
            result = parse_number_column(column, None, decimal)
        check_target_strings(column, result.parsed.values, schema)
        strings, column = column, fit_notation(column, result, schema)[column.codes]
        # `1.234 €` is usually a thousand euros, but fuel prices have three decimals.
        has_comma_currency = result.is_ambiguous and schema.currency not in (
            None,
            *DECIMAL_POINT_CURRENCIES,
        )
        if schema.notation == "grouped" or (has_comma_currency and "." in sample_texts(strings)[0]):
            raise ValueError(
                f"The target's values, such as {sample_texts(strings)[0]!r}, are ambiguous: the "
                "separator may be the decimal mark or group thousands. Pass numbers, or "
                f"column_types={{{schema.name!r}: 'decimal comma'}} or 'decimal point'."
            )
    values = np.array(column, float)
    check_finite(values)
    if not schema.is_declared and (limits := infer_sentinel_limits(values)) is not None:
        mask_sentinels(values, limits, schema)
    fit_value_range(values[~np.isnan(values)], schema)
    return values, schema


def parse_numeric_target(y: Any, schema: ColumnSchema | None = None) -> np.ndarray:
    """Return a regression target on the scale of the training target, which `schema` describes."""
    if schema is None:
        return fit_numeric_target(y)[0]
    column = to_target_column(y)
    if isinstance(column, StringColumn):
        stripped = strip_unit(column, schema.unit)
        check_target_strings(stripped, parse_number_column(stripped, None).parsed.values, schema)
    values = np.array(convert_to_numbers(column, schema, get_decimal_hint(y)), float)
    check_finite(values)
    if not schema.is_declared and schema.value_range:
        mask_sentinels(values, compute_sentinel_limits(*np.array(schema.value_range)), schema)
    return values


def match_target(
    y: Any, classes: np.ndarray | None, schema: ColumnSchema | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return class indices or numbers as in training, and the mask of the labeled rows."""
    if classes is None:
        values = parse_numeric_target(y, schema)
        return values, ~np.isnan(values)
    indices = match_classes(y, classes)
    return indices, indices >= 0


def to_target_column(y: Any) -> ColumnData:
    column = to_column_data(to_label_array(y).ravel())
    if isinstance(column, TimestampColumn):
        raise ValueError("The target holds dates. Predict a number, such as days from a start.")
    return column


def infer_table_decimal(table: Table) -> str | None:
    """Return the decimal mark that the table's numeric strings agree on, or else its file's."""
    marks = set()
    for position in range(min(table.column_count, 100)):
        column = table.get_column(position)
        if isinstance(column, StringColumn) and resemble_numbers(sample_texts(column)):
            result = parse_number_column(column, None)
            marks |= {result.decimal} if result.decimal and not result.is_ambiguous else set()
    return marks.pop() if len(marks) == 1 else table.decimal


def check_target_strings(column: StringColumn, parsed: np.ndarray, schema: ColumnSchema) -> None:
    if unparsed := count_unparsed_values(column, parsed):
        raise ValueError(
            f"Regression requires a numeric target, but {sum(unparsed.values()):,} of its "
            f"{len(column.codes):,} rows hold other values: {format_names(list(unparsed))}. "
            "Correct them, or use classification."
        )
    if not schema.is_declared and (censored := find_censored_value(column)):
        raise ValueError(
            f"The target has censored values such as {censored!r}, whose true value is unknown. "
            f"Replace them, or pass column_types={{{schema.name!r}: 'number'}} to use their bounds."
        )


def mask_sentinels(values: np.ndarray, limits: np.ndarray, schema: ColumnSchema) -> None:
    mask = find_sentinels(values, limits)
    if len(uncertain := values[mask & ~is_certain_sentinel(values)]):
        raise ValueError(
            f"The target is {uncertain[0]:g} in {np.count_nonzero(uncertain == uncertain[0]):,} "
            "rows, far from all its other values. If that is a missing-value code, replace it by "
            f"NaN. If it is a real value, fit with column_types={{{schema.name!r}: 'number'}}."
        )
    values[mask] = np.nan


def check_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("Input y contains infinity. Correct or remove those rows.")


def encode_classes(
    y: Any, mask: np.ndarray, findings: DataDiagnostics
) -> tuple[np.ndarray, np.ndarray]:
    """Return the validated classes, and the class index of each row in `mask`."""
    classes, codes = encode_labels(y, mask)
    check_finite(classes)
    class_count = len(classes)
    if class_count == 1:
        raise ValueError(
            f"The target has only one class, {classes.tolist()[0]!r}, and classification requires "
            "at least two." + "".join(f" {note.text}" for note in findings.notes)
        )
    has_fractions = classes.dtype.kind == "f" and (classes != np.floor(classes)).any()
    if has_fractions and class_count > max(2, min(20, len(codes) / 5)):
        raise ValueError(
            f"Unknown label type: continuous. The target has {class_count:,} distinct numbers with "
            "fractions, which requires regression. If they are classes, pass them as strings."
        )
    if class_count > MAX_CLASSES:
        raise ValueError(
            f"The target has {class_count:,} classes, and the limit is {MAX_CLASSES:,}. If its "
            "values are quantities, use regression."
        )
    counts = np.bincount(codes)
    if classes.dtype.kind in "iuf" and class_count > 2 * MAX_INFERRED_CLASSES and counts.min() < 3:
        text = (
            f"The target's {class_count:,} distinct numbers are treated as unordered classes. If "
            "they are counts or quantities, use regression."
        )
        findings.add_note(DiagnosticCode.CLASSES, text, prominent=True)
        warnings.warn(text, TargetWarning, stacklevel=2)
    elif singleton_count := np.count_nonzero(counts == 1):
        text = f"Classes with only one row, which is too few to learn from: {singleton_count:,}."
        findings.add_note(DiagnosticCode.CLASSES, text)
    if len({str(label).casefold() for label in classes}) < class_count:
        text = "Some classes differ only in letter case, and are kept distinct."
        findings.add_note(DiagnosticCode.CLASSES, text, prominent=True)
    return classes, codes


def find_positive_index(
    classes: np.ndarray | None, pos_label: Any, findings: DataDiagnostics
) -> int | None:
    """Return the index of the positive class of a binary task: `pos_label`, or the second."""
    if classes is None or len(classes) != 2:
        if pos_label is not None:
            task = "regression" if classes is None else f"{len(classes)} classes"
            raise ValueError(f"pos_label={pos_label!r} requires two classes, not {task}.")
        return None
    try:
        index = 1 if pos_label is None else int(match_classes([pos_label], classes)[0])
    except ValueError:
        index = -1
    if index < 0:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes, {classes.tolist()}.")
    findings.add_note(DiagnosticCode.CLASSES, f"The positive class is {classes.tolist()[index]!r}.")
    return index
