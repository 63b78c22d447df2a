"""Run exported models in ONNX Runtime, with inputs as the manual describes them."""

import copy
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from pipeseer import AutoClassifier, AutoRegressor, Grammar, load
from pipeseer.model.onnx_export import ExportError
from pipeseer.model.onnx_export.transformers import TRANSFORMER_CONVERTERS
from pipeseer.space.grammar.grammar import GrammarError
from pipeseer.space.primitives.numeric import MedianImputer

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::pipeseer.data.findings.DriftWarning")

FAST_PARAMS = {"time_budget": None, "max_evaluations": 1, "cv": 2, "random_state": 0, "n_jobs": 1}
TOWNS = [
    "Oslo",
    " Oslo",
    "Oslo\t",
    "São\u00a0Paulo",
    "São Paulo",
    "Sa\u0303o Paulo",
    "Rio",
    "N/A",
    "",
]


def make_table(seed, rows=300):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
            "town": rng.choice(TOWNS, rows),
            "region": rng.choice(["EU", "NA", "APAC", "?"], rows),
            "weight": [f"{kg} kg" for kg in rng.integers(40, 120, rows)],
            "stamp": 1.7e12 + rng.normal(size=rows),
            "grade": pd.Categorical(rng.choice(np.float32([0, 0.1, 0.7, np.nan]), rows)),
            "member": pd.Categorical(rng.random(rows) < 0.5),
            "account": pd.Categorical(2**60 + rng.integers(3, size=rows)),
            "season": pd.Categorical(
                pd.to_datetime(rng.choice(["2020-01-01", "2020-07-01"], rows))
            ),
            "joined": pd.to_datetime(rng.integers(1.5e9, 1.7e9, rows), unit="s"),
        }
    )
    signal = X["size"].fillna(2) + X["town"].str.contains("Oslo") * 2 + (X["region"] == "NA")
    signal += X["joined"].dt.day_of_week / 3 + X["stamp"] - 1.7e12
    signal += sum(X[name].cat.codes for name in ("grade", "member", "account", "season"))
    return X, signal + rng.normal(size=rows)


def export_session(model, directory):
    model.export(directory / "model.onnx", include_training_data=True)
    return onnxruntime.InferenceSession(directory / "model.onnx")


def read_metadata(session, key):
    return json.loads(session.get_modelmeta().custom_metadata_map[key])


def run_session(session, X):
    feed = {}
    for item in read_metadata(session, "inputs"):
        values = X.iloc[:, item["position"]]
        if item["type"] == "string":
            values = values.astype(str).to_numpy(object)
        elif "seconds since 1970" in item["feed"]:
            values = (values.astype("M8[us]") - pd.Timestamp(0)).dt.total_seconds()
        elif "'kg'" in item["feed"]:
            values = values.str.removesuffix("kg")
        feed[item["input"]] = np.asarray(values, object if item["type"] == "string" else float)
    return session.run(None, {name: values[:, None] for name, values in feed.items()})


@pytest.fixture(scope="module")
def classifier():
    X, signal = make_table(0)
    y = np.where(signal > signal.quantile(0.8), "rare", "usual")
    return AutoClassifier(**FAST_PARAMS | {"max_evaluations": 5}, metric="f1").fit(X, y)


@pytest.fixture(scope="module")
def session(classifier, tmp_path_factory):
    return export_session(classifier, tmp_path_factory.mktemp("onnx"))


@pytest.mark.parametrize("rows", [0, 1, 256, 700])
def test_classifier_matches_on_new_rows(classifier, session, rows):
    X = make_table(1, 700)[0][:rows]
    labels, probabilities = run_session(session, X)
    assert probabilities.shape == (rows, 2)
    np.testing.assert_allclose(probabilities, classifier.predict_proba(X), rtol=0, atol=1e-5)
    assert labels.tolist() == classifier.predict(X).tolist()


def test_labels_follow_tuned_threshold(classifier, tmp_path):
    model, X = copy.deepcopy(classifier), make_table(1)[0]
    model.blend_.decision_weights = [9.0, 1.0]
    labels, probabilities = run_session(export_session(model, tmp_path), X)
    assert ((probabilities[:, 0] > 0.1) & (probabilities[:, 0] < 0.5)).any()
    assert labels.tolist() == np.where(probabilities[:, 0] > 0.1, "rare", "usual").tolist()


