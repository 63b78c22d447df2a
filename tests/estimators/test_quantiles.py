"""`quantiles`, `predict_quantiles`, and the intervals that are derived from them."""

import runpy

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import clone
from sklearn.metrics import mean_pinball_loss

import pipeseer
from pipeseer import AutoClassifier, AutoRegressor, Grammar
from pipeseer.engine import quantile_search
from pipeseer.model.ensemble import QuantileModel
from pipeseer.tasks.objectives import SQUARED_ERROR, Quantile

LEVELS = [0.1, 0.25, 0.5, 0.9]
FAST = {"time_budget": None, "max_evaluations": 2, "cv": 2, "random_state": 0, "n_jobs": 1}
GRAMMAR = Grammar.from_text("<pipeline> ::= numbers impute linear | numbers lightgbm(leaves=4)")


def create_table(row_count, seed):
    """The spread depends on a column that has no effect on the mean."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"mean": rng.normal(size=row_count), "spread": rng.uniform(0.2, 3, row_count)})
    return X, 2 * X["mean"] + X["spread"] * rng.normal(size=row_count)


X, Y = create_table(2000, 0)
X_NEW, Y_NEW = create_table(5000, 1)


@pytest.fixture(scope="module")
def model():
    return AutoRegressor(**FAST, quantiles=LEVELS, grammar=GRAMMAR).fit(X, Y)


def test_quantiles_are_calibrated_and_nearly_ideal(model):
    quantiles = model.predict_quantiles(X_NEW)
    assert quantiles.shape == (len(X_NEW), len(LEVELS))
    np.testing.assert_allclose((Y_NEW.to_numpy()[:, None] < quantiles).mean(0), LEVELS, atol=0.025)
    for level, values in zip(LEVELS, quantiles.T, strict=True):
        ideal = 2 * X_NEW["mean"] + X_NEW["spread"] * norm.ppf(level)
        loss, min_loss = (mean_pinball_loss(Y_NEW, v, alpha=level) for v in (values, ideal))
        assert loss < 1.03 * min_loss


def test_predict_is_unaffected_by_quantiles(model):
    plain = clone(model).set_params(quantiles=None).fit(X, Y)
    np.testing.assert_array_equal(plain.predict(X_NEW), model.predict(X_NEW))
    with pytest.raises(ValueError, match="fitted without quantiles"):
        plain.predict_quantiles(X_NEW)


@pytest.mark.filterwarnings("ignore::pipeseer.data.findings.DriftWarning")
def test_quantiles_never_cross_far_from_the_training_rows(model):
    rows = X_NEW[:200] * [5, -5]  # A negative spread reverses the order of the linear models.
    low, high = model.blend_.stack_predictions(model.encoder_.transform(rows))[:, 1:3].T
    assert (low > high).any()
    assert np.diff(model.predict_quantiles(rows)).min() >= 0
    assert model.predict_quantiles(X_NEW[:0]).shape == (0, len(LEVELS))


def test_interval_uses_the_quantiles(model):
    expected = model.predict_quantiles(X_NEW)[:, [0, -1]]
    np.testing.assert_array_equal(model.predict_interval(X_NEW, 0.8), expected)
    lower, upper = model.predict_interval(X_NEW, 0.9).T
    is_covered = (lower <= Y_NEW) & (upper >= Y_NEW)
    coverages = is_covered.groupby(X_NEW["spread"] > 1.6).mean()
    np.testing.assert_allclose(coverages, 0.9, atol=0.04)
    with pytest.raises(ValueError, match="coverage must lie between 0 and 1"):
        model.predict_interval(X_NEW, 90)


def test_saved_refitted_and_distilled_models_predict_quantiles(model, tmp_path):
    expected = model.predict_quantiles(X_NEW)
    model.save(tmp_path / "model.seer")
    loaded = pipeseer.load(tmp_path / "model.seer")
    np.testing.assert_allclose(loaded.predict_quantiles(X_NEW), expected)
    np.testing.assert_allclose(loaded.predict_interval(X_NEW), model.predict_interval(X_NEW))
    recipe = pipeseer.load(tmp_path / "model.seer", recipe_only=True)
    shifted = recipe.refit(X, Y + 100).predict_quantiles(X_NEW)
    assert np.abs(shifted - 100 - expected).mean() < 0.05
    assert recipe.set_params(quantiles=[0.3]).refit(X, Y).predict_quantiles(X[:2]).shape == (2, 1)

    loaded.distill(time_budget=None).save(tmp_path / "student.seer")
    distilled = pipeseer.load(tmp_path / "student.seer").predict_quantiles(X_NEW)
    assert np.abs(distilled - expected).mean() < 0.1


def test_script_and_report_have_the_quantiles(model, tmp_path, capsys):
    model.export(tmp_path / "train.py")
    script = runpy.run_path(str(tmp_path / "train.py"))
    X.assign(y=Y).to_parquet(table := str(tmp_path / "table.parquet"))
    script["train_and_predict"](script["build"], [table, "y", table])
    header, *lines = capsys.readouterr().out.splitlines()
    assert header == "prediction,quantile_0.1,quantile_0.25,quantile_0.5,quantile_0.9"
    values = np.loadtxt(lines, delimiter=",")
    np.testing.assert_allclose(values[:, 1:], model.predict_quantiles(X), atol=1e-5)
    model.report(tmp_path / "report.html")
    assert "calibrated on 2,000 out-of-fold rows" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("is_exact", "tolerance"), [(True, 1e-4), (False, 0.1)])
def test_onnx_model_has_a_quantiles_output(model, is_exact, tolerance, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.export(tmp_path / "model.onnx", include_training_data=is_exact)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [values] = session.run(["quantiles"], {name: X[[name]].to_numpy() for name in X})
    np.testing.assert_allclose(values, model.predict_quantiles(X), atol=tolerance)
    assert session.get_modelmeta().custom_metadata_map["quantiles"] == str(LEVELS)


def test_quantiles_are_weighted_monotonic_and_non_negative():
    y, weight = np.exp(Y / 4), np.where(2 * X["mean"] < Y, 3.0, 1.0)
    params = {"quantiles": [0.01, 0.5], "monotonic_cst": {"spread": 1}, "objective": "gamma"}
    model = AutoRegressor(**FAST, grammar=GRAMMAR, **params).fit(X, y, sample_weight=weight)
    quantiles = model.predict_quantiles(X)
    assert np.average(y < quantiles[:, 1], weights=weight) == pytest.approx(0.5, abs=0.03)
    assert quantiles.min() >= 0
    raised = model.predict_quantiles(X.assign(spread=X["spread"] + 0.5))
    assert (raised - quantiles).min() > -1e-12


def test_learner_without_a_quantile_objective_gives_calibrated_quantiles():
    grammar = Grammar.from_text("<pipeline> ::= numbers forest(steps=8, min_samples_leaf=20)")
    model = AutoRegressor(**FAST, grammar=grammar, quantiles=[0.2]).fit(X, Y)
    assert np.mean(model.predict_quantiles(X_NEW)[:, 0] > Y_NEW) == pytest.approx(0.2, abs=0.03)
    assert "No pipeline was trained for them" in str(model.findings_)


def test_combination_sorts_and_bounds_each_row():
    model = QuantileModel([0.1, 0.9], [None], [[1, 0], [0, 1]], [0, 0.5], min_value=0)
    assert model.combine(np.array([[3.0, 1], [-1, 2]])).tolist() == [[1.5, 3], [0, 2.5]]


@pytest.mark.parametrize(
    ("levels", "objective", "expected"),
    [
        ([0.1, 0.2, 0.45, 0.8, 0.9], SQUARED_ERROR, [0.1, 0.9, 0.45]),
        ([0.05, 0.95], SQUARED_ERROR, [0.05, 0.95]),
        ([0.1, 0.5], Quantile(0.5), [0.1]),
    ],
)
def test_at_most_three_levels_are_searched(levels, objective, expected):
    selected = quantile_search.select_quantile_objectives(levels, objective)
    assert [item.level for item in selected] == expected


@pytest.mark.parametrize(
    ("deadline", "is_interrupted", "expected"),
    [(6, False, [2, 2, 2]), (2.5, False, [1, 1]), (0.5, False, []), (6, True, [])],
)
def test_searches_end_by_the_deadline(deadline, is_interrupted, expected, monkeypatch):
    durations = []
    monkeypatch.setattr(quantile_search, "monotonic", lambda: sum(durations))
    quantile_search.search_quantiles(
        [Quantile()] * 3, lambda _, s: durations.append(s), deadline, 1, lambda: is_interrupted
    )
    assert durations == expected


@pytest.mark.parametrize("quantiles", [[], [0.9, 0.1], [0.5, 0.5], [0, 0.5], [10, 90], ["0.5"]])
def test_invalid_levels_are_rejected(quantiles):
    with pytest.raises(ValueError, match="quantiles must be increasing numbers between 0 and 1"):
        AutoRegressor(**FAST, quantiles=quantiles).fit(X[:50], Y[:50])


def test_classifier_rejects_quantiles():
    with pytest.raises(ValueError, match="quantiles is for regression"):
        AutoClassifier(**FAST, quantiles=[0.5]).fit(X[:50], Y[:50] > 0)
