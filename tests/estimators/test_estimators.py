"""The public behavior of the estimators, and their compatibility with scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from pipeseer import AutoClassifier, AutoRegressor, Grammar, Store
from pipeseer.provenance.store import StoreError
from pipeseer.space.syntax import parse_pipeline

FAST_PARAMETERS = {"time_budget": None, "max_evaluations": 1, "cv": 2, "random_state": 0}
LINEAR = Grammar.from_text("<pipeline> ::= columns standardize impute linear")
WEIGHT_EQUIVALENCE_REASON = "Repeating a row changes the folds, and weighting it does not."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": WEIGHT_EQUIVALENCE_REASON,
    "check_sample_weight_equivalence_on_sparse_data": WEIGHT_EQUIVALENCE_REASON,
}


def create_estimator(estimator_class, **parameters):
    return estimator_class(**FAST_PARAMETERS | parameters)


def create_customers(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count),
            "spend": np.where(
                rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count).round(3)
            ),
            "plan": rng.choice(["basic", "plus", "pro"], row_count),
            "joined": np.datetime64("2020-01-01", "us")
            + rng.integers(900, size=row_count).astype("m8[D]"),
        }
    )
    amount = (X.age - 50) / 15 + X.spend.fillna(0) + 2 * (X.plan == "pro")
    return X, amount + rng.normal(0, 0.7, row_count)


X, AMOUNT = create_customers(240, 0)
NEW, NEW_AMOUNT = create_customers(400, 1)
LABEL, NEW_LABEL = (np.where(values > 1.5, "leaves", "stays") for values in (AMOUNT, NEW_AMOUNT))
NUMBERS = X[["age", "spend"]].to_numpy()


@pytest.fixture(scope="module")
def classifier():
    return create_estimator(AutoClassifier, max_evaluations=4).fit(X, LABEL)


@pytest.fixture(scope="module")
def regressor():
    return create_estimator(AutoRegressor, max_evaluations=4).fit(X, AMOUNT)


@pytest.mark.filterwarnings("ignore::UserWarning:pipeseer")  # The checks' tables have leakage.
@parametrize_with_checks(
    [
        create_estimator(AutoClassifier, metric="accuracy"),
        create_estimator(AutoRegressor, metric="r2"),
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
    xfail_strict=True,
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_score_is_the_metric_with_higher_is_better_sign(classifier, regressor):
    probabilities, values = classifier.predict_proba(NEW), regressor.predict(NEW)
    assert classifier.evaluate(NEW, NEW_LABEL) == pytest.approx(
        {
            "log_loss": metrics.log_loss(NEW_LABEL, probabilities),
            "roc_auc": metrics.roc_auc_score(NEW_LABEL, probabilities[:, 1]),
            "accuracy": metrics.accuracy_score(NEW_LABEL, classifier.predict(NEW)),
        }
    )
    assert classifier.score(NEW, NEW_LABEL) == pytest.approx(
        -metrics.log_loss(NEW_LABEL, probabilities)
    )
    error = metrics.root_mean_squared_error(NEW_AMOUNT, values, sample_weight=NEW.age)
    assert regressor.score(NEW, NEW_AMOUNT, NEW.age) == pytest.approx(-error)
    assert error == pytest.approx(0.7, abs=0.1)  # The noise.
    assert regressor.best_score_ == pytest.approx(error, abs=0.12)


def test_scoring_skips_missing_targets_and_names_unknown_labels(classifier):
    labels = np.array([None, *NEW_LABEL[1:]])
    assert classifier.score(NEW, labels) == pytest.approx(classifier.score(NEW[1:], labels[1:]))
    with pytest.raises(ValueError, match=r"training: 'paused'\. The classes are 'leaves', 'stays'"):
        classifier.score(NEW[:1], ["paused"])
    assert classifier.score(NEW[:1], ["Stays"]) == classifier.score(NEW[:1], ["stays"])


def test_leaderboard_is_sorted(classifier):
    board = classifier.leaderboard_
    assert list(board)[:6] == [
        *("pipeline", "status", "score"),
        *("predicted_score", "seconds", "weight"),
    ]
    assert board.status.tolist() == ["ok"] * 4
    assert board.score.is_monotonic_increasing
    assert board.weight.sum() == pytest.approx(1)


def test_best_pipeline_takes_raw_table_and_labels(classifier, regressor):
    pipeline = classifier.best_pipeline_
    with pytest.raises(NotFittedError):
        pipeline.predict(NEW)
    assert clone(pipeline).fit(X, LABEL).score(NEW, NEW_LABEL) > 0.82
    assert cross_val_score(regressor.best_pipeline_, X, AMOUNT, cv=2).min() > 0.7


def test_cloned_ensemble_trains_the_same_model(classifier):
    again = clone(classifier.blend_).fit(X, LABEL)
    np.testing.assert_allclose(again.predict_proba(NEW), classifier.predict_proba(NEW), atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_pickle(classifier):
    duplicate = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(duplicate.predict_proba(NEW), classifier.predict_proba(NEW))
    pd.testing.assert_frame_equal(duplicate.leaderboard_, classifier.leaderboard_)


def test_clone_is_unfitted_and_shares_connections(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        model = create_estimator(AutoRegressor, store=store, grammar=LINEAR, ignore=["age"]).fit(
            X, AMOUNT
        )
        duplicate = clone(model)
    assert duplicate.get_params() == model.get_params()
    assert duplicate.store is model.store is store
    assert duplicate.ignore is not model.ignore
    assert not hasattr(duplicate, "best_score_")


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), create_estimator(AutoRegressor))
    grid = {"autoregressor__ignore": [[0], []]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(NUMBERS, AMOUNT)
    assert search.best_params_ == {"autoregressor__ignore": []}


def test_cross_validation_routes_groups_to_fit():
    with sklearn.config_context(enable_metadata_routing=True):
        model = create_estimator(AutoClassifier, cv=GroupKFold(2), metric="roc_auc")
        model.set_fit_request(groups=True)
        scores = cross_val_score(
            clone(model), X, LABEL, cv=GroupKFold(2), params={"groups": X.age}, error_score="raise"
        )
    assert scores.min() > 0.85


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"plan": "category", "age": "uint8"}),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype(str),
    ],
    ids=["polars", "arrow", "dict", "nullable", "arrow types", "category", "objects", "text"],
)
def test_table_type_does_not_change_the_model(classifier, convert):
    model = clone(classifier).fit(convert(X), pl.Series(LABEL))
    assert [c.column_type for c in model.findings_.columns] == [
        "number",
        "number",
        "category",
        "date",
    ]
    np.testing.assert_array_equal(model.predict_proba(convert(NEW)), classifier.predict_proba(NEW))


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array, pd.DataFrame, np.ndarray.tolist])
def test_scorer_receives_rows_in_original_type(form):
    def error(model, rows, y):
        assert sparse.issparse(rows) or type(rows) is type(table)
        first = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
        return -np.abs(2 * first[:, 0] - y).max() - np.abs(model.predict(rows) - y).mean()

    y = 2.0 * X.age.to_numpy()
    table = form(np.nan_to_num(NUMBERS))
    with pytest.warns(UserWarning, match="Possible target leakage"):
        model = create_estimator(AutoRegressor, metric=error).fit(
            table, np.where(y > 150, np.nan, y)
        )
    assert -0.5 < model.best_score_ <= 0
    assert -0.5 < model.score(table, y) <= 0


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.to_dict])
def test_label_scorer_gets_a_tuned_threshold(convert):
    table = convert(X, "list") if convert is pd.DataFrame.to_dict else convert(X)
    scorer = metrics.make_scorer(metrics.fbeta_score, beta=4, pos_label="leaves")
    model = create_estimator(AutoClassifier, metric=scorer).fit(table, LABEL)
    assert model.score(table, LABEL) == pytest.approx(scorer(model, table, LABEL))
    assert metrics.recall_score(NEW_LABEL, model.predict(NEW), pos_label="leaves") > 0.93


def test_scorer_keeps_its_sign_in_evaluate():
    model = create_estimator(AutoClassifier, metric=metrics.get_scorer("neg_log_loss")).fit(
        X, LABEL
    )
    scores = model.evaluate(NEW, NEW_LABEL)
    assert scores["neg_log_loss"] == pytest.approx(-scores["log_loss"])
    assert model.best_score_ < 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name",
    [
        *("mae", "neg_max_error", "neg_mean_absolute_percentage_error"),
        *("neg_mean_poisson_deviance", "neg_mean_gamma_deviance", "neg_mean_squared_log_error"),
    ],
)
def test_regression_metrics_match_scikit_learn(name):
    y, new_y = np.exp(AMOUNT), np.exp(NEW_AMOUNT)  # A linear model predicts values below zero.
    model = create_estimator(AutoRegressor, metric=name, grammar=LINEAR).fit(X, y)
    scorer = metrics.get_scorer("neg_mean_absolute_error" if name == "mae" else name)
    assert model.score(NEW, new_y) == pytest.approx(scorer(model, NEW, new_y))
    objective = "absolute_error" if name == "mae" or "absolute" in name else "squared_error"
    objective = name.split("_")[2] if name.endswith("deviance") else objective
    assert model.best_pipeline_[-1].objective == objective


def test_changing_metric_after_fit_affects_only_scoring(regressor):
    changed = pickle.loads(pickle.dumps(regressor)).set_params(metric="r2")
    r2 = metrics.r2_score(NEW_AMOUNT, regressor.predict(NEW))
    assert changed.score(NEW, NEW_AMOUNT) == pytest.approx(r2)
    pd.testing.assert_frame_equal(changed.leaderboard_, regressor.leaderboard_)
    with pytest.raises(ValueError, match="refit needs the metric of the first fit, rmse"):
        changed.refit(X, AMOUNT)


def test_scorer_is_distinct_from_metric_of_same_name():
    def rmse(model, X, y):
        return -np.abs(model.predict(X) - y).max()

    model = create_estimator(AutoRegressor, metric=rmse, max_evaluations=2).fit(X, AMOUNT)
    board = model.leaderboard_
    pd.testing.assert_frame_equal(model.set_params(metric=None).leaderboard_, board)
    with pytest.raises(ValueError, match="your scorer rmse"):
        model.set_params(warm_start=True).fit(X, AMOUNT)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_evaluations": None}, "needs max_evaluations"),
        ({"time_budget": 0}, "'time_budget' parameter"),
        ({"cv": 1}, "'cv' parameter"),
        ({"search": "best"}, "'search' parameter"),
        ({"include": ["lightbgm"]}, "lightgbm"),
        ({"metric": "f1"}, "is for classification"),
        ({"metric": "neg_mean_gamma_deviance"}, "gamma deviance needs positive targets"),
        ({"metric": lambda y, predicted: 0}, r"scorer\(model, X, y\)"),
        ({"pos_label": 1}, "two classes"),
    ],
)
def test_invalid_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        create_estimator(AutoRegressor, **parameters).fit(X, AMOUNT)


def test_seeded_fit_is_independent_of_n_jobs():
    first, second = (
        create_estimator(AutoRegressor, max_evaluations=11, n_jobs=n_jobs).fit(
            X[:120], AMOUNT[:120]
        )
        for n_jobs in (1, 3)
    )
    np.testing.assert_array_equal(first.predict(NEW), second.predict(NEW))
    boards = (model.leaderboard_.drop(columns="seconds") for model in (first, second))
    pd.testing.assert_frame_equal(*boards)


def test_ensemble_false_keeps_best_pipeline():
    model = create_estimator(AutoClassifier, max_evaluations=3, ensemble=False, metric="roc_auc")
    assert model.fit(X, LABEL).leaderboard_.weight.tolist() == [1, 0, 0]


def test_ensemble_false_with_label_metric_keeps_lowest_log_loss():
    rare = np.where(AMOUNT > 3.2, "top", "rest")
    model = create_estimator(AutoClassifier, max_evaluations=3, ensemble=False, metric="f1").fit(
        X, rare
    )
    losses = [entry.result.loss for entry in model.record_.entries]
    assert model.record_.member_indices == [np.argmin(losses)]


def get_learner_names(model):
    return {parse_pipeline(text).learner.name for text in model.leaderboard_.pipeline}


def test_include_and_exclude():
    model = create_estimator(AutoRegressor, max_evaluations=3, include=["forest"]).fit(X, AMOUNT)
    assert get_learner_names(model) == {"forest"}
    model = create_estimator(AutoRegressor, max_evaluations=2, exclude=["linear", "lightgbm"]).fit(
        X, AMOUNT
    )
    assert not get_learner_names(model) & {"linear", "lightgbm"}


@pytest.mark.parametrize("search", ["portfolio", "mcts", "random"])
def test_search_ends_when_grammar_is_exhausted(search):
    grammar = Grammar.from_text("""
        <pipeline> ::= columns <scaling> impute linear | columns impute forest
        <scaling> ::= squash | rank
    """)
    model = create_estimator(AutoRegressor, max_evaluations=50, search=search, grammar=grammar).fit(
        X, AMOUNT
    )
    assert sorted(model.leaderboard_.pipeline) == [
        "columns impute forest",
        "columns rank impute linear",
        "columns squash impute linear",
    ]


def test_failed_pipeline_is_listed_and_search_continues():
    grammar = Grammar.from_text("<pipeline> ::= numbers mlp | numbers lightgbm")
    board = (
        create_estimator(AutoRegressor, max_evaluations=2, grammar=grammar)
        .fit(X, AMOUNT)
        .leaderboard_
    )
    assert board.status.tolist() == ["ok", "failed"]
    assert "contains missing values" in board.reason[1]
    with pytest.raises(RuntimeError, match=r"No pipeline could be used.*contains missing values"):
        create_estimator(AutoRegressor, grammar=grammar, include="mlp").fit(X, AMOUNT)


def test_fit_writes_only_the_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = create_estimator(AutoRegressor, max_evaluations=2, store="runs.db").fit(X, AMOUNT)
    assert [path.name for path in tmp_path.iterdir()] == ["runs.db"]
    with Store("runs.db") as store:
        assert set(store.runs().pipeline) == set(model.leaderboard_.pipeline)


def test_full_store_does_not_fail_the_fit(tmp_path, monkeypatch):
    insert = Store._insert_rows

    def full(store, rows):
        if rows.runs:
            raise StoreError("the disk is full")
        return insert(store, rows)

    monkeypatch.setattr(Store, "_insert_rows", full)
    with pytest.warns(RuntimeWarning) as warned:
        model = create_estimator(AutoRegressor, store=tmp_path / "runs.db").fit(X, AMOUNT)
    assert "Some runs were not stored: the disk is full" in [
        str(warning.message) for warning in warned
    ]
    assert np.corrcoef(model.predict(X), AMOUNT)[0, 1] > 0.8


def test_scorer_named_like_metric_is_stored_with_prefix(tmp_path):
    def rmse(model, X, y):
        return -metrics.root_mean_squared_error(y, model.predict(X))

    model = create_estimator(AutoRegressor, metric=rmse, store=tmp_path / "runs.db").fit(X, AMOUNT)
    with Store(tmp_path / "runs.db") as store:
        runs = store.runs()
    assert "score_rmse" not in runs
    assert runs["score_own_rmse"].max() == pytest.approx(model.leaderboard_.score[0])


@pytest.mark.parametrize("verbose", [None, 0, 1])
def test_progress_bar_follows_verbose(verbose, capsys):
    model = create_estimator(AutoRegressor, verbose=verbose).fit(X, AMOUNT)
    out, err = capsys.readouterr()
    assert out == ""
    assert f"best rmse {model.leaderboard_.score[0]:.5g}" in err if verbose else err == ""


def create_failing_scorer(numbers):
    calls = []

    def scorer(model, X, y):
        calls.append(metrics.f1_score(y, model.predict(X), pos_label="leaves"))
        return 1 / 0 if len(calls) in numbers else calls[-1]

    return scorer


def test_scorer_error_affects_only_one_pipeline_or_threshold():
    scorer = create_failing_scorer({3, 12})
    model = create_estimator(
        AutoClassifier, metric=scorer, max_evaluations=3, search="portfolio"
    ).fit(X, LABEL)
    board = model.leaderboard_
    assert board["status"].tolist() == ["ok", "ok", "failed"]
    assert board["reason"][2] == "the metric raised ZeroDivisionError: division by zero"
    assert board["weight"][2] == 0
    assert model.best_score_ > 0.7


def test_scorer_error_on_ensemble_gives_nan_score():
    scorer = create_failing_scorer(range(3, 999))
    with pytest.warns(RuntimeWarning, match="failed on the ensemble"):
        model = create_estimator(AutoClassifier, metric=scorer, search="portfolio").fit(X, LABEL)
    assert np.isnan(model.best_score_)
    assert (model.predict(NEW) == NEW_LABEL).mean() > 0.8


def test_refit_checks_groups_and_weights():
    groups = np.arange(len(X)) // 4
    model = create_estimator(AutoRegressor).fit(
        X, AMOUNT, sample_weight=1 + groups % 2, groups=groups
    )
    with pytest.raises(ValueError, match="fitted with groups"):
        model.refit(X, AMOUNT)
    with pytest.warns(UserWarning, match="had sample weights"):
        model.refit(X, AMOUNT, groups=groups)
    assert "no group is split" in model.findings_.folds


def test_single_class_rows_have_nan_auc(classifier):
    stays = NEW_LABEL == "stays"
    scores = classifier.evaluate(NEW[stays], NEW_LABEL[stays])
    assert np.isnan(scores["roc_auc"])
    assert scores["accuracy"] == np.mean(classifier.predict(NEW[stays]) == "stays")


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups"])
def test_column_name_is_rejected_as_values(name):
    with pytest.raises(ValueError, match=rf"{name} takes a value for each row.*table\['age'\]"):
        create_estimator(AutoRegressor).fit(X, **{"y": AMOUNT, name: "age"})


def test_error_messages_suggest_remedies(classifier, tmp_path):
    with pytest.raises(ValueError, match=r"X\.iloc\[\[row\]\]"):
        classifier.predict(NEW.iloc[0])
    with pytest.raises(ValueError, match="the report is HTML"):
        classifier.report(tmp_path / "report.pdf")
    with pytest.raises(ValueError, match=r"did you mean 'roc_auc' or 'roc_auc_ovr'\?"):
        create_estimator(AutoClassifier, metric="ROC-AUC").fit(X, LABEL)
