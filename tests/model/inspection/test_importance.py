import copy
from itertools import count

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from pipeseer import AutoClassifier, AutoRegressor, Grammar, load
from pipeseer.model.ensemble import WeightedEnsemble
from pipeseer.model.inspection import perturbation
from pipeseer.model.inspection.importance import get_importance, remove_validation_rows
from pipeseer.model.inspection.partial_dependence import compute_partial_dependence

pytestmark = pytest.mark.filterwarnings("ignore::pipeseer.data.findings.LeakWarning")
FAST_PARAMS = {"time_budget": None, "max_evaluations": 1, "cv": 2, "random_state": 0}


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    columns = {
        "shop": rng.choice(["north", "south"], 500),
        "same": 1,
        "noise": rng.normal(size=500),
        "size": 1e9 + rng.normal(size=500),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def model(X):
    return AutoRegressor(**FAST_PARAMS).fit(X, 2 * (X["size"] - 1e9) + 2 * (X["shop"] == "north"))


def test_importances_follow_explained_variance(model):
    np.testing.assert_allclose(model.feature_importances_, [0.2, 0, 0, 0.8], atol=0.04)
    assert model.feature_importances_[1] == 0
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_importances_are_lazy_and_cached(model, monkeypatch):
    fresh, expected = copy.deepcopy(model), model.feature_importances_
    model.feature_importances_[:] = 7
    with monkeypatch.context() as patch:
        patch.setattr(
            WeightedEnsemble, "predict_blocks", lambda *_: pytest.fail("predict_blocks was called.")
        )
        assert "feature_importances_" in dir(fresh)
        assert "expected RMSE" in fresh._repr_html_()
        np.testing.assert_array_equal(model.feature_importances_, expected)
    np.testing.assert_array_equal(fresh.feature_importances_, expected)


def test_refit_invalidates_importances(model, X):
    model = copy.deepcopy(model)
    assert model.feature_importances_.argmax() == 3
    assert model.refit(X, X["noise"]).feature_importances_.argmax() == 2


def test_unfitted_model_has_no_importances():
    assert "feature_importances_" not in dir(AutoClassifier())
    with pytest.raises(NotFittedError):
        _ = AutoClassifier().feature_importances_


def test_importances_use_sample_weights():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(500, 2)), rng.random(500) < 0.5])
    y, weight = np.where(X[:, 2], X[:, 0], X[:, 1]), np.where(X[:, 2], 1, 0.02)
    importances = AutoRegressor(**FAST_PARAMS).fit(X, y, sample_weight=weight).feature_importances_
    assert importances[0] > 0.9


def test_important_columns_are_found_in_wide_table():
    X = np.random.default_rng(0).normal(size=(200, 700))
    model = AutoRegressor(
        **FAST_PARAMS,
        grammar=Grammar.from_text(
            "<pipeline> ::= lightgbm(leaves=4, learning_rate=0.3, max_bin=15)"
        ),
    ).fit(X, 3 * X[:, 611] + 2 * X[:, 42])
    assert np.argsort(-model.feature_importances_)[:2].tolist() == [611, 42]


def test_timed_batches_cover_all_rows_until_timeout(monkeypatch):
    monkeypatch.setattr(perturbation.time, "process_time", count().__next__)
    assert np.concatenate(list(perturbation.iter_timed_batches(100, 1000))).tolist() == list(
        range(100)
    )
    assert np.concatenate(list(perturbation.iter_timed_batches(100, 0))).tolist() == list(range(16))


def test_partial_dependence_uses_original_units(model):
    size, shop = (
        compute_partial_dependence(model._get_fitted_model(), position) for position in (3, 0)
    )
    np.testing.assert_allclose(size.outputs[:, 0], 2 * (size.values - 1e9) + 1, atol=0.5)
    by_shop = dict(zip(shop.values, shop.outputs[:, 0], strict=True))
    assert by_shop["north"] - by_shop["south"] == pytest.approx(2, abs=0.3)


def test_loaded_model_has_the_measured_importances(model, tmp_path):
    model.save(tmp_path / "model.seer")
    loaded = load(tmp_path / "model.seer")
    assert loaded.record_.held_out.blocks is None
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)


def test_importances_are_estimated_without_validation_rows(model):
    checkpoint = remove_validation_rows(model._get_fitted_model(), with_importance=False)
    importance = get_importance(checkpoint)
    assert importance.is_synthetic
    np.testing.assert_allclose(importance.fractions, [0.2, 0, 0, 0.8], atol=0.05)
