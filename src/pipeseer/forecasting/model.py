"""A fitted forecaster, which prediction, saving and the report read."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pipeseer.data.findings import DataDiagnostics, format_names
from pipeseer.forecasting.columns import get_id_keys, match_ids
from pipeseer.forecasting.panel import Origins, Panel, PanelSchema, create_windows
from pipeseer.forecasting.pipeline import ForecastPipeline, get_lower_bounds, iterate_batches
from pipeseer.forecasting.quantiles import QuantileCalibration, WindowScales
from pipeseer.forecasting.rows import align_future_covariates, read_future_rows, read_history
from pipeseer.model.fit_summary import LeaderboardEntry
from pipeseer.runtime.threads import create_thread_pool, limit_blas_threads


@dataclass(frozen=True, eq=False)
class ForecastEnsemble:
    """A weighted mean of pipelines.

    Attributes
    ----------
    entry_indices : the leaderboard entry of each pipeline.
    scores : every metric on the backtest, by name.
    backtest_forecasts : for the windows in `ForecastModel.backtest_series`.
    """

    pipelines: list[ForecastPipeline]
    weights: list[float]
    entry_indices: list[int]
    calibration: QuantileCalibration
    scores: dict[str, float]
    backtest_forecasts: np.ndarray

    def forecast(
        self,
        schema: PanelSchema,
        panel: Panel,
        origins: Origins,
        future: np.ndarray | None,
        levels: Sequence[float],
        thread_count: int = 1,
    ) -> np.ndarray:
        """Return the point forecast, then the quantiles: (1 + len(levels), n_origins, horizon)."""
        outputs = np.empty((1 + len(levels), len(origins.series), schema.horizon))

        @np.errstate(all="ignore")
        def forecast_batch(batch: slice) -> None:
            batch_future = None if future is None else future[batch]
            windows = create_windows(schema, panel, origins.take(batch), batch_future)
            forecasts = [pipeline.forecast(windows) for pipeline in self.pipelines]
            outputs[0, batch] = np.tensordot(self.weights, forecasts, 1)
            scales = WindowScales.from_history(windows.values, schema.main_season)
            outputs[1:, batch] = self.calibration.compute_quantiles(
                outputs[0, batch], scales, get_lower_bounds(windows.values), levels
            )

        with limit_blas_threads(), create_thread_pool(thread_count) as pool:
            list(pool.map(forecast_batch, iterate_batches(schema, len(origins.series), 1)))
        return outputs


@dataclass(frozen=True, eq=False)
class ForecastModel:
    """The result of a fit.

    Attributes
    ----------
    panel : the end of each training series.
    ensemble : forecasts without future covariates. None if `known_covariates` requires them.
    covariate_ensemble : forecasts with them. None if there are no known covariates.
    backtest_series, backtest_ticks : the series and first tick of each plotted window.
    """

    schema: PanelSchema
    panel: Panel
    ensemble: ForecastEnsemble | None
    covariate_ensemble: ForecastEnsemble | None
    entries: list[LeaderboardEntry]
    metric_name: str
    findings: DataDiagnostics
    backtest_series: np.ndarray
    backtest_ticks: np.ndarray
    seconds: float

    @property
    def ensembles(self) -> list[ForecastEnsemble]:
        """The first one gives the model's score."""
        return [item for item in (self.ensemble, self.covariate_ensemble) if item is not None]

    def rank_entries(self) -> list[int]:
        scores = np.array([entry.score for entry in self.entries], float)
        return scores.argsort(kind="stable").tolist()

    def build_leaderboard(self) -> pd.DataFrame:
        columns: dict[str, Any] = {
            "pipeline": [str(entry.result.pipeline) for entry in self.entries],
            "status": [entry.result.status for entry in self.entries],
            "score": np.array([entry.score for entry in self.entries], float),
            "seconds": [entry.result.seconds for entry in self.entries],
        }
        for name, item in zip(("weight", "weight_with_covariates"), self.ensembles, strict=False):
            columns[name] = np.bincount(item.entry_indices, item.weights, len(self.entries))
        columns["reason"] = [entry.description for entry in self.entries]
        return pd.DataFrame(columns).iloc[self.rank_entries()].reset_index(drop=True)

    def predict(
        self, X_future: Any, history: Any, levels: Sequence[float], thread_count: int
    ) -> pd.DataFrame:
        """`AutoForecaster.predict` documents the arguments."""
        schema = self.schema
        panel = self.panel if history is None else read_history(schema, self.panel, history)
        origins = panel.get_final_origins()
        first_ticks = panel.start_ticks + panel.lengths * schema.grid.step
        if X_future is None:
            if self.ensemble is None:
                names = ", ".join(map(repr, schema.get_covariate_names("known")))
                raise ValueError(
                    f"The forecast needs the future values of the known covariates {names}. Pass a "
                    f"table with horizon={schema.horizon} rows for each series."
                )
            outputs = self.ensemble.forecast(schema, panel, origins, None, levels, thread_count)
            return self._build_frame(panel.ids, first_ticks, outputs, levels)
        rows = read_future_rows(schema, X_future)
        matches = match_ids(rows.ids, panel.ids)
        is_new = matches < 0
        first_ticks = np.where(is_new, rows.ticks[rows.get_first_rows()], first_ticks[matches])
        future = align_future_covariates(schema, rows, first_ticks)[~is_new]
        outputs = np.empty((1 + len(levels), len(matches), schema.horizon))
        outputs[:, ~is_new] = self.ensembles[-1].forecast(
            schema, panel, origins.take(matches[~is_new]), future, levels, thread_count
        )
        if is_new.any():
            names = format_names([", ".join(key) for key in get_id_keys(rows.ids, is_new)])
            text = f"Series without history get the recent distribution of all series: {names}."
            warnings.warn(text, UserWarning, stacklevel=3)
            recent = panel.get_history(origins, max(schema.main_season, schema.horizon))
            outputs[:, is_new] = np.nanquantile(recent, [0.5, *levels])[:, None, None]
        return self._build_frame(rows.ids, first_ticks, outputs, levels)

    def _build_frame(
        self,
        ids: tuple[np.ndarray, ...],
        first_ticks: np.ndarray,
        outputs: np.ndarray,
        levels: Sequence[float],
    ) -> pd.DataFrame:
        schema = self.schema
        ticks = first_ticks[:, None] + np.arange(schema.horizon) * schema.grid.step
        names = [*schema.id_names, schema.time_column.name, "prediction", *map(str, levels)]
        arrays: list[Any] = [np.repeat(column, schema.horizon) for column in ids]
        arrays += [schema.grid.to_index(ticks.ravel()), *outputs.reshape(len(outputs), -1)]
        return pd.DataFrame(dict(enumerate(arrays))).set_axis(names, axis=1)
