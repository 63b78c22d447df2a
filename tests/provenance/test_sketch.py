import numpy as np
import pytest
from sklearn.metrics import brier_score_loss

from pipeseer.provenance.sketch import SKETCH_SIZE, compute_residuals, compute_sketch


@pytest.mark.parametrize("n_classes", [2, 4])
def test_squared_residuals_are_the_brier_score(n_classes):
    rng = np.random.default_rng(0)
    y, probabilities = rng.integers(n_classes, size=50), rng.dirichlet(np.ones(n_classes), 50)
    assert np.square(compute_residuals(y, probabilities)).sum() == pytest.approx(
        brier_score_loss(y, probabilities)
    )


def test_squared_residuals_are_the_mean_squared_error():
    errors = compute_residuals(np.array([1.0, 2.0]), np.array([4.0, 6.0]))
    assert errors @ errors == pytest.approx(12.5)


def test_short_vectors_keep_their_distances_exactly():
    a, b = np.random.default_rng(0).normal(size=(2, SKETCH_SIZE))
    assert np.square(compute_sketch(a) - compute_sketch(b)).sum() == pytest.approx(
        np.square(a - b).sum()
    )


def test_long_vectors_keep_their_distances_approximately():
    vectors = np.random.default_rng(0).normal(1, 1, size=(200, 3000))
    vectors[::2] += 1  # A constant offset must not accumulate in the buckets.
    ratios = [
        np.square(compute_sketch(a) - compute_sketch(b)).sum() / np.square(a - b).sum()
        for a, b in zip(vectors[::2], vectors[1::2], strict=True)
    ]
    assert np.mean(ratios) == pytest.approx(1, abs=0.08)
    assert np.std(ratios) < 0.15
