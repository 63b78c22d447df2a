"""Scores and predictions on data that random cross-validation misrepresents."""

import runpy
import signal

import numpy as np
import pandas as pd
import pytest
import sklearn

import pipeseer
from pipeseer import AutoClassifier, AutoRegressor, Grammar
from pipeseer.engine import shift_validation

PARAMETERS = {"time_budget": None, "max_evaluations": 1, "cv": 3, "random_state": 0}
ENCODED = Grammar.from_text(
    "<pipeline> ::= [numbers levels target_encode, categories target_encode, numbers] impute linear"
)


@pytest.mark.parametrize("format_entity", ["e{}".format, lambda index: 1000 + 7 * index])
def test_unseen_entities_get_their_own_score(format_entity, tmp_path):
    rng, entities = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    X = pd.DataFrame({"owner": list(map(format_entity, entities)), "x": rng.normal(size=1200)})
    y = rng.integers(0, 2, 300)[entities] ^ (rng.random(1200) < 0.1)
    model = AutoClassifier(metric="roc_auc", grammar=ENCODED, **PARAMETERS).fit(X, y)
    model.save(tmp_path / "model.seer")
    (score,) = pipeseer.load(tmp_path / "model.seer").record_.shift_scores
    assert score.random_split_score > 0.7
    assert score.score == pytest.approx(0.5, abs=0.08)
    assert f"unseen values of 'owner', roc_auc is {score.score:.4g}" in str(model.findings_)
    assert not model.fit(X, y, groups=entities).record_.shift_scores


def test_integer_measurement_is_not_an_entity():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(18, 90, 800), "x": rng.normal(size=800)})
    model = AutoRegressor(**PARAMETERS).fit(X, X["age"] + rng.normal(0, 8, 800))
    assert not model.record_.shift_scores


@pytest.mark.parametrize("has_drift", [False, True])
def test_later_rows_get_their_own_score_only_under_drift(has_drift):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2020", periods=600), "x": rng.normal(size=600)})
    slope = np.where(has_drift & (np.arange(600) > 480), -1, 1)
    model = AutoRegressor(**PARAMETERS).fit(X, slope * X["x"] + rng.normal(0, 0.3, 600))
    scores = model.record_.shift_scores
    assert [score.score > 1.5 for score in scores] == [True] * has_drift
    assert ("the latest rows by 'day'" in str(model.findings_)) == has_drift


@pytest.fixture(scope="module", params=["date", "number"])
def trending(request):
    rng, day = np.random.default_rng(0), np.arange(900)
    times = pd.date_range("2021", periods=900) if request.param == "date" else 2000 + day / 365
    X = pd.DataFrame({"time": times, "x": rng.normal(size=900)})
    y = 100 + 0.2 * day + 5 * X["x"] + rng.normal(0, 3, 900)
    return AutoRegressor(time_column="time", **PARAMETERS).fit(X[:600], y[:600]), X, y


def test_linear_trend_is_extrapolated(trending):
    model, X, y = trending
    lower, upper = model.predict_interval(X[600:]).T
    assert -model.score(X[600:], y[600:]) < 4
    assert np.mean((lower <= y[600:]) & (y[600:] <= upper)) > 0.8


def test_trend_is_saved_and_exported(trending, tmp_path):
    model, X, y = trending
    expected = model.predict(X[600:])
    model.save(tmp_path / "model.seer")
    np.testing.assert_allclose(pipeseer.load(tmp_path / "model.seer").predict(X[600:]), expected)
    model.export(tmp_path / "train.py")
    rebuilt = runpy.run_path(str(tmp_path / "train.py"))["build"]().fit(X[:600], y[:600])
    np.testing.assert_allclose(rebuilt.predict(X[600:]), expected, rtol=1e-4)


@pytest.mark.parametrize(("is_exact", "tolerance"), [(True, 1e-4), (False, 2e-3)])
def test_trend_is_exported_to_onnx(trending, tmp_path, is_exact, tolerance):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, X, _ = trending
    model.export(tmp_path / "model.onnx", include_training_data=is_exact)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    times = X["time"][600:].to_numpy()
    times = times.astype("M8[s]").astype(float) if times.dtype.kind == "M" else times
    (predictions,) = session.run(None, {"time": times[:, None], "x": X[["x"]][600:].to_numpy()})
    np.testing.assert_allclose(predictions, model.predict(X[600:]), rtol=tolerance)


def test_best_pipeline_follows_the_trend(trending):
    model, X, y = trending
    predictions = model.best_pipeline_.fit(X[:600], y[:600]).predict(X[600:])
    assert np.std(predictions - y[600:]) < 4


