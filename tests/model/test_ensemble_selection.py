import numpy as np
import pytest

from pipeseer.model.ensemble_selection import EnsembleLimits, select_weights
from pipeseer.tasks.objectives import ABSOLUTE_ERROR, LOG_LOSS, SQUARED_ERROR

RNG = np.random.default_rng(0)
Y = RNG.normal(size=400)
ERROR = RNG.normal(size=400)
CANDIDATES = [Y + ERROR, Y - 1.1 * ERROR, Y + 10 + RNG.normal(size=400)]


@pytest.mark.parametrize("objective", [SQUARED_ERROR, ABSOLUTE_ERROR])
@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_negatively_correlated_errors_are_averaged_at_any_scale(objective, unit):
    outputs = [unit * values for values in CANDIDATES]
    weights, predictions = select_weights(objective, outputs, unit * Y, None, EnsembleLimits())
    np.testing.assert_allclose(weights, [0.52, 0.48, 0], atol=0.03)
    assert np.std(predictions / unit - Y) < 0.06


def test_probabilities_are_mixed_to_match_the_base_rate():
    y = (np.arange(400) % 4 == 0).astype(int)
    one_hot = [np.tile([1.0, 0], (400, 1)), np.tile([0, 1.0], (400, 1))]
    weights, predictions = select_weights(LOG_LOSS, one_hot, y, None, EnsembleLimits())
    np.testing.assert_allclose(weights, [0.634, 0.366], atol=0.02)  # Square roots of 3 to 1.
    np.testing.assert_allclose(predictions.sum(axis=1), 1)
    assert predictions[:, 1].mean() == pytest.approx(0.25, abs=0.03)


def test_sample_weights_affect_selection():
    first = np.arange(400) < 200
    outputs = [Y + np.where(first, 0, 1), Y + np.where(first, 1, 0)]
    weights, _ = select_weights(
        SQUARED_ERROR, outputs, Y, np.where(first, 3.0, 1.0), EnsembleLimits()
    )
    np.testing.assert_allclose(weights, [0.75, 0.25], atol=0.03)


@pytest.mark.parametrize(
    "limits", [EnsembleLimits(max_members=1), EnsembleLimits(max_latency=1.5, latencies=[1, 1, 1])]
)
def test_limits_keep_the_best_candidate(limits):
    assert select_weights(SQUARED_ERROR, CANDIDATES, Y, None, limits)[0].tolist() == [1, 0, 0]


def test_cross_fitted_predictions_are_unbiased_on_noise():
    rng, y, cross_fitted, in_sample = np.random.default_rng(1), Y[:40], [], []
    for _ in range(10):
        candidates = rng.normal(size=(60, 40))
        weights, predictions = select_weights(
            SQUARED_ERROR, list(candidates), y, None, EnsembleLimits()
        )
        cross_fitted.append(np.corrcoef(predictions, y)[0, 1])
        in_sample.append(np.corrcoef(weights @ candidates, y)[0, 1])
    assert abs(np.mean(cross_fitted)) < 0.12
    assert np.mean(in_sample) > 0.5


def test_two_rows_and_a_perfect_candidate():
    weights, predictions = select_weights(
        SQUARED_ERROR, [Y[:2] + 1, Y[:2]], Y[:2], None, EnsembleLimits()
    )
    assert weights.tolist() == [0, 1]
    np.testing.assert_array_equal(predictions, Y[:2])


@pytest.mark.parametrize("seed", range(5))
def test_candidate_that_fails_on_the_largest_row_gets_no_weight(seed):
    rng = np.random.default_rng(seed)
    y = rng.lognormal(0, 1, 200)
    y[0] = 1e4
    accurate, clipped = y + rng.normal(size=200), np.minimum(y, 50) + rng.normal(0, 0.1, 200)
    weights, _ = select_weights(SQUARED_ERROR, [accurate, clipped], y, None, EnsembleLimits())
    assert weights.tolist() == [1, 0]
