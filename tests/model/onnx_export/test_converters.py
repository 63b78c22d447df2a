"""Compare each converter in ONNX Runtime with its primitive."""

from importlib import import_module

import numpy as np
import pytest

from pipeseer.model.onnx_export.exportable import get_exportable_primitives
from pipeseer.model.onnx_export.graph import ExportError, Graph, ValueInfo
from pipeseer.model.onnx_export.learners import convert_learner
from pipeseer.model.onnx_export.transformers import TRANSFORMER_CONVERTERS
from pipeseer.space import applying
from pipeseer.space.primitives.log_target import LogTarget
from pipeseer.space.registry import BUILTIN_PRIMITIVES

pytest.importorskip("onnx")
serialize_graph = import_module("pipeseer.model.onnx_export.serialization").serialize_graph
onnxruntime = pytest.importorskip("onnxruntime")


def run_converter(convert, step, X, *args):
    graph = Graph("_")
    outputs = convert(step, graph.add_input(ValueInfo("X", X.dtype, (None, X.shape[1]))), *args)
    graph.add_output(outputs, "Y", (None, None))
    return onnxruntime.InferenceSession(serialize_graph(graph, {})).run(None, {"X": X})[0]


def make_features(seed, missing_rate=0.1, rows=300):
    """Normal, skewed, integer, binary and constant columns. The first has no missing values."""
    rng = np.random.default_rng(seed)
    smooth = rng.normal(size=(3, rows))
    columns = [
        *smooth[:2],
        np.exp(3 * smooth[2]),
        rng.integers(-4, 9, rows),
        smooth[0] > 1,
    ]
    X = np.column_stack([*columns, np.full(rows, 3)]).astype(np.float32)
    X[:, 1:][rng.random((rows, 5)) < missing_rate] = np.nan
    return X


def make_target(X, classes=0):
    values = np.nan_to_num(X[:, 0]) * 2 + np.nan_to_num(X[:, 1] * X[:, 3], nan=5) / 3
    return np.digitize(values, [-1, 2][: classes - 1]) if classes else np.exp(values / 4) + 100


def test_all_builtin_primitives_except_text_are_exportable():
    builtin_names = {name for name, primitive in BUILTIN_PRIMITIVES.items() if primitive.in_thread}
    assert get_exportable_primitives() == builtin_names - {
        "texts",
        "ngrams",
        "char_ngrams",
        "embed",
    }


@pytest.mark.parametrize(
    "name",
    [
        "impute",
        "standardize",
        "squash",
        "rank",
        "bins",
        "levels",
        "splines",
        "pairs",
        "screen",
        "formulas",
        "group_by",
    ],
)
def test_numeric_transformers_match_exactly(name):
    X = make_features(0)
    step = BUILTIN_PRIMITIVES[name].create_estimator("squared_error")
    step.set_params(**{"max_features": 3} if name == "screen" else {}).fit(X, make_target(X))
    X_test = np.vstack(
        [X, make_features(1) * 3, np.repeat([[np.nan], [0], [1e17], [-1e17]], 6, axis=1)]
    )
    X_test = X_test.astype(np.float32)
    actual, expected = (
        run_converter(TRANSFORMER_CONVERTERS[type(step)], step, X_test),
        step.transform(X_test),
    )
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=1e-6 if name == "squash" else 0)


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("neighbor_count", [16, 1024])
@pytest.mark.parametrize("is_integer", [False, True], ids=["continuous", "tied"])
def test_neighbor_features_match(classes, neighbor_count, is_integer):
    X, X_test = (
        make_features(seed).round() if is_integer else make_features(seed) for seed in (0, 1)
    )
    step = BUILTIN_PRIMITIVES["nearby"].create_estimator("log_loss" if classes else "squared_error")
    step.set_params(neighbor_count=neighbor_count).fit(X, make_target(X, classes))
    X_test = np.vstack([X, X_test, np.repeat([[np.nan], [1e17]], 6, axis=1)]).astype(np.float32)
    actual = run_converter(TRANSFORMER_CONVERTERS[type(step)], step, X_test)
    np.testing.assert_allclose(actual, step.transform(X_test), rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize(
    "name", ["counts", "crosses", "hashed_crosses", "one_hot", "target_encode"]
)
def test_categorical_encoders_match_on_unseen_codes(name):
    rng = np.random.default_rng(0)
    X = rng.integers(2, [4, 9, 60], (300, 3)).astype(np.int32)
    step = BUILTIN_PRIMITIVES[name].create_estimator("log_loss").fit(X, rng.integers(3, size=300))
    X_test = rng.integers(0, [7, 12, 70], (500, 3)).astype(np.int32)
    np.testing.assert_array_equal(
        run_converter(TRANSFORMER_CONVERTERS[type(step)], step, X_test), step.transform(X_test)
    )


def test_date_parts_match_over_four_centuries():
    days = np.arange(-60_000.0, 90_000)
    X = np.column_stack([days, days[::-1] + np.random.default_rng(0).random(len(days))])
    X[::1000, 1] = np.nan
    step = BUILTIN_PRIMITIVES["date_parts"].create_estimator("log_loss").fit(X[70_000:70_100])
    np.testing.assert_array_equal(
        run_converter(TRANSFORMER_CONVERTERS[type(step)], step, X), step.transform(X)
    )


@pytest.mark.parametrize("full_metric", [False, True])
def test_gaussian_process_matches(full_metric):
    X, X_test = (np.arcsinh(make_features(seed, missing_rate=0)) for seed in (0, 1))
    learner = BUILTIN_PRIMITIVES["gaussian_process"].create_estimator("squared_error")
    learner.set_params(full_metric=full_metric).fit(X[:80], make_target(X[:80]))
    actual = run_converter(convert_learner, learner, X_test)
    np.testing.assert_allclose(actual.ravel(), learner.predict(X_test), rtol=1e-7)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("linear", {}),
        ("mlp", {"steps": 20, "frequency_count": 2, "depth": 3}),
        ("kernel_ridge", {"alpha": 0.0003}),
        ("kernel_ridge", {"smooth": True, "full_metric": True}),
        ("forest", {"steps": 5}),
        ("forest", {"steps": 2, "min_samples_leaf": 200}),
        ("lightgbm", {"steps": 15}),
    ],
)
def test_learners_match(name, params, classes):
    X, X_test = (np.arcsinh(make_features(seed, missing_rate=0)) for seed in (0, 1))
    learner = (
        BUILTIN_PRIMITIVES[name]
        .create_estimator("log_loss" if classes else "squared_error")
        .set_params(**params)
    )
    learner.fit(X, make_target(X, classes))
    X_test = np.vstack([X, X_test])
    expected = applying.predict_learner(learner, X_test, classes)
    actual = run_converter(convert_learner, learner, X_test, classes)
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=0, atol=2e-5)


