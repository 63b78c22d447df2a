import html
import json
import pickle
import runpy
import signal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import KFold

import pipeseer
from pipeseer import AutoClassifier, AutoRegressor, Grammar
from pipeseer.data.multi_target import combine_targets, split_targets
from pipeseer.engine import multi_target
from pipeseer.space.primitives.categorical import OutOfFoldTargetEncoder, TopOneHotEncoder

FAST = {"time_budget": None, "max_evaluations": 1, "cv": 2, "random_state": 0, "n_jobs": 1}

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200)})
X = X.assign(plan=rng.choice(["p", "q", "r"], 200)).set_axis(np.arange(200) * 2)
VALUES = pd.DataFrame({"spend": 100 * X["a"], "visits": X["b"] + (X["plan"] == "p")})
VALUES += rng.normal(size=(200, 2)) * [50, 0.5]
LABELS = pd.DataFrame(
    {"rich": np.where(VALUES["spend"] > 50, "yes", "no"), "busy": 1 * (VALUES["visits"] > 0)}
)
INCOMPLETE = VALUES.mask(rng.random((200, 2)) < 0.2)


@pytest.fixture(scope="module")
def regressor():
    return AutoRegressor(**FAST).fit(X, INCOMPLETE)


@pytest.fixture(scope="module")
def classifier():
    return AutoClassifier(**FAST).fit(X, LABELS)


def test_regressor_has_a_column_for_each_target(regressor):
    predictions = regressor.predict(X)
    assert (metrics.r2_score(VALUES, predictions, multioutput="raw_values") > 0.7).all()
    assert np.array_equal(np.isnan(regressor.oof_predictions_), INCOMPLETE.isna())
    error = metrics.root_mean_squared_error(VALUES, predictions)
    for y in (VALUES, VALUES[["visits", "spend"]], VALUES.to_numpy()):
        assert regressor.score(X, y) == pytest.approx(-error)
    assert regressor.evaluate(X, VALUES)["r2"] == pytest.approx(
        metrics.r2_score(VALUES, predictions)
    )
    assert regressor.predict_interval(X).mean(axis=2) == pytest.approx(predictions)
    assert regressor.explain(X[:3])["visits"].sum(axis=1).to_numpy() == pytest.approx(
        predictions[:3, 1]
    )
    assert regressor.leaderboard_["target"].tolist() == ["spend", "visits"]
    assert regressor.check_drift(X)["importance"].sum() == pytest.approx(1)


def test_classifier_keeps_each_targets_labels_and_threshold(classifier):
    model = pickle.loads(pickle.dumps(classifier))
    assert [classes.tolist() for classes in model.classes_] == [["no", "yes"], [0, 1]]
    assert (model.predict(X) == LABELS).mean().min() > 0.75
    model.threshold_ = [0.2, 0.9]
    is_positive = np.column_stack([p[:, 1] for p in model.predict_proba(X)]) > [0.2, 0.9]
    assert np.array_equal(model.predict(X) == np.array(["yes", 1], object), is_positive)
    assert model.refit(X, LABELS[["busy", "rich"]]).threshold_.tolist() == [0.2, 0.9]
    accuracy = (model.predict(X) == LABELS).mean(axis=None)
    assert model.set_params(metric="accuracy").score(X, LABELS) == pytest.approx(accuracy)
    assert model.evaluate(X, LABELS, by="plan").gaps.loc["busy"].shape == (5, 3)
    assert model.fit(X, LABELS["busy"]).predict(X).shape == (200,)


@pytest.mark.parametrize("search", ["guided", "portfolio", "random", "mcts"])
def test_targets_share_folds(search):
    model = AutoRegressor(**FAST, search=search).set_params(random_state=None)
    first, second = (child.record_.held_out for child in model.fit(X, VALUES).estimators_)
    assert np.array_equal(first.blocks["numbers"], second.blocks["numbers"])
    assert np.array_equal(first.folds, second.folds)


def test_only_target_independent_steps_are_shared(monkeypatch):
    fitted = []
    for cls in (TopOneHotEncoder, OutOfFoldTargetEncoder):

        def fit_transform(self, X, y, original=cls.fit_transform):
            fitted.append(type(self))
            return original(self, X, y)

        monkeypatch.setattr(cls, "fit_transform", fit_transform)
    for step, cls, count in (
        ("one_hot", TopOneHotEncoder, 2),
        ("target_encode", OutOfFoldTargetEncoder, 4),
    ):
        grammar = Grammar.from_text(f"<pipeline> ::= categories {step} linear")
        AutoRegressor(**FAST, grammar=grammar, search="random").fit(X, VALUES)
        assert fitted.count(cls) == count


def test_rare_labels_get_their_own_strata():
    masks, targets = (
        [np.ones(6, bool)] * 2,
        [np.int32([0, 0, 0, 1, 1, 1]), np.int32([1, 0, 0, 1, 0, 0])],
    )
    assert combine_targets(masks, targets)[1].tolist() == [2, 0, 0, 2, 1, 1]


