"""Large sets of random, unscreened features, from which boosted trees select."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.runtime.cancellation import check_cancellation
from pipeseer.space.cost import Params, Statistics, TransformCost, Workload
from pipeseer.space.primitive import declare_step
from pipeseer.space.primitives.categorical import count_codes, look_up_keys
from pipeseer.space.primitives.iterative import apply_in_chunks, as_dense
from pipeseer.space.primitives.pairs import (
    combine_columns,
    estimate_screening_seconds,
    rank_columns,
)

# New rows rarely match in a subset with more unique keys, so it stores only the repeated ones.
MAX_UNIQUE_FRACTION = 0.9


class HashedCrosses(TransformerMixin, BaseEstimator):
    """Codes the value combinations of up to `max_features` random subsets of columns.

    Subset sizes are log-uniform, and one subset has all columns. A row's key is its codes times
    `multipliers_`, which are small enough for the product to be exact in float64.
    """

    def __init__(self, max_features: int = 60, random_state: int = 0) -> None:
        self.max_features = max_features
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        rng, column_count = np.random.default_rng(self.random_state), X.shape[1]
        self.sizes_ = count_codes(X, self)
        low, high = map(float, np.log([min(2, column_count), column_count]))
        log_sizes = rng.uniform(low, high, self.max_features)
        ranks = rng.random((self.max_features, column_count)).argsort(axis=1)
        subsets = ranks < np.rint(np.exp(log_sizes))[:, None]
        subsets[0] = True
        multipliers = rng.integers(1, 2**52 // int(self.sizes_.sum()), column_count)
        self.multipliers_ = (np.unique(subsets, axis=0) * multipliers).astype(float)
        self.keys_ = []
        for keys in self._compute_keys(X):
            check_cancellation()
            unique_keys, counts = np.unique(keys, return_counts=True)
            if len(unique_keys) > MAX_UNIQUE_FRACTION * len(X):
                unique_keys = unique_keys[counts > 1]
            self.keys_.append(np.append(-1, unique_keys))
        return self

    def _compute_keys(self, X: np.ndarray) -> np.ndarray:
        return self.multipliers_ @ (X * (self.sizes_ > X)).T

    def transform(self, X: np.ndarray) -> np.ndarray:
        return apply_in_chunks(lambda rows: look_up_keys(self._compute_keys(rows), self.keys_), X)


class RandomFormulas(TransformerMixin, BaseEstimator):
    """Appends up to `max_features` random arithmetic formulas of two or three columns.

    The operands are the `max_inputs` columns that a small LightGBM model splits on most. Each of
    `layers_` holds the arguments of `combine_columns`, and may read the previous layer's outputs.
    """

    def __init__(
        self,
        objective: str = "squared_error",
        max_features: int = 300,
        max_inputs: int = 24,
        random_state: int = 0,
    ) -> None:
        self.objective = objective
        self.max_features = max_features
        self.max_inputs = max_inputs
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        rng, inputs = np.random.default_rng(self.random_state), np.arange(X.shape[1])
        if len(inputs) > self.max_inputs:
            inputs = rank_columns(X, y, self.objective)[: self.max_inputs]
        left, right = (np.tile(inputs[side], 4) for side in np.triu_indices(len(inputs), 1))
        operators = np.repeat(np.arange(4), len(left) // 4)
        pairs = np.sort(rng.permutation(len(operators))[: self.max_features * 2 // 3])
        triple_count = min(self.max_features - len(pairs), 3 * len(pairs))
        self.layers_ = [
            (left[pairs], right[pairs], operators[pairs]),
            (
                X.shape[1] + rng.integers(max(1, len(pairs)), size=triple_count),
                rng.choice(inputs, triple_count),
                np.sort(rng.integers(4, size=triple_count)),
            ),
        ]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return apply_in_chunks(self._append_features, as_dense(X))

    def _append_features(self, X: np.ndarray) -> np.ndarray:
        for layer in self.layers_:
            check_cancellation()
            X = np.hstack([X, combine_columns(X, *layer)])
        return X


def _estimate_crosses_cost(params: Params, workload: Workload) -> TransformCost:
    width = min(params.get("max_features", 60), 2 ** min(workload.width, 10) - workload.width)
    return TransformCost(width, workload.rows * width * (7e-8 + workload.width * 2e-10))


def _estimate_formulas_cost(params: Params, workload: Workload) -> TransformCost:
    rows, width, _ = workload
    formula_count = min(params.get("max_features", 300), 8 * width * (width - 1))
    seconds = estimate_screening_seconds(workload) if width > params.get("max_inputs", 24) else 0
    return TransformCost(width + formula_count, seconds + rows * formula_count * 8e-9)


def _has_repeated_combinations(
    params: Params, step_names: Collection[str], statistics: Statistics
) -> bool:
    discrete_count = statistics["categories"] + statistics["repeating"]
    return 2500 <= statistics["rows"] <= 100_000 and discrete_count >= 3


def _has_operands(params: Params, step_names: Collection[str], statistics: Statistics) -> bool:
    return statistics["rows"] >= 2500 and statistics["numbers"] >= 4


PRIMITIVES = [
    declare_step(
        "hashed_crosses",
        "transformer",
        lambda _: HashedCrosses(),
        is_applicable=_has_repeated_combinations,
        estimate_transform_cost=_estimate_crosses_cost,
    ),
    declare_step(
        "formulas",
        "transformer",
        RandomFormulas,
        is_applicable=_has_operands,
        estimate_transform_cost=_estimate_formulas_cost,
    ),
]
