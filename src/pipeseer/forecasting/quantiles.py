"""Calibrate quantile forecasts on the errors of a backtest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeseer.forecasting.arrays import compute_mean, divide, estimate_error_scale

LEVELS = np.linspace(0, 1, 1001)
MIN_OBSERVATIONS = 5  # A shorter history borrows the relative scale of the other series.
SYMMETRY_PRIOR_WINDOWS = 30  # With this many backtest windows, half of the errors' skew is kept.
MAX_INFLATION, INFLATION_PRIOR_WINDOWS = 0.6, 4


@dataclass(frozen=True, eq=False)
class WindowScales:
    """The error scale, mean magnitude and observation count of each window."""

    scales: np.ndarray
    magnitudes: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_history(cls, history: np.ndarray, season: int) -> WindowScales:
        counts = np.count_nonzero(history == history, axis=1)
        return cls(estimate_error_scale(history, season), compute_mean(np.abs(history)), counts)

    def compute_widths(self, relative_scale: float, horizon: int) -> np.ndarray:
        """Return a scale for each window and step. Estimation error widens a short history's."""
        prior_weights = np.maximum(1 - (self.counts - 1) / (MIN_OBSERVATIONS - 1), 0)
        scales = self.scales + prior_weights * (relative_scale * self.magnitudes - self.scales)
        return scales[:, None] * np.sqrt(1 + np.arange(1, horizon + 1) / self.counts[:, None])


@dataclass(frozen=True, eq=False)
class QuantileCalibration:
    """An error is `window scale * step_factors[step] * e`, with `e` from one pooled distribution.

    Attributes
    ----------
    relative_scale : the median ratio of a window's error scale to its magnitude.
    error_quantiles : the quantiles of `e` at `LEVELS`.
    """

    relative_scale: float
    step_factors: np.ndarray
    error_quantiles: np.ndarray

    def compute_quantiles(
        self,
        forecasts: np.ndarray,
        scales: WindowScales,
        lower_bounds: np.ndarray,
        levels: Sequence[float],
    ) -> np.ndarray:
        """Return an array of shape (len(levels), n_origins, horizon)."""
        widths = scales.compute_widths(self.relative_scale, forecasts.shape[1]) * self.step_factors
        errors = np.interp(levels, LEVELS, self.error_quantiles)
        return np.maximum(forecasts + errors[:, None, None] * widths, lower_bounds)


def fit_quantile_calibration(errors: np.ndarray, scales: WindowScales) -> QuantileCalibration:
    """`errors` holds targets minus forecasts, of shape (n_origins, horizon), with NaN for none."""
    ratios = divide(scales.scales, scales.magnitudes)
    relative_scale = float(np.median(ratios[ratios > 0])) if ratios.any() else 1.0
    widths = scales.compute_widths(relative_scale, errors.shape[1])
    has_scale = widths[:, 0] > 0
    scaled = errors[has_scale] / widths[has_scale]
    steps = np.arange(1, errors.shape[1] + 1)
    if not (is_observed := scaled == scaled).any():
        return QuantileCalibration(relative_scale, np.ones(len(steps)), np.zeros(len(LEVELS)))
    step_factors = steps ** _fit_growth_exponent(scaled)
    pooled = (scaled / step_factors)[is_observed]
    symmetric = np.quantile(np.concatenate([pooled, -pooled]), LEVELS)
    skew_weight = len(scaled) / (len(scaled) + SYMMETRY_PRIOR_WINDOWS)
    quantiles = symmetric + skew_weight * (np.quantile(pooled, LEVELS) - symmetric)
    # The same few windows chose the ensemble, so they understate its errors.
    quantiles *= 1 + MAX_INFLATION / (1 + len(scaled) / INFLATION_PRIOR_WINDOWS)
    return QuantileCalibration(relative_scale, step_factors, quantiles)


def _fit_growth_exponent(errors: np.ndarray) -> float:
    """Fit `mean absolute error ~ step ** exponent`, with a weak prior for few errors."""
    magnitudes = np.abs(errors)
    means = compute_mean(np.minimum(magnitudes, np.nanquantile(magnitudes, 0.98)).T)
    counts = np.count_nonzero(errors == errors, axis=0)[means > 0]
    if len(counts) < 2:
        return 0.5
    log_steps, log_means = np.log(np.flatnonzero(means > 0) + 1), np.log(means[means > 0])
    log_steps -= np.average(log_steps, weights=counts)
    prior_weight, prior_exponent = 5, 0.3
    covariance = counts @ (log_steps * log_means) + prior_weight * prior_exponent
    return float(np.clip(covariance / (counts @ log_steps**2 + prior_weight), 0, 1.5))
