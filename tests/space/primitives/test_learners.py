"""The contract of iterative learners."""

import pickle
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, Ridge

from pipeseer.runtime.threads import limit_blas_threads
from pipeseer.space.primitives.forest import Forest
from pipeseer.space.primitives.kernel_ridge import KernelRidge, compute_distances
from pipeseer.space.primitives.linear import Linear
from pipeseer.space.primitives.log_target import LogTarget, unwrap_estimator
from pipeseer.space.primitives.mlp import MLP, orthogonalize
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.objectives import get_objective

pytestmark = pytest.mark.filterwarnings("error")

STEPS = {"linear": 6, "lightgbm": 40, "mlp": 80, "kernel_ridge": 2, "forest": 10}
OPTIONAL = {name: 50 for name in ("catboost", "xgboost") if find_spec(name)}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)).astype(np.float32)
SIGNAL = 2.0 * X[:, 0].astype(float) - X[:, 1]
TARGETS = {
    "binary": ("log_loss", np.where(SIGNAL > 0, "yes", "no")),
    "multiclass": ("log_loss", np.digitize(SIGNAL, [-1, 1]) * 10),
    "squared": ("squared_error", 1e6 + SIGNAL),
    "absolute": ("absolute_error", 1e-6 * SIGNAL),
}


@pytest.fixture(autouse=True, scope="module")
def single_blas_thread():
    with limit_blas_threads():
        yield


def create_learner(name, objective):
    return (
        BUILTIN_PRIMITIVES[name]
        .create_estimator(objective)
        .set_params(steps=(STEPS | OPTIONAL)[name])
    )


def predict_outputs(learner, rows):
    return learner.predict_proba(rows) if is_classifier(learner) else learner.predict(rows)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", STEPS | OPTIONAL)
def test_staged_batch_single_row_and_pickled_predictions_agree(name, target):
    objective, y = TARGETS[target]
    learner, X_test = create_learner(name, objective), X[200:]
    for staged in learner.iterate_stages(X[:200], y[:200], None, X_test):  # noqa: B007
        learner.save_best_iteration()
    batch = predict_outputs(learner, X_test)
    if objective == "log_loss":
        assert (learner.predict(X_test) == y[200:]).mean() > 0.75
        np.testing.assert_allclose(batch.sum(axis=1), 1, atol=1e-5)
    else:
        assert is_regressor(learner)
        assert ((batch - y[200:]) ** 2).mean() < 0.25 * y.var()
    scale = batch.std()
    np.testing.assert_allclose(staged, batch, rtol=0, atol=5e-3 * scale)
    row_by_row = np.concatenate([predict_outputs(learner, X_test[i : i + 1]) for i in range(5)])
    np.testing.assert_allclose(row_by_row, batch[:5], rtol=0, atol=1e-8 * scale)
    np.testing.assert_array_equal(
        predict_outputs(pickle.loads(pickle.dumps(learner)), X_test), batch
    )


@pytest.mark.parametrize("name", STEPS)
def test_saved_stage_equals_fit_with_same_step_count(name):
    learner = create_learner(name, "squared_error")
    stages = learner.iterate_stages(X, SIGNAL, None, X[:20], stride=1)
    next(stages)
    learner.save_best_iteration()
    steps = learner.steps_
    assert len(list(stages)) >= 1
    short = create_learner(name, "squared_error").set_params(steps=steps).fit(X, SIGNAL)
    np.testing.assert_allclose(learner.predict(X), short.predict(X), atol=1e-6)


@pytest.mark.parametrize("name", STEPS | OPTIONAL)
def test_sample_weights_are_applied(name):
    rows, y = np.vstack([X[:100]] * 2), np.repeat([0.0, 10.0], 100)
    learner = create_learner(name, "squared_error").fit(
        rows, y, sample_weight=np.repeat([1, 9], 100)
    )
    assert learner.predict(X[:100]).mean() == pytest.approx(9, abs=0.7)


@pytest.mark.parametrize("name", ["linear", "lightgbm", "mlp"])
def test_absolute_error_predicts_median(name):
    y = np.where(np.arange(300) % 5 == 0, 100.0, 0.0)
    assert abs(np.median(create_learner(name, "absolute_error").fit(X, y).predict(X))) < 5


@pytest.mark.parametrize("objective", ["log_loss", "squared_error"])
@pytest.mark.parametrize("rows", [X[:40, :1], X[:10], X[:2], RNG.normal(size=(8, 60))], ids=len)
@pytest.mark.parametrize("name", STEPS)
def test_tiny_datasets_give_bounded_outputs(name, rows, objective):
    learner = create_learner(name, objective).fit(rows, np.arange(len(rows)) % 2)
    assert np.abs(predict_outputs(learner, rows) - 0.5).max() <= (
        0.5 if objective == "log_loss" else 1
    )


@pytest.mark.parametrize("name", STEPS)
def test_constant_columns_give_class_prior(name):
    rows, y = np.zeros((100, 2)), np.arange(100) % 4 == 0
    probabilities = create_learner(name, "log_loss").fit(rows, y).predict_proba(rows[:1])
    assert probabilities[0, 1] == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize("name", STEPS)
def test_constant_target_is_predicted(name):
    learner = create_learner(name, "squared_error").fit(X[:50], np.full(50, 7.0))
    np.testing.assert_allclose(learner.predict(X[50:60]), 7)


