"""Split a two-dimensional `y` into its targets, and combine the targets' rows and predictions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pipeseer.data.columns import is_polars
from pipeseer.data.labels import to_label_array


def split_targets(X: Any, y: Any) -> list[Any]:
    """Return a named Series for each column of `y`, or `[y]` if it is a single target."""
    shape = getattr(y, "shape", None)
    if shape is not None and (len(shape) != 2 or shape[1] < 2):
        return [y]
    if isinstance(y, pd.DataFrame):
        columns = [y.iloc[:, index].rename(str(name)) for index, name in enumerate(y.columns)]
    else:
        if hasattr(y, "__arrow_c_stream__") and shape is not None:
            names = y.columns if is_polars(y) else y.column_names
            arrays = [to_label_array(y[name]) for name in names]
        else:
            values = to_label_array(y.toarray() if sparse.issparse(y) else y)
            if values.ndim != 2 or values.shape[1] < 2:
                return [y]
            names, arrays = [f"y{index}" for index in range(values.shape[1])], list(values.T)
        index = X.index if isinstance(X, pd.DataFrame) and len(X) == len(arrays[0]) else None
        columns = [pd.Series(a, index, name=name) for name, a in zip(names, arrays, strict=True)]
    if len(duplicates := (keys := pd.Index([c.name for c in columns]))[keys.duplicated()]):
        raise ValueError(f"y has several columns named {duplicates[0]!r}: rename or remove one.")
    return columns


def match_targets(X: Any, y: Any, names: list[Any]) -> list[Any]:
    """Return the columns of `y` for the targets `names`: by name, or else by position."""
    if len(names) == 1:
        return [y]
    columns = split_targets(X, y)
    if len(columns) != len(names):
        raise ValueError(
            f"The model has {len(names)} targets, {list(names)}, so y needs as many columns, but "
            f"it has {len(columns)}."
        )
    by_name = {column.name: column for column in columns}
    if by_name.keys() == set(names):
        return [by_name[name] for name in names]
    if any(key in names and key != name for key, name in zip(by_name, names, strict=True)):
        raise ValueError(f"y has the columns {list(by_name)}, but the targets are {list(names)}.")
    return [column.rename(name) for column, name in zip(columns, names, strict=True)]


def combine_targets(
    masks: list[np.ndarray], targets: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the rows that have any target, and their values for stratification.

    Each of `targets` holds the class indices or numbers of the rows in its mask. A row's value is
    the index of its rarest class, or its first numeric target.
    """
    if len(targets) == 1:
        return masks[0], targets[0]
    row_mask = np.any(masks, axis=0)
    strata = np.zeros(len(row_mask))
    if targets[0].dtype.kind == "f":
        for mask, y in zip(masks[::-1], targets[::-1], strict=True):
            strata[mask] = y
        return row_mask, strata[row_mask]
    min_counts, first_code = np.full(len(row_mask), np.inf), 0
    for mask, y in zip(masks, targets, strict=True):
        rows, counts = np.flatnonzero(mask), np.bincount(y)
        is_rarer = counts[y] < min_counts[rows]
        strata[rows[is_rarer]] = first_code + y[is_rarer]
        min_counts[rows[is_rarer]] = counts[y[is_rarer]]
        first_code += len(counts)
    return row_mask, np.unique(strata[row_mask], return_inverse=True)[1].astype(np.int32)


def stack_targets(columns: list[np.ndarray]) -> np.ndarray:
    """Stack along axis 1. Labels of different types keep them, in an array of objects."""
    kinds = {column.dtype.kind for column in columns}
    return np.stack(columns, axis=1, dtype=None if len(kinds) == 1 else object)


@contextmanager
def name_target_in_errors(name: Any, target_count: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if target_count == 1:
            raise
        raise ValueError(f"Target {name!r}: {error}") from error
