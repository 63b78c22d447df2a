import html
import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import metrics
from sklearn.model_selection import RepeatedKFold

import pipeseer
from pipeseer import AutoClassifier, AutoRegressor
from pipeseer.data import encoder
from pipeseer.data.findings import LeakWarning
from pipeseer.report.diagnostics import build_diagnostics
from pipeseer.saving import model_file

FAST = {"time_budget": None, "max_evaluations": 1, "random_state": 0, "n_jobs": 1}


def create_applicants(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"debt": rng.normal(size=row_count), "region": rng.choice(["north", "south"], row_count)}
    )
    amount = X["debt"] + (X["region"] == "south") + rng.normal(size=row_count)
    return X, pd.Series(np.where(amount > 1, "bad", "good")), amount


X, LABEL, AMOUNT = create_applicants(300, 0)
NEW, NEW_LABEL, NEW_AMOUNT = create_applicants(200, 1)


@pytest.fixture
def classifier():
    return AutoClassifier(**FAST, cv=2, metric="f1", pos_label="bad").fit(X, LABEL)


def run_script(model, directory, X, y):
    model.export(directory / "train.py")
    return runpy.run_path(str(directory / "train.py"))["build"]().fit(X, y)


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_threshold_separates_the_positive_probabilities(positive):
    model = AutoClassifier(**FAST, cv=2, metric="f1", pos_label=positive).fit(X, LABEL)
    probabilities = model.predict_proba(NEW)[:, model.positive_]
    assert np.array_equal(model.predict(NEW) == positive, probabilities > model.threshold_)
    for threshold in (0, 0.15, 1):
        model.threshold_ = threshold
        assert model.threshold_ == threshold
        assert np.array_equal(model.predict(NEW) == positive, probabilities > threshold)


def test_custom_threshold_is_scored_saved_exported_and_refitted(classifier, tmp_path):
    classifier.threshold_ = 0.8
    expected = classifier.predict(NEW)
    score = metrics.f1_score(LABEL == "bad", classifier.oof_predictions_[:, 0] > 0.8)
    assert classifier.record_.validated_score == pytest.approx(score)
    assert np.array_equal(run_script(classifier, tmp_path, X, LABEL).predict(NEW), expected)
    classifier.save(tmp_path / "model.seer")
    loaded = pipeseer.load(tmp_path / "model.seer")
    assert np.array_equal(loaded.predict(NEW), expected)
    assert "'bad' above a probability of 0.8 (set manually)" in html.unescape(loaded._repr_html_())
    assert loaded.refit(NEW, NEW_LABEL).threshold_ == 0.8
    assert loaded.fit(X, LABEL).threshold_ < 0.8


def test_threshold_requires_a_probability_and_two_classes(classifier):
    for value in (1.5, np.nan, "0.5", None, True):
        with pytest.raises(ValueError, match="from 0 to 1"):
            classifier.threshold_ = value
    multiclass = AutoClassifier(**FAST, cv=2).fit(X, np.digitize(AMOUNT, [0, 1]))
    assert not hasattr(multiclass, "threshold_")
    with pytest.raises(ValueError, match="two classes"):
        multiclass.threshold_ = 0.5


def test_report_has_threshold_precision_recall_and_lift(classifier, tmp_path):
    diagnostics = build_diagnostics(classifier._get_fitted_model())
    probabilities, is_bad = classifier.oof_predictions_[:, 0], (LABEL == "bad").to_numpy()
    expected = metrics.average_precision_score(is_bad, probabilities)
    assert diagnostics["precision_recall"]["legend"][0][2] == pytest.approx(expected)
    lift = is_bad[np.argsort(-probabilities)[:30]].mean() / is_bad.mean()
    assert diagnostics["lift"]["legend"][0][2] == pytest.approx(lift)
    classifier.report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(part in text for part in ("Precision-recall", "in the top 10%", "(tuned for f1)"))


