"""A logarithmic transform for skewed regression targets."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone

from pipeseer.space.cost import Params, Statistics
from pipeseer.space.primitive import BASIC_OBJECTIVES, REGRESSION, declare_step
from pipeseer.space.primitives.iterative import Stages
from pipeseer.tasks.objectives import Quantile


class LogTarget(RegressorMixin, BaseEstimator):
    """Trains `estimator` on log(y + `shift_`), and clips it to 0.5 beyond the training range."""

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator

    def _fit_transform_target(self, y: np.ndarray) -> np.ndarray:
        self.estimator_ = clone(self.estimator)
        minimum = float(np.min(y))
        self.shift_ = 0.0 if minimum > 0 else (0.1 * float(np.mean(y) - minimum) or 1.0) - minimum
        logs = np.log(np.asarray(y) + self.shift_)
        self.low_, self.high_ = float(logs.min()) - 0.5, float(logs.max()) + 0.5
        return logs

    def _inverse_transform_target(self, logs: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(logs, self.low_, self.high_)) - self.shift_

    def fit(self, X: Any, y: np.ndarray, sample_weight: Any = None) -> Self:
        logs = self._fit_transform_target(y)
        fit_params = {} if sample_weight is None else {"sample_weight": sample_weight}
        self.estimator_.fit(X, logs, **fit_params)
        return self

    def iterate_stages(
        self,
        X: Any,
        y: np.ndarray,
        sample_weight: Any = None,
        X_valid: Any = None,
        stride: int | None = None,
    ) -> Stages:
        logs = self._fit_transform_target(y)
        for values in self.estimator_.iterate_stages(X, logs, sample_weight, X_valid, stride):
            yield None if values is None else self._inverse_transform_target(values)

    def predict(self, X: Any) -> np.ndarray:
        return self._inverse_transform_target(np.ravel(self.estimator_.predict(X)))


def unwrap_estimator(learner: Any) -> Any:
    """Return the learner inside any `LogTarget`, preferring the fitted one."""
    while isinstance(learner, LogTarget):
        learner = getattr(learner, "estimator_", learner.estimator)
    return learner


def _is_applicable(params: Params, step_names: Collection[str], statistics: Statistics) -> bool:
    return statistics.get("skew", 0) >= 1


PRIMITIVES = [
    declare_step(
        "log_target",
        "target",
        lambda _: LogTarget(),
        REGRESSION,
        objectives=BASIC_OBJECTIVES | {Quantile.family},  # A logarithm preserves quantiles.
        is_applicable=_is_applicable,
    )
]
