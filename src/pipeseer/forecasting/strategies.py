"""Strategies that turn forecasting into regression, for one model of all series."""

from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator

from pipeseer.forecasting.arrays import (
    compute_mean,
    compute_mean_change,
    compute_median,
    compute_moving_average,
    compute_slopes,
    compute_weighted_means,
    divide,
    estimate_error_scale,
    get_last_values,
    split_cycles,
)
from pipeseer.forecasting.panel import Windows
from pipeseer.forecasting.seasonality import estimate_seasonal_component

type Regressor = Callable[[np.ndarray], np.ndarray]
COVARIATE_WINDOW = 28  # The steps over which the recent mean of a covariate is taken.


class Strategy(BaseEstimator):
    """Features and targets are differences from a baseline, in units of each window's scale."""

    def build_training_rows(
        self, windows: Windows, targets: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return features and a target for each of `steps`, which has a row for each window.

        `targets` covers the horizon. A returned target is not finite if its row is unusable.
        """
        raise NotImplementedError

    def forecast(self, windows: Windows, predict: Regressor) -> np.ndarray:
        raise NotImplementedError


class DirectStrategy(Strategy):
    """Predicts each step from the origin, with the step as a feature.

    With `difference`, the baseline is the seasonally adjusted level plus the seasonal component.
    Otherwise it is the window's median, which suits intermittent and stationary series.
    """

    def __init__(self, lags: int = 8, difference: bool = True, decay: float = 0.85) -> None:
        self.lags = lags
        self.difference = difference
        self.decay = decay

    def build_training_rows(
        self, windows: Windows, targets: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        X, baseline, scale = self._build_features(windows, steps)
        return X, ((_take_steps(targets, steps) - baseline) / scale).ravel()

    def forecast(self, windows: Windows, predict: Regressor) -> np.ndarray:
        steps = np.broadcast_to(np.arange(windows.schema.horizon), windows.ticks.shape)
        X, baseline, scale = self._build_features(windows, steps)
        return baseline + scale * predict(X).reshape(steps.shape)

    def _build_features(
        self, windows: Windows, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, schema, length = windows.values, windows.schema, windows.values.shape[1]
        component = estimate_seasonal_component(values, schema.seasons, schema.horizon, self.decay)
        adjusted, seasonal = values - component[:, :length], _take_steps(component, length + steps)
        scale = estimate_error_scale(values, schema.main_season)[:, None]
        level, median = compute_weighted_means(adjusted, (0.4,)), compute_median(values)[:, None]
        baseline = level + seasonal if self.difference else median
        normalized = divide(adjusted - level, scale)
        changes = np.diff(normalized[:, -60:])
        slopes = compute_slopes(normalized, (0.6, 0.85, 0.95, 0.995))
        autocovariance = compute_mean(changes[:, 1:] * changes[:, :-1])
        statistics = [
            compute_mean(changes),
            compute_mean(np.abs(changes)),
            compute_mean(np.abs(changes[:, -6:])),
            compute_mean_change(normalized, max(2, schema.horizon // 2)),
            divide(autocovariance, compute_mean(changes**2)),
            compute_mean(np.sign(changes)),
            np.log(np.count_nonzero(values == values, axis=1)),
            compute_mean(1 - np.abs(np.sign(values[:, -60:]))),
            divide(component.std(axis=1), scale[:, 0]),
        ]
        window_features = [
            normalized[:, -self.lags :],
            compute_weighted_means(normalized, (0.7, 0.85, 0.93, 0.98)),
            slopes,
            np.column_stack(statistics),
            divide(median - level, scale),
            divide(level, np.abs(level) + 10 * scale),
            divide(component[:, length - 1, None], scale),
        ]
        step_features = [np.log1p(steps), divide(seasonal, scale)]
        step_features += [slopes[:, index, None] * (steps + 1) for index in (1, 3)]
        for season in schema.seasons:
            residuals = normalized - compute_moving_average(normalized, min(season, 13))
            cycles = split_cycles(residuals[:, -4 * season :], season)
            observed = split_cycles(divide(values[:, -season:] - level, scale), season)
            lagged = [
                observed[:, -1],
                cycles[:, -1],
                compute_mean(cycles[:, -2:]),
                compute_mean(cycles),
            ]
            step_features += [_take_steps(cycle, steps % season) for cycle in lagged]
        blocks = [block[:, None] for block in window_features]
        blocks += [feature[..., None] for feature in step_features]
        compressed = _compress(_stack_features(blocks, steps))
        return np.hstack([compressed, _build_exogenous_features(windows, steps)]), baseline, scale


class RecursiveStrategy(Strategy):
    """Predicts one step from the latest `lags` values, and feeds the prediction back.

    With `difference`, the baseline is the previous value, and otherwise the mean of the lags.
    """

    def __init__(self, lags: int = 14, difference: bool = True) -> None:
        self.lags = lags
        self.difference = difference

    def build_training_rows(
        self, windows: Windows, targets: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        scale = estimate_error_scale(windows.values, windows.schema.main_season)[:, None]
        X, baseline = self._build_features(
            windows, np.hstack([windows.values, targets]), steps, scale
        )
        X = np.hstack([X, _build_exogenous_features(windows, steps)])
        return X, ((_take_steps(targets, steps) - baseline) / scale).ravel()

    def forecast(self, windows: Windows, predict: Regressor) -> np.ndarray:
        (count, horizon), length = windows.ticks.shape, windows.values.shape[1]
        scale = estimate_error_scale(windows.values, windows.schema.main_season)[:, None]
        series = np.hstack([windows.values, np.zeros((count, horizon))])
        steps = np.broadcast_to(np.arange(horizon), (count, horizon))
        exogenous = _build_exogenous_features(windows, steps)
        for step in range(horizon):
            X, baseline = self._build_features(windows, series, steps[:, step, None], scale)
            changes = predict(np.hstack([X, exogenous[step::horizon]]))
            series[:, length + step] = baseline[:, 0] + scale[:, 0] * changes
        return series[:, length:]

    def _build_features(
        self, windows: Windows, series: np.ndarray, steps: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row reads only the values of `series` before its own step."""
        seasons = windows.schema.seasons
        seasonal_lags = [
            k * season + shift for season in seasons for k in (1, 2, 3) for shift in (0, 1)
        ]
        lags = np.union1d(np.arange(1, self.lags + 1), seasonal_lags).astype(int)
        columns = windows.values.shape[1] + steps[..., None] - lags[lags <= windows.values.shape[1]]
        lagged = _take_steps(series, columns.reshape(len(series), -1)).reshape(steps.size, -1)
        baseline = get_last_values(lagged[:, ::-1]) if self.difference else compute_mean(lagged)
        last_values = np.repeat(get_last_values(windows.values), steps.shape[1])
        baseline = np.where(np.isnan(lagged).all(axis=1), last_values, baseline)
        X = divide(lagged - baseline[:, None], np.repeat(scale, steps.shape[1], axis=0))
        means = [compute_mean(X[:, :width]) for width in (3, 7, X.shape[1])]
        return _compress(np.column_stack([X, *means])), baseline.reshape(steps.shape)


def _take_steps(array: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return array[np.arange(len(array))[:, None], steps]


def _compress(X: np.ndarray) -> np.ndarray:
    """Limit outliers, and give a missing lag the value of the baseline."""
    X = np.arcsinh(X.astype(np.float32) / 4)
    X[~np.isfinite(X)] = 0
    return X


def _stack_features(blocks: list[np.ndarray], steps: np.ndarray) -> np.ndarray:
    """Join blocks of shape (n_windows, 1 or n_steps, width) into a row for each step."""
    expanded = [np.broadcast_to(block, (*steps.shape, block.shape[2])) for block in blocks]
    return np.concatenate(expanded, axis=2, dtype=np.float32).reshape(steps.size, -1)


def _build_exogenous_features(windows: Windows, steps: np.ndarray) -> np.ndarray:
    """Return the calendar and the known covariates at `steps`, and all others up to the origin."""
    calendar = windows.schema.grid.get_calendar_features(_take_steps(windows.ticks, steps))
    blocks = [feature[..., None] for feature in calendar]
    blocks.append(windows.get_covariates(("static",), 1))
    recent = windows.get_covariates(("known", "past"), COVARIATE_WINDOW)
    blocks.append(recent[:, -1:] - compute_mean(recent)[:, None])
    # A leading indicator acts at a fixed delay: its value one horizon before the step is observed.
    horizon = windows.schema.horizon
    delayed = windows.get_covariates(("past",), horizon)
    if delayed.shape[1] == horizon:
        blocks.append(_take_steps(delayed, steps))
    if windows.future is not None:
        future = _take_steps(windows.get_future_covariates(), steps)
        recent = windows.get_covariates(("known",), COVARIATE_WINDOW)
        blocks += [future, future - compute_mean(recent)[:, None]]
    return _stack_features(blocks, steps)