def test_out_of_fold_predictions_align_with_the_input(tmp_path, monkeypatch):
    y, weight = AMOUNT.mask(AMOUNT.index % 7 == 0), 1.0 * (AMOUNT.index % 11 > 0)
    model = AutoRegressor(**FAST, cv=3).fit(X, y, weight)
    predictions, is_used = model.oof_predictions_, y.notna() & (weight > 0)
    assert np.array_equal(~np.isnan(predictions), is_used)
    error = metrics.root_mean_squared_error(y[is_used], predictions[is_used])
    assert error == pytest.approx(model.record_.validated_score)
    model.save(tmp_path / "model.seer")
    assert np.array_equal(
        pipeseer.load(tmp_path / "model.seer").oof_predictions_, predictions, True
    )
    monkeypatch.setattr(model_file, "MAX_OUT_OF_FOLD_VALUES", 10)
    model.save(tmp_path / "model.seer")
    assert not hasattr(pipeseer.load(tmp_path / "model.seer"), "oof_predictions_")


def test_repeated_validation_is_averaged():
    model = AutoClassifier(**FAST, cv=RepeatedKFold(n_splits=2, n_repeats=2)).fit(X, LABEL)
    assert model.oof_predictions_.sum(axis=1) == pytest.approx(np.ones(len(X)))


@pytest.mark.parametrize("search", ["guided", "portfolio", "random"])
def test_validation_set_is_scored_and_never_trained_on(search, tmp_path):
    weight = 1 + NEW.index % 3
    model = AutoRegressor(**FAST, search=search)
    model.fit(X, AMOUNT, X_val=NEW, y_val=NEW_AMOUNT, sample_weight_val=weight)
    error = metrics.root_mean_squared_error(NEW_AMOUNT, model.predict(NEW), sample_weight=weight)
    assert model.leaderboard_["score"][0] == pytest.approx(error, rel=1e-4)
    assert model.record_.row_count == len(X)
    assert np.array_equal(np.isnan(model.oof_predictions_), np.ones(len(X)))
    if search == "guided":
        retrained = run_script(model, tmp_path, X, AMOUNT)
        assert retrained.predict(NEW) == pytest.approx(model.predict(NEW), abs=1e-4)
        assert not np.isnan(model.refit(X, AMOUNT).oof_predictions_).any()


def test_validation_set_supports_scorers_warm_starts_and_refit(tmp_path):
    debts = []

    def score_accuracy(model, X, y):
        debts.extend(X["debt"])
        return np.mean(model.predict(X) == y)

    validation = {"X_val": NEW, "y_val": NEW_LABEL.mask(NEW.index == 0)}
    model = AutoClassifier(**FAST, metric=score_accuracy, warm_start=True)
    model.fit(X, LABEL, **validation).fit(X, LABEL, **validation)
    assert len(model.leaderboard_) == 2
    assert "199 rows" in model.refit(X[:100], LABEL[:100], **validation).findings_.folds
    assert set(debts) == set(NEW["debt"][1:])


def test_trend_is_tested_on_the_validation_set(tmp_path):
    table = X.assign(day=np.arange(300.0))
    y = AMOUNT + table["day"] / 5
    model = AutoRegressor(**FAST, time_column="day")
    model.fit(table[:200], y[:200], X_val=table[200:], y_val=y[200:])
    assert model.blend_.trend is not None
    retrained = run_script(model, tmp_path, table[:200], y[:200])
    assert retrained.predict(table) == pytest.approx(model.predict(table), abs=1e-3)


