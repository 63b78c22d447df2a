"""Calendar features of date columns."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.space.cost import Params, TransformCost, Workload
from pipeseer.space.primitive import declare_step


class DateParts(TransformerMixin, BaseEstimator):
    """Expands dates, given as days since 1970.

    Each column gives the days since its minimum, the day of the year, of the month and of the week,
    and the hour. The differences between adjacent columns, among the first six, follow.
    """

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        self.start_ = np.nan_to_num(np.fmin.reduce(X))
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        days = np.floor(np.nan_to_num(X))
        dates = days.astype(np.int64).astype("datetime64[D]")
        calendar = [(dates - dates.astype(f"datetime64[{unit}]")).astype(float) for unit in "YM"]
        parts = [X - self.start_, *calendar, (days + 3) % 7, (X - days) * 24]
        masked = [np.where(np.isnan(X), np.nan, part) for part in parts]
        return np.hstack([*masked, np.diff(X[:, :6], axis=1)]).astype(np.float32)


def _estimate_cost(params: Params, workload: Workload) -> TransformCost:
    return TransformCost(6 * workload.width, workload.cells * 8e-8)


PRIMITIVES = [
    declare_step(
        "date_parts",
        "transformer",
        lambda _: DateParts(),
        uses_target=False,
        estimate_transform_cost=_estimate_cost,
    )
]
