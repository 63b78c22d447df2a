"""`monotonic_cst` holds for every row, in every form that a model takes."""

import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pipeseer
from pipeseer import AutoClassifier, AutoRegressor, Grammar, Store
from pipeseer.data import encoder
from pipeseer.prediction.similar_datasets import _has_comparable_losses
from pipeseer.search.factory import SEARCH_FACTORIES

pytestmark = pytest.mark.filterwarnings("ignore:Columns are on another scale")

FAST = {"time_budget": None, "max_evaluations": 1, "cv": 2, "random_state": 0, "n_jobs": 1}
CONSTRAINTS = {"debt": 1, "income": -1}
PIPELINES = [
    "[numbers, numbers levels target_encode, categories target_encode] pairs lightgbm(steps=30)",
    "columns nearby lightgbm(extra_trees=True, feature_fraction=0.7, min_data_in_leaf=3, steps=30)",
    "[numbers [squash, splines] impute, categories one_hot] linear",
    "columns impute forest(steps=6, min_samples_leaf=5)",
    "columns impute forest(steps=6, min_samples_leaf=5, extra_trees=False)",
]


def create_table(seed=0, row_count=300):
    """The constrained columns have oscillating and interacting effects, and missing values."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(size=row_count),
            "region": rng.choice(["north", "south", "east"], row_count),
            "debt": rng.integers(0, 30, row_count).astype(float),
            "income": rng.lognormal(size=row_count),
        }
    )
    signal = X["debt"] / 8 + np.sin(X["debt"] / 2) - np.log(X["income"]) * (1 + X["age"])
    signal += (X["region"] == "east") + X["age"] + rng.normal(0, 0.5, row_count)
    X.loc[rng.random(row_count) < 0.1, "debt"] = np.nan
    return X, signal


def measure_changes(predict, X, constraints=CONSTRAINTS):
    """Return the changes in the constrained direction, along a grid of each column's values."""
    changes = []
    for name, direction in constraints.items():
        grid = np.unique([*X[name].dropna()[:25], -9999, -1, 0, 0.5, 50, 9999, 99999])
        rows = X[:30].loc[np.repeat(X.index[:30], len(grid))].assign(**{name: np.tile(grid, 30)})
        outputs = np.reshape(predict(rows), (30, len(grid), -1))
        changes.append(direction * np.diff(outputs, axis=1).ravel())
    return changes


def assert_monotonic(predict, X):
    for changes in measure_changes(predict, X):
        assert changes.min() > -1e-12  # Rounding differs between the rows of a matrix product.
        assert changes.max() > 1e-3  # A constant would be monotonic too.


def create_estimator(cls, pipelines, **params):
    grammar = Grammar.from_text("<pipeline> ::= " + " | ".join(pipelines))
    settings = FAST | {"grammar": grammar, "max_evaluations": len(pipelines)}
    return cls(**settings | {"monotonic_cst": CONSTRAINTS} | params)


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_unconstrained_model_violates_the_order(pipeline):
    X, y = create_table()
    model = create_estimator(AutoRegressor, [pipeline], monotonic_cst=None).fit(X, y)
    assert min(changes.min() for changes in measure_changes(model.predict, X)) < -0.01


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_probability_of_the_positive_class_is_monotonic(pipeline, seed):
    X, signal = create_table(seed)
    positive, negative = ("bad", "good") if seed else ("yes", "no")
    y, weight = np.where(signal > signal.median(), positive, negative), 1 + X.index % 3
    model = create_estimator(AutoClassifier, [pipeline], pos_label=positive)
    model.fit(X, y, sample_weight=weight)
    assert_monotonic(lambda rows: model.predict_proba(rows)[:, model.positive_], X)
    assert f"probability of {positive!r} never falls" in str(model.findings_)


@pytest.mark.parametrize(
    ("pipeline", "objective"),
    [
        (pipeline, objective)
        for pipeline in PIPELINES
        for objective in ("squared_error", "absolute_error", "gamma", "quantile(0.8)")
        if not ("forest" in pipeline and "quantile" in objective)
    ],
)
def test_predicted_value_is_monotonic(pipeline, objective):
    X, signal = create_table(len(objective))
    model = create_estimator(AutoRegressor, [pipeline], objective=objective)
    assert_monotonic(model.fit(X, np.exp(signal / 4)).predict, X)
    assert model.record_.validated_score < 0.95 * model.record_.constant_score


@pytest.mark.parametrize("search", SEARCH_FACTORIES)
def test_every_search_gives_a_monotonic_ensemble(search):
    if search in ("self-play", "edits"):
        pytest.importorskip("torch")
    X, y = create_table()
    pipelines = [PIPELINES[0], PIPELINES[2], "columns impute mlp"]
    model = create_estimator(AutoRegressor, pipelines, search=search).fit(X, y)
    assert_monotonic(model.predict, X)
    assert not model.leaderboard_["pipeline"].str.contains("mlp").any()


