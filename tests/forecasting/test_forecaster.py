import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from pipeseer import AutoRegressor, Store, load
from pipeseer.forecasting import chronos, model_file
from pipeseer.saving.archive import ModelFileError


@pytest.fixture(scope="module")
def sales(create_sales, split_table):
    return split_table(create_sales())


@pytest.fixture(scope="module")
def model(sales, fit_forecaster):
    return fit_forecaster(sales[0], known_covariates=["promotion"])


def compute_mae(forecast, future):
    return np.abs(forecast["prediction"].to_numpy() - future["units"].to_numpy()).mean()


def test_known_covariates_are_used(model, sales):
    future = sales[1]
    forecast = model.predict(future[["store", "day", "promotion"]].sample(frac=1))
    assert list(forecast) == ["store", "day", "prediction", "0.1", "0.9"]
    assert forecast[["store", "day"]].equals(future[["store", "day"]].reset_index(drop=True))
    assert compute_mae(forecast, future) < 1.6
    assert forecast.equals(model.predict(future.assign(visitors=0, units=0)))
    assert model.leaderboard_["weight"].sum() == pytest.approx(1)
    assert model.best_score_ < model.leaderboard_["score"].max() / 2


def test_default_model_forecasts_with_and_without_covariates(sales, fit_forecaster):
    past, future = (table.drop(columns="visitors") for table in sales)
    model = fit_forecaster(past)
    assert compute_mae(model.predict(future), future) < compute_mae(model.predict(), future) / 2
    board = model.leaderboard_
    assert not board.loc[board["weight"] > 0, "pipeline"].str.contains("known_covariates").any()


def test_missing_future_covariate_is_named(model, sales):
    future = sales[1].reset_index(drop=True)
    with pytest.raises(ValueError, match="known covariates 'promotion'"):
        model.predict()
    with pytest.raises(ValueError, match="lacks the covariates 'promotion'"):
        model.predict(future.drop(columns="promotion"))
    with pytest.raises(ValueError, match="'promotion' has no row at 2024-03-25 of series '001'"):
        model.predict(future.drop(index=8))
    with pytest.raises(ValueError, match="'promotion' is missing at 2024-03-25 of series '001'"):
        model.predict(future.assign(promotion=future["promotion"].drop(index=8)))


def test_history_extends_the_stored_series(create_sales, fit_forecaster, split_table):
    table = create_sales(length=200).drop(columns=["promotion", "visitors"])
    past, newer = split_table(table, 10)
    model = fit_forecaster(past)
    before, forecast = model.predict(), model.predict(history=newer.drop(columns="region"))
    assert forecast["day"].min() == table["day"].max() + pd.Timedelta(days=1)
    pd.testing.assert_frame_equal(forecast, model.predict(history=(table, table["units"])))
    pd.testing.assert_frame_equal(model.predict(history=past), before)
    renamed = model.predict(history=table[table["store"] == "000"].assign(store="new"))
    np.testing.assert_allclose(renamed["prediction"], forecast["prediction"][:7], rtol=1e-5)


def test_series_without_history_gets_a_pooled_forecast(model, sales):
    future = sales[1].replace({"store": {"005": "new"}})
    with pytest.warns(UserWarning, match="without history.*new"):
        forecast = model.predict(future).query("store == 'new'")
    assert forecast["prediction"].between(50, 100).all()
    assert (forecast["0.9"] - forecast["0.1"] > 10).all()


@pytest.mark.parametrize("metric", ["mase", "wql", "rmse", "mae"])
def test_intervals_are_calibrated(fit_forecaster, metric):
    rng, count = np.random.default_rng(0), 400
    walks = rng.normal(size=(count, 66)).cumsum(axis=1) * rng.lognormal(0, 0.5, (count, 1))
    table = (
        pd.DataFrame(walks[:, :60]).stack().rename_axis(["store", "day"]).reset_index(name="units")
    )
    model = fit_forecaster(table, 6, metric=metric, include=["naive"], max_evaluations=2)
    forecast = model.predict()
    is_covered = (forecast["0.1"] <= walks[:, 60:].ravel()) & (
        walks[:, 60:].ravel() <= forecast["0.9"]
    )
    assert is_covered.mean() == pytest.approx(0.8, abs=0.04)
    assert is_covered.to_numpy().reshape(count, 6).mean(axis=0) == pytest.approx(0.8, abs=0.07)
    assert model.best_score_ == model.scores_[metric]


