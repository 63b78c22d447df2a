"""Encoders of category codes. Codes start at 0, which stands for an unseen category."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.space.cost import Params, Statistics, TransformCost, Workload
from pipeseer.space.primitive import declare_step
from pipeseer.space.primitives.iterative import apply_in_chunks
from pipeseer.tasks.objectives import get_objective


def count_codes(X: np.ndarray, step: BaseEstimator) -> np.ndarray:
    if X.dtype.kind not in "iu":
        raise ValueError(
            f"{type(step).__name__} takes the integer codes of `categories`, `levels` or `bins`; "
            f"got X of dtype {X.dtype}."
        )
    return X.max(axis=0).astype(np.int32) + 1


class CategoryLookup(TransformerMixin, BaseEstimator):
    """Looks codes up in `table_`, where each column has `sizes_` rows starting at `offsets_`."""

    table_: np.ndarray

    def _fit_offsets(self, X: np.ndarray) -> None:
        self.sizes_ = count_codes(X, self)
        self.offsets_ = (np.cumsum(self.sizes_) - self.sizes_).astype(np.int32)

    def _count_categories(self, X: np.ndarray) -> np.ndarray:
        self._fit_offsets(X)
        return np.concatenate([np.bincount(column) for column in X.T])

    def transform(self, X: np.ndarray) -> np.ndarray:
        return apply_in_chunks(self._encode, X)

    def _encode(self, X: np.ndarray) -> np.ndarray:
        indices = X * (self.sizes_ > X) + self.offsets_
        return self.table_.take(indices, axis=0).reshape(len(X), -1)


class FrequencyEncoder(CategoryLookup):
    """Encodes a category as the logarithm of its count, scaled to the range 0 to 1."""

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        counts = np.maximum(self._count_categories(X), 1)  # Unseen categories count as singletons.
        self.table_ = (np.log(counts) / np.log1p(len(X))).astype(np.float32)
        return self


class TopOneHotEncoder(CategoryLookup):
    """One-hot encodes the `max_categories` most frequent categories of each column.

    `table_` holds each category's output column index, or `width_` if it has none.
    """

    def __init__(self, max_categories: int = 24) -> None:
        self.max_categories = max_categories

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        counts = self._count_categories(X)
        limit = int(np.clip(min(2000, 1.5e7 / len(X)) // X.shape[1], 1, self.max_categories))
        selected = []
        for offset, size in zip(self.offsets_, self.sizes_, strict=True):
            frequent = offset + np.argsort(-counts[offset : offset + size], kind="stable")[:limit]
            frequent = frequent[: max(1, (counts[frequent] > max(1, len(X) / 500)).sum())]
            selected.append(frequent[:1] if counts[frequent[:2]].sum() == len(X) else frequent)
        indices = np.concatenate(selected)
        self.width_ = len(indices)
        self.table_ = np.full(len(counts), self.width_, np.int32)
        self.table_[indices] = np.arange(self.width_)
        return self

    def _encode(self, X: np.ndarray) -> np.ndarray:
        indicators = np.zeros((len(X), self.width_ + 1), np.float32)
        np.put_along_axis(indicators, super()._encode(X), 1, axis=1)
        return indicators[:, :-1]


class OutOfFoldTargetEncoder(CategoryLookup):
    """Encodes a category as its mean standardized target, shrunk to 0 by `smooth` pseudo-rows.

    `fit_transform` cross-fits on five folds to prevent target leakage. A category with at least
    30 rows and 1/30 of all rows is not cross-fitted: one value leaks no more than an indicator
    column would, whereas five values would reveal the row's fold. A multiclass target gives one
    column for each of its six most frequent classes.
    """

    def __init__(
        self, objective: str = "squared_error", smooth: float = 10.0, random_state: int = 0
    ) -> None:
        self.objective = objective
        self.smooth = smooth
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: np.ndarray, y: Any = None) -> np.ndarray:
        self._fit_offsets(X)
        targets = standardize_targets(np.asarray(y), self.objective, 6)
        folds = np.random.default_rng(self.random_state).permutation(len(X)) % 5
        encoded = np.empty((X.shape[1], len(targets), len(X)), np.float32)
        self.table_ = np.empty((self.sizes_.sum(), len(targets)), np.float32)
        chunk_width = max(1, 50_000 // len(X))  # Columns per pass: few rows need many.
        for start in range(0, X.shape[1], chunk_width):
            columns = slice(start, start + chunk_width)
            offset, size = self.offsets_[start], self.sizes_[columns].sum()
            keys = (X[:, columns] + (self.offsets_[columns] - offset)).T + folds * size
            fold_counts = np.bincount(keys.ravel(), minlength=5 * size).reshape(5, size)
            counts = fold_counts.sum(axis=0) + self.smooth
            is_frequent = fold_counts.sum(axis=0) >= max(30, len(X) / 30)
            for index, target in enumerate(targets):
                weights = np.broadcast_to(target, keys.shape).ravel()
                fold_sums = np.bincount(keys.ravel(), weights, 5 * size).reshape(5, size)
                sums = fold_sums.sum(axis=0)
                self.table_[offset : offset + size, index] = sums / counts
                out_of_fold = (sums - fold_sums) / (counts - fold_counts)
                means = np.where(is_frequent, sums / counts, out_of_fold)
                encoded[columns, index] = means.take(keys)
        return encoded.reshape(-1, len(X)).T


class CategoryCrosses(TransformerMixin, BaseEstimator):
    """Appends the crossed codes of the `max_pairs` most predictive pairs of columns.

    A pair is scored by how well its leave-one-out means explain the residual of the single
    columns. A combination that occurs only once in training is coded as unseen.
    """

    def __init__(self, objective: str = "squared_error", max_pairs: int = 16) -> None:
        self.objective = objective
        self.max_pairs = max_pairs

    def fit(self, X: np.ndarray, y: Any) -> Self:
        self.sizes_ = count_codes(X, self).astype(np.int64)
        rows = slice(None, None, 1 + len(X) // 20_000)
        sample, target = X[rows], standardize_targets(np.asarray(y)[rows], self.objective, 1)[0]
        singles = np.column_stack(
            [compute_leave_one_out_means(codes, target) for codes in sample.T]
        )
        top = np.argsort(-(target @ singles), kind="stable")[:9]
        residual = target - singles @ np.linalg.lstsq(singles, target)[0]
        self.left_, self.right_ = (top[side] for side in np.triu_indices(len(top), 1))
        crossed = (np.unique(keys, return_inverse=True)[1] for keys in self._compute_keys(sample))
        scores = np.array([compute_leave_one_out_means(c, residual) @ residual for c in crossed])
        selected = np.sort(np.argsort(-scores, kind="stable")[: self.max_pairs])
        self.left_, self.right_ = self.left_[selected], self.right_[selected]
        uniques = (np.unique(keys, return_counts=True) for keys in self._compute_keys(X))
        self.keys_ = [np.append(-1, keys[counts > 1]) for keys, counts in uniques]
        return self

    def _compute_keys(self, X: np.ndarray) -> np.ndarray:
        codes = (X * (self.sizes_ > X)).T
        return codes[self.left_] * self.sizes_[self.right_, None] + codes[self.right_]

    def transform(self, X: np.ndarray) -> np.ndarray:
        return np.hstack([X, look_up_keys(self._compute_keys(X), self.keys_)])


def look_up_keys(keys: np.ndarray, vocabularies: list[np.ndarray]) -> np.ndarray:
    """Map `[columns, rows]` keys to `[rows, columns]` codes, with 0 for an unseen key.

    Each column's vocabulary is sorted, and starts with a sentinel below all keys.
    """
    codes = np.empty(keys.shape, np.int32)
    for column, column_keys, vocabulary in zip(codes, keys, vocabularies, strict=True):
        indices = vocabulary.searchsorted(column_keys, "right") - 1
        column[:] = indices * (vocabulary[indices] == column_keys)
    return codes.T


def compute_leave_one_out_means(codes: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return, for each row, the smoothed mean target of the other rows with the same code."""
    return (np.bincount(codes, target)[codes] - target) / (np.bincount(codes)[codes] + 3)