def test_lightgbm_matches_on_missing_values_and_around_thresholds():
    X = make_features(0)
    learner = (
        BUILTIN_PRIMITIVES["lightgbm"]
        .create_estimator("squared_error")
        .set_params(steps=20)
        .fit(X, make_target(X))
    )
    splits = learner.booster_.trees_to_dataframe().dropna(subset="threshold")
    assert set(splits["missing_type"]) == {"None", "NaN"}
    boundary_values = splits["threshold"].clip(-1e18, 1e18).to_numpy(np.float32)
    boundary_values = np.concatenate(
        [
            np.nextafter(boundary_values, -np.inf),
            boundary_values,
            np.nextafter(boundary_values, np.inf),
        ]
    )
    X_test = (
        np.random.default_rng(0)
        .choice([*boundary_values, *[np.nan] * 100], (3000, 6))
        .astype(np.float32)
    )
    X_test = np.vstack([X_test, np.repeat(boundary_values[:, None], 6, axis=1)])
    actual = run_converter(convert_learner, learner, X_test)[:, 0]
    np.testing.assert_allclose(actual, learner.predict(X_test), rtol=0, atol=2e-5)


def test_lightgbm_without_splits_predicts_class_frequencies():
    X = np.ones((8, 2), np.float32)
    learner = (
        BUILTIN_PRIMITIVES["lightgbm"]
        .create_estimator("log_loss")
        .fit(X, np.array([0, 0, 0, 0, 1, 1, 2, 2]))
    )
    np.testing.assert_allclose(
        run_converter(convert_learner, learner, X[:1], 3), [[0.5, 0.25, 0.25]], 1e-6
    )


def test_class_absent_from_fold_has_zero_probability():
    X = make_features(0, missing_rate=0)
    learner = (
        BUILTIN_PRIMITIVES["linear"]
        .create_estimator("log_loss")
        .fit(X, np.array([0, 1, 3])[make_target(X, 3)])
    )
    actual = run_converter(convert_learner, learner, X, 4)
    assert not actual[:, 2].any()
    np.testing.assert_allclose(actual[:, [0, 1, 3]], learner.predict_proba(X), atol=1e-9)


def test_log_target_matches_outside_training_range():
    X = make_features(0, missing_rate=0)[:, :2]
    learner = LogTarget(BUILTIN_PRIMITIVES["linear"].create_estimator("squared_error")).fit(
        X, np.exp(X[:, 0]) - 1
    )
    actual = run_converter(convert_learner, learner, X * 10)[:, 0]
    np.testing.assert_allclose(actual, learner.predict(X * 10), atol=1e-9)


def test_size_limit_counts_list_attributes(monkeypatch):
    X = make_features(0)
    learner = (
        BUILTIN_PRIMITIVES["lightgbm"].create_estimator("squared_error").fit(X, make_target(X))
    )
    graph = Graph("_")
    output = convert_learner(learner, graph.add_input(ValueInfo("X", X.dtype, (None, 6))))
    graph.add_output(output, "Y", (None, 1))
    size = len(serialize_graph(graph, {}))
    monkeypatch.setattr("onnx.checker.MAXIMUM_PROTOBUF", int(0.9 * size))
    with pytest.raises(ExportError, match="limit for an ONNX file"):
        serialize_graph(graph, {})
