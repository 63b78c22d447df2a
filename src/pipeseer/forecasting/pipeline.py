"""Train one forecasting pipeline, and forecast with it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from pipeseer.forecasting.panel import (
    Origins,
    Panel,
    PanelSchema,
    Windows,
    create_windows,
    get_recorded_future,
)
from pipeseer.forecasting.strategies import Strategy
from pipeseer.forecasting.transforms import KnownCovariates, TargetTransform, Transformed
from pipeseer.space.builder import PipelineBuilder
from pipeseer.space.pipeline import PipelineSpec

MAX_BATCH_CELLS, MAX_BATCH_ROWS = 150_000, 8000  # They bound memory and the time between checks.
WINDOW_CELLS_PER_ROW = 30  # Limits the time spent on features, relative to that of training.
MIN_TRAINING_ROWS = 20
MAX_FEATURE_VALUE = 8  # In standard deviations.


class InsufficientHistoryError(ValueError):
    """The series are too short to train a global model."""


@dataclass(frozen=True)
class TrainingLimits:
    """`check_deadline` may raise. At `stop_time`, the learner keeps the iterations that it has."""

    max_rows: int
    seed: int
    check_deadline: Callable[[], object] = bool
    stop_time: float = inf


@dataclass(eq=False)
class ForecastPipeline:
    """Target transforms, then a local model, or a `strategy` with the learner that it feeds."""

    transforms: list[TargetTransform]
    strategy: Strategy | None
    learner: Any
    feature_means: np.ndarray | None = None
    feature_scales: np.ndarray | None = None

    @property
    def reads_future_covariates(self) -> bool:
        return any(isinstance(transform, KnownCovariates) for transform in self.transforms)

    def fit(
        self, schema: PanelSchema, panel: Panel, lengths: np.ndarray, limits: TrainingLimits
    ) -> None:
        """Train a global model on the first `lengths` steps of the series."""
        if self.strategy is None:
            return
        origins, steps = _sample_training_steps(schema, lengths, limits)
        batches = []
        for batch in iterate_batches(schema, len(steps), steps.shape[1]):
            limits.check_deadline()
            batch_origins = origins.take(batch)
            future = get_recorded_future(schema, panel, batch_origins)
            windows = create_windows(schema, panel, batch_origins, future)
            targets = panel.take_steps(panel.values, batch_origins, 0, schema.horizon, lengths)
            windows, results = self._transform_windows(windows)
            for result in results:
                targets = result.apply(targets)
            X, y = self.strategy.build_training_rows(windows, targets, steps[batch])
            batches.append((X[is_usable := np.isfinite(y)], y[is_usable]))
        if (row_count := sum(len(y) for _, y in batches)) < MIN_TRAINING_ROWS:
            raise InsufficientHistoryError(
                f"a global model needs {MIN_TRAINING_ROWS} training rows, and the series give "
                f"{row_count}"
            )
        X, y = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
        del batches
        sample = np.ma.masked_invalid(X[:: 1 + len(X) // 5000].astype(float))
        self.feature_means, scales = sample.mean(axis=0).filled(0), sample.std(axis=0).filled(0)
        self.feature_scales = np.where(scales > 0, scales, inf)
        max_target = 10 + 2 * schema.horizon
        for _ in self.learner.iterate_stages(self._standardize(X), y.clip(-max_target, max_target)):
            if time.monotonic() > limits.stop_time:
                break
            limits.check_deadline()
        self.learner.save_best_iteration()

    def forecast(self, windows: Windows, check_deadline: Callable[[], object] = bool) -> np.ndarray:
        """Return an array of shape (n_origins, horizon), non-negative if the window is."""

        def predict_rows(X: np.ndarray) -> np.ndarray:
            check_deadline()
            return self.learner.predict(self._standardize(X))

        lower_bounds = get_lower_bounds(windows.values)
        windows, results = self._transform_windows(windows)
        if self.strategy is None:
            forecasts = self.learner.forecast(windows)
        else:
            forecasts = self.strategy.forecast(windows, predict_rows)
        for result in reversed(results):
            forecasts = result.invert(forecasts)
        return np.maximum(forecasts, lower_bounds)

    def _transform_windows(self, windows: Windows) -> tuple[Windows, list[Transformed]]:
        if not self.reads_future_covariates:
            windows = windows.without_future()
        results = []
        for transform in self.transforms:
            results.append(transform.transform_windows(windows))
            windows = windows.with_values(results[-1].values)
        return windows, results

    def _standardize(self, X: np.ndarray) -> np.ndarray:
        """Overwrites `X`."""
        X -= self.feature_means
        X /= self.feature_scales
        X[np.isnan(X)] = 0
        return X.clip(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE, out=X)


def build_forecast_pipeline(builder: PipelineBuilder, spec: PipelineSpec) -> ForecastPipeline:
    *steps, learner = map(builder.build_step, spec.steps())
    strategy = steps.pop() if steps and isinstance(steps[-1], Strategy) else None
    return ForecastPipeline(steps, strategy, learner)


def get_lower_bounds(history: np.ndarray) -> np.ndarray:
    return np.where(np.fmin.reduce(history, axis=1) >= 0, 0, -inf)[:, None]


def iterate_batches(schema: PanelSchema, origin_count: int, step_count: int) -> Iterator[slice]:
    cell_count = (schema.context_length + schema.horizon) * (1 + schema.covariate_width // 4)
    size = max(1, min(MAX_BATCH_CELLS // cell_count, MAX_BATCH_ROWS // step_count))
    return (slice(start, start + size) for start in range(0, origin_count, size))


def _sample_training_steps(
    schema: PanelSchema, lengths: np.ndarray, limits: TrainingLimits
) -> tuple[Origins, np.ndarray]:
    """Return a uniform sample of origins, and evenly spaced steps of the horizon for each."""
    rng, horizon = np.random.default_rng(limits.seed), schema.horizon
    min_lengths = (lengths // 4).clip(3, max(3, schema.context_length // 2))
    ends = np.cumsum(np.maximum(lengths - min_lengths, 0))
    max_count = min(
        limits.max_rows // min(horizon, 4),
        limits.max_rows * WINDOW_CELLS_PER_ROW // schema.context_length,
    )
    count = min(int(ends[-1]), max_count)
    indices = np.sort(rng.choice(ends[-1], count, replace=False))
    series = np.searchsorted(ends, indices, side="right")
    step_count = min(horizon, limits.max_rows // max(1, count))
    steps = (rng.random((count, 1)) + np.arange(step_count)) * horizon / step_count
    return Origins(series, lengths[series] - (ends[series] - indices)), steps.astype(int)
