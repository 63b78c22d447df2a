"""Match the column names in options and models to the names in a file."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

import click
import pandas as pd

from pipeseer.cli.options import FileOptions
from pipeseer.data.files import read_table
from pipeseer.data.files.header import generate_column_names
from pipeseer.data.files.reader import normalize_column_name
from pipeseer.data.findings import format_names

if TYPE_CHECKING:
    from pipeseer.estimators import AutoEstimator


def match_column_name(name: str, names: Collection[str]) -> str | None:
    """Return `name` if present, or else the only name that differs in letter case or spacing."""
    if name in names:
        return name
    key = normalize_column_name(name)
    matches = [other for other in names if normalize_column_name(other) == key]
    return matches[0] if len(matches) == 1 else None


def find_column(frame: pd.DataFrame, name: str, option: str) -> str:
    """Return the column that `name`, the value of `option`, refers to, or raise."""
    if (match := match_column_name(name, frame.columns)) is not None:
        return match
    names = list(frame.columns)
    message = f"The table has no column {name!r} ({option}). "
    if suggestions := get_close_matches(name, names, 1, 0.75):
        raise click.ClickException(message + f"Did you mean {suggestions[0]!r}?")
    raise click.ClickException(
        message + f"It has {format_names(names)}. If the header was misread, see --header-row."
    )


def find_columns(frame: pd.DataFrame, values: Iterable[str], option: str) -> list[str]:
    """Resolve values that are each a column name or, failing that, a comma-separated list."""
    names = (
        name
        for value in values
        for name in ([value] if match_column_name(value, frame.columns) else value.split(","))
    )
    return list(dict.fromkeys(find_column(frame, name, option) for name in names))


def get_feature_names(model: AutoEstimator) -> list[str]:
    return [column.name for column in model.findings_.columns]


def align_column_names(frame: pd.DataFrame, model: AutoEstimator) -> pd.DataFrame:
    """Rename the columns to the model's spelling of their names."""
    return rename_columns(frame, get_feature_names(model))


def rename_columns(frame: pd.DataFrame, feature_names: list[str]) -> pd.DataFrame:
    unmatched = frame.columns.difference(feature_names)
    renames = {
        match_column_name(name, unmatched): name for name in feature_names if name not in frame
    }
    renames.pop(None, None)
    return frame.rename(columns=renames) if renames else frame


def align_headerless_columns(
    frame: pd.DataFrame, model: AutoEstimator, has_header: bool
) -> pd.DataFrame:
    """Name the columns of a file without a header or a target by the training order."""
    feature_names = get_feature_names(model)
    if list(frame) != generate_column_names(len(feature_names)):
        return frame
    is_model_headerless = all(re.fullmatch(r"column_\d+", name) for name in feature_names)
    return frame.set_axis(feature_names, axis=1) if is_model_headerless or not has_header else frame


def get_numeric_columns(model: AutoEstimator) -> set[str]:
    """Return the columns that were plain numbers in training. All others are read as strings."""
    encoder = model.encoder_
    columns = encoder.get_block_columns("numbers")
    names = {column.name for column in columns if column.decimal != ","}
    return names - set(encoder.get_string_column_names())


def get_training_decimal(model: AutoEstimator) -> str:
    return "," if any(column.decimal == "," for column in model.encoder_.columns) else "."


def read_features(model: AutoEstimator, table: str, file_options: FileOptions) -> pd.DataFrame:
    """Read all of `table` as rows for `model`."""
    as_written = set(get_feature_names(model)) - get_numeric_columns(model)
    X = read_table(
        table, as_written=as_written, decimal=get_training_decimal(model), **file_options
    )
    if not model.encoder_.has_names:
        return X
    return align_column_names(align_headerless_columns(X, model, file_options["header"]), model)
