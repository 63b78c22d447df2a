import numpy as np
import pandas as pd
import polars as pl
import pytest

from pipeseer import AutoForecaster


def create_series(times):
    return pd.DataFrame({"day": times, "units": 10.0 + np.arange(len(times))})


@pytest.mark.parametrize(
    ("frequency", "time_zone", "start", "description", "seasons"),
    [
        ("D", None, "2024-01-01", "1 day", (7,)),
        ("D", "Europe/Paris", "2024-02-02", "1 day", (7,)),
        ("B", None, "1969-11-03", "1 day (Mon, Tue, Wed, Thu, Fri)", (5,)),
        ("W-FRI", None, "2024-01-01", "1 week", (52,)),
        ("4W", None, "2024-01-01", "4 weeks", (13,)),
        ("MS", None, "2020-01-01", "1 month", (12,)),
        ("ME", None, "2019-03-01", "1 month", (12,)),
        ("QE", None, "2000-01-01", "1 quarter", (4,)),
        ("YS", None, "1950-01-01", "1 year", ()),
        ("h", "America/New_York", "2024-11-01", "1 hour", (24,)),
        ("h", "America/New_York", "2024-03-07 16:00", "1 hour", (24,)),
        ("15min", None, "2024-01-01", "15 minutes", ()),
    ],
)
def test_forecast_continues_the_frequency(
    fit_forecaster, frequency, time_zone, start, description, seasons
):
    times = pd.date_range(start, periods=62, freq=frequency, tz=time_zone)
    model = fit_forecaster(create_series(times[:56]), 6, max_evaluations=1)
    assert (model.frequency_, model.seasons_) == (description, seasons)
    assert model.predict()["day"].tolist() == times[56:].tolist()
    assert f"Frequency: {description}" in str(model.findings_)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (list(range(1990, 2010)), 2010),
        (list(range(0, 100, 5)), 100),
        ([2000 + index / 4 for index in range(20)], 2005),
        ([202_301 + index for index in range(12)] + [202_401], pd.Timestamp("2024-02-01")),
        (pd.period_range("2020-01", periods=14, freq="M"), pd.Timestamp("2021-03-01")),
        ([f"{day}/01/2024" for day in range(10, 32)], pd.Timestamp("2024-02-01")),
        (
            pd.date_range("2024-03-20", periods=20, tz="Europe/Paris").map(pd.Timestamp.isoformat),
            pd.Timestamp("2024-04-09"),
        ),
    ],
)
def test_time_notations(fit_forecaster, times, expected):
    model = fit_forecaster(create_series(times), 2, max_evaluations=1)
    assert model.predict()["day"][0] == expected


def test_local_six_hour_steps_continue_across_daylight_saving(fit_forecaster):
    times = pd.date_range("2024-03-25", periods=44, freq="6h").tz_localize("Europe/Paris")
    assert fit_forecaster(create_series(times[:40]), 4).predict()["day"].tolist() == list(
        times[40:]
    )


@pytest.mark.parametrize(("amplitude", "expected"), [(5, (9,)), (0, ())])
def test_season_of_a_numeric_time_column_is_detected(fit_forecaster, amplitude, expected):
    steps = np.arange(150)
    units = amplitude * np.sin(2 * np.pi * steps / 9) + np.random.default_rng(0).normal(size=150)
    assert fit_forecaster(pd.DataFrame({"day": steps, "units": units})).seasons_ == expected


def test_row_order_and_table_type_do_not_matter(create_sales, fit_forecaster):
    table = create_sales()
    expected = fit_forecaster(table).predict()
    pd.testing.assert_frame_equal(fit_forecaster(table.sample(frac=1)).predict(), expected)
    model = AutoForecaster(**fit_forecaster(table).get_params())
    frame = pl.from_pandas(table)
    pd.testing.assert_frame_equal(
        model.fit(frame.drop("units"), frame["units"]).predict(), expected
    )
    indexed = table.set_index(["store", "day"])
    pd.testing.assert_frame_equal(model.fit(indexed, indexed["units"]).predict(), expected)


def test_several_id_columns(create_sales, fit_forecaster):
    table = create_sales(4).assign(store=lambda table: table["store"].astype(int) // 2)
    forecast = fit_forecaster(table, 1, id_column=["store", "region"]).predict()
    expected = [[0, "north"], [0, "south"], [1, "north"], [1, "south"]]
    assert forecast[["store", "region"]].to_numpy().tolist() == expected


def test_duplicate_timestamp_is_named(create_sales, fit_forecaster):
    table = create_sales()
    with pytest.raises(ValueError, match=r"Duplicate timestamp.*2024-01-11 of series '001'"):
        fit_forecaster(pd.concat([table, table.iloc[[100]]], ignore_index=True))


def test_repeated_naive_hour_mentions_daylight_saving(fit_forecaster):
    times = pd.date_range("2024-11-02", periods=50, freq="h", tz="America/New_York")
    with pytest.raises(ValueError, match=r"2024-11-03 01:00:00.*daylight saving"):
        fit_forecaster(create_series(times.tz_localize(None)))


def test_time_off_the_grid_is_named(fit_forecaster):
    table = create_series(pd.date_range("2024-01-01", periods=30, freq="7D"))
    table.loc[10, "day"] += pd.Timedelta(days=1)
    with pytest.raises(ValueError, match=r"2024-03-12 in 'day' does not match .* 1 week"):
        fit_forecaster(table)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"time_column": "date"}, "time_column names the column 'date'"),
        ({"time_column": "region"}, "must hold at least two dates or numbers"),
        ({"known_covariates": ["price"]}, "known_covariates names the column 'price'"),
        ({"quantiles": [10, 90]}, "between 0 and 1"),
        ({"seasons": [0]}, "positive integers"),
        ({"include": ["arima"]}, "no learner 'arima'"),
        ({"max_evaluations": None}, "needs max_evaluations"),
    ],
)
def test_invalid_parameters(create_sales, fit_forecaster, params, message):
    with pytest.raises(ValueError, match=message):
        fit_forecaster(create_sales(), **params)


@pytest.mark.parametrize("column", ["store", "day"])
def test_missing_key_is_rejected(create_sales, fit_forecaster, column):
    table = create_sales()
    table.loc[5, column] = None
    with pytest.raises(ValueError, match=f"'{column}' is missing.*first in row 5"):
        fit_forecaster(table)


def test_future_rows_without_a_target_are_not_history(create_sales, fit_forecaster, split_table):
    past, future = split_table(create_sales())
    model = fit_forecaster(pd.concat([past, future.assign(units=np.nan)]))
    pd.testing.assert_frame_equal(model.predict(), fit_forecaster(past).predict())
