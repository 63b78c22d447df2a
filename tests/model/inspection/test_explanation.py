from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from pipeseer import AutoClassifier, AutoRegressor, Grammar, load
from pipeseer.model.inspection import perturbation
from pipeseer.model.inspection.exact_explainer import create_exact_explainers
from pipeseer.model.inspection.lineage import trace_features
from pipeseer.model.inspection.permutation_explainer import PermutationExplainer

pytestmark = pytest.mark.filterwarnings("ignore::pipeseer.data.findings.LeakWarning")
FAST_PARAMS = {"time_budget": None, "max_evaluations": 2, "cv": 2, "random_state": 0}


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    columns = {
        "shop": rng.choice(["north", "south"], 400),
        "same": 1,
        "size": rng.normal(size=400),
        "noise": np.where(rng.random(400) < 0.2, np.nan, rng.normal(size=400)),
    }
    return pd.DataFrame(columns, index=np.arange(400)[::-1] + 1000)


@pytest.fixture(scope="module")
def regressor(X):
    return AutoRegressor(**FAST_PARAMS).fit(X, 100 + 3 * X["size"] + 4 * (X["shop"] == "north"))


def test_contributions_recover_additive_effects(regressor, X):
    frame = regressor.explain(X[:30])
    assert list(frame) == ["baseline", *X]
    assert frame.index.equals(X.index[:30])
    np.testing.assert_allclose(frame.sum(axis=1), regressor.predict(X[:30]))
    np.testing.assert_allclose(frame["baseline"], regressor.predict(X).mean(), atol=0.2)
    np.testing.assert_allclose(frame["size"], 3 * (X["size"][:30] - X["size"].mean()), atol=0.6)
    np.testing.assert_allclose(frame["shop"], np.where(X["shop"][:30] == "north", 2, -2), atol=0.5)
    assert frame["noise"].abs().max() < 0.3
    assert (frame["same"] == 0).all()


def test_interaction_matches_exact_shapley_values():
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = AutoRegressor(**FAST_PARAMS).fit(X, X[:, 0] * X[:, 1] + X[:, 2])
    row, exact = np.array([1.5, 1.2, -1]), np.zeros(3)
    for order in permutations(range(3)):
        rows = X.copy()
        for column in order:
            before = model.predict(rows).mean()
            rows[:, column] = row[column]
            exact[column] += (model.predict(rows).mean() - before) / 6
    np.testing.assert_allclose(
        model.explain(row[None])[["x0", "x1", "x2"]].iloc[0], exact, atol=0.15
    )


def test_contributions_do_not_depend_on_batch(regressor, X, monkeypatch):
    expected = regressor.explain(X[:12])
    pd.testing.assert_frame_equal(regressor.explain(X[7:8]), expected[7:8], atol=1e-4)
    pd.testing.assert_frame_equal(regressor.explain(X[:0]), expected[:0])
    monkeypatch.setattr(perturbation, "MAX_BATCH_CELLS", 10_000)
    pd.testing.assert_frame_equal(regressor.explain(X[:12]), expected, atol=1e-4)


@pytest.mark.parametrize(("positive", "sign"), [("big", 1), ("small", -1)])
def test_binary_classifier_explains_positive_class(X, positive, sign):
    y = np.where(X["size"] > 0, "big", "small")
    model = AutoClassifier(**FAST_PARAMS, include="linear", pos_label=positive).fit(X, y)
    frame, probabilities = model.explain(X[:20]), model.predict_proba(X[:20])
    np.testing.assert_allclose(
        frame.sum(axis=1), probabilities[:, list(model.classes_).index(positive)]
    )
    assert sign * frame["size"].corr(X["size"][:20]) > 0.7


def test_multiclass_classifier_explains_predicted_class(X):
    X = X.rename(columns={"noise": "baseline"})
    model = AutoClassifier(**FAST_PARAMS).fit(X, 10 * np.digitize(X["size"], [-0.5, 0.5]))
    frame = model.explain(X[:20])
    assert list(frame) == ["explained_class", "_baseline", *X]
    assert frame["explained_class"].tolist() == model.predict(X[:20]).tolist()
    totals = frame.sum(axis=1, numeric_only=True)
    np.testing.assert_allclose(totals, model.predict_proba(X[:20]).max(axis=1))
    assert frame["size"].mean() > 0.4
    assert list(model.explain(X[:0])) == list(frame)


def test_baseline_equals_prediction_without_usable_columns():
    X = np.ones((30, 2))
    model = AutoRegressor(**FAST_PARAMS).fit(X, np.arange(30.0))
    assert model.explain(X[:1]).to_numpy().tolist() == [[model.predict(X[:1])[0], 0, 0]]
    assert model.feature_importances_.tolist() == [0, 0]


def fit_pipeline(pipeline, X, y, estimator_class=AutoRegressor):
    grammar = Grammar.from_text(f"<pipeline> ::= {pipeline}")
    return estimator_class(**FAST_PARAMS | {"max_evaluations": 1}, grammar=grammar).fit(X, y)