@pytest.fixture(scope="module")
def classifier():
    X, signal = create_table()
    model = AutoClassifier(**FAST | {"max_evaluations": 5}, monotonic_cst=CONSTRAINTS)
    return model.fit(X, signal > signal.median()), X, signal > signal.median()


def test_derived_models_are_monotonic(classifier, tmp_path):
    model, X, y = classifier
    assert len(model.blend_.members) > 1
    model.save(tmp_path / "model.seer")
    model.export(tmp_path / "train.py")
    X_new, signal = create_table(1)
    for derived in (
        model,
        pipeseer.load(tmp_path / "model.seer"),
        pipeseer.load(tmp_path / "model.seer").refit(X_new, signal > 2),
        runpy.run_path(str(tmp_path / "train.py"))["build"]().fit(X_new, signal > 2),
        model.distill(time_budget=None),
        model.best_pipeline_.fit(X, y),
    ):
        assert_monotonic(lambda rows, derived=derived: derived.predict_proba(rows)[:, 1], X)


def test_explanation_follows_the_constraint(classifier):
    model, X, _ = classifier
    explanation = model.explain(X[:60])
    np.testing.assert_allclose(explanation.sum(axis=1), model.predict_proba(X[:60])[:, 1])
    assert explanation["debt"].corr(X["debt"][:60]) > 0.7


@pytest.mark.filterwarnings("ignore:.*approximates the model")
@pytest.mark.parametrize("pipeline", PIPELINES[:4])
def test_onnx_model_is_monotonic(pipeline, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = create_table()
    create_estimator(AutoRegressor, [pipeline]).fit(X, y).export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_monotonic(lambda rows: session.run(None, {c: rows[[c]].to_numpy() for c in rows})[0], X)


@pytest.mark.parametrize("pipeline", ["numbers lightgbm", "numbers standardize impute linear"])
def test_sparse_table_with_positions_as_keys(pipeline, monkeypatch):
    monkeypatch.setattr(encoder, "MIN_VIEW_CELLS", 0)
    X = sparse.random_array((300, 40), density=0.05, rng=0, dtype=np.float32).tolil()
    X[:, 3] = values = np.random.default_rng(0).uniform(0, 10, 300).astype(np.float32)
    model = create_estimator(AutoRegressor, [pipeline], monotonic_cst={3: 1})
    model.fit(X.tocsr(), values / 3 + np.sin(2 * values))
    rows = np.zeros((50, 40))
    rows[:, 3] = np.linspace(0, 10, 50)
    changes = np.diff(model.predict(rows))
    assert changes.min() > -1e-12
    assert changes.sum() > 1


@pytest.mark.filterwarnings("ignore:Possible target leakage")
def test_trend_cannot_contradict_the_constraint():
    X = pd.DataFrame({"day": np.arange(300) + 0.5})
    params = {"time_column": "day", "monotonic_cst": {"day": 1}}
    model = create_estimator(AutoRegressor, ["numbers lightgbm"], **params).fit(X, -X["day"])
    assert np.diff(model.predict(X)).min() >= 0


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotonic_cst": {"dept": 1}}, "monotonic_cst names the column 'dept'"),
        ({"monotonic_cst": {"debt": 2}}, r"monotonic_cst\['debt'\] must be 1.*got 2"),
        ({"monotonic_cst": {"region": 1}}, "numeric columns, but 'region'"),
        ({"monotonic_cst": CONSTRAINTS, "include": "mlp"}, "lightgbm.*only mlp"),
    ],
)
def test_invalid_constraints_are_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        AutoRegressor(**FAST, **params).fit(*create_table())


def test_multiclass_target_is_rejected():
    X, _ = create_table()
    with pytest.raises(ValueError, match="numeric target or two classes"):
        AutoClassifier(**FAST, monotonic_cst=CONSTRAINTS).fit(X, X.index % 3)


def test_constraints_cannot_be_added_to_a_fitted_model(tmp_path):
    X, y = create_table()
    model = AutoRegressor(**FAST, store=tmp_path / "runs.db").fit(X, y)
    model.set_params(monotonic_cst=CONSTRAINTS)
    with pytest.raises(ValueError, match=r"refit .* same monotonic_cst"):
        model.refit(X, y)
    with pytest.raises(ValueError, match=r"warm start .* same monotonic_cst"):
        model.set_params(warm_start=True).fit(X, y)
    model.set_params(warm_start=False).fit(X, y)
    with Store(tmp_path / "runs.db") as store:
        assert not _has_comparable_losses(*store.profiles().values())
