import numpy as np
import pytest

from pipeseer import AutoRegressor
from pipeseer.model.fit_summary import ValidationSample
from pipeseer.model.intervals import compute_bounds


def create_sample(predictions, y, weight=None):
    return ValidationSample(y, predictions, weight, {}, np.empty(0, int))


def is_covered(bounds, y):
    return (bounds[:, 0] <= y) & (y <= bounds[:, 1])


def test_small_sample_gives_split_conformal_margin():
    rows = create_sample(np.zeros(19), -np.arange(1.0, 20))
    assert compute_bounds(np.array([5.0]), rows, 0.9).tolist() == [[-13, 23]]
    assert compute_bounds(np.array([5.0]), rows, 0.95).tolist() == [[-14, 24]]


def test_intervals_adapt_to_heteroscedastic_errors():
    rng = np.random.default_rng(0)
    seen, new = rng.uniform(1, 10, 4000), rng.uniform(1, 10, 20_000)
    y, new_y = (values + values * rng.normal(size=len(values)) for values in (seen, new))
    bounds = compute_bounds(new, create_sample(seen, y), 0.9)
    hits, widths = is_covered(bounds, new_y), np.ptp(bounds, axis=1)
    assert hits.mean() == pytest.approx(0.9, abs=0.015)
    assert hits[new < 3].mean() == pytest.approx(0.9, abs=0.05)
    assert hits[new > 8].mean() == pytest.approx(0.9, abs=0.03)
    assert widths[new > 9].mean() > 4 * widths[new < 2].mean()


def test_sample_weights_affect_the_margin():
    errors = np.tile([1.0, 1.0, -50.0, -50.0], 25)
    weight = np.where(errors > 0, 1, 0.01)
    assert compute_bounds(np.zeros(1), create_sample(0 * errors, errors), 0.9)[0, 1] == 50
    assert compute_bounds(np.zeros(1), create_sample(0 * errors, errors, weight), 0.9)[0, 1] == 1


def test_non_negative_target_gets_non_negative_bound():
    rows = create_sample(np.full(50, 5.0), np.tile([0.0, 10.0], 25))
    assert compute_bounds(np.array([2.0, -1.0]), rows, 0.9).tolist() == [[0, 7], [-1, 4]]


@pytest.mark.parametrize("wrong", [0, 1])
def test_zero_errors_give_zero_width(wrong):
    y = np.arange(400.0)
    rows = create_sample(y + (y < wrong), y)
    assert compute_bounds(np.array([3.0]), rows, 0.9).tolist() == [[3, 3]]


def test_coverage_beyond_sample_size_is_rejected():
    with pytest.raises(ValueError, match=r"needs 99 held-out rows.* has 19\..* at most 0\.95\."):
        compute_bounds(np.zeros(1), create_sample(np.zeros(19), np.arange(19.0)), 0.99)


@pytest.mark.parametrize("coverage", [0, 1, 90, -0.1, np.nan, "0.9", None])
def test_coverage_outside_unit_interval_is_rejected(coverage):
    with pytest.raises(ValueError, match="between 0 and 1"):
        compute_bounds(np.zeros(1), create_sample(np.zeros(19), np.arange(19.0)), coverage)


def test_fitted_regressor_covers_new_rows_in_any_batch():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    y = 3 * X[:, 0] + rng.normal(size=4000)
    model = AutoRegressor(None, max_evaluations=1, cv=3, random_state=0).fit(X[:900], y[:900])
    bounds = model.predict_interval(X[900:], 0.8)
    assert is_covered(bounds, y[900:]).mean() == pytest.approx(0.8, abs=0.04)
    np.testing.assert_allclose(model.predict_interval(X[905:906], 0.8), bounds[5:6], atol=1e-4)
    assert model.predict_interval(X[:0]).shape == (0, 2)
