import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from pipeseer import Store, select
from pipeseer.data.findings import LeakWarning
from pipeseer.provenance.store import StoreError

X, y = make_classification(180, 6, n_informative=4, random_state=0)
Y_STRINGS, Y_MULTICLASS = np.where(y, "yes", "no"), y + (X[:, 0] > 1)
Y_REGRESSION = make_regression(180, 6, random_state=0)[1] / 100 + X[:, 0]
LINEAR = make_pipeline(StandardScaler(), LogisticRegression())
TREE = DecisionTreeClassifier(random_state=0)
FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "runs.db") as opened:
        yield opened


def get_candidate_results(store):
    """Return the results that follow those of the five landmarkers."""
    return store.results(*store.profiles())[5:]


@pytest.mark.parametrize(
    ("estimator", "target", "metric", "scoring"),
    [
        (TREE, Y_STRINGS, "log_loss", "neg_log_loss"),
        (LINEAR, Y_STRINGS, "neg_brier_score", "neg_brier_score"),
        (SVC(), Y_STRINGS, "roc_auc", "roc_auc"),
        (SVC(), y, "average_precision", "average_precision"),
        (SVC(), Y_STRINGS, "f1", make_scorer(metrics.f1_score, pos_label="yes")),
        (TREE, Y_STRINGS, *[make_scorer(metrics.zero_one_loss, greater_is_better=False)] * 2),
        (LINEAR, Y_MULTICLASS, "roc_auc", "roc_auc_ovr"),
        (TREE, Y_MULTICLASS, "balanced_accuracy", "balanced_accuracy"),
        (Ridge(), Y_REGRESSION, "rmse", "neg_root_mean_squared_error"),
        (Ridge(), Y_REGRESSION, "r2", "r2"),
    ],
)
def test_scores_match_scikit_learn(store, estimator, target, metric, scoring):
    select(X, target.tolist(), [estimator], metric=metric, cv=FOLDS, store=store)
    if scoring == "neg_brier_score":
        target = y  # scikit-learn requires pos_label for string labels.
    expected = cross_val_score(estimator, X, target, scoring=scoring, cv=FOLDS).mean()
    (score,) = get_candidate_results(store)[0].scores.values()
    assert score == pytest.approx(-expected if metric in ("log_loss", "rmse") else expected)


def test_select_returns_fitted_clone_without_mutating_inputs():
    scaled = make_pipeline(StandardScaler(copy=False), LogisticRegression())
    candidates = [TREE, scaled, LogisticRegression(C=1e-6)]
    features, before = X.copy(), pickle.dumps(candidates)
    model = select(features, Y_STRINGS, iter(candidates))
    assert model.predict_proba(X.copy()) == pytest.approx(clone(LINEAR).fit(X, y).predict_proba(X))
    assert pickle.dumps(candidates) == before
    assert (features == X).all()


def test_failures_do_not_count_toward_k(store):
    candidates = [LogisticRegression(C=-1), *(LogisticRegression(C=C) for C in (0.1, 1, 10))]
    with pytest.warns(FitFailedWarning, match=r"pipelines\[0\] failed with InvalidParameterError"):
        select(X, y, candidates[:3], k=3, store=store)
    assert sorted(result.status for result in get_candidate_results(store)) == [
        "failed",
        "ok",
        "ok",
    ]
    select(X, y, candidates[1:], k=2, store=store)
    assert len(get_candidate_results(store)) == 3 + 5 + 2


def test_unscorable_estimator_is_not_stored_as_failed(store):
    with pytest.warns(FitFailedWarning, match="no predict_proba"):
        select(X, y, [SVC(), TREE], store=store)
    assert [result.status for result in get_candidate_results(store)] == ["ok"]


def test_random_state_seeds_only_unseeded_estimators():
    first, second = (select(X, y, [ExtraTreeClassifier()], random_state=3) for _ in range(2))
    assert (first.tree_.threshold == second.tree_.threshold).all()
    assert select(X, y, [TREE], random_state=3).random_state == 0