def standardize_targets(y: np.ndarray, objective: str, max_classes: int) -> np.ndarray:
    """Return `[targets, rows]` standard scores of `y`, or of its most frequent class indicators."""
    targets = y[None]
    if get_objective(objective).is_classification:
        classes, counts = np.unique(y, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        targets = y == classes[order[: 1 if len(classes) == 2 else max_classes], None]
    centered = targets - targets.mean(axis=1, keepdims=True)
    scale = centered.std(axis=1, keepdims=True)
    return centered / np.where(scale > 0, scale, 1)


def _estimate_one_hot_cost(params: Params, workload: Workload) -> TransformCost:
    max_width = max(workload.width, min(2000, 1.5e7 / workload.rows))
    category_count = workload.statistics["levels"] or 24 * workload.width
    seconds = workload.cells * 2e-8 + workload.width * 3e-5
    return TransformCost(min(category_count, max_width), seconds)


def _estimate_target_encoding_cost(params: Params, workload: Workload) -> TransformCost:
    targets = min(workload.outputs, 6)
    return TransformCost(workload.width * targets, workload.cells * (1e-8 + 6e-9 * targets))


def _estimate_crosses_cost(params: Params, workload: Workload) -> TransformCost:
    rows, width, _ = workload
    candidates = min(width, 9) * (min(width, 9) - 1) / 2
    kept = min(candidates, params.get("max_pairs", 16))
    return TransformCost(width + kept, (min(rows, 20_000) * candidates + 2 * rows * kept) * 3e-8)


def _has_two_categorical_columns(
    params: Params, step_names: Collection[str], statistics: Statistics
) -> bool:
    integer_columns = statistics["repeating"] if "levels" in step_names else 0
    return statistics["categories"] + integer_columns >= 2


PRIMITIVES = [
    declare_step("counts", "transformer", lambda _: FrequencyEncoder(), uses_target=False),
    declare_step(
        "crosses",
        "transformer",
        CategoryCrosses,
        is_applicable=_has_two_categorical_columns,
        estimate_transform_cost=_estimate_crosses_cost,
    ),
    declare_step(
        "one_hot",
        "transformer",
        lambda _: TopOneHotEncoder(),
        uses_target=False,
        estimate_transform_cost=_estimate_one_hot_cost,
    ),
    declare_step(
        "target_encode",
        "transformer",
        OutOfFoldTargetEncoder,
        estimate_transform_cost=_estimate_target_encoding_cost,
    ),
]
