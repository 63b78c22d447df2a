"""Row-wise statistics of arrays of shape (n_series, n_steps), which ignore NaN."""

import numpy as np


def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, or 0 where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def split_missing(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `values` with 0 for NaN, and the mask of the observed ones."""
    is_observed = values == values
    return np.where(is_observed, values, 0), is_observed


def compute_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean over axis 1, or 0 without observations."""
    filled, is_observed = split_missing(values)
    return divide(filled.sum(axis=1), is_observed.sum(axis=1))


def compute_median(values: np.ndarray) -> np.ndarray:
    middle = (np.count_nonzero(values == values, axis=1) - 1) // 2
    return take_columns(np.sort(values, axis=1), middle)


def compute_mean_change(values: np.ndarray, lag: int) -> np.ndarray:
    later, earlier = values[:, lag:], values[:, :-lag]
    differences = later - earlier
    return compute_mean(np.abs(differences))


def take_columns(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return one value of each row."""
    return values[np.arange(len(values)), columns]


def get_last_values(values: np.ndarray) -> np.ndarray:
    """Return the last observation along axis 1, or NaN."""
    reversed_values = values[:, ::-1]
    ages = (reversed_values == reversed_values).argmax(axis=1, keepdims=True)
    return np.take_along_axis(reversed_values, ages, axis=1)[:, 0]


def get_decay_weights(length: int, decays: tuple[float, ...]) -> np.ndarray:
    """Return weights of shape (length, len(decays)), which are 1 at the last step."""
    ages = np.arange(length)[::-1, None]
    return np.maximum(np.array(decays) ** ages, 1e-100)


def compute_weighted_means(values: np.ndarray, decays: tuple[float, ...]) -> np.ndarray:
    """Return exponentially weighted means, of shape (n_series, len(decays))."""
    filled, is_observed = split_missing(values)
    weights = get_decay_weights(values.shape[1], decays)
    return divide(filled @ weights, is_observed.astype(float) @ weights)


def compute_slopes(values: np.ndarray, decays: tuple[float, ...]) -> np.ndarray:
    """Return the slopes of exponentially weighted least squares lines."""
    filled, is_observed = split_missing(values)
    weights, mask = get_decay_weights(values.shape[1], decays), is_observed.astype(float)
    times = np.arange(1 - values.shape[1], 1)[:, None]
    total = mask @ weights
    mean_time, mean_value = divide(mask @ (weights * times), total), divide(filled @ weights, total)
    variance = divide(mask @ (weights * times**2), total) - mean_time**2
    covariance = divide(filled @ (weights * times), total) - mean_time * mean_value
    return divide(covariance, np.where(variance > 1e-6, variance, 0))


def compute_moving_average(values: np.ndarray, width: int) -> np.ndarray:
    """Return the centered moving average. An even `width` gives half weight to both ends."""
    half, length = width // 2, values.shape[1]
    sums = []
    for array in split_missing(values):
        totals = np.zeros((len(values), length + 2 * half + 1))
        np.cumsum(array, axis=1, out=totals[:, half + 1 : half + 1 + length])
        totals[:, half + 1 + length :] = totals[:, half + length, None]
        window_sums = totals[:, 2 * half + 1 :] - totals[:, :length]
        if width % 2 == 0:
            window_sums += totals[:, 2 * half : -1] - totals[:, 1 : length + 1]
        sums.append(window_sums)
    return divide(*sums)


def split_cycles(values: np.ndarray, season: int) -> np.ndarray:
    """Reshape to (n_series, n_cycles, season), so that phase 0 is that of the next step."""
    padding = np.full((len(values), -values.shape[1] % season), np.nan)
    return np.hstack([padding, values]).reshape(len(values), -1, season)


def estimate_error_scale(values: np.ndarray, season: int) -> np.ndarray:
    """Return a scale of forecast errors: the recent changes over one step and over one season.

    It is 0 only for a constant series.
    """
    recent = values[:, -max(4 * season, 24) :]
    step_change, seasonal_change = (
        compute_mean_change(recent, 1),
        compute_mean_change(recent, season),
    )
    scale = np.where(seasonal_change > 0, np.sqrt(step_change * seasonal_change), step_change)
    if (is_zero := scale == 0).any():
        rows = values[is_zero]
        last_values = get_last_values(rows)[:, None]
        deviations = rows - last_values
        scale[is_zero] = compute_mean(np.abs(deviations))
    return scale