def test_small_validation_set_joins_a_sparse_table(monkeypatch):
    monkeypatch.setattr(encoder, "MIN_VIEW_CELLS", 5000)
    matrix = sparse.random_array((300, 30), density=0.08, format="csr", rng=0)
    y = matrix @ np.arange(30)
    model = AutoRegressor(**FAST).fit(matrix[:250], y[:250], X_val=matrix[250:], y_val=y[250:])
    assert model.leaderboard_["score"][0] == pytest.approx(
        -model.score(matrix[250:], y[250:]), 1e-3
    )


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"y_val": None}, "y_val is None"),
        ({"cv": 3}, {}, "cv must be None"),
        ({}, {"groups": X["region"]}, "only one of them"),
        ({}, {"X_val": NEW[["region"]]}, "validation set: .* 'debt'"),
        ({}, {"y_val": ["other"] * 200}, "validation set: .* 'other'"),
        ({}, {"y_val": ["bad"] * 200}, "only the class 'bad'"),
    ],
)
def test_invalid_validation_set_is_rejected(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        AutoClassifier(**FAST, **parameters).fit(
            X, LABEL, **{"X_val": NEW, "y_val": NEW_LABEL} | arguments
        )


def test_validating_on_training_rows_warns():
    with pytest.warns(LeakWarning, match="100% of the validation rows"):
        AutoRegressor(**FAST).fit(X, AMOUNT, X_val=X[:50], y_val=AMOUNT[:50])


def test_segment_scores_and_gaps_match_direct_computation(classifier):
    classifier.set_params(metric=None)
    result = classifier.evaluate(NEW, NEW_LABEL, by="region")
    is_selected, is_bad = pd.Series(classifier.predict(NEW) == "bad"), NEW_LABEL == "bad"
    for region, rows in NEW.groupby("region"):
        for name, score in classifier.evaluate(rows, NEW_LABEL[rows.index]).items():
            estimate = result.scores.loc[region, name]
            assert estimate["lower"] < estimate["value"] == pytest.approx(score)
            assert estimate["upper"] > score
        test = stats.binomtest(int(is_selected[rows.index].sum()), len(rows))
        assert result.scores.loc[region, "selection_rate"].tolist() == pytest.approx(
            [len(rows), test.statistic, *test.proportion_ci(method="wilson")]
        )
    selection, recall, false_rate = (
        is_selected[mask].groupby(NEW["region"]).mean() for mask in (NEW.index, is_bad, ~is_bad)
    )
    assert result.gaps["value"].to_dict() == pytest.approx(
        {
            "demographic_parity_ratio": selection.min() / selection.max(),
            "demographic_parity_difference": np.ptp(selection),
            "equal_opportunity_difference": np.ptp(recall),
            "equalized_odds_difference": max(np.ptp(recall), np.ptp(false_rate)),
            "predictive_parity_difference": np.ptp(
                is_bad[is_selected].groupby(NEW["region"]).mean()
            ),
        }
    )
    assert result.gaps.loc["demographic_parity_difference", "lower"] > 0
    random_gaps = classifier.evaluate(NEW, NEW_LABEL, by=NEW.index % 5).gaps
    assert random_gaps["lower"][1:].tolist() == [0] * 4
    assert random_gaps.loc["demographic_parity_ratio", "upper"] == 1


def test_segments_may_be_missing_single_or_tiny():
    model = AutoRegressor(**FAST, cv=2).fit(X, AMOUNT)
    result = model.evaluate(NEW, NEW_AMOUNT, by=[7, None, None, *[3] * 197])
    assert result.scores.xs("r2", level="metric")["rows"].to_dict() == {
        3: 197,
        7: 1,
        "(missing)": 2,
    }
    assert np.isnan(result.scores.loc[(7, "r2"), "value"])
    assert result.gaps.empty
    for by, message in (("city", "not a column"), ("debt", "200 distinct"), ([1], "shape")):
        with pytest.raises(ValueError, match=message):
            model.evaluate(NEW, NEW_AMOUNT, by=by)
    classes = np.digitize(AMOUNT, [0, 1])
    multiclass = AutoClassifier(**FAST, cv=2).fit(X, classes)
    rates = pd.crosstab(X["region"], multiclass.predict(X), normalize="index")
    gap = multiclass.evaluate(X, classes, by="region").gaps.loc["demographic_parity_difference"]
    assert gap["value"] == pytest.approx(np.ptp(rates.to_numpy(), axis=0).max())
    assert multiclass.evaluate(X, classes, by=["all"] * 300).gaps.isna().all(axis=None)
