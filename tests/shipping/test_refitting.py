import copy

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold

from pipeseer.data.findings import LeakWarning

LINEAR = "[numbers standardize impute, categories one_hot] linear"


def test_refit_on_same_data_reproduces_pipelines(ensemble_fit):
    model, X, y = ensemble_fit
    again = copy.copy(model).refit(X, y)
    used = model.leaderboard_.query("weight > 0")
    for column in ("pipeline", "weight"):
        assert again.leaderboard_[column].tolist() == used[column].tolist()
    np.testing.assert_allclose(again.leaderboard_["score"], used["score"])
    assert again.record_.fingerprint == model.record_.fingerprint
    assert again.positive_ == 0
    np.testing.assert_allclose(again.predict_proba(X), model.predict_proba(X), atol=0.02)


def test_refit_discards_stale_results(create_table, fit_model):
    X, y = create_table()
    y[:7] = np.nan
    model = fit_model(X, y, LINEAR)
    before = model.record_
    assert "Excluded 7 of 150" in str(model.findings_)

    X, y = create_table(row_count=400, seed=1)
    X["größe"] = X["größe"].replace("l", "xl")
    y = (100 * y).rename("cents")
    assert model.refit(X.iloc[:, ::-1].assign(extra=1), y) is model
    held_out = model.record_.held_out
    assert model.record_.validated_score == pytest.approx(
        root_mean_squared_error(held_out.y, held_out.predictions)
    )
    assert 50 < model.best_score_ / before.expected_score < 200
    assert model.leaderboard_["score"].tolist() == [pytest.approx(model.record_.validated_score)]
    assert (model.record_.row_count, model.target_name_) == (400, "cents")
    assert model.record_.fingerprint != before.fingerprint
    assert "Excluded" not in str(model.findings_)
    assert "400 of 400 rows" in model.findings_.folds
    assert "xl" in model.encoder_.categories_[0]
    assert list(model.feature_names_in_) == list(X.columns)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.02)


def test_weights_groups_and_a_target_as_text(create_table, fit_model, build_exported_model):
    model = fit_model(*create_table(), LINEAR)
    X, y = create_table(seed=1)
    extras = {"sample_weight": np.arange(150) % 3, "groups": np.arange(150) // 10}
    expected = build_exported_model(model).fit(X, y.round(2), **extras).predict(X)
    model.refit(X, y.map("${:.2f}".format), **extras)
    np.testing.assert_allclose(model.predict(X), expected, 1e-6)
    assert "no group is split" in model.findings_.folds


def test_refit_learns_and_reports_new_classes(create_table, fit_model):
    model = fit_model(*create_table("binary"), LINEAR)
    X, y = create_table("multiclass")
    model.refit(X, y)
    assert (model.classes_.tolist(), model.findings_.task) == (["low", "mid", "top"], "multiclass")
    assert (model.predict(X) == y).mean() > 0.5
    assert "WARNING: Classes that are new since the last fit: 'low'" in str(model.findings_)
    assert "are gone since the last fit: 'no', 'yes'" in str(model.findings_)


def test_refit_reports_target_leakage(create_table, fit_model):
    X, y = create_table()
    model = fit_model(X, y, LINEAR)
    with pytest.warns(LeakWarning, match="'sparse'"):
        model.refit(X.assign(sparse=y), y)


def test_equal_steps_run_once_after_a_refit(two_member_fit):
    model, X, y = two_member_fit
    expected = model.predict(X)
    (first, _), (second, other_fold) = model.refit(X, y).blend_.models_
    assert first[0] is second[0]
    assert first[0] is not other_fold[0]
    np.testing.assert_allclose(model.predict(X), expected, 1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X.drop(columns="a"), y), "lacks columns that the model needs: 'a'"),
        (lambda X, y: (X, y[::-1]), "different indexes"),
        (lambda X, y: (X, y[:9].to_numpy()), "inconsistent numbers of samples"),
        (lambda X, y: (X, y.replace("yes", "no")), "only one class"),
        (lambda X, y: (X, y.mask(X["a"] > 1, "maybe")), "requires two classes, not 3"),
        (lambda X, y: (X, y, -np.ones(len(y))), "finite numbers that are not negative"),
    ],
)
def test_invalid_input_leaves_model_unchanged(ensemble_fit, change, message):
    original, X, y = ensemble_fit
    model, findings = copy.copy(original), str(original.findings_)
    with pytest.raises(ValueError, match=message):
        model.refit(*change(X, y))
    assert all(value is vars(original)[name] for name, value in vars(model).items())
    assert str(model.findings_) == findings


def test_refit_error_names_failing_member(create_table, fit_model, custom_module):
    X, y = create_table()
    model = fit_model(
        X, y, "numbers impute shrunk", primitives={"shrunk": custom_module.ShrunkRegressor()}
    )
    expected = model.predict(X)
    with pytest.raises(ValueError, match=r"`numbers impute shrunk` cannot.*too few rows"):
        model.refit(X[:20], y[:20])
    with pytest.raises(ValueError, match="shrunk takes no sample weights"):
        model.refit(X, y, sample_weight=np.arange(150))
    np.testing.assert_array_equal(model.predict(X), expected)


def test_explicit_fold_indices_apply_to_one_dataset(create_table, fit_model):
    X, y = create_table()
    model = fit_model(X, y, LINEAR, cv=KFold(3).split(X))
    X, y = create_table(row_count=200)
    with pytest.raises(ValueError, match=r"table of 150, and this one has 200"):
        model.refit(X, y)
    model.set_params(cv=list(KFold(4).split(X))).refit(X, y)
    assert model.findings_.folds.startswith("4, which validate on 200 of 200")
