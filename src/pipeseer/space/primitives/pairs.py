"""Supervised feature construction and selection for numeric columns."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.data.blocks import SparseBlock
from pipeseer.runtime.cancellation import check_cancellation
from pipeseer.space.cost import Params, Statistics, TransformCost, Workload
from pipeseer.space.primitive import declare_step
from pipeseer.space.primitives.categorical import standardize_targets
from pipeseer.space.primitives.iterative import apply_in_chunks, as_dense, as_float32
from pipeseer.space.primitives.lightgbm import LightGBM


def sample_row_indices(X: Any, max_rows: int) -> np.ndarray:
    """Sample in random order, so that ties are independent of the target in a sorted file."""
    return np.random.default_rng(0).permutation(X.shape[0])[:max_rows]


def compute_explained_variance(X: np.ndarray, targets: np.ndarray, bin_count: int) -> np.ndarray:
    """Return each column's between-bin sum of squares of `targets`, on equal-frequency bins."""
    bin_size = max(1, len(X) // bin_count)
    order = np.argsort(as_float32(X.T), axis=1)[:, : len(X) // bin_size * bin_size]
    binned = (t.astype(np.float32).take(order).reshape(len(order), -1, bin_size) for t in targets)
    return np.sum([(bins.sum(axis=2) ** 2).sum(axis=1) for bins in binned], axis=0)


def compute_sparse_correlations(X: SparseBlock, targets: np.ndarray) -> np.ndarray:
    """Return each column's sum of squared correlations with `targets`, up to a constant factor."""
    matrix = X.with_data(np.nan_to_num(X.matrix.data).astype(float)).matrix
    sums_of_squares = matrix.power(2).sum(axis=0) - matrix.sum(axis=0) ** 2 / len(X)
    return ((matrix.T @ targets.T) ** 2).sum(axis=1) / np.maximum(sums_of_squares, 1e-30)


def compute_split_importances(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return 1 plus each column's split count in a small LightGBM model of each target."""
    trees = LightGBM(steps=10, learning_rate=0.3, leaves=16, max_bin=31, feature_fraction=0.7)
    counts = [trees.fit(X, target).booster_.feature_importance("split") for target in targets]
    return 1.0 + np.sum(counts, axis=0)


def rank_columns(X: Any, y: np.ndarray, objective: str) -> np.ndarray:
    """Return the column indices by descending split importance on a sample of rows."""
    rows = sample_row_indices(X, 4000)
    targets = standardize_targets(np.asarray(y)[rows], objective, 3)
    return np.argsort(-compute_split_importances(as_dense(X[rows]), targets), kind="stable")


def combine_columns(
    X: np.ndarray, left: np.ndarray, right: np.ndarray, operators: np.ndarray
) -> np.ndarray:
    """Subtract, add, multiply or divide for the sorted `operators` 0 to 3. Overflow gives NaN."""
    result, operands = X.take(left, axis=1), X.take(right, axis=1)
    bounds = operators.searchsorted(np.arange(5))
    with np.errstate(all="ignore"):
        for index, operator in enumerate((np.subtract, np.add, np.multiply, np.divide)):
            span = slice(bounds[index], bounds[index + 1])
            operator(result[:, span], operands[:, span], out=result[:, span])
    result[np.abs(result) > 1e30] = np.nan
    return result


class ArithmeticFeatures(TransformerMixin, BaseEstimator):
    """Appends the `max_features` combinations of column pairs that best explain residuals.

    The operators are -, +, * and /. The residuals are those of a small LightGBM model, and the
    operands are its `max_inputs` most important columns.
    """

    def __init__(
        self, objective: str = "squared_error", max_features: int = 24, max_inputs: int = 12
    ) -> None:
        self.objective = objective
        self.max_features = max_features
        self.max_inputs = max_inputs

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        rows = sample_row_indices(X, 4000)
        X, targets = as_dense(X[rows]), standardize_targets(np.asarray(y)[rows], self.objective, 3)
        gains, residuals = np.zeros(X.shape[1]), []
        for target in targets:
            check_cancellation()
            trees = LightGBM(steps=10, learning_rate=0.3, leaves=8, max_bin=31).fit(X, target)
            gains += trees.booster_.feature_importance("gain")
            residuals.append(target - trees.predict(X))
        top = np.argsort(-gains, kind="stable")[: self.max_inputs]
        left, right = (np.tile(top[side], 4) for side in np.triu_indices(len(top), 1))
        operators = np.repeat(np.arange(4), len(left) // 4)
        selected = np.arange(0)
        if len(operators):
            candidates = combine_columns(X, left, right, operators)
            scores = compute_explained_variance(candidates, np.array(residuals), 12)
            selected = np.sort(np.argsort(-scores, kind="stable")[: self.max_features])
        self.left_, self.right_ = left[selected], right[selected]
        self.operators_ = operators[selected]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return apply_in_chunks(self._append_features, as_dense(X))

    def _append_features(self, X: np.ndarray) -> np.ndarray:
        return np.hstack([X, combine_columns(X, self.left_, self.right_, self.operators_)])


class UnivariateSelector(TransformerMixin, BaseEstimator):
    """Keeps the `max_features` columns that individually explain the most target variance."""

    def __init__(self, objective: str = "squared_error", max_features: int = 100) -> None:
        self.objective = objective
        self.max_features = max_features

    def fit(self, X: np.ndarray, y: Any) -> Self:
        if isinstance(X, SparseBlock):
            scores = compute_sparse_correlations(
                X, standardize_targets(np.asarray(y), self.objective, 10)
            )
        else:
            rows = sample_row_indices(X, 4000)
            targets = standardize_targets(np.asarray(y)[rows], self.objective, 10)
            blocks = (X[rows, i : i + 500] for i in range(0, X.shape[1], 500))
            scores = np.concatenate(
                [compute_explained_variance(block, targets, 5) for block in blocks]
            )
        self.columns_ = np.sort(np.argsort(-scores, kind="stable")[: self.max_features])
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return X[:, self.columns_] if isinstance(X, SparseBlock) else X.take(self.columns_, axis=1)


def estimate_screening_seconds(workload: Workload) -> float:
    """Estimate the small LightGBM models that rank the input columns."""
    rows, width, _ = workload
    return min(workload.outputs, 3) * (2e-3 + min(rows, 4000) * (width + 60) * 8e-8)


def _estimate_pairs_cost(params: Params, workload: Workload) -> TransformCost:
    seconds = estimate_screening_seconds(workload) + workload.cells * 5e-9
    return TransformCost(workload.width + params.get("max_features", 24), seconds)


def _estimate_screen_cost(params: Params, workload: Workload) -> TransformCost:
    rows, width, statistics = workload
    kept_count = min(width, params.get("max_features", 100))
    if nonzeros := statistics.get("row_nonzeros"):
        return TransformCost(kept_count, rows * (nonzeros * 5e-8 + kept_count * 2e-9))
    return TransformCost(kept_count, (min(rows, 4000) + 100) * width * 1.5e-8)


def _has_surplus_columns(
    params: Params, step_names: Collection[str], statistics: Statistics
) -> bool:
    kept = params.get("max_features", 100)
    return isinstance(kept, int) and statistics["numbers"] > 1.5 * kept


PRIMITIVES = [
    declare_step(
        "pairs",
        "transformer",
        ArithmeticFeatures,
        reads_row_chunks=True,
        estimate_transform_cost=_estimate_pairs_cost,
    ),
    declare_step(
        "screen",
        "transformer",
        UnivariateSelector,
        reads_row_chunks=True,
        is_applicable=_has_surplus_columns,
        estimate_transform_cost=_estimate_screen_cost,
    ),
]
