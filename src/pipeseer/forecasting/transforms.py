"""Invertible transforms of the target, estimated for each window from its own history."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import boxcox, inv_boxcox
from sklearn.base import BaseEstimator

from pipeseer.forecasting.arrays import compute_mean, divide, split_missing
from pipeseer.forecasting.panel import Windows
from pipeseer.forecasting.seasonality import estimate_seasonal_component

MAX_GROWTH = 20  # Bounds an exponential forecast, as a multiple of the window's maximum.


class Transformed(NamedTuple):
    """The transformed history, and the maps of the horizon's values to and from its scale."""

    values: np.ndarray
    apply: Callable[[np.ndarray], np.ndarray]
    invert: Callable[[np.ndarray], np.ndarray]


class TargetTransform(BaseEstimator):
    def transform_windows(self, windows: Windows) -> Transformed:
        raise NotImplementedError


def _remove_component(
    values: np.ndarray, offsets: np.ndarray, factors: np.ndarray | None = None
) -> Transformed:
    """`offsets` and `factors` cover the history and the horizon."""
    length = values.shape[1]
    factors = np.ones((1, offsets.shape[1])) if factors is None else factors
    offset, factor = offsets[:, length:], factors[:, length:]
    return Transformed(
        (values - offsets[:, :length]) / factors[:, :length],
        lambda future: (future - offset) / factor,
        lambda future: future * factor + offset,
    )


class BoxCox(TargetTransform):
    """`power=0` is the logarithm. A window with a negative value, or only zeros, is unchanged."""

    def __init__(self, power: float = 0.0) -> None:
        self.power = power

    def transform_windows(self, windows: Windows) -> Transformed:
        values = windows.values
        low, high = np.fmin.reduce(values, axis=1)[:, None], np.fmax.reduce(values, axis=1)[:, None]
        is_applied = (low >= 0) & (high > 0)
        unit = np.where(is_applied, compute_mean(values)[:, None], 1)
        shift = np.maximum(0.1 - low / unit, 0)  # Keeps zeros from dominating the logarithm.
        upper_bound = boxcox(MAX_GROWTH * high / unit, self.power)
        lower_bound = boxcox(1e-6, self.power)

        def apply(array: np.ndarray) -> np.ndarray:
            positive = np.maximum(array / unit + shift, 1e-3)
            return np.where(is_applied, boxcox(positive, self.power), array)

        def invert(array: np.ndarray) -> np.ndarray:
            positive = inv_boxcox(array.clip(lower_bound, upper_bound), self.power)
            return np.where(is_applied, (positive - shift) * unit, array)

        return Transformed(apply(values), apply, invert)


class SeasonalAdjustment(TargetTransform):
    """Removes the seasonal component. `multiplicative` applies only to positive windows."""

    def __init__(self, decay: float = 0.9, multiplicative: bool = True) -> None:
        self.decay = decay
        self.multiplicative = multiplicative

    def transform_windows(self, windows: Windows) -> Transformed:
        values, schema = windows.values, windows.schema
        is_ratio = np.fmin.reduce(values, axis=1) > 0.02 * np.abs(compute_mean(values))
        is_ratio = is_ratio[:, None] & self.multiplicative
        additive = np.log(values, where=is_ratio, out=values.copy())
        component = estimate_seasonal_component(
            additive, schema.seasons, schema.horizon, self.decay
        )
        return _remove_component(values, component * ~is_ratio, np.exp(component * is_ratio))


class KnownCovariates(TargetTransform):
    """Gives the pipeline the future values of the known covariates.

    With `regression`, it also removes their linear effect. The coefficients are those of a ridge
    regression of the target's changes on the covariates' changes, over one step or one season.
    """

    def __init__(
        self, regression: bool = True, seasonal: bool = False, alpha: float = 0.05
    ) -> None:
        self.regression = regression
        self.seasonal = seasonal
        self.alpha = alpha

    def transform_windows(self, windows: Windows) -> Transformed:
        values, length = windows.values, windows.values.shape[1]
        if not self.regression:
            return Transformed(values, np.asarray, np.asarray)
        history = windows.get_covariates(("known",), length).astype(float)
        center = compute_mean(history)[:, None]
        X, _ = split_missing(np.hstack([history, windows.get_future_covariates()]) - center)
        lag = windows.schema.main_season if self.seasonal else 1
        changes = values[:, lag:] - values[:, :-lag]
        changes, is_observed = split_missing(changes - compute_mean(changes)[:, None])
        X_changes = (X[:, lag:length] - X[:, : max(0, length - lag)]) * is_observed[..., None]
        gram = X_changes.mT @ X_changes
        # The penalty follows the covariates' levels, so that a slow drift gets no large effect.
        penalty = np.square(X[:, :length]).sum(axis=1)
        penalty *= self.alpha + divide(np.array(X.shape[2]), is_observed.sum(axis=1))[:, None]
        gram += np.eye(X.shape[2]) * np.where(penalty > 0, penalty, 1)[:, None]
        coefficients = np.linalg.solve(gram, X_changes.mT @ changes[..., None])
        return _remove_component(values, (X @ coefficients)[..., 0])
