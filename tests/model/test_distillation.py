"""Distillation, and the training data that default exports and model files leave out."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import log_loss, root_mean_squared_error

from pipeseer import AutoClassifier, AutoRegressor, Grammar, load
from pipeseer.cli import main
from pipeseer.model.distillation.agreement import estimate_loss_ratio
from pipeseer.model.distillation.redaction import redact_pipelines, stores_training_rows
from pipeseer.model.fit_summary import ValidationSample
from pipeseer.space.builder import build_pipeline
from pipeseer.space.primitives.linear import Linear
from pipeseer.space.primitives.numeric import IntegerCategorizer
from pipeseer.tasks.objectives import SQUARED_ERROR

pytestmark = pytest.mark.filterwarnings("ignore::pipeseer.data.findings.DriftWarning")
KERNEL = "[numbers standardize impute, categories one_hot] kernel_ridge"


def make_table(seed, row_count=200):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    X["town"] = rng.choice(["Oslo", "Rio"], row_count)
    X.loc[:7, "town"] = ["RARE1"] * 4 + ["RARE2"] * 4
    return X, np.sin(X["a"]) + X["b"] + (X["town"] == "Oslo") + rng.normal(0, 0.4, row_count)


def fit_pipeline(pipeline, X, y, estimator_class=AutoRegressor):
    grammar = Grammar.from_text(f"<pipeline> ::= {pipeline}")
    params = {"max_evaluations": 1, "cv": 2, "random_state": 0, "n_jobs": 1}
    return estimator_class(None, grammar=grammar, **params).fit(X, y)


def count_occurrences(content, values):
    """Count the `values` that occur in `content` as float32, in either width."""
    values = np.asarray(values, np.float32).ravel()
    return sum(v.tobytes() in content or np.float64(v).tobytes() in content for v in values)


def run_onnx(path, X):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    feed = {
        i.name: X[[i.name]].to_numpy(object if "string" in i.type else float)
        for i in session.get_inputs()
    }
    return session.run(None, feed)[-1]


@pytest.fixture(scope="module")
def teacher():
    return fit_pipeline(KERNEL, *make_table(0))


@pytest.fixture(scope="module")
def student(teacher):
    return teacher.distill(time_budget=None)


def test_student_follows_teacher_and_has_its_own_score(teacher, student):
    X, y = make_table(1, 1000)
    assert type(student) is AutoRegressor
    losses = [root_mean_squared_error(y, model.predict(X)) for model in (student, teacher)]
    assert losses[0] < 1.04 * losses[1]
    assert teacher.best_score_ < student.best_score_ < 1.04 * teacher.best_score_
    assert "kernel_ridge" in teacher.leaderboard_["pipeline"][0]
    assert not student.leaderboard_["pipeline"].str.contains("kernel_ridge").any()


def test_student_file_holds_no_training_data_and_supports_inspection(student, tmp_path):
    X, y = make_table(0)
    student.save(tmp_path / "student.seer")
    with zipfile.ZipFile(tmp_path / "student.seer") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"RARE" not in content
    assert count_occurrences(content, X[["a", "b"]]) == 0
    loaded = load(tmp_path / "student.seer")
    np.testing.assert_array_equal(loaded.predict(X), student.predict(X))
    np.testing.assert_allclose(loaded.explain(X[:3]).sum(axis=1), loaded.predict(X[:3]))
    assert loaded.feature_importances_.argmax() == 1
    assert loaded.predict_interval(X[:3]).shape == (3, 2)
    assert not loaded.check_drift(make_table(1)[0])["drifted"].any()
    assert not loaded.refit(X, y).record_.is_distilled


def test_student_rejects_script_export_and_warm_start(student, tmp_path):
    with pytest.raises(ValueError, match="cannot reproduce a distilled model"):
        student.export(tmp_path / "train.py")
    student.save(tmp_path / "student.seer")
    with pytest.raises(ValueError, match="cannot continue a distilled model"):
        load(tmp_path / "student.seer").set_params(warm_start=True).fit(*make_table(0))


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_student_follows_probabilities(class_count):
    (X, y), (X_test, y_test) = make_table(0), make_table(1, 1000)
    y, y_test = (np.digitize(values, [0, 1][: class_count - 1]) for values in (y, y_test))
    teacher = fit_pipeline(KERNEL, X, y, AutoClassifier)
    student = teacher.distill(X_test[:300], time_budget=None)
    losses = [log_loss(y_test, model.predict_proba(X_test)) for model in (student, teacher)]
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.parametrize("time_budget", [0, -1, "5", np.inf])
def test_invalid_time_budget_is_rejected(teacher, time_budget):
    with pytest.raises(ValueError, match="time_budget must be a positive number"):
        teacher.distill(time_budget=time_budget)


def test_loss_ratio_estimate_adds_independent_errors():
    rng = np.random.default_rng(0)
    predictions, noise, synthetic, errors = rng.normal(size=(4, 2000))
    sample = ValidationSample(predictions + noise, predictions, None, None, None)
    ratio = estimate_loss_ratio(SQUARED_ERROR, sample, synthetic, synthetic + errors / 2)
    assert ratio == pytest.approx(1.25**0.5, abs=0.02)


def test_default_onnx_export_distills_stored_rows(teacher, tmp_path):
    pytest.importorskip("onnxruntime")
    centers = teacher.blend_.models_[0][0][-1].solution_["centers"][:, :2]
    exact = teacher.export(tmp_path / "exact.onnx", include_training_data=True)
    assert exact.r2 > 0.999999
    assert count_occurrences((tmp_path / "exact.onnx").read_bytes(), centers) == centers.size

    agreement = teacher.export(tmp_path / "safe.onnx")
    content = (tmp_path / "safe.onnx").read_bytes()
    assert count_occurrences(content, centers) == 0
    assert b"RARE" not in content.upper()
    assert (len(agreement.distilled_pipelines), agreement.removed_category_count) == (1, 2)
    X = make_table(1, 1000)[0]
    expected = teacher.predict(X)
    r2 = 1 - np.square(run_onnx(tmp_path / "safe.onnx", X) - expected).mean() / expected.var()
    assert r2 > 0.99
    assert agreement.r2 == pytest.approx(r2, abs=0.005)


def test_default_onnx_export_moves_quantiles_off_training_values(tmp_path):
    pytest.importorskip("onnxruntime")
    X, y = make_table(0)
    features = "numbers [squash, rank, splines, bins counts, standardize], categories one_hot"
    model = fit_pipeline(f"[{features}] impute linear", X, y)
    expected = model.predict(X)
    model.export(tmp_path / "exact.onnx", include_training_data=True)
    assert count_occurrences((tmp_path / "exact.onnx").read_bytes(), X[["a", "b"]]) > 50
    assert model.export(tmp_path / "safe.onnx").distilled_pipelines == ()
    assert count_occurrences((tmp_path / "safe.onnx").read_bytes(), X[["a", "b"]]) == 0
    assert np.abs(run_onnx(tmp_path / "safe.onnx", X) - expected).mean() < 0.02
    np.testing.assert_array_equal(model.predict(X), expected)


def test_redaction_keeps_codes_of_frequent_integers():
    values = np.repeat([1, 10, 11, 12, 20, 21, 30, 31], [1, 5, 1, 1, 5, 5, 2, 1])
    X = values.astype(np.float32)[:, None]
    original = IntegerCategorizer().fit(X)
    [redacted] = redact_pipelines([build_pipeline([original, Linear()])], X)
    assert not np.isin([1, 11, 12, 30, 31], redacted[0].edges_[0]).any()
    is_frequent = np.isin(values, [10, 20, 21])
    before, after = original.transform(X)[:, 0], redacted[0].transform(X)[:, 0]
    np.testing.assert_array_equal(after[is_frequent], before[is_frequent])
    assert not np.isin(after[~is_frequent], before[is_frequent]).any()


@pytest.mark.parametrize(
    ("pipeline", "expected"),
    [("nearby linear", True), ("forest", True), ("forest(min_samples_leaf=5)", False)],
)
def test_members_that_store_rows_are_recognized(pipeline, expected):
    model = fit_pipeline(f"numbers {pipeline}", *make_table(0))
    assert stores_training_rows(model.blend_.models_[0][0]) == expected


def test_model_file_holds_no_sample_of_rows(tmp_path):
    X, y = make_table(0)
    X["note"] = [f"the parcel SECRET{row} was late by {row % 7} days" for row in range(len(X))]
    fit_pipeline("[numbers, texts ngrams] lightgbm", X, y).save(tmp_path / "model.seer")
    with zipfile.ZipFile(tmp_path / "model.seer") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"SECRET" not in content.upper()
    assert count_occurrences(content, X[["a", "b"]]) == 0


def test_distill_and_export_commands(teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    teacher.save("model.seer")
    make_table(1)[0].to_csv("rows.csv", index=False)

    def invoke(command):
        result = CliRunner().invoke(main, [*command.split(), "--json"])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    fields = invoke("distill model.seer rows.csv --time 1 -o small.seer")
    assert fields["score"] == load("small.seer").best_score_ != teacher.best_score_
    pytest.importorskip("onnxruntime")
    assert invoke("export small.seer -o small.onnx")["agreement"]["r2"] > 0.9999


def test_time_trend_is_explained_and_survives_distillation():
    X = pd.DataFrame({"day": np.arange(200), "size": np.random.default_rng(0).normal(size=200)})
    grammar = Grammar.from_text("<pipeline> ::= lightgbm(leaves=4)")
    model = AutoRegressor(None, max_evaluations=1, grammar=grammar, time_column="day")
    model.fit(X, X["day"] + 5 * X["size"])
    future = X[:5].assign(day=400)
    np.testing.assert_allclose(model.explain(future)["day"], 260, rtol=0.2)
    assert model.explain(future)["size"].abs().max() < 10
    student = model.distill(time_budget=None)
    np.testing.assert_allclose(student.predict(future), model.predict(future), atol=3)
