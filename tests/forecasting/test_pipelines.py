from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.tsa.holtwinters import Holt

from pipeseer.forecasting.backtest import METRICS, create_backtest
from pipeseer.forecasting.panel import Origins, create_windows, get_recorded_future
from pipeseer.forecasting.pipeline import TrainingLimits, build_forecast_pipeline
from pipeseer.forecasting.primitives import PRIMITIVES, load_grammar, read_bundled_text
from pipeseer.forecasting.reading import TableOptions, read_training_table
from pipeseer.forecasting.statistical import smooth_exponentially
from pipeseer.space.builder import PipelineBuilder
from pipeseer.space.syntax import parse_pipeline

PORTFOLIO = [line for line in read_bundled_text("portfolio.txt").splitlines() if line[0] != "#"]
PORTFOLIO.remove("chronos_bolt")  # It downloads weights, so it has its own test.


def read_panel(table):
    options = TableOptions(7, "day", "store", ["promotion"] if "promotion" in table else None)
    return read_training_table(table.drop(columns="units"), table["units"], options)[:2]


def train_and_forecast(text, schema, panel, lengths):
    builder = PipelineBuilder(PRIMITIVES, "absolute_error", 0)
    pipeline = build_forecast_pipeline(builder, parse_pipeline(text))
    if pipeline.strategy is not None:
        pipeline.learner.set_params(steps=4)
    origins = Origins(np.arange(len(lengths)), lengths)
    with np.errstate(all="ignore"):
        pipeline.fit(schema, panel, lengths, TrainingLimits(600, 0))
        future = get_recorded_future(schema, panel, origins)
        return pipeline.forecast(create_windows(schema, panel, origins, future))


@pytest.fixture(scope="module")
def panel_with_gaps(create_sales):
    return read_panel(create_sales(4, 60).sample(frac=0.9, random_state=0))


@pytest.mark.parametrize("text", PORTFOLIO)
@settings(max_examples=2, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1000))
def test_later_values_do_not_change_a_forecast(panel_with_gaps, text, seed):
    """After the origin, only the known covariates inside the horizon keep their values."""
    schema, panel = panel_with_gaps
    rng = np.random.default_rng(seed)
    lengths = rng.integers(20, 45, len(panel.lengths))
    steps = np.arange(len(panel.values)) - np.repeat(panel.offsets + lengths, panel.lengths)
    values, covariates = panel.values.copy(), panel.covariates.copy()
    values[steps >= 0] = rng.normal(0, 1000, (steps >= 0).sum())
    for index, covariate in enumerate(schema.covariates):
        is_hidden = steps >= (schema.horizon if "known_covariates" in text else 0)
        is_hidden = is_hidden if covariate.role == "known" else steps >= 0
        covariates[is_hidden, index] = rng.normal(0, 1000, is_hidden.sum())
    expected = train_and_forecast(text, schema, panel, lengths)
    changed = replace(panel, values=values, covariates=covariates)
    np.testing.assert_array_equal(train_and_forecast(text, schema, changed, lengths), expected)
    assert not np.array_equal(train_and_forecast(text, schema, changed, lengths + 3), expected)


@pytest.mark.parametrize("text", PORTFOLIO)
def test_pipelines_handle_degenerate_series(text):
    rng = np.random.default_rng(0)
    series = {
        "constant": np.full(40, 3.0),
        "intermittent": rng.poisson(0.2, 60) * 4.0,
        "long_gap": np.r_[5.0, 6.0, np.full(130, np.nan)],
        "negative": rng.normal(-5, 1, 140),
        "one": np.array([2.0]),
        "two": np.array([2.0, 123456.0]),
        "zeros": np.zeros(30),
    }
    frames = [
        pd.DataFrame({"store": name, "day": pd.date_range(end="2024", periods=len(y)), "units": y})
        for name, y in series.items()
    ]
    schema, panel = read_panel(pd.concat(frames, ignore_index=True))
    assert load_grammar().derive(parse_pipeline(text)) is not None
    forecasts = dict(
        zip(series, train_and_forecast(text, schema, panel, panel.lengths), strict=True)
    )
    assert np.isfinite(list(forecasts.values())).all()
    assert (forecasts["intermittent"] >= 0).all()
    assert (forecasts["negative"] < 0).all()
    for name, expected in {"constant": 3, "long_gap": 6, "one": 2, "zeros": 0}.items():
        np.testing.assert_allclose(forecasts[name], expected, atol=1e-6)


def test_smoothing_matches_statsmodels():
    y = np.random.default_rng(0).normal(0.5, 1, 200).cumsum()
    holt = Holt(y, damped_trend=True, initialization_method="heuristic")
    expected = holt.fit(0.5, 0.3, damping_trend=0.9, optimized=False).forecast(5)
    forecast = smooth_exponentially(y[None], np.array([[0.5, 0.3, 0.9]]), 5)
    np.testing.assert_allclose(forecast[0], expected, rtol=1e-5)


def test_backtest_follows_training_and_computes_mase(create_sales):
    table = create_sales(3, 80)
    backtest = create_backtest(*read_panel(table), 3, 100, 0)
    assert len(backtest.origins.series) == 9
    assert (backtest.train_lengths[backtest.origins.series] <= backtest.origins.lengths).all()
    values, expected = table["units"].to_numpy().reshape(3, 80), []
    for series, length in zip(*backtest.origins, strict=True):
        history, targets = values[series, :length], values[series, length : length + 7]
        expected.append(np.abs(targets - 70).mean() / np.abs(history[7:] - history[:-7]).mean())
    score = METRICS["mase"].function(backtest, np.full(len(backtest.y), 70))
    assert score == pytest.approx(np.mean(expected))
