"""Rolling-origin backtests: the windows that all pipelines share, and the metrics on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from pipeseer.forecasting.arrays import compute_mean_change, divide
from pipeseer.forecasting.panel import Origins, Panel, PanelSchema
from pipeseer.forecasting.pipeline import get_lower_bounds
from pipeseer.forecasting.quantiles import (
    QuantileCalibration,
    WindowScales,
    fit_quantile_calibration,
)
from pipeseer.tasks.objectives import ABSOLUTE_ERROR, SQUARED_ERROR, Objective

TARGET_WINDOW_COUNT, MAX_FOLD_COUNT = 1000, 24
MIN_HISTORY = 4  # A shorter window gives MASE an unreliable scale, if longer ones exist.
MAX_SCALE_CELLS = 4_000_000  # The MASE scale of a very long series comes from its recent steps.
WQL_LEVELS = tuple(level / 10 for level in range(1, 10))


@dataclass(frozen=True, eq=False)
class Backtest:
    """Forecast origins inside the series, and the targets after them.

    Attributes
    ----------
    train_lengths : for each series, the steps before its earliest origin. Global models train on
        these alone.
    targets : array of shape (n_origins, horizon), with NaN in gaps and after a series' end.
    mase_scales : the in-sample error of the seasonal naive forecast at each origin.
    """

    origins: Origins
    fold_count: int
    train_lengths: np.ndarray
    targets: np.ndarray
    mase_scales: np.ndarray
    scales: WindowScales
    lower_bounds: np.ndarray

    @cached_property
    def is_observed(self) -> np.ndarray:
        return ~np.isnan(self.targets)

    @cached_property
    def y(self) -> np.ndarray:
        """The observed targets. Predictions for a backtest have this shape."""
        return self.targets[self.is_observed]

    @cached_property
    def mase_weights(self) -> np.ndarray:
        """`mase_weights @ absolute errors` is the mean MASE of the windows that have a scale."""
        counts = self.is_observed.sum(axis=1)
        if not (window_count := np.count_nonzero(self.mase_scales)):  # Every history is constant.
            return np.full(len(self.y), 1 / len(self.y))
        return (
            np.repeat(divide(np.ones(len(counts)), self.mase_scales * counts), counts)
            / window_count
        )

    def to_matrix(self, predictions: np.ndarray) -> np.ndarray:
        matrix = np.full(self.targets.shape, np.nan)
        matrix[self.is_observed] = predictions
        return matrix

    def fit_calibration(self, predictions: np.ndarray) -> QuantileCalibration:
        return fit_quantile_calibration(self.targets - self.to_matrix(predictions), self.scales)


def create_backtest(
    schema: PanelSchema, panel: Panel, fold_count: int | None, max_windows: int, seed: int
) -> Backtest:
    """Place `fold_count` origins in each series. Above `max_windows`, use a sample of series."""
    lengths, season = panel.lengths, schema.main_season
    is_small = len(lengths) < 30
    default_count = min(MAX_FOLD_COUNT, ceil(min(TARGET_WINDOW_COUNT, max_windows) / len(lengths)))
    fold_count = fold_count or default_count
    span = lengths * (0.25 if is_small else 0.12)
    strides = (span // max(1, fold_count - 1)).astype(int).clip(1, schema.horizon)
    min_lengths = np.maximum((lengths + 1) // 2, np.where(lengths > season + 1, season + 1, 1))
    last_lengths = np.maximum(lengths - schema.horizon, min_lengths)
    counts = np.minimum(fold_count, (last_lengths - min_lengths) // strides + 1)
    train_lengths = last_lengths - (counts - 1) * strides
    is_eligible = last_lengths < lengths
    min_history = min(MIN_HISTORY, last_lengths[is_eligible].max(initial=0))
    series = np.flatnonzero(is_eligible & (last_lengths >= min_history))
    if len(series) > (max_series := max(1, max_windows // fold_count)):
        series = np.sort(np.random.default_rng(seed).choice(series, max_series, replace=False))
    positions, folds = np.nonzero(np.arange(fold_count) < counts[series][:, None])
    series = series[positions]
    origins = Origins(series, last_lengths[series] - folds * strides[series])
    targets = panel.take_steps(panel.values, origins, 0, schema.horizon, lengths)
    has_target = ~np.isnan(targets).all(axis=1)
    if not has_target.any():
        raise ValueError(
            "No series can be backtested: at least one needs two observations of y, and one of "
            f"them in its last horizon={schema.horizon} steps."
        )
    origins = origins.take(has_target)
    history = panel.get_history(origins, schema.context_length)
    return Backtest(
        origins,
        int(folds.max()) + 1,
        train_lengths,
        targets[has_target],
        _compute_mase_scales(panel, origins, season),
        WindowScales.from_history(history, season),
        get_lower_bounds(history),
    )


def _compute_mase_scales(panel: Panel, origins: Origins, season: int) -> np.ndarray:
    """A history without a seasonal change uses the change over one step."""
    scales = np.zeros(len(origins.series))
    size_classes = np.log2(origins.lengths).astype(int)  # Limits the padding of short series.
    for size_class in np.unique(size_classes):
        rows = size_classes == size_class
        length = min(
            int(origins.lengths[rows].max()), max(MAX_SCALE_CELLS // len(scales), 4 * season)
        )
        history = panel.get_history(origins.take(rows), length)
        seasonal = compute_mean_change(history, season)
        scales[rows] = np.where(seasonal > 0, seasonal, compute_mean_change(history, 1))
    return scales


@dataclass(frozen=True)
class ForecastMetric:
    """A metric for which lower is better. Ensemble selection minimizes its `objective`."""

    name: str
    objective: Objective
    function: Callable[[Backtest, np.ndarray], float]
    is_scaled: bool = False
    sign: int = -1

    @property
    def stored_name(self) -> str:
        return self.name

    def get_weights(self, backtest: Backtest) -> np.ndarray | None:
        return backtest.mase_weights if self.is_scaled else None


def _compute_mase(backtest: Backtest, predictions: np.ndarray) -> float:
    return float(backtest.mase_weights @ np.abs(predictions - backtest.y))


def _compute_mae(backtest: Backtest, predictions: np.ndarray) -> float:
    return ABSOLUTE_ERROR.compute_loss(backtest.y, predictions, None)


def _compute_rmse(backtest: Backtest, predictions: np.ndarray) -> float:
    return SQUARED_ERROR.compute_loss(backtest.y, predictions, None) ** 0.5


def _compute_wql(backtest: Backtest, predictions: np.ndarray) -> float:
    """Twice the mean pinball loss of the calibrated deciles, over the mean absolute target."""
    quantiles = backtest.fit_calibration(predictions).compute_quantiles(
        backtest.to_matrix(predictions), backtest.scales, backtest.lower_bounds, WQL_LEVELS
    )
    errors, levels = backtest.y - quantiles[:, backtest.is_observed], np.array(WQL_LEVELS)[:, None]
    losses = np.maximum(levels * errors, (levels - 1) * errors)
    return float(2 * losses.mean() / (np.abs(backtest.y).mean() or 1))


METRICS = {
    metric.name: metric
    for metric in (
        ForecastMetric("mase", ABSOLUTE_ERROR, _compute_mase, is_scaled=True),
        ForecastMetric("wql", ABSOLUTE_ERROR, _compute_wql),
        ForecastMetric("rmse", SQUARED_ERROR, _compute_rmse),
        ForecastMetric("mae", ABSOLUTE_ERROR, _compute_mae),
    )
}