@pytest.mark.parametrize(
    "values",
    [
        {"town": "  Rio ", "region": "NA ", "grade": -0.0},
        {"town": "Lima", "region": "null", "grade": 5.0},
        {"town": " nAn", "region": "na", "size": np.inf, "stamp": -1e300},
        {"size": -9999.0, "stamp": -999.0},
        {"town": "", "region": "  ", "size": np.nan, "joined": pd.NaT, "season": pd.NaT},
    ],
)
def test_unseen_and_missing_values_match(classifier, session, values):
    X = make_table(1, 20)[0].assign(**values)
    np.testing.assert_allclose(
        run_session(session, X)[1], classifier.predict_proba(X), rtol=0, atol=1e-5
    )


def test_loaded_model_exports_identical_bytes(classifier, tmp_path):
    classifier.export(tmp_path / "fitted.onnx", include_training_data=True)
    classifier.save(tmp_path / "model.seer")
    load(tmp_path / "model.seer").export(tmp_path / "loaded.onnx", include_training_data=True)
    assert (tmp_path / "loaded.onnx").read_bytes() == (tmp_path / "fitted.onnx").read_bytes()


def test_refitted_model_exports_new_categories(classifier, tmp_path):
    X, signal = make_table(2)
    X["town"] = X["town"].replace("Rio", "Lima\t")
    model = copy.deepcopy(classifier).refit(X, np.where(signal > signal.median(), "rare", "usual"))
    probabilities = run_session(export_session(model, tmp_path), X)[1]
    np.testing.assert_allclose(probabilities, model.predict_proba(X), rtol=0, atol=1e-5)


def test_file_is_valid_and_describes_inputs(classifier, tmp_path):
    session = export_session(classifier, tmp_path)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    inputs = session.get_inputs()
    assert [item.name for item in inputs] == list(make_table(0)[0])
    assert all(item.shape == ["rows", 1] for item in inputs)
    strings = [item.name for item in inputs if item.type != "tensor(double)"]
    assert strings == ["town", "region", "account"]
    assert [item.name for item in session.get_outputs()] == ["prediction", "probabilities"]
    assert read_metadata(session, "classes") == ["rare", "usual"]
    assert "Omit the unit 'kg'" in read_metadata(session, "inputs")[3]["feed"]


@pytest.mark.parametrize(
    "pipeline",
    [
        "[numbers [nothing, bins counts], categories, dates date_parts] pairs lightgbm",
        "[numbers rank, categories one_hot] impute log_target forest(extra_trees=False)",
        "lightgbm",
    ],
)
def test_regressor_matches_on_new_rows(pipeline, tmp_path):
    grammar = Grammar.from_text(f"<pipeline> ::= {pipeline}")
    model, X = AutoRegressor(**FAST_PARAMS, grammar=grammar).fit(*make_table(0)), make_table(1)[0]
    (values,) = run_session(export_session(model, tmp_path), X)
    np.testing.assert_allclose(values, model.predict(X), rtol=0, atol=1e-4)


def test_time_column_exports_only_final_model(tmp_path):
    model, X = (
        AutoRegressor(**FAST_PARAMS, time_column="joined").fit(*make_table(0)),
        make_table(1)[0],
    )
    np.testing.assert_allclose(
        run_session(export_session(model, tmp_path), X)[0], model.predict(X), atol=1e-4
    )


def test_poisson_metric_keeps_predictions_positive(tmp_path):
    X, signal = make_table(0)
    model = AutoRegressor(**FAST_PARAMS, metric="neg_mean_poisson_deviance", include="linear")
    model.set_params(objective="squared_error").fit(X, (signal - signal.median()).clip(lower=0))
    (values,) = run_session(export_session(model, tmp_path), X)
    assert values.min() == model.predict(X).min() > 0


@pytest.mark.parametrize("classes", [[3, 7, 11], [False, True], [0.5, 2.0], ["ja", "nö"]])
def test_labels_keep_dtype_without_column_names(classes, tmp_path):
    X = np.random.default_rng(0).normal(size=(90, 2))
    y = np.array(classes)[np.digitize(X.sum(axis=1), [0, 1][: len(classes) - 1])]
    model = AutoClassifier(**FAST_PARAMS).fit(X, y)
    labels, _ = export_session(model, tmp_path).run(None, {"x0": X[:, :1], "x1": X[:, 1:]})
    assert repr(labels.tolist()) == repr(model.predict(X).tolist())


