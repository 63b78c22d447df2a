"""Split a file's rows into features, target, sample weights and groups."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

from pipeseer.cli.columns import (
    align_column_names,
    find_column,
    get_feature_names,
    get_numeric_columns,
    get_training_decimal,
    rename_columns,
)
from pipeseer.cli.options import FileOptions
from pipeseer.data.blocks import FIRST_CATEGORY_CODE, UNSEEN_CODE
from pipeseer.data.categories import BOOLEAN_VALUES
from pipeseer.data.columns import StringColumn, to_column_data
from pipeseer.data.files import read_table
from pipeseer.data.files.numeric_columns import convert_numeric_column
from pipeseer.data.findings import format_names
from pipeseer.data.labels import encode_labels, get_labeled_mask, lookup_class_codes, to_label_array
from pipeseer.data.multi_target import match_targets, split_targets
from pipeseer.data.parsing.number_inference import parse_number_column

if TYPE_CHECKING:
    from pipeseer.estimators import AutoEstimator


@dataclass
class LabelledData:
    X: pd.DataFrame
    y: Any  # A Series, or a DataFrame of several targets.
    sample_weight: np.ndarray | None = None
    groups: pd.Series | None = None
    non_feature_names: tuple[str, ...] = ()  # The target, weight and group columns.

    @property
    def targets(self) -> list[pd.Series]:
        return split_targets(self.X, self.y)

    def set_targets(self, targets: Sequence[pd.Series]) -> None:
        if len(targets) == 1:
            self.y = targets[0]
        else:
            attributes, self.y = self.y.attrs, pd.concat(targets, axis=1)
            self.y.attrs = attributes


def read_labelled_data(
    table: str,
    target: str | Sequence[str],
    *,
    weight: str | None = None,
    group: str | None = None,
    as_written: Iterable[str] = (),
    **read_options: Any,
) -> LabelledData:
    """Read a table. The target keeps the strings of a text file."""
    targets = [target] if isinstance(target, str) else target
    string_columns = [*targets, *filter(None, [group]), *as_written]
    frame = read_table(table, as_written=string_columns, **read_options)
    target_names = list(dict.fromkeys(find_column(frame, name, "--target") for name in targets))
    values = {"--weight": weight, "--group": group}
    names = {
        option: find_column(frame, value, option)
        for option, value in values.items()
        if value is not None
    }
    for name in set(target_names).intersection(names.values()):
        raise click.UsageError(f"The target, {name!r}, cannot also be --weight or --group.")
    if not len(frame):
        raise click.ClickException("The table has a header but no rows.")
    return LabelledData(
        frame.drop(columns=[*target_names, *names.values()]),
        frame[target_names if target_names[1:] else target_names[0]],
        None if weight is None else parse_weights(frame[names["--weight"]]),
        None if group is None else frame[names["--group"]],
        (*target_names, *names.values()),
    )


def read_data_for_model(
    model: AutoEstimator,
    table: str,
    file_options: FileOptions,
    target: Sequence[str],
    weight: str | None,
    group: str | None = None,
    as_written: Iterable[str] = (),
) -> LabelledData:
    """Read a table with the column types, decimal mark and class labels of training."""
    estimators = getattr(model, "estimators_", [model])
    model_names: list[Any] = [estimator.target_name_ for estimator in estimators]
    if target and len(set(target)) != len(estimators):
        raise click.UsageError(
            f"--target needs one value for each of the model's {len(estimators)}."
        )
    if not target and None in model_names:
        raise click.UsageError("The model was fitted on an unnamed target. Pass --target.")
    data = read_labelled_data(
        table,
        target or model_names,
        weight=weight,
        group=group,
        as_written={*get_feature_names(model), *as_written} - get_numeric_columns(model),
        decimal=get_training_decimal(model),
        **file_options,
    )
    data.X = align_column_names(data.X, model)
    columns = zip(match_targets(data.X, data.y, model_names), estimators, strict=True)
    if hasattr(model, "classes_"):
        data.set_targets([map_to_classes(column, item.classes_) for column, item in columns])
    else:
        data.set_targets([convert_numeric_strings(column) for column, _ in columns])
    return data


def read_validation_set(
    table: str | None,
    training: LabelledData,
    is_classification: bool,
    weight: str | None,
    file_options: FileOptions,
) -> dict[str, Any]:
    """Read `table` like the training table, and return it as keyword arguments of `fit`."""
    if table is None:
        return {}
    X = training.X
    try:
        data = read_labelled_data(
            table,
            [str(column.name) for column in training.targets],
            weight=weight,
            as_written=[name for name in X if is_string_column(X[name])],
            decimal=X.attrs.get("decimal"),
            **file_options,
        )
    except click.ClickException as error:
        raise click.ClickException(f"In {table} (--validation): {error.message}") from None
    if not is_classification:
        data.set_targets(list(map(convert_numeric_strings, data.targets)))
    return {
        "X_val": rename_columns(data.X, list(X)),
        "y_val": data.y,
        "sample_weight_val": data.sample_weight,
    }


def is_string_column(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def convert_numeric_strings(column: pd.Series) -> pd.Series:
    """Convert a column of plain numeric strings. Return any other column unchanged."""
    if not is_string_column(column):
        return column
    strings = pa.chunked_array(column.array.__arrow_array__()).cast(pa.string())
    numbers = convert_numeric_column(strings, column.attrs.get("decimal"))
    return column if numbers is strings else pd.Series(numbers.to_numpy(), name=column.name)


def create_label_series(values: np.ndarray, column: pd.Series) -> pd.Series:
    """Return the objects `values` with the name of `column`. None is a missing value."""
    labels = pd.Series(values, name=column.name, dtype=object)
    labels.attrs = column.attrs
    if isinstance(column.dtype, pd.CategoricalDtype):
        return labels.astype("category")
    return labels if labels.hasnans else labels.infer_objects()  # NaN would turn 1 into 1.0.


def parse_class_labels(column: pd.Series) -> pd.Series:
    """Merge equivalent labels. They become integers only if that is lossless."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if not pd.api.types.is_string_dtype(column.cat.categories if is_categorical else column.dtype):
        return column
    if is_string_column(column):
        column = column.str.strip()
    classes, codes = encode_labels(column, is_labeled := get_labeled_mask(column))
    labels = classes.tolist()
    if all(re.fullmatch("0|-?[1-9][0-9]{0,18}", str(label)) for label in labels):
        labels = list(map(int, labels))
    values = np.full(len(column), None)
    values[is_labeled] = np.array(labels, object)[codes]
    return create_label_series(values, column)


