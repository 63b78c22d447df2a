import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import make_classification, make_regression
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from pipeseer import Ranker, Store, rank
from pipeseer.prediction.landmarking import load_landmarkers
from pipeseer.space.syntax import parse_pipeline

X, y = make_classification(240, 6, n_informative=4, random_state=0)
X_REGRESSION, Y_REGRESSION = make_regression(200, 5, noise=40, random_state=0)
LINEAR = make_pipeline(StandardScaler(), LogisticRegression())
TREE = DecisionTreeClassifier(random_state=0)
CLASSIFIERS = [TREE, LINEAR, RandomForestClassifier()]


class Untrainable:
    def fit(self, X, y):
        raise AssertionError("rank must not train a candidate")

    def predict(self, X):
        raise AssertionError("rank must not train a candidate")


@pytest.fixture
def ranker():
    return Ranker(X, y, "accuracy", random_state=0)


@pytest.mark.parametrize("metric", ["log_loss", "roc_auc", "accuracy"])
def test_rank_orders_by_predicted_score_close_to_cross_validation(metric):
    ranking = rank(X, y, CLASSIFIERS, metric, random_state=0)
    assert list(ranking) == ["predicted_score", "uncertainty", "predicted_seconds"]
    assert sorted(ranking.index) == [0, 1, 2]
    sign, scoring = (-1, "neg_log_loss") if metric == "log_loss" else (1, metric)
    assert (sign * ranking["predicted_score"]).is_monotonic_decreasing
    forest = RandomForestClassifier(30, random_state=0)  # Similar score, lower cost.
    expected = sign * cross_val_score(forest, X, y, scoring=scoring, cv=3).mean()
    assert ranking["predicted_score"][2] == pytest.approx(expected, abs=0.1)
    assert ranking["predicted_seconds"][2] > ranking["predicted_seconds"][0] > 0


def test_variants_of_a_metric_give_consistent_predictions():
    def predict_score(metric):
        regressors = [DecisionTreeRegressor(), Ridge()]
        ranking = rank(X_REGRESSION, Y_REGRESSION, regressors, metric, random_state=0)
        assert ranking.index.tolist() == [1, 0]
        return ranking["predicted_score"].to_numpy()

    rmse = predict_score(None)
    custom_scorer = make_scorer(metrics.mean_squared_error, greater_is_better=False)
    assert rmse[0] == pytest.approx(40, rel=0.25)
    assert predict_score(custom_scorer) == pytest.approx(-(rmse**2), rel=1e-3)
    assert predict_score("r2") == pytest.approx(1 - rmse**2 / Y_REGRESSION.var(), rel=1e-3)


def test_pos_label_selects_the_positive_class():
    labels = np.where(X[:, 0] + 2 * np.sin(np.arange(240)) > 1.5, "rare", "typical")

    def predict_score(metric, **options):
        return rank(X, labels, [LINEAR], metric, random_state=0, **options)["predicted_score"][0]

    rare = predict_score("f1", pos_label="rare")
    assert rare < predict_score("f1") - 0.1
    assert rare == pytest.approx(
        predict_score(make_scorer(metrics.f1_score, pos_label="rare")), 1e-3
    )


def test_scorer_may_raise_on_constant_predictions():
    def score_precision(model, X, y):
        is_positive = model.predict(X) == 1
        return int(y[is_positive].sum()) / int(is_positive.sum())

    assert (
        0.7 < rank(X, y * (np.arange(240) > 9), [LINEAR], score_precision)["predicted_score"][0] < 1
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, sparse.coo_matrix, np.ndarray.tolist])
def test_random_state_reproduces_scores_for_any_input_type(ranker, convert):
    repeated = rank(convert(X), y.tolist(), iter(CLASSIFIERS), "accuracy", random_state=0)
    pd.testing.assert_frame_equal(repeated.iloc[:, :2], ranker.rank(CLASSIFIERS).iloc[:, :2])


def test_rank_handles_mixed_column_types_and_a_rare_class():
    frame = pd.DataFrame({"amount": X[:, 0], "day": pd.date_range("2020", periods=240)})
    frame["category"] = pd.Categorical(np.where((y == 1) ^ (np.arange(240) % 8 == 0), "a", "b"))
    frame["note"] = [f"the parcel number {row} came on day {row % 7}" for row in range(240)]
    frame.loc[::5, "amount"] = np.nan
    labels = ["singleton", None, *np.where(y, "yes", "no")[2:]]
    ranking = rank(frame, labels, [parse_pipeline("columns lightgbm")], "accuracy", random_state=0)
    assert ranking["predicted_score"][0] == pytest.approx(0.87, abs=0.06)


def test_rank_handles_empty_and_duplicate_pipelines(ranker):
    assert ranker.rank([]).shape == (0, 3)
    assert ranker.choose([], 3) == []
    assert np.ptp(ranker.rank([TREE, TREE])["predicted_score"].to_numpy()) < 1e-6


def test_unknown_estimator_has_higher_uncertainty_until_told(ranker):
    candidates = [Untrainable(), parse_pipeline("columns impute forest")]
    before = ranker.rank(candidates)
    assert before["uncertainty"][0] > max(0.07, before["uncertainty"][1])
    ranker.tell(candidates[0], before["predicted_score"][0] - 0.05, 5.0)
    after = ranker.rank(candidates)
    assert after["predicted_score"][0] < before["predicted_score"][0] - 0.01
    assert after["uncertainty"][0] < before["uncertainty"][0]
    assert after["predicted_seconds"][0] > before["predicted_seconds"][0]