def test_reserved_column_names_are_renamed(tmp_path):
    names = ["prediction", "prediction_input", "", "_0", "größe / m²"]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 5)), columns=names)
    model = AutoRegressor(**FAST_PARAMS).fit(X, X.sum(axis=1))
    session = export_session(model, tmp_path)
    renamed = ["prediction_input_input", "prediction_input", "_input", "_0", "größe / m²"]
    assert [item.name for item in session.get_inputs()] == renamed
    np.testing.assert_allclose(run_session(session, X)[0], model.predict(X), atol=1e-4)


def make_reviews():
    rng = np.random.default_rng(0)
    words = ["good", "bad", "slow", "fine", "cheap", "late", "the", "parcel", "was", "very"]
    texts = [" ".join(rng.choice(words, 9)) for _ in range(120)]
    X = pd.DataFrame({"review": texts, "price": rng.normal(size=120)})
    return X, X["price"] + rng.normal(size=120) > 0


def test_free_text_is_rejected_by_name(tmp_path):
    model = AutoClassifier(**FAST_PARAMS).fit(*make_reviews())
    with pytest.raises(ExportError, match=r"ngrams; the free text in 'review'.*exportable=True"):
        export_session(model, tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ExportError, match="Fit a new model"):
        model.set_params(exportable=True, warm_start=True).fit(*make_reviews())


def test_scikit_learn_learner_is_rejected_by_name(tmp_path):
    grammar = Grammar.from_text("<pipeline> ::= numbers impute sk_ridge")
    model = AutoRegressor(**FAST_PARAMS, grammar=grammar).fit(*make_table(0))
    with pytest.raises(ExportError, match=r"support: sk_ridge\. .*exportable=True"):
        export_session(model, tmp_path)
    with pytest.raises(GrammarError, match=r"exportable=True.*sk_ridge"):
        model.set_params(exportable=True).fit(*make_table(0))


@pytest.mark.parametrize("search", ["portfolio", "random"])
def test_exportable_drops_text_and_unsupported_primitives(search, tmp_path):
    X, y = make_reviews()
    model = AutoClassifier(**FAST_PARAMS | {"max_evaluations": 4}, search=search, exportable=True)
    model.fit(X, y)
    assert "Dropped (free text, which ONNX cannot read): review" in str(model.findings_)
    assert not model.leaderboard_["pipeline"].str.contains("sk_|ngrams|catboost|xgboost").any()
    _, probabilities = export_session(model, tmp_path).run(None, {"price": X[["price"]].to_numpy()})
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)


def test_model_without_columns_takes_row_count(tmp_path):
    X, y = make_reviews()
    model = AutoClassifier(**FAST_PARAMS, exportable=True).fit(X[["review"]], y)
    _, probabilities = export_session(model, tmp_path).run(None, {"rows": np.ones((3, 1))})
    np.testing.assert_allclose(probabilities, model.predict_proba(X[:3]), atol=1e-5)


@pytest.mark.parametrize("estimator_class", [AutoClassifier, AutoRegressor])
def test_parity_failure_preserves_existing_file(estimator_class, tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(5, size=(90, 2))
    y = X.sum(axis=1) > 10 if estimator_class is AutoClassifier else X.sum(axis=1)
    model = estimator_class(
        **FAST_PARAMS, grammar=Grammar.from_text("<pipeline> ::= impute linear")
    ).fit(X, y)
    monkeypatch.setitem(
        TRANSFORMER_CONVERTERS, MedianImputer, lambda step, X: X.replace_where(X.is_nan(), 0)
    )
    (tmp_path / "model.onnx").write_text("previous")
    with pytest.raises(ExportError, match="differs from the fitted one"):
        export_session(model, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_missing_dependencies_are_named():
    script = """
import sys
sys.modules["onnx"] = sys.modules["onnxruntime"] = None
from pipeseer import AutoRegressor
model = AutoRegressor(None, max_evaluations=1, exportable=True)
model.fit([[n % 7] for n in range(30)], range(30))
model.export("never.onnx")
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "needs onnx and onnxruntime: pip install 'pipeseer[onnx]'" in error


def test_python_without_runtime_build_gets_workaround(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeseer.model.onnx_export.find_spec", lambda name: None)
    monkeypatch.setattr("pipeseer.model.onnx_export.LATEST_RUNTIME_PYTHON", (3, 0))
    with pytest.raises(ModuleNotFoundError, match=r"no build for Python 3\.\d+.*under Python 3\.0"):
        classifier.export(tmp_path / "model.onnx")
