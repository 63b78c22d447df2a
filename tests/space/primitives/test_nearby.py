"""Neighbor target features."""

import numpy as np
import pytest

from pipeseer.space.primitives.nearby import NeighborTargetFeatures

pytestmark = pytest.mark.filterwarnings("error")
WIDE, NARROW, DISTANCE = -4, -3, -2  # With one target.


def make_dataset(seed, rows=1500):
    """Return a target that depends on two of ten columns."""
    X = np.random.default_rng(seed).uniform(-1, 1, (rows, 10)).astype(np.float32)
    return X, np.sin(5 * X[:, 3]) * np.sin(5 * X[:, 7])


@pytest.mark.parametrize("neighbor_count", [128, 1024], ids=["cells", "one cell"])
def test_learns_informative_columns_and_generalizes(neighbor_count):
    step = NeighborTargetFeatures(neighbor_count=neighbor_count).fit(*make_dataset(0))
    X_test, expected = make_dataset(1)
    assert set(step.columns_[np.argsort(-step.feature_scales_)[:2]]) == {3, 7}
    assert (len(step.centers_) > 1) == (neighbor_count == 128)
    result = step.transform(X_test)
    np.testing.assert_array_equal(result[:, :10], X_test)
    assert np.corrcoef(result[:, WIDE], expected)[0, 1] > 0.9


@pytest.mark.parametrize("neighbor_count", [16, 128, 1024], ids=["sampled", "cells", "one cell"])
def test_fit_transform_has_no_target_leakage(neighbor_count):
    X, _ = make_dataset(0)
    noise = np.random.default_rng(1).normal(size=len(X))
    step = NeighborTargetFeatures(neighbor_count=neighbor_count)
    leave_one_out = step.fit_transform(X, noise)
    assert abs(np.corrcoef(leave_one_out[:, NARROW], noise)[0, 1]) < 0.15
    assert np.corrcoef(step.transform(X)[:, NARROW], noise)[0, 1] > 0.6


def test_duplicate_row_gets_same_target_and_min_distance():
    X, y = make_dataset(0, 300)
    result = NeighborTargetFeatures().fit_transform(np.vstack([X, X[:1]]), np.append(y, y[0]))
    assert result[-1, NARROW] == pytest.approx((y[0] - y.mean()) / y.std(), abs=0.02)
    assert result[:, DISTANCE].argmin() in (0, 300)


def test_multiclass_output_is_limited_to_six_classes():
    X, y = make_dataset(0, 300)
    assert NeighborTargetFeatures("log_loss").fit_transform(X, np.arange(300) % 9).shape == (
        300,
        10 + 2 * 6 + 2,
    )
    assert NeighborTargetFeatures("log_loss").fit_transform(X, y > 0).shape == (300, 10 + 2 + 2)
