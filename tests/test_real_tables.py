"""End-to-end tests of irregular tables and targets, and of unbiased validation scores."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.model_selection import TimeSeriesSplit

from pipeseer import AutoClassifier, AutoRegressor, Grammar
from pipeseer.data.findings import DriftWarning, LeakWarning

pytestmark = pytest.mark.filterwarnings("error")

# It memorizes rows, so any leakage inflates its score.
MEMORIZING_GRAMMAR = Grammar.from_text(
    "<pipeline> ::= columns impute forest(steps=8, min_samples_leaf=1)"
)
FAST_PARAMETERS = {"time_budget": None, "max_evaluations": 1, "cv": 3, "random_state": 0}


def create_classifier(**parameters):
    return AutoClassifier(**FAST_PARAMETERS | parameters)


def create_regressor(**parameters):
    return AutoRegressor(**FAST_PARAMETERS | parameters)


def make_noise(row_count, column_count=3, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def make_binary_dataset(row_count, seed, base=0.0):
    """A table, its labels, and their true probabilities."""
    X = make_noise(row_count, seed=seed)
    true_probabilities = expit(base + 1.5 * X[:, 0])
    return (
        X,
        np.random.default_rng(seed + 100).random(row_count) < true_probabilities,
        true_probabilities,
    )


def are_all_trials_ok(model):
    return set(model.leaderboard_.status) == {"ok"}


@pytest.fixture(scope="module")
def mixed_dtype_fit():
    rng, n = np.random.default_rng(0), 150
    size = rng.normal(size=n)
    X = pd.DataFrame(
        {
            "size [m²], {net}": size,
            "城市": rng.choice(["北京", "上海", None], n),
            7: pd.array(rng.choice([1, 2, 5, None], n), "Int64"),
            "flag": pd.array(rng.choice([True, False, None], n), "boolean"),
            "price": [Decimal(int(cents)) / 100 for cents in rng.integers(10_000, size=n)],
            "wait": pd.to_timedelta(rng.integers(1000, size=n), "s"),
            "wild": rng.choice([0.5, 2, np.inf, -np.inf, 1e300], n),
            "mixed": rng.choice(np.array([1, "a", 2.5, None], object), n),
            "zone": pd.Categorical(rng.choice([10, 20, 30], n)),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(400, size=n), "D"),
            "note": [" ".join(rng.choice(list("abcdefghijklmnop"), 9)) for _ in range(n)],
            "same": 1,
            "empty": np.nan,
        }
    ).set_index(rng.permutation(n))
    y = pd.Series(np.where(size + rng.normal(0, 0.6, n) > 0, "big", "small"), X.index)
    originals = X.copy(deep=True), y.copy(deep=True)
    return create_classifier(max_evaluations=8, cv=2).fit(X, y), X, y, originals


def test_all_dtypes_are_used_and_not_modified(mixed_dtype_fit):
    model, X, y, (first_X, first_y) = mixed_dtype_fit
    assert are_all_trials_ok(model)
    assert model.findings_.names("category") == ["城市", "mixed", "zone"]
    assert model.findings_.names("dropped") == ["same", "empty"]
    assert model.best_score_ < 0.55
    assert (model.predict(X) == y).mean() > 0.8
    pd.testing.assert_frame_equal(X, first_X)
    pd.testing.assert_series_equal(y, first_y)


def test_columns_are_matched_by_name(mixed_dtype_fit):
    model, X, *_ = mixed_dtype_fit
    shuffled = X.iloc[:, ::-1].drop(columns="same").assign(extra="?")
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(X))
    with pytest.raises(ValueError, match="lacks columns that the model needs: 'wait'"):
        model.predict(X.drop(columns="wait"))


def test_prediction_is_independent_of_batch(mixed_dtype_fit):
    model, X, *_ = mixed_dtype_fit
    alone = np.vstack([model.predict_proba(X.iloc[[row]]) for row in range(6)])
    many = model.predict_proba(pd.concat([X] * 4))
    np.testing.assert_allclose(many[:6], alone, rtol=0, atol=1e-9)
    np.testing.assert_allclose(many[450:456], alone, rtol=0, atol=1e-9)


def test_empty_table_and_all_missing_row(mixed_dtype_fit):
    model, X, *_ = mixed_dtype_fit
    assert model.predict(X[:0]).shape == (0,)
    assert model.predict_proba(X[:0]).shape == (0, 2)
    probabilities = model.predict_proba(pd.DataFrame([dict.fromkeys(X)]))
    assert probabilities.sum() == pytest.approx(1)
    assert 0.1 < probabilities[0, 0] < 0.9


def test_unseen_categories_raise_drift_warning(mixed_dtype_fit):
    model, X, y, _ = mixed_dtype_fit
    with pytest.warns(DriftWarning, match="'zone'"):
        assert (model.predict(X.assign(zone=99)) == y).mean() > 0.8


def test_extreme_inputs_give_bounded_predictions():
    X = make_noise(100) * [1e-6, 1, 1]
    y = X[:, 1] + X[:, 2]
    model = create_regressor(max_evaluations=5, cv=2).fit(X, y)
    with pytest.warns(DriftWarning, match="another scale"):
        values = model.predict([[1e17] * 3, [-np.inf] * 3])
    assert np.abs(values).max() < 10 * np.abs(y).max()


def make_single_column(column_type, row_count, seed):
    rng = np.random.default_rng(seed)
    if column_type == "date":
        days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=row_count), "D")
        return pd.DataFrame({"only": days}), days.day_of_week >= 4
    words = rng.choice(["fine", "good", "poor", "awful"], row_count)
    padding = (" ".join(rng.choice(list("abcdefghijkl"), 6)) for _ in words)
    texts = [f"it was {word} {rest}" for word, rest in zip(words, padding, strict=True)]
    return pd.DataFrame({"only": texts if column_type == "text" else words}), np.isin(
        words, ["fine", "good"]
    )


@pytest.mark.parametrize("column_type", ["text", "date", "category"])
def test_table_with_one_column_type(column_type):
    (X, y), (new, new_y) = (
        make_single_column(column_type, 200, 0),
        make_single_column(column_type, 100, 1),
    )
    model = create_classifier(max_evaluations=4, cv=2).fit(X, y ^ (np.arange(200) % 10 == 0))
    assert model.findings_.names(column_type) == ["only"]
    assert are_all_trials_ok(model)
    assert (model.predict(new) == new_y).mean() > 0.95


def test_more_columns_than_rows():
    X = make_noise(260, 450)
    y = np.arange(260) % 2
    X[:, :10] += 1.5 * y[:, None]
    model = create_classifier(max_evaluations=2, cv=2).fit(X[:60], y[:60])
    assert are_all_trials_ok(model)
    assert (model.predict(X[60:]) == y[60:]).mean() > 0.8


def test_ten_rows():
    X = np.column_stack([np.linspace(0, 1, 10), make_noise(10, 1)])
    model = create_regressor(max_evaluations=2, cv=None).fit(X, 5 * X[:, 0])
    np.testing.assert_allclose(model.predict([[0.5, 0]]), 2.5, atol=0.5)
    model = create_classifier(max_evaluations=2, cv=None).fit(X, X[:, 0] > 0.5)
    assert are_all_trials_ok(model)
    assert model.predict([[0, 0], [1, 0]]).tolist() == [False, True]


def test_constant_target():
    model = create_regressor(max_evaluations=4, cv=2).fit(make_noise(40), np.full(40, 3.5))
    np.testing.assert_allclose(model.predict(make_noise(5, seed=1)), 3.5)
    assert model.best_score_ == pytest.approx(0, abs=1e-9)
    assert "3.5 in every row" in str(model.findings_)


def test_base_rate_is_predicted_without_usable_columns():
    model = create_classifier(max_evaluations=4, cv=2).fit(np.ones((80, 2)), np.arange(80) % 4 == 0)
    np.testing.assert_allclose(model.predict_proba(np.ones((1, 2))), [[0.75, 0.25]], atol=0.03)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_predictions_are_invariant_to_target_scale(unit):
    X = make_noise(80)
    y = X[:, 0] + X[:, 1]
    plain, scaled = (create_regressor(max_evaluations=2, cv=2).fit(X, u * y) for u in (1, unit))
    np.testing.assert_allclose(scaled.predict(X) / unit, plain.predict(X), atol=0.01)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-1, 7]),
        np.array([False, True]),
        np.array([0.5, 2.5]),
        np.array(["no", "да"]),
        np.array([1, "one"], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[ns]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_predicted_labels_keep_their_dtype(labels):
    X, truth, _ = make_binary_dataset(100, 0)
    y = labels[truth.astype(int)]
    model, clear = create_classifier(metric="accuracy").fit(X, y), [[-3, 0, 0], [3, 0, 0]]
    predicted = model.predict(clear)
    assert predicted.dtype == labels.dtype
    assert predicted.tolist() == model.classes_.tolist() == labels.tolist()
    assert model.predict_proba(clear).argmax(axis=1).tolist() == [0, 1]
    assert model.score(X, pd.Series(y)) == (model.predict(X) == y).mean()


def test_rows_with_missing_target_or_zero_weight_are_excluded():
    X, truth, _ = make_binary_dataset(100, 0)
    y, weight = np.where(truth, "yes", "no").astype(object), np.ones(100)
    y[:3], weight[3:10] = [None, "", np.nan], 0
    model, reference = (
        create_classifier().fit(X, y, weight),
        create_classifier().fit(X[10:], y[10:]),
    )
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X))
    assert "Excluded 3 of 100 rows with a missing target" in str(model.findings_)


@pytest.mark.parametrize(
    "metric", [None, "roc_auc", "roc_auc_ovr", "balanced_accuracy", "f1_macro"]
)
def test_class_with_one_row_is_kept(metric):
    X, truth, _ = make_binary_dataset(90, 0)
    y = np.where(truth, "c", "a")
    y[0] = "b"
    model = create_classifier(metric=metric).fit(X, y)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert 0 < model.predict_proba(X)[:, 1].mean() < 0.05
    assert 0.4 < model.best_score_ < 0.9


def test_auc_with_fewer_positives_than_folds():
    X, y = make_noise(300), np.arange(300) < 3
    X[y, 0] += 2.5
    assert 0.7 < create_classifier(metric="roc_auc", cv=5).fit(X, y).best_score_ <= 1


@pytest.mark.parametrize(
    ("metric", "metric_function"),
    [("f1", metrics.f1_score), ("balanced_accuracy", metrics.balanced_accuracy_score)],
)
def test_threshold_is_tuned_for_label_metric(metric, metric_function):
    (X, y, _), (new, new_y, _) = (
        make_binary_dataset(2000, 0, base=-3),
        make_binary_dataset(5000, 1, base=-3),
    )
    model = create_classifier(metric=metric).fit(X, y)
    labels, probabilities = model.predict(new), model.predict_proba(new)[:, 1]
    scores = model.evaluate(new, new_y)
    assert scores[metric] > metric_function(new_y, probabilities > 0.5) + 0.08
    assert model.best_score_ == pytest.approx(scores[metric], abs=0.05)
    assert scores == pytest.approx(
        {
            metric: metric_function(new_y, labels),
            "accuracy": metrics.accuracy_score(new_y, labels),
            "log_loss": metrics.log_loss(new_y, probabilities),
            "roc_auc": metrics.roc_auc_score(new_y, probabilities),
        }
    )


def test_pos_label_selects_f1_class():
    X, truth, _ = make_binary_dataset(600, 0, base=-3)
    y = np.where(truth, "fraud", "honest")
    model = create_classifier(metric="f1", pos_label="fraud").fit(X, y)
    expected = metrics.f1_score(y, model.predict(X), pos_label="fraud")
    assert model.score(X, y) == pytest.approx(expected)
    assert model.best_score_ == pytest.approx(expected, abs=0.1)
    assert "The positive class is 'honest'" in str(
        create_classifier(metric="f1").fit(X, y).findings_
    )


@pytest.mark.parametrize("is_custom", [False, True])
def test_rare_classes_are_predicted_for_macro_recall(is_custom):
    X = make_noise(1500)
    y = np.array(["low", "mid", "top"])[
        np.digitize(X[:, 0] + make_noise(1500, 1, 1)[:, 0], [-2.3, 2.3])
    ]
    scorer = metrics.get_scorer("recall_macro")
    model = create_classifier(metric=scorer if is_custom else "recall_macro").fit(X, y)
    scores, probabilities = model.evaluate(X, y), model.predict_proba(X)
    most_probable = model.classes_[probabilities.argmax(axis=1)]
    assert scores[model.metric_] == pytest.approx(scorer(model, X, y))
    assert scores[model.metric_] > metrics.recall_score(y, most_probable, average="macro") + 0.15
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, probabilities))


def test_probabilities_are_calibrated():
    (X, y, _), (new, _, true_probabilities) = (
        make_binary_dataset(2000, 0, base=-1),
        make_binary_dataset(2000, 1, base=-1),
    )
    probabilities = create_classifier(max_evaluations=2).fit(X, y).predict_proba(new)[:, 1]
    assert np.abs(probabilities - true_probabilities).mean() < 0.03


def test_score_on_noise_is_at_chance_level():
    model, y = create_classifier(metric="roc_auc", max_evaluations=4, cv=2), np.arange(600) % 2
    scores = [model.fit(make_noise(600, 4, seed), y).best_score_ for seed in range(3)]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.04)


def test_groups_prevent_memorization():
    groups = np.repeat(np.arange(80), 5)
    X, y = make_noise(80)[groups] + 0.01 * make_noise(400), make_noise(80, 1, 1)[groups, 0] > 0
    model = create_classifier(metric="roc_auc", grammar=MEMORIZING_GRAMMAR)
    assert model.fit(X, y).best_score_ > 0.95
    assert model.fit(X, y, groups=[f"patient {g}" for g in groups]).best_score_ < 0.62


def test_oversampled_duplicates_do_not_inflate_score():
    rows = np.concatenate([np.arange(200), np.repeat(np.arange(200, 250), 4)])
    model = create_classifier(metric="roc_auc", grammar=MEMORIZING_GRAMMAR).fit(
        make_noise(250)[rows], rows >= 200
    )
    assert model.best_score_ < 0.62
    assert "150 rows are duplicates. Chance does not explain them" in str(model.findings_)


@pytest.mark.parametrize("options", [{"time_column": "day"}, {"cv": TimeSeriesSplit(3)}])
def test_time_series_validation_and_final_fit_on_latest_rows(options):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200)})
    y = np.repeat([0.0, 10, 0, 10], 50) + make_noise(200, 1)[:, 0]
    model = create_regressor(grammar=MEMORIZING_GRAMMAR, **options).fit(X, y)
    assert model.best_score_ == pytest.approx(10, abs=1.5)  # Each period has a new mean.
    assert "3, which validate on 150 of 200 rows" in model.findings_.folds
    assert model.predict(X[-20:]).mean() == pytest.approx(10, abs=1)


def test_row_number_of_sorted_file_is_dropped():
    X = pd.DataFrame(make_noise(300), columns=list("abc")).assign(n=np.arange(300))
    model = create_classifier(metric="roc_auc", grammar=MEMORIZING_GRAMMAR).fit(
        X, np.arange(300) >= 150
    )
    assert model.findings_.names("dropped") == ["n"]
    assert model.best_score_ < 0.6


def test_target_leakage_is_reported():
    X, y, _ = make_binary_dataset(100, 0)
    with pytest.warns(LeakWarning, match="Possible target leakage in 'refund'"):
        model = create_classifier().fit({"a": X[:, 0], "refund": np.where(y, "paid", "no")}, y)
    assert "WARNING: Possible target leakage in 'refund'" in str(model.findings_)


def test_sample_weight_affects_learners_ensemble_and_score():
    X, heavy = make_noise(200), np.arange(200) < 100
    y = np.where(heavy, 1, -1) * (X[:, 0] + X[:, 1])
    model = create_regressor(max_evaluations=4, cv=2).fit(
        X, y, sample_weight=np.where(heavy, 1, 1e-4)
    )
    assert model.leaderboard_.score.max() < 0.9
    assert model.best_score_ < 0.2
    np.testing.assert_allclose(model.predict([[1, 0.5, 0]]), 1.5, atol=0.2)


def test_timed_fit_is_silent_and_preserves_global_seed(capfd):
    X, y, _ = make_binary_dataset(200, 0)
    state = np.random.get_state()[1].copy()
    assert AutoClassifier(time_budget=1).fit(X, y).best_score_ < 0.65
    np.testing.assert_array_equal(np.random.get_state()[1], state)
    assert capfd.readouterr() == ("", "")
