"""Column-wise transformers of numeric features. The scalers preserve missing values."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.data.blocks import SparseBlock, map_column_chunks
from pipeseer.data.categories import MIN_SHARED_ROWS
from pipeseer.space.cost import Params, Statistics, TransformCost, Workload
from pipeseer.space.primitive import declare_step
from pipeseer.space.primitives.iterative import as_dense, as_float32

SPARSE_MAX_SCORE = 4.0


def subsample_rows(X: np.ndarray, max_rows: int = 8000) -> np.ndarray:
    """Return a sample that suffices for column statistics."""
    if X.shape[0] <= max_rows:
        return X
    return X[np.sort(np.random.default_rng(0).integers(X.shape[0], size=max_rows))]


def compute_quantiles(X: np.ndarray, probabilities: Any) -> np.ndarray:
    """Return `[probabilities, columns]` observed values, ignoring NaN. An empty column gives 0."""

    def compute_chunk(sample: np.ndarray) -> np.ndarray:
        ordered = np.sort(as_float32(sample.T), axis=1)
        counts = (ordered == ordered).sum(axis=1)
        indices = np.rint(np.outer(np.maximum(counts - 1, 0), probabilities)).astype(int)
        return np.nan_to_num(np.take_along_axis(ordered, indices, axis=1).T)

    return map_column_chunks(compute_chunk, subsample_rows(X))


class MedianImputer(TransformerMixin, BaseEstimator):
    """Imputes the median, and appends an indicator for each distinct missing value pattern."""

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        if isinstance(X, SparseBlock):  # Most values, and so nearly all medians, are zero.
            X = np.zeros((1, X.shape[1]))
        sample = as_dense(subsample_rows(X))
        self.medians_ = compute_quantiles(sample, [0.5])[0]
        missing = np.isnan(sample)
        patterns = {missing[:, i].tobytes(): i for i in np.flatnonzero(missing.sum(axis=0) > 2)}
        self.indicator_columns_ = np.array(sorted(patterns.values()), dtype=int)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        if isinstance(X, SparseBlock) and not len(self.indicator_columns_):
            data = X.matrix.data
            return X.with_data(np.where(np.isnan(data), self.medians_[X.matrix.indices], data))
        X = as_dense(X)
        missing = np.isnan(X)
        imputed = np.where(missing, self.medians_, X) if missing.any() else X
        if not len(self.indicator_columns_):
            return imputed
        return np.hstack([imputed, missing[:, self.indicator_columns_]])


class ClippedStandardScaler(TransformerMixin, BaseEstimator):
    """Scales to mean 0 and variance 1, and clips at about twice the training range.

    A sparse column is not centered, and is scaled by its largest magnitude: its standard deviation
    would give the rarest columns the largest values.
    """

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        if isinstance(X, SparseBlock):
            return self._fit_sparse(X.matrix)
        statistics = map_column_chunks(self._fit_columns, subsample_rows(X))
        self.center_, self.factor_, self.limit_ = statistics
        return self

    @staticmethod
    def _fit_columns(sample: np.ndarray) -> np.ndarray:
        deviations, is_missing = sample.astype(float), np.isnan(sample)
        counts = np.maximum(len(sample) - is_missing.sum(axis=0), 1)
        deviations[is_missing] = 0
        center = deviations.sum(axis=0) / counts
        deviations -= center
        deviations[is_missing] = 0
        scale = np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / counts)
        factor = (1 / np.where(scale > 1e-30, scale, np.inf)).astype(np.float32)
        max_score = np.abs(deviations, out=deviations).max(axis=0) * factor
        return np.array([center, factor, 2 * max_score + 3], np.float32)

    def _fit_sparse(self, matrix: Any) -> Self:
        scale = abs(matrix).nanmax(axis=0).toarray()
        self.center_ = np.zeros_like(scale)
        self.factor_ = SPARSE_MAX_SCORE / np.where(scale > 1e-30, scale, np.inf)
        self.limit_ = np.full_like(scale, 2 * SPARSE_MAX_SCORE)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        if isinstance(X, SparseBlock) and not self.center_.any():
            columns = X.matrix.indices
            limits = self.limit_[columns]
            return X.with_data((X.matrix.data * self.factor_[columns]).clip(-limits, limits))
        scaled = as_float32(X) - self.center_
        scaled *= self.factor_
        return np.minimum(np.maximum(scaled, -self.limit_, out=scaled), self.limit_, out=scaled)


class ArcsinhScaler(TransformerMixin, BaseEstimator):
    """Centers on the median, scales by the interdecile range, and compresses tails with arcsinh."""

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        minimum, low, self.center_, high, maximum = compute_quantiles(X, [0, 0.1, 0.5, 0.9, 1])
        scale = np.where(high > low, (high - low) / 2.5, (maximum - minimum) / 2)
        self.factor_ = 1 / (2 * np.where(scale > 1e-30, scale, np.inf))
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        scaled = as_float32(X) - self.center_
        scaled *= self.factor_
        np.arcsinh(np.clip(scaled, -50, 50, out=scaled), out=scaled)
        scaled *= 2
        return scaled


class QuantileNormalizer(TransformerMixin, BaseEstimator):
    """Maps each column to a roughly normal distribution, interpolating between its `knots_`."""

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        probabilities = np.linspace(0, 1, 33)
        normal_scores = ndtri(0.005 + 0.99 * probabilities)
        self.knots_, self.normal_scores_ = [], []
        for column in compute_quantiles(X, probabilities).T:
            knots, inverse = np.unique(column, return_inverse=True)
            self.knots_.append(knots.astype(float))
            self.normal_scores_.append(np.bincount(inverse, normal_scores) / np.bincount(inverse))
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        columns = zip(as_float32(X.T), self.knots_, self.normal_scores_, strict=True)
        return np.array([np.interp(*column) for column in columns], np.float32).T


class QuantileBinner(TransformerMixin, BaseEstimator):
    """Codes up to `n_bins` equal-frequency bins from 2 upward. A missing value has the code 1."""

    def __init__(self, n_bins: int = 32) -> None:
        self.n_bins = n_bins

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        quantiles = compute_quantiles(X, np.linspace(0, 1, self.n_bins))
        self.edges_ = [np.unique(column)[1:] for column in quantiles.T]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        columns = zip(self.edges_, as_float32(X.T), strict=True)
        codes = np.array([edges.searchsorted(c, "right") for edges, c in columns], np.int32).T
        return np.where(np.isnan(X), 1, codes + 2)


def count_integer_categories(
    X: np.ndarray, max_unique_fraction: float = 0.5, max_columns: int | None = None
) -> np.ndarray:
    """Return each column's unique value count if it holds repeated integers, otherwise 0."""
    X = SparseBlock(X.matrix[:, :max_columns]) if isinstance(X, SparseBlock) else X[:, :max_columns]
    ordered = np.sort(as_float32(subsample_rows(X, 2000).T), axis=1)
    counts = 1 + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)
    is_integer = ~(ordered > np.floor(ordered)).any(axis=1)
    return counts * (is_integer & (counts > 3) & (counts < ordered.shape[1] * max_unique_fraction))