def test_baseline_and_unscorable_estimators_rank_last():
    ranker = Ranker(X, y, random_state=0)
    candidates = [SVC(), DummyClassifier(), StackingClassifier([("linear", LINEAR)])]
    with pytest.warns(FitFailedWarning, match=r"pipelines\[0\] has no predict_proba[^;]*$"):
        ranking = ranker.rank(candidates)
    assert ranking.index.tolist() == ranker.choose(candidates, 3) == [2, 1, 0]
    assert ranking["predicted_score"][1] == pytest.approx(np.log(2), abs=1e-3)


def test_task_is_inferred_from_estimators_or_metric():
    ratings = (X[:, 0] + np.sin(np.arange(240))).round().clip(-2, 2)
    assert rank(X, ratings, [Ridge()], classify=None)["predicted_score"][0] < ratings.std()
    assert Ranker(X, ratings, "mae").metric.classes is None
    with pytest.raises(ValueError, match=r"regressors, but the task is .* classify=False"):
        Ranker(X, ratings).rank([Ridge()])


@pytest.mark.parametrize(
    ("pipelines", "options", "error", "message"),
    [
        (LINEAR, {}, TypeError, "a list of estimators, not a Pipeline"),
        ([TREE, SVC], {}, TypeError, r"pipelines\[1\] must be an instance"),
        ([LINEAR[:1]], {}, TypeError, "must end with a classifier or a regressor"),
        ([TREE, Ridge()], {}, ValueError, r"is a classifier, but pipelines\[1\] is a regressor"),
        ([TREE], {"cv": 1}, ValueError, "cv must be"),
        ([TREE], {"cv": "5"}, ValueError, "cv must be"),
        (
            [TREE],
            {"cv": KFold(), "groups": np.arange(240) % 7},
            ValueError,
            "7 values of `groups` in both",
        ),
        ([TREE], {"predictor": "best"}, ValueError, "predictor must be"),
        ([TREE], {"metric": make_scorer(metrics.zero_one_loss)}, ValueError, "greater_is_better"),
        ([TREE], {"metric": lambda y, labels: 1}, ValueError, r"as scorer\(model, X, y\)"),
    ],
)
def test_rank_rejects_invalid_arguments(pipelines, options, error, message):
    with pytest.raises(error, match=message):
        rank(X, y, pipelines, **options)


def test_tell_rejects_invalid_results():
    ranker = Ranker(X, y, "log_loss")
    with pytest.raises(ValueError, match="metric's own sign"):
        ranker.tell(TREE, -0.4)
    with pytest.raises(TypeError, match="mean of the folds"):
        ranker.tell(TREE, np.array([0.4, 0.5]))
    with pytest.raises(ValueError, match="seconds must be"):
        ranker.tell(TREE, 0.4, -1)
    with pytest.raises(ValueError, match="status must be"):
        ranker.tell(TREE, 0.4, status="done")


@pytest.mark.parametrize("seconds", [None, np.nan, "10"])
def test_choose_rejects_non_numeric_seconds(ranker, seconds):
    with pytest.raises(ValueError, match="seconds must be a number, or inf"):
        ranker.choose(CLASSIFIERS, seconds=seconds)


def test_only_measured_scores_are_stored(tmp_path):
    ranker = Ranker(X, y, "accuracy", store=tmp_path / "runs.db", name="example")
    ranker.rank(CLASSIFIERS)
    ranker.tell(TREE, 0.75, 0.5)
    ranker.tell(LINEAR, 0.7, 0.5, status="dropped")
    ranker.tell(SVC(), np.nan)
    assert os.listdir(tmp_path) == ["runs.db"]
    with Store(tmp_path / "runs.db") as store:
        assert store.tables()["name"].tolist() == ["example"]
        results = store.results(*store.profiles())
    assert [result.pipeline for result in results[:5]] == load_landmarkers()
    reported = [(result.status, result.scores) for result in results[5:]]
    assert reported == [("ok", {"accuracy": 0.75}), ("dropped", {}), ("failed", {})]


def test_custom_scorer_does_not_collide_with_builtin_metric_name(tmp_path):
    def rmse(model, X, y):
        return -metrics.root_mean_squared_error(y, model.predict(X))

    with Store(tmp_path / "runs.db") as store:
        Ranker(X_REGRESSION, Y_REGRESSION, rmse, store=store).tell(Ridge(), -41.0)
        assert store.results(*store.profiles())[-1].scores == {"own_rmse": -41.0}


def test_stored_results_apply_only_to_similar_datasets(tmp_path):
    def compute_shift(rows, target):
        options = {"pipelines": [Untrainable()], "metric": "accuracy", "random_state": 1}
        without_store = rank(X[rows], target[rows], **options)
        with_store = rank(X[rows], target[rows], store=tmp_path / "runs.db", **options)
        return (with_store - without_store)["predicted_score"][0]

    Ranker(X, y, "accuracy", store=tmp_path / "runs.db", random_state=0).tell(Untrainable(), 0.6)
    assert compute_shift(slice(None), y) < -0.02
    assert compute_shift(slice(230), y) < -0.02
    assert compute_shift(slice(None), y[::-1]) == 0


def test_select_has_no_side_effects_and_does_not_import_torch(tmp_path):
    script = """
import pickle, sys, warnings
import numpy as np
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info
from pipeseer import select

def get_state():
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return pickle.dumps(np.random.get_state()), np.geterr(), list(warnings.filters), pools

X, before = np.random.default_rng(0).normal(size=(50, 3)), get_state()
select(X, X.sum(axis=1), [Ridge()])
assert get_state() == before
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert os.listdir(tmp_path) == []
