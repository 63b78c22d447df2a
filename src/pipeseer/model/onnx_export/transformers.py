"""Transformer converters.

Each repeats its primitive's arithmetic in the same precision and order, because a rounding
difference can change the branch that a tree takes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, MISSING_CODE
from pipeseer.model.onnx_export.graph import Tensor, hstack
from pipeseer.space.primitives.categorical import (
    CategoryCrosses,
    CategoryLookup,
    FrequencyEncoder,
    OutOfFoldTargetEncoder,
    TopOneHotEncoder,
)
from pipeseer.space.primitives.date_parts import DateParts
from pipeseer.space.primitives.group_by import GroupMeanDeviations
from pipeseer.space.primitives.monotonic import ColumnMasker, MonotonicFeatures
from pipeseer.space.primitives.nearby import NeighborTargetFeatures
from pipeseer.space.primitives.numeric import (
    ArcsinhScaler,
    ClippedStandardScaler,
    IntegerCategorizer,
    LinearSplines,
    MedianImputer,
    QuantileBinner,
    QuantileNormalizer,
)
from pipeseer.space.primitives.pairs import ArithmeticFeatures, UnivariateSelector
from pipeseer.space.primitives.random_features import HashedCrosses, RandomFormulas


def convert_impute(step: MedianImputer, X: Tensor) -> Tensor:
    X = X.cast(np.float32)
    is_missing = X.is_nan()
    filled = X.replace_where(is_missing, step.medians_)
    return (
        hstack([filled, is_missing.take_columns(step.indicator_columns_)])
        if len(step.indicator_columns_)
        else filled
    )


def convert_standardize(step: ClippedStandardScaler, X: Tensor) -> Tensor:
    return ((X.cast(np.float32) - step.center_) * step.factor_).clip(-step.limit_, step.limit_)


def convert_squash(step: ArcsinhScaler, X: Tensor) -> Tensor:
    return ((X.cast(np.float32) - step.center_) * step.factor_).clip(-50, 50).apply("Asinh") * 2


def convert_splines(step: LinearSplines | MonotonicFeatures, X: Tensor) -> Tensor:
    ramps = (X.cast(np.float32).take_columns(step.source_) - step.center_) * step.factor_
    return ramps.clip(-0.5, 0.5)


def convert_masker(step: ColumnMasker, X: Tensor) -> Tensor:
    return X.replace_where(X.graph.add_constant(step.is_masked_), 0)


def convert_monotonic_features(step: MonotonicFeatures, X: Tensor) -> Tensor:
    values = X.cast(np.float32).take_columns(step.columns)
    if not step.n_knots:
        return values * np.array(step.signs)
    ramps = convert_splines(step, X)
    ramps = ramps.replace_where(ramps.is_nan(), 0) * np.repeat(step.signs, step.n_knots)
    return hstack([values.is_nan().cast(np.float32), ramps])


def _pad_rows(rows: Sequence[np.ndarray], width: int) -> np.ndarray:
    """Pad each row with NaN to `width`, and concatenate them."""
    table = np.full((len(rows), width), np.nan, rows[0].dtype)
    for index, row in enumerate(rows):
        table[index, : len(row)] = row
    return table.ravel()


def _search_sorted(X: Tensor, edges: Sequence[np.ndarray]) -> tuple[Tensor, int]:
    """Binary-search all columns: `width` * column index + count of edges <= the value."""
    depth = max(1, *map(len, edges)).bit_length()
    width = 2**depth
    table = _pad_rows(edges, width).astype(X.dtype)
    indices = X.graph.add_constant(np.arange(len(edges), dtype=np.int32) * width)
    for stride in 2 ** np.arange(depth)[::-1]:
        next_edge = (indices + (stride - 1)).lookup(table)
        indices = indices + (next_edge <= X).cast(np.int32) * stride
    return indices, width


def convert_rank(step: QuantileNormalizer, X: Tensor) -> Tensor:
    X = X.cast(np.float32).cast(float)
    indices, width = _search_sorted(X, [knots[1:] for knots in step.knots_])
    slopes = [
        np.append(np.diff(heights) / np.diff(knots), 0)
        for knots, heights in zip(step.knots_, step.normal_scores_, strict=True)
    ]
    knot, height, slope = (
        indices.lookup(_pad_rows(rows, width))
        for rows in (step.knots_, step.normal_scores_, slopes)
    )
    clipped = X.clip(*np.array([knots[[0, -1]] for knots in step.knots_]).T)
    # For a column with one knot, `np.interp` returns a constant even for NaN.
    missing_output = step.transform(np.full((1, len(slopes)), np.nan))[0]
    return (
        (slope * (clipped - knot) + height)
        .cast(np.float32)
        .replace_where(X.is_nan(), missing_output)
    )


def convert_bins(step: QuantileBinner, X: Tensor) -> Tensor:
    X = X.cast(np.float32)
    indices, width = _search_sorted(X, step.edges_)
    codes = indices + (FIRST_CATEGORY_CODE - np.arange(len(step.edges_)) * width)
    return codes.replace_where(X.is_nan(), MISSING_CODE)


def convert_levels(step: IntegerCategorizer, X: Tensor) -> Tensor:
    return convert_bins(step, X.take_columns(step.columns_))


def _get_table_indices(step: CategoryLookup, codes: Tensor) -> Tensor:
    return codes * (codes < step.sizes_).cast(codes.dtype) + step.offsets_


def convert_category_lookup(step: CategoryLookup, codes: Tensor) -> Tensor:
    return _get_table_indices(step, codes).lookup(step.table_).reshape(0, -1)


def convert_one_hot(step: TopOneHotEncoder, codes: Tensor) -> Tensor:
    encoded_indices = np.argsort(step.table_)[: step.width_]
    source_columns = step.offsets_.searchsorted(encoded_indices, "right") - 1
    return (
        _get_table_indices(step, codes)
        .take_columns(source_columns)
        .equals(encoded_indices)
        .cast(np.float32)
    )


def convert_crosses(step: CategoryCrosses, codes: Tensor) -> Tensor:
    if not step.keys_:
        return codes
    clipped_codes = (codes * (codes < step.sizes_).cast(codes.dtype)).cast(float)
    keys = clipped_codes.take_columns(step.left_) * step.sizes_[
        step.right_
    ] + clipped_codes.take_columns(step.right_)
    return hstack([codes, _look_up_keys(keys, step.keys_)])


def convert_hashed_crosses(step: HashedCrosses, codes: Tensor) -> Tensor:
    clipped_codes = (codes * (codes < step.sizes_).cast(codes.dtype)).cast(float)
    return _look_up_keys(clipped_codes @ step.multipliers_.T, step.keys_)


def convert_group_by(step: GroupMeanDeviations, X: Tensor) -> Tensor:
    X = X.cast(np.float32)
    codes = _look_up_keys(X.take_columns(step.key_columns_).cast(float), step.keys_)
    means = (codes + step.offsets_).lookup(step.means_)
    return (X.take_columns(step.value_columns_).reshape(0, 1, -1) - means).reshape(0, -1)


def _look_up_keys(keys: Tensor, vocabularies: Sequence[np.ndarray]) -> Tensor:
    training_keys = [column_keys.astype(float) for column_keys in vocabularies]
    indices, width = _search_sorted(keys, [column_keys[1:] for column_keys in training_keys])
    is_match = indices.lookup(_pad_rows(training_keys, width)).equals(keys).cast(np.int32)
    return (indices - np.arange(len(training_keys)) * width) * is_match


def convert_pairs(step: ArithmeticFeatures, X: Tensor) -> Tensor:
    return _append_combinations(X.cast(np.float32), step.left_, step.right_, step.operators_)


def convert_formulas(step: RandomFormulas, X: Tensor) -> Tensor:
    X = X.cast(np.float32)
    for layer in step.layers_:
        X = _append_combinations(X, *layer)
    return X


def _append_combinations(
    X: Tensor, left: np.ndarray, right: np.ndarray, operators: np.ndarray
) -> Tensor:
    parts = [
        X.take_columns(left[mask]).apply(op, X.take_columns(right[mask]))
        for operator_index, op in enumerate(("Sub", "Add", "Mul", "Div"))
        if (mask := operators == operator_index).any()
    ]
    if not parts:
        return X
    combined = hstack(parts)
    return hstack([X, combined.replace_where(combined.apply("Abs") > 1e30, np.nan)])


def _raise_to_fourth(X: Tensor) -> Tensor:
    square = X * X
    return square * square


def convert_nearby(step: NeighborTargetFeatures, X: Tensor) -> Tensor:
    X = X.cast(np.float32)
    scaled = ((X.take_columns(step.columns_) - step.center_) * step.factor_).clip(-50, 50)
    scaled = scaled / (scaled.apply("Abs") + 1).apply("Sqrt")
    points = (scaled.replace_where(scaled.is_nan(), 0) * step.feature_scales_).cast(float)
    centers = step.centers_.astype(float)
    center_distances = points @ (-2 * centers.T) + (
        (centers**2).sum(axis=1) + step.get_tie_breaks()
    )
    neighbors = center_distances.apply("ArgMin", dtype=np.int64, axis=1, keepdims=0).lookup(
        step.cell_rows_
    )
    differences = neighbors.lookup(step.points_).cast(float) - points.reshape(0, 1, -1)
    squared_distances = differences.apply(
        "ReduceSumSquare", X.graph.add_int64_constant([2]), keepdims=0
    )
    min_distance = (
        squared_distances.apply("ReduceMin", X.graph.add_int64_constant([1]))
        + step.duplicate_distance
    )
    targets = neighbors.lookup(step.targets_).cast(float)
    wide_kernel = _raise_to_fourth((squared_distances + 1).apply("Reciprocal"))
    means = [
        (kernel.reshape(0, 1, -1) @ targets).reshape(0, -1) / (kernel.sum_axis1() + 1e-9)
        for kernel in (
            wide_kernel,
            _raise_to_fourth(min_distance / (squared_distances + step.duplicate_distance)),
        )
    ]
    logs = hstack([min_distance, wide_kernel.sum_axis1() + 1e-3]).apply("Log") * 0.3
    return hstack([X, hstack([*means, logs]).cast(np.float32)])


def convert_screen(step: UnivariateSelector, X: Tensor) -> Tensor:
    return X.take_columns(step.columns_)


def _compute_day_indices(days: Tensor) -> list[Tensor]:
    """Compute the zero-based day of the year and day of the month.

    Years start on 1 March, so that a leap day is the last day. The calendar's period is 400 years.
    """
    day = (days + 719_468) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day = day - (year * 365 + year // 4 - year // 100)
    month = (day * 5 + 2) // 153
    by_4, by_100, by_400 = ((year % n).equals(0).cast(days.dtype) for n in (4, 100, 400))
    of_year = (day + 59 + by_4 - by_100 + by_400).replace_where(month >= 10, day - 306)
    return [of_year, day - (month * 153 + 2) // 5]


def convert_date_parts(step: DateParts, X: Tensor) -> Tensor:
    days = X.apply("Floor")
    parts = [
        X - step.start_,
        *_compute_day_indices(days.cast(float)),
        (days + 3) % 7,
        (X - days) * 24,
    ]
    if len(column_indices := np.arange(1, min(6, len(step.start_)))):
        parts.append(X.take_columns(column_indices) - X.take_columns(column_indices - 1))
    return hstack(parts).cast(np.float32)


TRANSFORMER_CONVERTERS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    MedianImputer: convert_impute,
    ClippedStandardScaler: convert_standardize,
    ArcsinhScaler: convert_squash,
    LinearSplines: convert_splines,
    QuantileNormalizer: convert_rank,
    QuantileBinner: convert_bins,
    IntegerCategorizer: convert_levels,
    FrequencyEncoder: convert_category_lookup,
    OutOfFoldTargetEncoder: convert_category_lookup,
    TopOneHotEncoder: convert_one_hot,
    CategoryCrosses: convert_crosses,
    ArithmeticFeatures: convert_pairs,
    GroupMeanDeviations: convert_group_by,
    HashedCrosses: convert_hashed_crosses,
    RandomFormulas: convert_formulas,
    NeighborTargetFeatures: convert_nearby,
    UnivariateSelector: convert_screen,
    DateParts: convert_date_parts,
    ColumnMasker: convert_masker,
    MonotonicFeatures: convert_monotonic_features,
}
