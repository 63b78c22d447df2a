"""Selectors, which start a chain by returning the columns of one type as a matrix."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.space.primitive import PrimitiveSpec, declare_step


class ColumnSelector(TransformerMixin, BaseEstimator):
    """Returns `numbers`, the codes of `categories`, `dates` as days since 1970, or `texts`.

    `columns` concatenates all of them as numbers, with each text replaced by its length.
    """

    def __init__(self, column_type: str = "columns") -> None:
        self.column_type = column_type

    def fit(self, X: dict[str, np.ndarray], y: Any = None) -> Self:
        return self

    def transform(self, X: dict[str, np.ndarray]) -> np.ndarray:
        if self.column_type == "columns":
            if not any(X[name].shape[1] for name in BLOCK_NAMES[1:]):
                return X["numbers"]
            lengths = np.frompyfunc(len, 1, 1)(X["texts"])
            parts = [X["numbers"], X["categories"], X["dates"] / 86400, lengths]
            return np.concatenate(parts, axis=1, dtype=np.float32, casting="unsafe")
        return X["dates"] / 86400 if self.column_type == "dates" else X[self.column_type]

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _declare_selector(column_type: str) -> PrimitiveSpec:
    return declare_step(
        column_type,
        "selector",
        lambda _: ColumnSelector(column_type),
        uses_target=False,
        keeps_sparse=True,
    )


PRIMITIVES = [_declare_selector(column_type) for column_type in (*BLOCK_NAMES, "columns")]