def map_to_classes(column: pd.Series, classes: np.ndarray) -> pd.Series:
    """Map labels to `classes`: "1.0" to 1, "TRUE" to True. Unknown labels are unchanged."""
    row_codes, labels = pd.factorize(to_label_array(column))
    known = [None] * FIRST_CATEGORY_CODE + classes.tolist()
    pairs = zip(labels.tolist(), lookup_class_codes(labels, classes), strict=True)
    mapped = [label if code == UNSEEN_CODE else known[code] for label, code in pairs]
    return create_label_series(np.array([*mapped, None], object)[row_codes], column)


def infer_positive_label(labels: pd.Series) -> str | None:
    """Return the positive one of two string labels whose sort order may be misleading.

    "+1" sorts before "-1", and "Yes" before "no".
    """
    texts = [label for label in labels.dropna().unique() if isinstance(label, str)]
    if len(texts) != 2:
        return None
    if [BOOLEAN_VALUES.get(text.lower()) for text in sorted(texts)] == [True, False]:
        return min(texts)
    values = pd.to_numeric(texts, errors="coerce")
    return None if np.isnan(values).any() else texts[values.argmax()]


def parse_weights(column: pd.Series) -> np.ndarray:
    data = to_column_data(column.array)
    message = f"The weights in {column.name!r} (--weight) must be numbers"
    if isinstance(data, StringColumn):
        result = parse_number_column(data, column.attrs.get("decimal"))
        if result.unparsed:
            raise click.ClickException(f"{message}, got {format_names(list(result.unparsed))}.")
        data = result.parsed.values[data.codes]
    if not isinstance(data, np.ndarray):
        raise click.ClickException(f"{message}, got dates.")
    return data.astype(float)