def test_any_table_type_splits_into_targets():
    Y = np.array([[0, 1], [1, 1], [1, 0]])
    for y in (Y, Y.tolist(), sparse.csr_array(Y), pa.table({"y0": Y[:, 0], "y1": Y[:, 1]})):
        assert pd.concat(split_targets(None, y), axis=1).to_dict("list") == {
            "y0": [0, 1, 1],
            "y1": [1, 1, 0],
        }


def test_model_file_script_report_and_student_cover_all_targets(regressor, tmp_path):
    expected = regressor.predict(X)
    regressor.save(tmp_path / "model.seer")
    loaded = pipeseer.load(tmp_path / "model.seer")
    assert loaded.predict(X) == pytest.approx(expected)
    recipe = pipeseer.load(tmp_path / "model.seer", recipe_only=True)
    assert recipe.refit(X, INCOMPLETE).predict(X) == pytest.approx(expected, abs=0.01)
    loaded.export(tmp_path / "train.py")
    script = runpy.run_path(str(tmp_path / "train.py"))
    assert script["build"]().fit(X, INCOMPLETE).predict(X) == pytest.approx(expected, abs=0.01)
    loaded.report(tmp_path / "report.html")
    text = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert all(f"Predicting <bdi>{name}</bdi>" in text for name in VALUES)
    assert metrics.r2_score(expected, loaded.distill(time_budget=0.2).predict(X)) > 0.8


def test_onnx_graph_has_outputs_for_each_target(classifier, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    classifier.export(tmp_path / "model.onnx", include_training_data=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {item.name: X[[item.name]].to_numpy() for item in session.get_inputs()}
    labels, probabilities = session.run(["prediction/rich", "probabilities/busy"], feed)
    assert labels.tolist() == classifier.predict(X)[:, 0].tolist()
    assert probabilities == pytest.approx(classifier.predict_proba(X)[1], abs=1e-4)
    targets = json.loads(session.get_modelmeta().custom_metadata_map["targets"])
    assert targets["busy"]["classes"] == [0, 1]


def test_validation_set_and_quantiles_apply_to_each_target():
    model = AutoRegressor(**FAST, quantiles=[0.5]).set_params(cv=None)
    model.fit(X[:120], INCOMPLETE[:120], X_val=X[120:], y_val=VALUES[120:][["visits", "spend"]])
    errors = metrics.root_mean_squared_error(
        VALUES[120:], model.predict(X[120:]), multioutput="raw_values"
    )
    assert model.leaderboard_["score"].to_numpy() == pytest.approx(errors, rel=1e-3)
    assert model.predict_quantiles(X).shape == (200, 2, 1)


def test_warm_start_needs_the_same_targets():
    model = AutoRegressor(**FAST, warm_start=True).set_params(cv=KFold(2)).fit(X, VALUES)
    assert len(model.fit(X, VALUES).leaderboard_) == 4
    with pytest.raises(ValueError, match="same rows"):
        model.fit(X, VALUES * [1, 2])
    with pytest.raises(ValueError, match="2 targets"):
        model.fit(X, VALUES["spend"])


def test_long_fit_can_checkpoint_from_the_first_target(monkeypatch, tmp_path):
    calls, checkpoints, run_fit = [], [], multi_target.run_fit

    def record_fit(config, *arguments):
        calls.append((round(config.time_budget, -2), config.max_evaluations))
        model = run_fit(config, *arguments)
        if len(calls) == 3:
            arguments[-2](model)
            checkpoints.append(pipeseer.load(tmp_path / "partial.seer"))
        return model

    monkeypatch.setattr(multi_target, "run_fit", record_fit)
    model = AutoRegressor(**FAST, checkpoint=tmp_path / "partial.seer")
    model.set_params(time_budget=1000, max_evaluations=2).fit(X, VALUES)
    assert calls == [(500, 1), (1000, 1), (500, 2), (1000, 2)]
    assert checkpoints[0].leaderboard_["target"].tolist() == ["spend"] * 3 + ["visits"]


def test_interrupt_leaves_a_model_of_every_target():
    calls = []

    def score_and_interrupt(model, X, y):
        calls.append(len(y))
        if len(calls) == 2:  # The first call checks the scorer.
            signal.raise_signal(signal.SIGINT)
        return -np.abs(model.predict(X) - y).mean()

    model = AutoRegressor(**FAST, metric=score_and_interrupt, search="portfolio")
    model.set_params(max_evaluations=3).fit(X, VALUES)
    assert len(model.estimators_[1].leaderboard_) == 1
    assert model.predict(X).shape == (200, 2)


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({}, LABELS.assign(busy=0), "Target 'busy': .* only one class"),
        ({}, LABELS.set_axis(["a", "a"], axis=1), "several columns named 'a'"),
        ({}, LABELS[::-1], "different indexes"),
        ({"metric": "f1_micro"}, LABELS, "binary metric such as 'f1'"),
        ({"pos_label": {"poor": "no"}}, LABELS, "pos_label names 'poor'"),
    ],
)
def test_invalid_targets_are_rejected(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        AutoClassifier(**FAST, **parameters).fit(X, y)


def test_scoring_needs_the_models_targets(regressor):
    with pytest.raises(ValueError, match="has 2 targets"):
        regressor.score(X, VALUES["spend"])
    with pytest.raises(ValueError, match="but the targets are"):
        regressor.score(X, VALUES.set_axis(["other", "spend"], axis=1))