def test_rows_with_missing_targets_are_excluded():
    target = pd.Series(y, dtype="Int64").mask(np.arange(180) < 30)
    model = select(pd.DataFrame(X), target, [TREE], metric="accuracy")
    assert (model.classes_.tolist(), model.tree_.n_node_samples[0]) == ([0, 1], 150)


def test_polars_input_is_passed_through():
    polars = pytest.importorskip("polars")
    model = select(polars.DataFrame(X, list("abcdef")), polars.Series(Y_STRINGS), [LINEAR])
    assert model.feature_names_in_.tolist() == list("abcdef")


def test_sample_weight_reaches_final_estimator_and_metric(store):
    weight = 1.0 + 4 * y
    with pytest.warns(FitFailedWarning, match="does not accept sample_weight"):
        model = select(
            X,
            y,
            [KNeighborsClassifier(), LINEAR],
            2,
            "accuracy",
            sample_weight=weight,
            cv=FOLDS,
            store=store,
        )

    def fit_rows(rows):
        return clone(LINEAR).fit(X[rows], y[rows], logisticregression__sample_weight=weight[rows])

    scores = [fit_rows(a).score(X[b], y[b], sample_weight=weight[b]) for a, b in FOLDS.split(X)]
    assert model[-1].coef_ == pytest.approx(fit_rows(slice(None))[-1].coef_)
    assert get_candidate_results(store)[0].scores["accuracy"] == pytest.approx(np.mean(scores))


def test_groups_prevent_leakage():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    centers = rng.normal(size=(60, 5))
    features = centers[groups] + rng.normal(0, 0.01, (300, 5))
    target = (centers[:, 0] + rng.normal(size=60))[groups] + rng.normal(0, 0.1, 300)
    candidates = [KNeighborsRegressor(1), Ridge()]
    assert isinstance(select(features, target, candidates, random_state=0), KNeighborsRegressor)
    assert isinstance(select(features, target, candidates, groups=groups, random_state=0), Ridge)
    features = pd.DataFrame(features).add_prefix("x").assign(patient_id=groups)
    with pytest.warns(LeakWarning, match="'patient_id'.*groups="):
        select(features, target, candidates, random_state=0)


def test_time_series_split_is_supported(store):
    select(X, Y_REGRESSION, [Ridge()], metric="r2", cv=TimeSeriesSplit(4), store=store)
    expected = cross_val_score(Ridge(), X, Y_REGRESSION, cv=TimeSeriesSplit(4)).mean()
    assert get_candidate_results(store)[0].scores["r2"] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["add_table", "_insert_rows"])
def test_store_write_error_warns_and_returns_model(tmp_path, monkeypatch, method):
    def raise_disk_full(self, rows, *others):
        if method == "add_table" or rows.runs:
            raise StoreError("cannot write to the store: database or disk is full")

    monkeypatch.setattr(Store, method, raise_disk_full)
    with pytest.warns(RuntimeWarning, match="disk is full"):
        model = select(X, y, [LINEAR, TREE], store=tmp_path / "runs.db")
    assert model.score(X, y) == clone(LINEAR).fit(X, y).score(X, y)


@pytest.mark.parametrize(
    ("pipelines", "options", "message"),
    [
        ([], {}, "requires scikit-learn estimators"),
        ([TREE], {"k": 0}, "k must be"),
        ([SVC()], {}, r"No pipeline could be scored: pipelines\[0\] has no predict_proba"),
        ([FrozenEstimator(clone(TREE).fit(X, y))], {}, "is a FrozenEstimator"),
        ([TREE], {"metric": "roc_auc", "cv": LeaveOneOut()}, "undefined on every fold"),
    ],
)
def test_select_rejects_invalid_arguments(pipelines, options, message):
    with pytest.raises(ValueError, match=message):
        select(X, y, pipelines, **options)