class IntegerCategorizer(QuantileBinner):
    """Codes up to `max_features` integer columns as categorical columns.

    A column qualifies if less than `max_unique_fraction` of its sampled values are unique.
    """

    def __init__(self, max_features: int = 12, max_unique_fraction: float = 0.5) -> None:
        self.max_features = max_features
        self.max_unique_fraction = max_unique_fraction

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        counts = count_integer_categories(X, self.max_unique_fraction)
        column_count = int(np.clip(np.count_nonzero(counts), 1, self.max_features))
        self.columns_ = np.sort(np.argsort(-counts, kind="stable")[:column_count])
        columns = as_float32(subsample_rows(X[:, self.columns_], 50_000).T)
        uniques = [np.unique(column[column == column], return_counts=True) for column in columns]
        self.edges_ = [values[1:] for values, _ in uniques]
        self.frequent_values_: list[np.ndarray] | None = [
            values[row_counts >= MIN_SHARED_ROWS] for values, row_counts in uniques
        ]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return super().transform(X[:, self.columns_])


class LinearSplines(TransformerMixin, BaseEstimator):
    """Gives a ramp from -0.5 to 0.5 for each of up to `n_knots` intervals between quantiles."""

    def __init__(self, n_knots: int = 8) -> None:
        self.n_knots = n_knots

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        interval_count = int(np.clip(500 // X.shape[1], 1, self.n_knots))
        edges = compute_quantiles(X, np.linspace(0.002, 0.998, interval_count + 1)).T
        widths = np.diff(edges, axis=1)
        is_used = widths > 1e-30
        is_used[0, 0] = True  # A constant input still needs one output column.
        self.source_ = np.nonzero(is_used)[0]
        self.center_ = (edges[:, :-1] + widths / 2)[is_used]
        self.factor_ = 1 / np.where(widths > 1e-30, widths, np.inf)[is_used]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        ramps = as_float32(X).take(self.source_, axis=1)
        ramps -= self.center_
        ramps *= self.factor_
        return np.clip(ramps, -0.5, 0.5, out=ramps)


def _estimate_quantile_cost(params: Params, workload: Workload) -> TransformCost:
    return TransformCost(workload.width, workload.cells * 2.5e-8 + workload.width * 3e-5)


def _estimate_levels_cost(params: Params, workload: Workload) -> TransformCost:
    width = max(1, min(workload.statistics["repeating"], 12))
    return TransformCost(width, workload.rows * width * 4e-8 + workload.width * 2e-5)


def _estimate_splines_cost(params: Params, workload: Workload) -> TransformCost:
    width = max(workload.width, min(workload.width * params.get("n_knots", 8), 500))
    return TransformCost(width, workload.rows * width * 3e-9)


def _has_integer_categories(
    params: Params, step_names: Collection[str], statistics: Statistics
) -> bool:
    return statistics["repeating"] > 0


PRIMITIVES = [
    declare_step(
        "impute",
        "transformer",
        lambda _: MedianImputer(),
        uses_target=False,
        reads_row_chunks=True,
        keeps_sparse=True,
    ),
    declare_step(
        "standardize",
        "transformer",
        lambda _: ClippedStandardScaler(),
        uses_target=False,
        reads_row_chunks=True,
        keeps_sparse=True,
    ),
    declare_step(
        "squash", "transformer", lambda _: ArcsinhScaler(), uses_target=False, reads_row_chunks=True
    ),
    declare_step(
        "rank",
        "transformer",
        lambda _: QuantileNormalizer(),
        uses_target=False,
        reads_row_chunks=True,
        estimate_transform_cost=_estimate_quantile_cost,
    ),
    declare_step(
        "bins",
        "transformer",
        lambda _: QuantileBinner(),
        uses_target=False,
        estimate_transform_cost=_estimate_quantile_cost,
    ),
    declare_step(
        "levels",
        "transformer",
        lambda _: IntegerCategorizer(),
        uses_target=False,
        is_applicable=_has_integer_categories,
        estimate_transform_cost=_estimate_levels_cost,
    ),
    declare_step(
        "splines",
        "transformer",
        lambda _: LinearSplines(),
        uses_target=False,
        reads_row_chunks=True,
        estimate_transform_cost=_estimate_splines_cost,
    ),
]