@pytest.mark.parametrize("name", STEPS)
def test_sparse_and_dense_inputs_agree(name):
    rows = np.where(X > 0, X, 0)
    learner = create_learner(name, "squared_error").fit(sparse.csr_array(rows), SIGNAL)
    np.testing.assert_allclose(
        learner.predict(sparse.csr_array(rows)), learner.predict(rows), atol=1e-6
    )


def test_missing_values_are_used_or_rejected():
    rows, y = np.where(X > 0, np.nan, X), X[:, 0] > 0
    assert (create_learner("lightgbm", "log_loss").fit(rows, y).predict(rows) == y).all()
    with pytest.raises(ValueError, match="contains missing values"):
        create_learner("mlp", "log_loss").fit(rows, y)


def test_linear_converges_to_unpenalized_solution():
    noisy = SIGNAL + np.random.default_rng(1).normal(0, 2, len(X))
    actual = Linear(steps=12).fit(X, noisy).predict(X)
    np.testing.assert_allclose(actual, Ridge(1e-6).fit(X, noisy).predict(X), atol=0.02)
    actual = Linear("log_loss", steps=12).fit(X, noisy > 0).predict_proba(X)
    scaled = 1e3 * X.astype(float)  # Makes the penalty negligible.
    expected = (
        LogisticRegression(solver="newton-cholesky").fit(scaled, noisy > 0).predict_proba(scaled)
    )
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_fully_grown_extra_trees_interpolate():
    forest = Forest(steps=3, extra_trees=True, min_samples_leaf=1).fit(X, SIGNAL)
    np.testing.assert_allclose(forest.predict(X), SIGNAL, atol=1e-5)


def test_kernel_ridge_matches_closed_form():
    learner = KernelRidge(steps=1, alpha=0.1, smooth=False).fit(X, SIGNAL)
    points = X * learner.solution_["projection"]
    kernel = np.exp(-np.linalg.norm(points[:, None] - points, axis=2))
    coef = np.linalg.solve(kernel + 0.1 * np.eye(len(X)), SIGNAL - SIGNAL.mean())
    np.testing.assert_allclose(learner.predict(X), kernel @ coef + SIGNAL.mean(), atol=0.01)


def test_kernel_ridge_scales_up_informative_columns():
    scales = KernelRidge(steps=3, full_metric=False).fit(X, SIGNAL).solution_["projection"]
    assert scales[0] > scales[1] > 3 * scales[2:].max()


def test_compute_distances():
    points = np.array([[0.0, 0], [3, 4]])
    np.testing.assert_allclose(compute_distances(points, points), [[0, 5], [5, 0]])


@pytest.mark.parametrize("target", ["multiclass", "squared", "absolute"])
@pytest.mark.parametrize("has_dropout", [False, True])
def test_mlp_gradients_match_finite_differences(target, has_dropout):
    objective, y = TARGETS[target]
    rng, rows = np.random.default_rng(0), X[:12].astype(float)
    mlp = MLP(objective, steps=1, width=5, depth=2, frequency_count=2).fit(X, y)
    flat = rng.normal(0, 0.5, sum(part.size for part in mlp.weights_))
    targets = mlp._encode_targets(np.arange(12) % 3 if objective == "log_loss" else SIGNAL[:12])
    masks = 2.0 * rng.integers(2, size=(2, 5, 12)) if has_dropout else None

    def compute_loss(point):
        result = mlp._forward(mlp._split_weights(point), rows, masks, [])
        return get_objective(objective).compute_smooth_losses(result, targets).sum()

    tape, gradient = [], np.zeros_like(flat)
    error = get_objective(objective).compute_gradient(
        mlp._forward(mlp._split_weights(flat), rows, masks, tape), targets
    )
    mlp._backward(mlp._split_weights(flat), mlp._split_weights(gradient), tape, error)
    numeric = [
        (compute_loss(flat + step) - compute_loss(flat - step)) / 2e-6
        for step in 1e-6 * np.eye(len(flat))
    ]
    np.testing.assert_allclose(gradient, numeric, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_orthogonalize_equalizes_singular_values(shape):
    matrix = 1000 * np.random.default_rng(0).normal(size=shape)
    values = np.linalg.svd(orthogonalize(matrix), compute_uv=False)
    assert 0.5 < values.min() <= values.max() < 1.3


@pytest.mark.parametrize("minimum", [1.0, 0.0, -50.0])
def test_log_target_inverts_transform(minimum):
    y = np.exp(SIGNAL / 2) - np.exp(SIGNAL / 2).min() + minimum
    wrapped = LogTarget(Forest(steps=2, extra_trees=True, min_samples_leaf=1)).fit(X, y)
    np.testing.assert_allclose(wrapped.predict(X), y, rtol=1e-4, atol=1e-4)
    assert unwrap_estimator(wrapped) is wrapped.estimator_


def test_log_target_clips_extrapolation():
    y = np.exp(SIGNAL)
    assert LogTarget(Linear()).fit(X, y).predict(1000 * X).max() < 2 * y.max()


def test_linear_trains_sparse_columns_beside_correlated_dense_ones():
    rng = np.random.default_rng(0)
    words = sparse.random_array((1500, 300), density=0.02, rng=rng, format="csr")
    y = words @ rng.normal(size=300)
    rows = sparse.hstack([np.repeat(rng.normal(size=(1500, 1)), 40, axis=1), words], "csr")
    assert Linear(steps=5).fit(rows[:1200], y[:1200]).score(rows[1200:], y[1200:]) > 0.9
