"""The steps that a monotonic constraint adds to every pipeline.

The pipeline's own transformers see the constrained columns as constants, so they may compute
anything. The constrained columns reach the learner only as its last `monotonic_count` features, in
which it is non-decreasing.
"""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.data.blocks import MonotonicSigns, SparseBlock
from pipeseer.space.primitive import PrimitiveSpec, declare_step
from pipeseer.space.primitives.iterative import as_dense
from pipeseer.space.primitives.numeric import compute_quantiles

MASK_STEP, MONOTONIC_STEP = "<mask>", "<monotonic>"  # No grammar can have these names.


class ColumnMasker(TransformerMixin, BaseEstimator):
    """Replaces the values of `columns` with 0."""

    def __init__(self, columns: Any = ()) -> None:
        self.columns = columns

    def fit(self, X: Any, y: Any = None) -> Self:
        self.is_masked_ = np.isin(np.arange(X.shape[1]), self.columns)
        return self

    def transform(self, X: Any) -> Any:
        if isinstance(X, SparseBlock):
            return X.with_data(np.where(self.is_masked_[X.matrix.indices], 0, X.matrix.data))
        return np.where(self.is_masked_, 0, X)


class MonotonicFeatures(TransformerMixin, BaseEstimator):
    """Gives features that are non-decreasing in each of `columns` times its sign.

    With `n_knots=0` they are those products. Otherwise they are a ramp from -0.5 to 0.5 for each of
    `n_knots` intervals between quantiles, after a missing value indicator for each column.
    """

    def __init__(self, columns: Any = (), signs: Any = (), n_knots: int = 0) -> None:
        self.columns = columns
        self.signs = signs
        self.n_knots = n_knots

    def fit(self, X: Any, y: Any = None) -> Self:
        probabilities = np.linspace(0, 1, self.n_knots + 1)
        edges = compute_quantiles(X[:, list(self.columns)], probabilities).T
        widths = np.diff(edges, axis=1)
        self.source_ = np.repeat(self.columns, self.n_knots)
        self.center_ = (edges[:, :-1] + widths / 2).ravel()
        self.factor_ = 1 / np.where(widths > 1e-30, widths, np.inf).ravel()
        return self

    def transform(self, X: Any) -> np.ndarray:
        values, signs = as_dense(X[:, list(self.columns)]), np.array(self.signs, np.float32)
        if not self.n_knots:
            return values * signs
        ramps = (values.repeat(self.n_knots, axis=1) - self.center_) * self.factor_
        ramps = np.nan_to_num(ramps.clip(-0.5, 0.5)) * signs.repeat(self.n_knots)
        return np.hstack([np.isnan(values), ramps])


def build_constraint_vector(feature_count: int, monotonic_count: int) -> list[int]:
    """Return the constraint of each feature, in the form that tree libraries take."""
    return [0] * (feature_count - monotonic_count) + [1] * monotonic_count


def create_monotonic_primitives(monotonic_signs: MonotonicSigns) -> dict[str, PrimitiveSpec]:
    columns, signs = map(list, zip(*monotonic_signs, strict=True))
    steps = {
        MASK_STEP: partial(ColumnMasker, columns),
        MONOTONIC_STEP: partial(MonotonicFeatures, columns, signs),
    }
    return {
        name: declare_step(name, "transformer", partial(_create_step, cls), keeps_sparse=True)
        for name, cls in steps.items()
    }


def _create_step(cls: partial[Any], objective: str) -> Any:
    return cls()