def test_intermittent_demand_has_a_positive_mean_forecast(fit_forecaster):
    demand = np.random.default_rng(0).poisson(0.2, (50, 80)) * 5
    table = pd.DataFrame(demand).stack().rename_axis(["store", "day"]).reset_index(name="units")
    forecast = fit_forecaster(table, metric="rmse", max_evaluations=6).predict()
    assert forecast["prediction"].mean() == pytest.approx(1, abs=0.2)
    assert forecast["0.1"].min() == 0


@pytest.mark.parametrize("length", [2, 3, 9])
def test_one_very_short_series(fit_forecaster, length):
    table = pd.DataFrame({"day": range(length), "units": 5.0 + np.arange(length) % 2})
    forecast = fit_forecaster(table, max_evaluations=11).predict()
    assert forecast["prediction"].between(3, 15).all()
    assert (forecast["0.1"] < forecast["0.9"]).all()


def test_fit_is_reproducible_on_any_core_count(sales, fit_forecaster):
    params = {"max_evaluations": 24, "exclude": ["lightgbm", "mlp", "linear"], "cv": 2}
    first, second = (fit_forecaster(sales[0], n_jobs=count, **params) for count in (1, 3))
    assert first.leaderboard_["pipeline"].equals(second.leaderboard_["pipeline"])
    assert first.predict().equals(second.predict())


def test_expired_budget_still_gives_a_model(sales, fit_forecaster):
    model = fit_forecaster(sales[0], time_budget=1e-3, max_evaluations=None)
    assert model.leaderboard_["pipeline"][0] == "seasonal_naive"
    assert len(model.predict()) == 42


@pytest.mark.parametrize("learner", ["lightgbm", "mlp", "linear", "ets"])
def test_save_and_load(sales, fit_forecaster, tmp_path, learner):
    past, future = (table.drop(columns="visitors") for table in sales)
    model = fit_forecaster(past, include=[learner], max_evaluations=1 + (learner != "mlp"), cv=2)
    model.save(tmp_path / "model.seer")
    for restored in (load(tmp_path / "model.seer"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(restored.predict(future), model.predict(future))
        assert restored.leaderboard_.equals(model.leaderboard_)
        assert clone(restored).get_params() == model.get_params()


def test_load_verifies_the_stored_forecasts(model, tmp_path):
    [ensemble] = model.model_.ensembles
    changed = replace(ensemble, weights=[2 * weight for weight in ensemble.weights])
    other = replace(model.model_, covariate_ensemble=changed)
    model_file.save_forecaster(model.__getstate__(), other, tmp_path / "model.seer")
    with pytest.raises(ModelFileError, match="forecasts differ"):
        load(tmp_path / "model.seer")


def test_runs_share_a_store_with_tabular_fits(sales, fit_forecaster, tmp_path):
    past, path = sales[0], tmp_path / "runs.db"
    fit_forecaster(past, store=path)
    regressor = AutoRegressor(None, max_evaluations=3, cv=2, store=path, random_state=0)
    regressor.fit(past[["promotion", "region"]], past["units"])
    with Store(path) as store:
        assert store.tables().set_index("task")["runs"].to_dict() == {
            "forecasting": 4,
            "regression": 3,
        }


def test_report_plots_each_series_and_escapes_ids(create_sales, fit_forecaster, tmp_path):
    table = create_sales(2).replace({"store": {"000": "<script>"}})
    fit_forecaster(table).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_single_evaluation_can_forecast_without_future_covariates(sales, fit_forecaster):
    model = fit_forecaster(sales[0], include="linear", exclude="direct", max_evaluations=1)
    assert len(model.predict()) == 42


def test_chronos_is_used_only_on_request(sales, fit_forecaster, monkeypatch):
    monkeypatch.setattr(chronos, "find_spec", lambda name: None)
    model = fit_forecaster(
        sales[0], exclude=["lightgbm", "mlp", "linear"], max_evaluations=15, cv=1
    )
    assert not model.leaderboard_["pipeline"].str.contains("chronos").any()
    with pytest.raises(ImportError, match=r"pipeseer\[chronos\]"):
        fit_forecaster(sales[0], include=["chronos_bolt"])


def test_chronos_continues_a_seasonal_pattern(fit_forecaster, tmp_path):
    pytest.importorskip("chronos")
    units = 1e9 + 10 * np.sin(2 * np.pi * np.arange(147) / 7)
    table = pd.DataFrame({"day": pd.date_range("2024", periods=140), "units": units[:140]})
    model = fit_forecaster(table.drop(index=130), include="chronos_bolt", max_evaluations=1, cv=2)
    model.save(tmp_path / "model.seer")
    forecast = load(tmp_path / "model.seer").predict()
    np.testing.assert_allclose(forecast["prediction"], units[140:], rtol=0, atol=3)
