"""The HTML report of a forecaster."""

import os
from typing import Any

import numpy as np
from markupsafe import Markup

from pipeseer.forecasting.columns import get_id_keys
from pipeseer.forecasting.model import ForecastModel
from pipeseer.forecasting.panel import Origins
from pipeseer.report import write_page
from pipeseer.report.charts import BLUE, COLORS, create_chart, format_axis_as_dates
from pipeseer.report.pipelines import MAX_LEADERBOARD_ROWS

HISTORY_COLOR, BACKTEST_COLOR = COLORS[5], COLORS[1]
BAND_LEVELS = (0.1, 0.9, 0.25, 0.75)


def write_forecast_report(model: ForecastModel, path: str | os.PathLike[str]) -> None:
    write_page(path, "forecast.html", lambda: _build_context(model))


def _build_context(model: ForecastModel) -> dict[str, Any]:
    schema, panel, ensemble = model.schema, model.panel, model.ensembles[0]
    series = np.unique(model.backtest_series)
    outputs: Any = [None] * len(series)
    if model.ensemble is not None:
        origins = panel.get_final_origins().take(series)
        outputs = ensemble.forecast(schema, panel, origins, None, BAND_LEVELS).swapaxes(0, 1)
    titles = [", ".join(key) or schema.target.name for key in get_id_keys(panel.ids, series)]
    weights = dict(zip(ensemble.entry_indices, ensemble.weights, strict=True))
    rows = [
        {
            "rank": rank,
            "entry": model.entries[index],
            "weight": weights.get(index, 0.0),
            "features": " ".join(map(str, model.entries[index].result.pipeline.features)),
        }
        for rank, index in enumerate(model.rank_entries(), 1)
        if rank <= MAX_LEADERBOARD_ROWS or index in weights
    ]
    charts = [_plot_series(model, *pair) for pair in zip(series, outputs, strict=True)]
    return {
        "model": model,
        "scores": ensemble.scores,
        "charts": list(zip(titles, charts, strict=True)),
        "rows": rows,
        "colors": {"history": HISTORY_COLOR, "backtest": BACKTEST_COLOR, "forecast": BLUE},
    }


def _plot_series(model: ForecastModel, series: int, outputs: np.ndarray | None) -> Markup | None:
    schema, panel = model.schema, model.panel
    length = int(min(panel.lengths[series], max(5 * schema.horizon, 3 * schema.main_season)))
    origin = Origins(np.array([series]), panel.lengths[[series]])
    ticks = panel.get_ticks(origin, np.arange(-length, schema.horizon), schema.grid.step)[0]
    index: Any = schema.grid.to_index(ticks)
    times = (index.tz_localize(None) if schema.grid.time_zone else index).to_numpy()
    windows = np.flatnonzero(model.backtest_series == series)
    with create_chart() as chart:
        history = panel.take_steps(panel.values, origin, -length, 0, panel.lengths)[0]
        chart.axes.plot(times[:length], history, ".-", color=HISTORY_COLOR, lw=1.2, markersize=3)
        stop = length  # Windows are ordered from the latest, and overlapping ones are left out.
        for window in windows:
            start = (model.backtest_ticks[window] - ticks[0]) // schema.grid.step
            if start >= 0 and (stop == length or start + schema.horizon <= stop):
                forecast, stop = model.ensembles[0].backtest_forecasts[window], start
                span = times[start : start + schema.horizon]
                chart.axes.plot(span, forecast, ".-", color=BACKTEST_COLOR, markersize=3)
        if outputs is not None:
            for lower, upper in (outputs[1:3], outputs[3:5]):
                chart.axes.fill_between(times[length:], lower, upper, color=BLUE, alpha=0.16, lw=0)
            chart.axes.plot(times[length:], outputs[0], ".-", color=BLUE, markersize=3)
        if schema.grid.unit != "number":
            format_axis_as_dates(chart.axes.xaxis)
    return chart.svg