@pytest.mark.parametrize(
    ("learner", "is_exact"),
    [("linear", True), ("lightgbm", True), ("log_target lightgbm", True), ("mlp", False)],
)
def test_each_method_recovers_additive_effects(X, learner, is_exact):
    y = 100 + 3 * X["size"] + 4 * (X["shop"] == "north")
    model = fit_pipeline(f"[numbers squash impute, categories one_hot] {learner}", X, y)
    explainers = create_exact_explainers(1, model.blend_.models_[0], model.encoder_.transform(X), 0)
    assert bool(explainers) == is_exact
    frame = model.explain(X)
    assert (frame["size"] - 3 * (X["size"] - X["size"].mean())).abs().mean() < 0.3
    assert (frame["shop"] - np.where(X["shop"] == "north", 2, -2)).abs().mean() < 0.3


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("learner", ["linear", "lightgbm(leaves=4)"])
def test_exact_contributions_sum_to_probability_changes(X, learner, class_count):
    noise = np.random.default_rng(1).normal(size=len(X))
    y = np.digitize(X["size"] + noise, [-0.5, 0.5][: class_count - 1])
    model = fit_pipeline(f"[numbers impute, categories one_hot] {learner}", X, y, AutoClassifier)
    blocks, pipeline = model.encoder_.transform(X), model.blend_.models_[0][0]
    [explainer] = create_exact_explainers(1, [pipeline], blocks, class_count)
    totals = explainer.explain(blocks, np.tile(np.arange(class_count), (len(X), 1))).sum(axis=2)
    assert np.ptp(pipeline.predict_proba(blocks) - totals, axis=0).max() < 0.01


def test_lineage_covers_every_column_that_changes_a_feature():
    rng = np.random.default_rng(0)
    dates = pd.to_datetime(rng.integers(1.5e9, 1.7e9, (2, 200)).ravel(), unit="s")
    words = ["good", "bad", "slow", "fine", "cheap", "late", "the", "parcel", "was", "very"]
    X = pd.DataFrame(
        {"a": rng.normal(size=200), "b": rng.integers(9, size=200), "c": rng.normal(size=200)}
    )
    X = X.assign(
        d=rng.choice(list("xyz"), 200), e=rng.choice(list("pq"), 200), f=dates[:200], g=dates[200:]
    )
    X["h"] = [" ".join(rng.choice(words, 9)) for _ in range(200)]
    X.loc[::9, "c"] = np.nan
    numbers = "numbers [pairs impute, splines, rank, screen(max_features=2), levels counts]"
    categories = "categories [one_hot, crosses target_encode]"
    features = f"[{numbers}, {categories}, dates date_parts standardize, texts ngrams]"
    model = fit_pipeline(f"{features} lightgbm", X, X["a"] * X["b"])
    pipeline, blocks = model.blend_.models_[0][0], model.encoder_.transform(X)
    lineage = trace_features(pipeline, blocks).toarray()
    np.testing.assert_allclose(lineage.sum(axis=1), 1)
    donor = {name: block[::-1] for name, block in blocks.items()}
    before = np.nan_to_num(pipeline[:-1].transform(blocks))
    for index, mask in enumerate(np.eye(8, dtype=bool)):
        after = pipeline[:-1].transform(perturbation.mix_blocks(blocks, donor, mask[None]))
        assert lineage[(np.nan_to_num(after) != before).any(axis=0), index].all()


def test_wide_table_needs_a_bounded_number_of_predictions(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 300))
    model = fit_pipeline("numbers forest(max_features=0.9)", X, 3 * X[:, 211] + 2 * X[:, 42])
    assert set(model.explain(X[:20]).abs().mean().drop("baseline").nlargest(2).index) == {
        "x211",
        "x42",
    }
    row_counts, predict = [], PermutationExplainer._predict

    def count_predictions(self, index, blocks):
        row_counts.append(len(blocks["numbers"]))
        return predict(self, index, blocks)

    monkeypatch.setattr(PermutationExplainer, "_predict", count_predictions)
    model.explain(X[:1])
    assert 0 < sum(row_counts) < 200


def test_loaded_model_gives_the_same_contributions(regressor, X, tmp_path):
    regressor.save(tmp_path / "model.seer")
    actual = load(tmp_path / "model.seer").explain(X[:5])
    pd.testing.assert_frame_equal(actual, regressor.explain(X[:5]))


def test_regression_reasons_are_ranked_by_magnitude(regressor, X):
    contributions = regressor.explain(X[:20]).drop(columns="baseline")
    reasons = regressor.explain(X[:20], top_k=2)
    assert list(reasons) == ["reason_1", "contribution_1", "reason_2", "contribution_2"]
    assert reasons["reason_1"].to_dict() == contributions.abs().idxmax(axis=1).to_dict()
    assert reasons["contribution_1"].abs().tolist() == contributions.abs().max(axis=1).tolist()
    all_reasons = regressor.explain(X[:20], top_k=9)
    assert all_reasons.shape == (20, 8)
    assert all_reasons["reason_4"].isna().all()  # The constant column is never a reason.


def test_classification_reasons_are_ranked_by_signed_contribution(X):
    model = AutoClassifier(**FAST_PARAMS, include="linear").fit(
        X, X["size"] + (X["shop"] == "north") > 1
    )
    contributions = model.explain(X[:20])[["shop", "size", "noise"]].replace(0, np.nan)
    reasons = model.explain(X[:20], top_k=1)
    assert reasons["reason_1"].tolist() == contributions.idxmax(axis=1).tolist()


@pytest.mark.parametrize("top_k", [0, -1, 1.5, True])
def test_invalid_top_k_is_rejected(regressor, X, top_k):
    with pytest.raises(ValueError, match=f"top_k must be a positive integer or None; got {top_k}"):
        regressor.explain(X, top_k=top_k)