@pytest.mark.parametrize("contamination", ["low_weight_rows", "outliers"])
def test_trend_follows_the_weights_and_the_objective(contamination):
    rng, day = np.random.default_rng(0), np.arange(500)
    X = pd.DataFrame({"time": pd.date_range("2021", periods=500), "x": rng.normal(size=500)})
    expected = 0.2 * day + 3 * X["x"].to_numpy()
    y, weight = (expected + rng.normal(size=500))[:400], np.ones(400)
    if contamination == "outliers":
        y[[50, 120, 300]] = 1e4
    else:
        y[::2], weight[::2] = -y[::2], 1e-6
    metric = "mae" if contamination == "outliers" else "rmse"
    model = AutoRegressor(metric=metric, time_column="time", **PARAMETERS)
    model.fit(X[:400], y, sample_weight=weight)
    assert np.abs(model.predict(X[400:]) - expected[400:]).mean() < 2


def test_interrupt_during_shift_validation_keeps_the_model(monkeypatch):
    def interrupt_search(dataset):
        signal.raise_signal(signal.SIGINT)
        return []

    monkeypatch.setattr(shift_validation, "find_shift_splits", interrupt_search)
    X = np.random.default_rng(0).normal(size=(100, 3))
    try:
        model = AutoRegressor(**PARAMETERS).fit(X, X.sum(axis=1))
    except KeyboardInterrupt:
        pytest.fail("The interrupt discarded the finished search.")
    assert model.best_score_ < 1


def test_level_shift_is_not_extrapolated_as_a_trend():
    rng, day = np.random.default_rng(0), np.arange(600)
    X = pd.DataFrame({"time": pd.date_range("2021", periods=600)})
    y = 50.0 * (day > 100) + rng.normal(size=600)
    model = AutoRegressor(time_column="time", **PARAMETERS).fit(X, y)
    assert model.predict(X + pd.Timedelta(days=600)).mean() == pytest.approx(50, abs=10)


@pytest.mark.parametrize("estimator_class", [AutoClassifier, AutoRegressor])
def test_warm_start_is_not_more_optimistic_on_noise(estimator_class):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 6)), rng.integers(2, size=80)
    grammar = Grammar.from_text(
        "<pipeline> ::= numbers lightgbm(leaves=<leaves>, extra_trees=<flag>, learning_rate=0.3)\n"
        "<leaves> ::= 2 | 3 | 4 | 8\n<flag> ::= True | False"
    )
    model = estimator_class(**PARAMETERS | {"max_evaluations": 8}, grammar=grammar).fit(X, y)
    first_score = model.record_.validated_score
    model.set_params(warm_start=True).fit(X, y)  # The grammar has no pipeline left.
    assert len(model.leaderboard_) == 8
    assert model.record_.validated_score > 0.995 * first_score


def test_scorer_name_does_not_change_predictions():
    X = pd.DataFrame({"a": np.linspace(0, 1, 100), "b": np.tile([0, 1, 2, 5], 25)})
    predictions = []
    for name in ("profit", "gamma_absolute_profit"):

        def compute_score(model, X, y):
            return -np.mean((model.predict(X) - y) ** 2)

        compute_score.__name__ = name
        model = AutoRegressor(metric=compute_score, **PARAMETERS).fit(X, 5 * X["a"] + X["b"])
        predictions.append(model.predict(X - 0.3))
    np.testing.assert_array_equal(*predictions)


def test_custom_splitter_receives_the_table():
    class ThresholdSplitter:
        def get_n_splits(self, *args, **kwargs):
            return 1

        def split(self, X, y=None, groups=None):
            yield np.flatnonzero(X["a"] < 70), np.flatnonzero(X["a"] >= 70)

    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.permutation(100) + 0.5, "b": rng.normal(size=100)})
    model = AutoRegressor(**PARAMETERS | {"cv": ThresholdSplitter()})
    assert "validate on 30 of 100" in model.fit(X, X["b"] + rng.normal(size=100)).findings_.folds


def test_pandas_transform_output_does_not_break_the_best_pipeline():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=100), "b": rng.choice(["u", "v", "w"], 100)})
    y = X["a"] + rng.normal(size=100)
    model = AutoRegressor(**PARAMETERS).fit(X, y)
    expected = model.best_pipeline_.fit(X, y).predict(X)
    with sklearn.config_context(transform_output="pandas"):
        np.testing.assert_array_equal(model.best_pipeline_.fit(X, y).predict(X), expected)
        np.testing.assert_allclose(
            sklearn.clone(model).fit(X, y).refit(X, y).predict(X), model.predict(X), atol=1e-5
        )
