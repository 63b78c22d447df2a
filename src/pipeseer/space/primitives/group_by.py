"""Group-by features: each value relative to the mean of its row's group."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.space.cost import Params, Statistics, TransformCost, Workload
from pipeseer.space.primitive import declare_step
from pipeseer.space.primitives.categorical import look_up_keys
from pipeseer.space.primitives.iterative import apply_in_chunks, as_dense
from pipeseer.space.primitives.pairs import estimate_screening_seconds, rank_columns


class GroupMeanDeviations(TransformerMixin, BaseEstimator):
    """Subtracts from each value column its mean within the groups of each key column.

    Up to `max_inputs` columns of each role are chosen by importance: keys among those whose values
    repeat, and values among those with more than eight distinct ones. A key that is missing, or
    that occurs at most once in training, gets the overall mean. `means_` has one row for each of
    a key column's `keys_`, starting at its entry in `offsets_`.
    """

    def __init__(self, objective: str = "squared_error", max_inputs: int = 6) -> None:
        self.objective = objective
        self.max_inputs = max_inputs

    def fit(self, X: Any, y: np.ndarray) -> Self:
        X = as_dense(X)
        order = rank_columns(X, y, self.objective)[: 10 * self.max_inputs]
        counts = np.array([len(np.unique(X[:, column])) for column in order])
        self.key_columns_, self.value_columns_ = (
            order[is_eligible][: self.max_inputs] if is_eligible.any() else order[:1]
            for is_eligible in ((counts >= 4) & (counts <= len(X) / 6), counts > 8)
        )
        keys = X[:, self.key_columns_].T
        uniques = (np.unique(column[column == column], return_counts=True) for column in keys)
        self.keys_ = [np.insert(values[sizes > 1], 0, -np.inf) for values, sizes in uniques]
        self.offsets_ = np.cumsum([0, *map(len, self.keys_[:-1])], dtype=np.int32)
        indices = (look_up_keys(keys, self.keys_) + self.offsets_).ravel()
        table_size, means = sum(map(len, self.keys_)), []
        for values in X[:, self.value_columns_].T:
            repeated = np.repeat(values, len(keys))
            sums = np.bincount(indices, np.nan_to_num(repeated), table_size)
            sizes = np.bincount(indices, repeated == repeated, table_size)
            sizes[self.offsets_] = 0
            overall = np.nansum(values, dtype=float) / max(1, (values == values).sum())
            means.append(np.where(sizes > 0, sums / np.maximum(sizes, 1), overall))
        self.means_ = np.column_stack(means).astype(np.float32)
        return self

    def transform(self, X: Any) -> np.ndarray:
        return apply_in_chunks(self._subtract_means, as_dense(X))

    def _subtract_means(self, X: np.ndarray) -> np.ndarray:
        indices = look_up_keys(X[:, self.key_columns_].T, self.keys_) + self.offsets_
        return (X[:, None, self.value_columns_] - self.means_[indices]).reshape(len(X), -1)


def _estimate_cost(params: Params, workload: Workload) -> TransformCost:
    width = min(workload.width / 2, params.get("max_inputs", 6)) ** 2
    seconds = workload.rows * (min(workload.width, 60) + width) * 2e-8
    return TransformCost(width, estimate_screening_seconds(workload) + seconds)


def _has_groups(params: Params, step_names: Collection[str], statistics: Statistics) -> bool:
    has_keys = statistics["categories"] + statistics["repeating"] > 0
    return statistics["rows"] >= 2500 and has_keys and statistics["numbers"] >= 2


PRIMITIVES = [
    declare_step(
        "group_by",
        "transformer",
        GroupMeanDeviations,
        is_applicable=_has_groups,
        estimate_transform_cost=_estimate_cost,
    )
]
