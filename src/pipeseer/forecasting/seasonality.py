"""Detect seasonal periods, and estimate seasonal components."""

import numpy as np

from pipeseer.forecasting.arrays import (
    compute_mean,
    compute_moving_average,
    compute_slopes,
    divide,
    split_cycles,
    split_missing,
    take_columns,
)

MIN_SMOOTHED_SEASON = 48  # A longer season has a smooth and a rough part, shrunk separately.
SHRINKAGE = 1.0


def detect_season(values: np.ndarray) -> tuple[int, ...]:
    """Return the period at which the series' pooled autocorrelation peaks, if there is one."""
    detrended = values - compute_slopes(values, (1.0,)) * np.arange(values.shape[1])
    for signal, min_correlation in ((np.diff(values), 0.12), (detrended, 0.5)):
        centered, is_observed = split_missing(signal - compute_mean(signal)[:, None])
        normalized = divide(centered, np.linalg.norm(centered, axis=1, keepdims=True))
        spectrum = np.abs(np.fft.rfft(normalized, 2 * signal.shape[1])) ** 2
        correlations = np.fft.irfft(spectrum.mean(axis=0))[: signal.shape[1] // 2 + 1]
        heights = correlations[2:-1]
        is_peak = (heights > correlations[1:-2]) & (heights >= correlations[3:])
        is_peak &= heights > max(min_correlation, 4 / max(1, is_observed.sum()) ** 0.5)
        is_peak &= heights > np.minimum.accumulate(correlations)[2:-1] + min_correlation
        if is_peak.any():  # A multiple of the period can be slightly higher by chance.
            is_peak &= heights >= 0.7 * heights[is_peak].max()
            return (int(is_peak.argmax()) + 2,)
    return ()


def estimate_seasonal_component(
    values: np.ndarray, seasons: tuple[int, ...], horizon: int, decay: float
) -> np.ndarray:
    """Return the additive seasonal component of `values` and of the `horizon` steps after them.

    This is a classical decomposition for each season in turn. Each cycle has `decay` times the
    weight of the next one, and a pattern is shrunk toward 0 by the fraction that noise explains.
    """
    length = values.shape[1]
    component = np.zeros((len(values), length + horizon))
    centered = values - compute_mean(values)[:, None]
    for season in (season for season in seasons if season < length):
        residuals = _remove_trend(centered - component[:, :length], season)
        pattern = np.zeros((len(values), season))
        if season >= MIN_SMOOTHED_SEASON:
            rough = residuals - compute_moving_average(residuals, season // 24 * 2 + 1)
            pattern, residuals = _estimate_pattern(residuals - rough, season, decay), rough
        pattern += _estimate_pattern(residuals, season, decay)
        component += pattern[:, np.arange(-length, horizon) % season]
    return component


def _remove_trend(values: np.ndarray, season: int) -> np.ndarray:
    """The moving average is extended linearly where its window passes an end of the series."""
    trend, times = compute_moving_average(values, season), np.arange(values.shape[1])
    last = len(times) - 1 - season // 2
    first = np.minimum((values == values).argmax(axis=1) + season // 2, last)
    span = np.minimum(last - first, season)
    first_level, last_level = take_columns(trend, first), trend[:, last]
    first_slope = divide(take_columns(trend, first + span) - first_level, span)
    last_slope = divide(last_level - take_columns(trend, last - span), span)
    trend[:, last:] = last_level[:, None] + last_slope[:, None] * (times[last:] - last)
    distances = times - first[:, None]
    head = first_level[:, None] + first_slope[:, None] * distances
    return values - np.where(distances < 0, head, trend)


def _estimate_pattern(residuals: np.ndarray, season: int, decay: float) -> np.ndarray:
    cycles, is_observed = split_missing(split_cycles(residuals, season))
    mask, weights = is_observed.astype(float), decay ** np.arange(cycles.shape[1])[::-1]
    totals = weights @ mask
    pattern = divide(weights @ cycles, totals)
    phase_counts = np.count_nonzero(totals, axis=1)
    degrees_of_freedom = mask.sum(axis=(1, 2)) - phase_counts
    deviations = (cycles - pattern[:, None]) * mask
    variance = divide(np.einsum("ijk,ijk->i", deviations, deviations), degrees_of_freedom)
    noise = variance * divide(weights**2 @ mask, totals**2).sum(axis=1)
    pattern -= divide(pattern.sum(axis=1), phase_counts)[:, None] * (totals > 0)
    strength = 1 - SHRINKAGE * divide(noise, np.square(pattern).sum(axis=1))
    strength[degrees_of_freedom < np.maximum(3, phase_counts / 5)] = 0
    return pattern * np.maximum(strength, 0)[:, None]
