import numpy as np
import pytest

from pipeseer.runtime.threads import limit_blas_threads
from pipeseer.space.primitives.gaussian_process import (
    GaussianProcess,
    apply_matern_kernel,
    compute_likelihood_gradient,
)

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("single_blas_thread")]
X = np.random.default_rng(0).uniform(-1, 1, (300, 8))


@pytest.fixture
def single_blas_thread():
    with limit_blas_threads():
        yield


def test_likelihood_gradient_matches_finite_differences():
    points, residuals, noise = X[:7, :2], X[:7, 2], np.linspace(0.05, 0.2, 7)

    def compute_loss(points, noise):
        kernel = apply_matern_kernel(np.linalg.norm(points[:, None] - points, axis=2))
        kernel += np.diag(noise)
        fit = residuals @ np.linalg.solve(kernel, residuals)
        return (len(points) * np.log(fit) + np.linalg.slogdet(kernel)[1]) / 2

    loss, steps = compute_loss(points, noise), 1e-7 * np.eye(14).reshape(14, 7, 2)
    expected = [(compute_loss(points + step, noise) - loss) / 1e-7 for step in steps]
    point_gradient, noise_gradient = compute_likelihood_gradient(points, residuals, noise)
    np.testing.assert_allclose(point_gradient.ravel(), expected, atol=1e-4)
    expected_noise = (compute_loss(points, noise * np.exp(1e-7)) - loss) / 1e-7
    assert noise_gradient == pytest.approx(expected_noise, abs=1e-4)


@pytest.mark.parametrize("full_metric", [False, True])
def test_smooth_target_is_learned_despite_irrelevant_columns(full_metric):
    y = 1e3 + np.sin(3 * X[:, 1]) * X[:, 5]
    learner = GaussianProcess(full_metric=full_metric).fit(X[:200], y[:200])
    assert learner.score(X[200:], y[200:]) > 0.995
    np.testing.assert_allclose(learner.predict(X[200:201]), learner.predict(X[200:])[:1])


def test_noise_is_not_interpolated():
    noise = np.random.default_rng(1).normal(size=100)
    assert GaussianProcess().fit(X[:100], noise).score(X[:100], noise) < 0.6


def test_sample_weights_are_applied():
    rows, y = np.vstack([X[:30]] * 2), np.repeat([0.0, 10.0], 30)
    learner = GaussianProcess().fit(rows, y, sample_weight=np.repeat([1, 9], 30))
    assert learner.predict(X[:30]).mean() == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize("rows", [X[:2], X[:20, :1], np.zeros((20, 2))], ids=["two", "1d", "flat"])
def test_degenerate_inputs_give_bounded_predictions(rows):
    learner = GaussianProcess(full_metric=True)
    assert abs(learner.fit(rows, np.arange(len(rows)) % 2).predict(rows) - 0.5).max() < 1
    np.testing.assert_allclose(learner.fit(rows, np.full(len(rows), 7.0)).predict(rows), 7)
