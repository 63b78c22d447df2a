"""Kernel-weighted target means of the nearest training rows, as features."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.runtime.cancellation import check_cancellation
from pipeseer.space.cost import Params, TransformCost, Workload
from pipeseer.space.primitive import declare_step
from pipeseer.space.primitives.categorical import standardize_targets
from pipeseer.space.primitives.iterative import apply_in_chunks, as_dense
from pipeseer.space.primitives.kernel_ridge import compute_squared_distances
from pipeseer.space.primitives.numeric import ArcsinhScaler
from pipeseer.space.primitives.pairs import (
    compute_split_importances,
    estimate_screening_seconds,
    sample_row_indices,
)


def learn_feature_scales(points: np.ndarray, targets: np.ndarray, steps: int = 20) -> np.ndarray:
    """Fit column scales that minimize the leave-one-out error of kernel regression, with Adam."""
    log_scales = np.ones(points.shape[1], np.float32)
    momentum, second_moment = np.zeros_like(log_scales), np.zeros_like(log_scales)
    batch = np.arange(96)
    augmented = np.column_stack([targets, np.ones(len(points), np.float32)])
    for step in range(steps):
        check_cancellation()
        rows, scaled = (step * len(batch) + batch) % len(points), points * np.exp(log_scales)
        similarity = 1 / (1 + compute_squared_distances(scaled[rows], scaled))
        similarity[batch, rows] = 0
        kernel = np.square(np.square(similarity))
        sums = kernel @ augmented
        total = sums[:, -1:] + 1e-20
        means = sums[:, :-1] / total
        errors = (means - targets[rows]) / total
        kernel *= similarity
        kernel *= np.column_stack([-errors, (errors * means).sum(axis=1)]) @ augmented.T
        gradient = kernel.sum(axis=1) @ scaled[rows] ** 2 + kernel.sum(axis=0) @ scaled**2
        gradient -= 2 * (scaled[rows] * (kernel @ scaled)).sum(axis=0)
        momentum += 0.3 * (gradient - momentum)
        second_moment += max(0.1, 1 / (step + 1)) * (gradient**2 - second_moment)
        log_scales -= 0.3 * momentum / (np.sqrt(second_moment + 0.3 * second_moment.mean()) + 1e-20)
    return np.exp(log_scales)


class NeighborTargetFeatures(TransformerMixin, BaseEstimator):
    """Appends two neighbor target means, the nearest neighbor's distance, and the local density.

    Distances use the `max_inputs` columns that a small LightGBM model splits on most, each with a
    learned scale. The search is an inverted file index: a row is assigned to the nearest of
    `centers_`, and compared with the `neighbor_count` rows in that cell's `cell_rows_`.
    `fit_transform` excludes each row from its own neighbors. A multiclass target gives means for
    its six most frequent classes.
    """

    duplicate_distance = 0.01  # The squared distance below which rows count as duplicates.

    def __init__(
        self, objective: str = "squared_error", max_inputs: int = 16, neighbor_count: int = 1024
    ) -> None:
        self.objective = objective
        self.max_inputs = max_inputs
        self.neighbor_count = neighbor_count

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        rows = sample_row_indices(X, 60 * self.neighbor_count)
        X, targets = as_dense(X[rows]), standardize_targets(np.asarray(y)[rows], self.objective, 6)
        self.targets_ = np.ascontiguousarray(targets.T, np.float32)
        sample = slice(4000)
        importances = compute_split_importances(X[sample], targets[:3, sample])
        self.columns_ = np.argsort(-importances, kind="stable")[: self.max_inputs]
        scaler = ArcsinhScaler().fit(X[sample, self.columns_])
        self.center_, self.factor_ = scaler.center_, scaler.factor_
        relative = importances[self.columns_] / importances.max()
        self.feature_scales_ = 2.5 * np.sqrt(relative).astype(np.float32)
        self.feature_scales_ *= learn_feature_scales(self._embed(X[sample]), self.targets_[sample])
        self.points_ = self._embed(X)
        self._build_index()
        return self

    def _embed(self, X: np.ndarray) -> np.ndarray:
        """Scale the columns. A square root compresses the tails: all runtimes round it alike."""
        scaled = np.clip((X[:, self.columns_] - self.center_) * self.factor_, -50, 50)
        return np.nan_to_num(scaled / np.sqrt(np.abs(scaled) + 1)) * self.feature_scales_

    def _build_index(self) -> None:
        row_count, cell_size = len(self.points_), self.neighbor_count
        cell_count = 1 if row_count <= 2 * cell_size else 4 * row_count // cell_size
        self.centers_ = np.unique(self.points_[:cell_count], axis=0)
        self.cell_rows_ = np.arange(row_count, dtype=np.int32)[None]
        if cell_count > 1:
            margins = compute_squared_distances(self.centers_, self.points_)
            margins += 0.01 * margins - margins.min(axis=0)
            nearest = [np.argpartition(cell, cell_size)[:cell_size] for cell in margins]
            self.cell_rows_ = np.array(nearest, np.int32)

    def fit_transform(self, X: np.ndarray, y: Any = None) -> np.ndarray:
        point_indices = np.full(X.shape[0], -1, np.int32)
        indexed_rows = sample_row_indices(X, len(self.fit(X, y).points_))
        point_indices[indexed_rows] = np.arange(len(indexed_rows))
        return self._append_features(X, np.float32, point_indices)

    def transform(self, X: np.ndarray) -> np.ndarray:
        # In float64, a row's result does not depend on how BLAS partitions the batch.
        return self._append_features(as_dense(X), np.float64, None)

    def _append_features(
        self, X: np.ndarray, dtype: DTypeLike, point_indices: np.ndarray | None
    ) -> np.ndarray:
        row_count, width = X.shape
        result = np.empty((row_count, width + 2 * self.targets_.shape[1] + 2), np.float32)
        for start in range(0, row_count, 8192):
            result[start : start + 8192, :width] = as_dense(X[start : start + 8192])
        points = apply_in_chunks(self._embed, result[:, :width]).astype(dtype, copy=False)
        chunks = (points[i : i + 4096] for i in range(0, row_count, 4096))
        cells = np.concatenate([self._assign_cells(chunk) for chunk in chunks])
        for cell in np.unique(cells):
            neighbors, queries = self.cell_rows_[cell], np.flatnonzero(cells == cell)
            center = self.centers_[cell].astype(dtype)  # Centering reduces cancellation error.
            neighbor_points = self.points_[neighbors] - center
            augmented = np.column_stack([self.targets_[neighbors], np.ones(len(neighbors), dtype)])
            for start in range(0, len(queries), 96):
                check_cancellation()
                rows = queries[start : start + 96]
                squares = compute_squared_distances(points[rows] - center, neighbor_points)
                if point_indices is not None:
                    squares[point_indices[rows, None] == neighbors] = 1e6
                result[rows, X.shape[1] :] = self._summarize_neighbors(squares, augmented)
        return result

    def get_tie_breaks(self) -> np.ndarray:
        """Return offsets for the squared distances to `centers_`, so rounding decides no tie."""
        return 1e-7 * np.arange(len(self.centers_))

    def _assign_cells(self, points: np.ndarray) -> np.ndarray:
        squares = compute_squared_distances(points.astype(float), self.centers_.astype(float))
        return (squares + self.get_tie_breaks()).argmin(axis=1)

    def _summarize_neighbors(self, squares: np.ndarray, augmented: np.ndarray) -> np.ndarray:
        """Average under the learned kernel, and under one as narrow as the nearest distance."""
        nearest = squares.min(axis=1, keepdims=True) + self.duplicate_distance
        wide = np.square(np.square(1 / (squares + 1))) @ augmented
        narrow = np.square(np.square(nearest / (squares + self.duplicate_distance))) @ augmented
        means = [sums[:, :-1] / (sums[:, -1:] + 1e-9) for sums in (wide, narrow)]
        return np.hstack([*means, 0.3 * np.log(np.hstack([nearest, wide[:, -1:] + 1e-3]))])


def _estimate_cost(params: Params, workload: Workload) -> TransformCost:
    rows = workload.rows
    neighbor_count = rows if rows <= 2048 else 1024 + min(rows, 60_000) / 60
    seconds = estimate_screening_seconds(workload) + (2e-3 + min(rows, 4000) * 3e-6)
    width = workload.width + 2 * min(workload.outputs, 6) + 2
    return TransformCost(width, seconds + rows * neighbor_count * 2.5e-9)


PRIMITIVES = [
    declare_step(
        "nearby",
        "transformer",
        NeighborTargetFeatures,
        reads_row_chunks=True,
        estimate_transform_cost=_estimate_cost,
    )
]
