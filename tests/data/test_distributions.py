"""Encoding warns of a numeric column in the wrong unit, and not of ordinary rows."""

import numpy as np
import pandas as pd
import pytest

from pipeseer.data.dataset import build_dataset
from pipeseer.data.distributions import compute_column_quantiles
from pipeseer.data.findings import DriftWarning

pytestmark = pytest.mark.filterwarnings("error::pipeseer.data.findings.DriftWarning")


def create_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.lognormal(10.8, 0.6, row_count),
            "wealth": rng.lognormal(10, 2.5, row_count),
            "balance": rng.normal(0, 500, row_count),
            "claims": rng.exponential(900, row_count) * (rng.random(row_count) < 0.3),
            "rate": np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count)),
            "reading": 1e12 + rng.normal(0, 100, row_count),
        }
    )


@pytest.fixture(scope="module")
def encoder():
    y = np.random.default_rng(9).normal(size=1000)
    return build_dataset(create_frame(1000, 0), y, classify=False).encoder


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("name", create_frame(0, 0).columns)
def test_rescaled_column_is_named(encoder, name, factor):
    X = create_frame(200, 1)
    X[name] *= factor
    with pytest.warns(DriftWarning, match=f"unit.*: '{name}' \\([^,]*\\)\\.$"):
        encoder.transform(X)


@pytest.mark.parametrize(("row_count", "rescaled_count"), [(1, 1), (3, 1), (100, 20)])
def test_few_rescaled_rows_are_detected(encoder, row_count, rescaled_count):
    X = create_frame(row_count, 1)
    X.loc[: rescaled_count - 1, "income"] = 100 * create_frame(1000, 0)["income"].median()
    with pytest.warns(DriftWarning, match=r"'income' \(about 100 times"):
        encoder.transform(X)


@pytest.mark.parametrize("row_count", [1, 3, 10, 100])
def test_rows_from_the_training_distribution_rarely_alarm(encoder, row_count):
    numbers = encoder.transform(create_frame(300 * row_count, 2))["numbers"]
    alarms = map(encoder.distributions_.find_unit_errors, np.split(numbers, 300))
    assert sum(map(bool, alarms)) <= 3


def test_moderate_shift_is_not_a_unit_error(encoder):
    X = create_frame(200, 1)
    X["income"] *= 2
    assert encoder.distributions_.find_unit_errors(encoder.transform(X)["numbers"]) == {}


def test_quantiles_ignore_missing_values():
    values = create_frame(51, 0).to_numpy()
    levels = np.array([0, 0.13, 0.5, 1])
    expected = np.nanquantile(values, levels, axis=0, method="midpoint")
    np.testing.assert_allclose(compute_column_quantiles(values, levels), expected)


def test_wide_table_raises_no_unit_warning():
    X = np.random.default_rng(0).standard_normal((120, 6000))
    encoder = build_dataset(X[:30], np.arange(30) % 2, classify=True).encoder
    assert encoder.distributions_.find_unit_errors(X[30:]) == {}
