import numpy as np
import pandas as pd
import pytest

from pipeseer import AutoForecaster


@pytest.fixture(scope="session")
def create_sales():
    """Return a function that builds daily sales with a weekly season and a promotion effect."""

    def create_sales(series_count=6, length=90, seed=0):
        rng, shape = np.random.default_rng(seed), (series_count, length)
        promotion = (rng.random(shape) < 0.2).astype(int)
        units = rng.uniform(50, 90, (series_count, 1)) + rng.normal(0, 1, shape)
        units += 8 * np.sin(2 * np.pi * np.arange(length) / 7) + 20 * promotion
        return pd.DataFrame(
            {
                "store": np.repeat([f"{index:03}" for index in range(series_count)], length),
                "day": np.tile(pd.date_range("2024-01-01", periods=length), series_count),
                "region": np.repeat(np.resize(["north", "south"], series_count), length),
                "promotion": promotion.ravel(),
                "visitors": (2 * units + rng.normal(0, 1, shape)).ravel().round(1),
                "units": units.ravel().round(2),
            }
        )

    return create_sales


@pytest.fixture(scope="session")
def fit_forecaster():
    def fit_forecaster(table, horizon=7, **params):
        defaults = {"time_column": "day", "time_budget": None, "max_evaluations": 4}
        defaults |= {"id_column": "store" if "store" in table else None, "random_state": 0}
        model = AutoForecaster(horizon, **defaults | params)
        return model.fit(table.drop(columns="units"), table["units"])

    return fit_forecaster


@pytest.fixture(scope="session")
def split_table():
    def split_table(table, horizon=7):
        is_future = table["day"] > table["day"].max() - pd.Timedelta(days=horizon)
        return table[~is_future], table[is_future]

    return split_table
