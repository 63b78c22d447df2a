"""Local models, vectorized across series. Each estimates its parameters from the given window."""

from itertools import product

import numpy as np
from sklearn.base import BaseEstimator

from pipeseer.forecasting.arrays import (
    compute_mean,
    compute_slopes,
    compute_weighted_means,
    divide,
    get_last_values,
    split_cycles,
    split_missing,
)
from pipeseer.forecasting.panel import Windows

MAX_SMOOTHING_LENGTH = 300
INITIAL_STEP_COUNT = 8  # The initial level and trend are a line through this many steps.
ALPHAS = (0.02, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)


class LocalModel(BaseEstimator):
    def forecast(self, windows: Windows) -> np.ndarray:
        """Return an array of shape (n_origins, horizon)."""
        raise NotImplementedError


class SeasonalNaive(LocalModel):
    """Repeats the last observation of each phase of the shortest season, or of the longest."""

    def __init__(self, longest: bool = False) -> None:
        self.longest = longest

    def forecast(self, windows: Windows) -> np.ndarray:
        schema = windows.schema
        season = max(schema.seasons, default=1) if self.longest else schema.main_season
        cycle = get_last_values(split_cycles(windows.values, season))
        cycle = np.where(np.isnan(cycle), get_last_values(windows.values)[:, None], cycle)
        return cycle[:, np.arange(schema.horizon) % season]


class Naive(LocalModel):
    """Repeats the last observation, plus `drift` times the mean change per step."""

    def __init__(self, drift: float = 0.0) -> None:
        self.drift = drift

    def forecast(self, windows: Windows) -> np.ndarray:
        slopes = self.drift * compute_mean(np.diff(windows.values))
        steps = np.arange(1, windows.schema.horizon + 1)
        return get_last_values(windows.values)[:, None] + slopes[:, None] * steps


class Theta(LocalModel):
    """Simple exponential smoothing, with `drift` times the slope of the linear trend.

    `drift=0.5` is the classical Theta method, and `drift=0` has no trend.
    """

    def __init__(self, drift: float = 0.5) -> None:
        self.drift = drift

    def forecast(self, windows: Windows) -> np.ndarray:
        values, horizon = windows.values[:, -MAX_SMOOTHING_LENGTH:], windows.schema.horizon
        line = self.drift * compute_slopes(values, (1.0,)) * np.arange(-values.shape[1], horizon)
        grid = np.array([(alpha, 0, 0) for alpha in ALPHAS])
        smoothed = smooth_exponentially(values - line[:, :-horizon], grid, horizon)
        return smoothed + line[:, -horizon:]


class ExponentialSmoothing(LocalModel):
    """Holt's linear method, whose trend is `damped` or not."""

    def __init__(self, damped: bool = True) -> None:
        self.damped = damped

    def forecast(self, windows: Windows) -> np.ndarray:
        dampings = (0.8, 0.9, 0.98) if self.damped else (1.0,)
        grid = np.array(list(product(ALPHAS[1::2] + ALPHAS[-1:], (0.02, 0.1, 0.3), dampings)))
        values = windows.values[:, -MAX_SMOOTHING_LENGTH:]
        return smooth_exponentially(values, grid, windows.schema.horizon)


class TeunterSyntetosBabai(LocalModel):
    """For intermittent demand: the smoothed probability of demand times its smoothed size."""

    def __init__(self, alpha: float = 0.05) -> None:
        self.alpha = alpha

    def forecast(self, windows: Windows) -> np.ndarray:
        values = windows.values
        probability = compute_weighted_means(np.abs(np.sign(values)), (1 - self.alpha,))
        size = compute_weighted_means(np.where(values == 0, np.nan, values), (1 - self.alpha / 2,))
        return np.repeat(probability * size, windows.schema.horizon, axis=1)


def smooth_exponentially(values: np.ndarray, grid: np.ndarray, horizon: int) -> np.ndarray:
    """Run damped-trend smoothing for each row of `grid`, and average the forecasts by likelihood.

    A row of `grid` holds alpha, beta as a fraction of alpha, and the damping factor. A missing
    value advances the state without correcting it.
    """
    center = get_last_values(values)[:, None]
    unit = compute_mean(np.abs(values - center))[:, None]
    normalized = divide(values - center, unit)
    filled, is_observed = split_missing(normalized)
    starts = is_observed.argmax(axis=1)
    alpha, beta, damping = grid.T.astype(np.float32)[..., None]
    beta, has_trend = alpha * beta, bool(damping.any())
    initial_level, initial_trend = _estimate_initial_state(normalized, starts, has_trend)
    level, trend, squared_errors, error = np.zeros((4, len(grid), len(values)), np.float32)
    targets, masks = (np.array(array.T, np.float32, order="C") for array in (filled, is_observed))
    start_steps = set(starts.tolist())
    for step in range(min(start_steps), values.shape[1]):
        if step in start_steps:
            rows = starts == step
            level[:, rows], trend[:, rows] = initial_level[rows], initial_trend[rows]
        if has_trend:
            trend *= damping
            level += trend
        np.subtract(targets[step], level, out=error)
        error *= masks[step]
        level += alpha * error
        if has_trend:
            trend += beta * error
        squared_errors += error * error
    log_errors = np.log(squared_errors.astype(float) + 1e-12)
    weights = np.exp(-0.5 * is_observed.sum(axis=1) * (log_errors - log_errors.min(axis=0)))
    weights /= weights.sum(axis=0)
    trend_factors = np.cumsum(damping ** np.arange(1, horizon + 1), axis=1)
    forecasts = (weights * level).sum(axis=0)[:, None] + (weights * trend).T @ trend_factors
    return center + unit * np.nan_to_num(forecasts)


def _estimate_initial_state(
    values: np.ndarray, starts: np.ndarray, has_trend: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the level and the trend one step before each series' first observation."""
    steps = np.arange(INITIAL_STEP_COUNT)
    padded = np.pad(values, ((0, 0), (0, len(steps))), constant_values=np.nan)
    head = np.take_along_axis(padded, starts[:, None] + steps, axis=1)
    slopes = compute_slopes(head, (1.0,)) * has_trend
    slopes[np.count_nonzero(head == head, axis=1) < 4] = 0
    detrended = head - slopes * (steps + 1)
    return compute_weighted_means(detrended[:, ::-1], (0.6,))[:, 0], slopes[:, 0]
