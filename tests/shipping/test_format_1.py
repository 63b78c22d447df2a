"""Model files of pipeseer 0.1.0 open whole. If a test fails, extend `saving/migrations`."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeseer
from pipeseer.provenance.records import StopReason
from pipeseer.space.grammar.grammar import resolve_grammar
from pipeseer.space.renamed_hyperparameters import rename_hyperparameters

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"
NAMES = sorted(path.stem for path in DIRECTORY.glob("*.seer"))


def read_expected(name):
    return json.loads((DIRECTORY / f"{name}.json").read_text())


def load_fixture(name, **options):
    if name.startswith("builtin") and not options.get("recipe_only"):
        pytest.importorskip("catboost")
    return pipeseer.load(DIRECTORY / f"{name}.seer", **options)


def read_features(name, part):
    expected = read_expected(name)
    X = pd.read_parquet(DIRECTORY / f"{part}.parquet")[expected["columns"]]
    return X.to_numpy() if expected["is_array"] else X


def assert_predictions_match(model, name):
    expected, X = read_expected(name), read_features(name, "test")
    if "predict_proba" in expected:
        np.testing.assert_allclose(model.predict_proba(X), expected["predict_proba"], atol=1e-5)
        assert model.predict(X).tolist() == expected["predict"]
    else:
        np.testing.assert_allclose(model.predict(X), expected["predict"], atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_predictions_and_leaderboard_are_unchanged(name, tmp_path):
    model, expected = load_fixture(name), read_expected(name)
    assert_predictions_match(model, name)
    assert model.best_score_ == expected["best_score"]
    assert model.leaderboard_["status"].tolist() == expected["statuses"]
    assert model.leaderboard_["weight"].tolist() == expected["weights"]
    if not name.startswith("sklearn"):  # skops takes seconds for these.
        model.save(tmp_path / "model.seer")
        assert_predictions_match(pipeseer.load(tmp_path / "model.seer"), name)


def test_file_from_earlier_library_versions():
    rows = pd.read_csv(DIRECTORY / "pre_release" / "rows.csv")
    model = pipeseer.load(DIRECTORY / "pre_release" / "model.seer")
    np.testing.assert_allclose(model.predict(rows), rows["prediction"], rtol=1e-5)
    assert model.leaderboard_["weight"].sum() == pytest.approx(1)


def get_fit_arguments(name):
    expected, rows = read_expected(name), pd.read_parquet(DIRECTORY / "train.parquet")
    columns = {"y": expected["target"], **expected["fit_columns"]}
    return {"X": read_features(name, "train")} | {key: rows[c] for key, c in columns.items()}


def predict_outputs(model, name):
    return getattr(model, "predict_proba", model.predict)(read_features(name, "test"))


@pytest.mark.parametrize("name", ["builtin_regression", "custom_grammar", "checkpoint"])
def test_hyperparameters_have_their_current_names(name):
    model = load_fixture(name)
    expected = [rename_hyperparameters(text) for text in read_expected(name)["pipelines"]]
    assert model.leaderboard_["pipeline"].tolist() == expected
    productions = {production.name for production in resolve_grammar(model.grammar).productions}
    for row in range(len(expected)):
        used = model.derivation(row)["production"]
        assert used.map(lambda text: rename_hyperparameters(text, sort=False)).equals(used)
        assert name != "custom_grammar" or set(used) <= productions


def test_drift_is_measured_against_the_stored_sample():
    model, X = load_fixture("groups_and_weights"), read_features("groups_and_weights", "train")
    assert model.check_drift(X.assign(b=X["b"] * 100)).query("drifted").index.tolist() == ["b"]


def test_stop_reasons_are_decoded():
    reasons = {entry.result.stop_reason for entry in load_fixture("checkpoint").record_.entries}
    assert reasons == {None, StopReason.TRUNCATED, StopReason.PRUNED}


def test_step_names_follow_the_current_classes():
    pipeline = load_fixture("array_input").blend_.models_[0][0]
    assert list(pipeline.named_steps) == [type(step).__name__.lower() for step in pipeline]


@pytest.mark.parametrize("name", ["tuned_threshold", "time_column", "parsed_columns"])
def test_explanations_and_report(name, tmp_path):
    model, X = load_fixture(name), read_features(name, "test")
    outputs = predict_outputs(model, name)
    totals = model.explain(X).sum(axis=1)
    np.testing.assert_allclose(totals, outputs if outputs.ndim == 1 else outputs[:, 1], atol=1e-4)
    importances = model.feature_importances_
    assert len(importances) == X.shape[1]
    assert importances.max() > 0
    model.report(tmp_path / "report.html")
    assert X.columns[importances.argmax()] in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["builtin_regression", "time_column"])
def test_intervals_are_unchanged(name):
    bounds = load_fixture(name).predict_interval(read_features(name, "test"))
    np.testing.assert_allclose(bounds, read_expected(name)["predict_interval"], atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "builtin_regression",
        "custom_grammar",
        "groups_and_weights",
        "nested_in_skops",
        "time_column",
    ],
)
def test_refit_on_the_same_rows_reproduces_the_model(name):
    model = load_fixture(name)
    expected = predict_outputs(model, name)
    model.refit(**get_fit_arguments(name))
    np.testing.assert_allclose(predict_outputs(model, name), expected, atol=0.02)


@pytest.mark.parametrize("name", ["checkpoint", "groups_and_weights"])
def test_warm_start_keeps_the_earlier_evaluations(name):
    model = load_fixture(name).set_params(warm_start=True, max_evaluations=1, checkpoint=None)
    earlier = set(model.leaderboard_["pipeline"])
    model.fit(**get_fit_arguments(name))
    assert earlier < set(model.leaderboard_["pipeline"])


def test_exported_script_reproduces_the_model(tmp_path):
    model = load_fixture("time_column")
    model.export(tmp_path / "train.py")
    rebuilt = runpy.run_path(str(tmp_path / "train.py"))["build"]()
    assert_predictions_match(rebuilt.fit(**get_fit_arguments("time_column")), "time_column")


def test_onnx_export_of_a_pipeline_without_an_imputer(tmp_path):
    pytest.importorskip("onnxruntime")
    model = load_fixture("time_column")
    assert model.export(tmp_path / "model.onnx", include_training_data=True).r2 > 0.9999


def test_onnx_export_reproduces_the_model(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, X = load_fixture("array_input"), read_features("array_input", "test")
    model.export(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    inputs = {node.name: X[:, [index]] for index, node in enumerate(session.get_inputs())}
    np.testing.assert_allclose(session.run(None, inputs)[0].ravel(), model.predict(X), atol=1e-4)
