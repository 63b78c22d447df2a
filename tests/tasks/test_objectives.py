"""Poisson, gamma, Tweedie and quantile objectives, from the loss to the exported model."""

import runpy
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import pipeseer
from pipeseer import AutoClassifier, AutoRegressor, Grammar, Store
from pipeseer.model.ensemble_selection import EnsembleLimits, select_weights
from pipeseer.prediction.normalization import get_profile_objective
from pipeseer.prediction.similar_datasets import _has_comparable_losses
from pipeseer.runtime.threads import limit_blas_threads
from pipeseer.search.factory import SEARCH_FACTORIES
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.metrics import resolve_metric
from pipeseer.tasks.objectives import get_objective

FAST = {"time_budget": None, "max_evaluations": 2, "cv": 2, "random_state": 0, "n_jobs": 1}
REFERENCE_LOSSES = {
    "poisson": (metrics.mean_poisson_deviance, {}),
    "gamma": (metrics.mean_gamma_deviance, {}),
    "tweedie(1.3)": (metrics.mean_tweedie_deviance, {"power": 1.3}),
    "quantile(0.1)": (metrics.mean_pinball_loss, {"alpha": 0.1}),
}


def create_table(name, row_count=600, seed=0):
    """Return features, a target that suits the objective, and the ideal predictions."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    means = np.exp(0.8 * X["a"] - 0.4 * X["b"]).to_numpy()
    if name.startswith(("poisson", "tweedie")):
        return X, rng.poisson(means).astype(float), means
    ideal = means * (1.745 / 4 if name.startswith("quantile") else 1)
    return X, 1000 * means * rng.gamma(4, 1 / 4, row_count), 1000 * ideal


def measure_skill(name, y, predictions, ideal):
    """Return the fraction of the ideal predictions' gain over a constant that is achieved."""
    objective = get_objective(name)
    constant, actual, best = (
        objective.compute_loss(y, values, None)
        for values in (objective.predict_baseline(y, None), predictions, ideal)
    )
    return (constant - actual) / (constant - best)


@pytest.mark.parametrize("name", REFERENCE_LOSSES)
def test_loss_equals_scikit_learn_and_gradient_equals_finite_differences(name):
    objective, (function, options) = get_objective(name), REFERENCE_LOSSES[name]
    _, y, ideal = create_table(name, 50)
    weight = np.linspace(1, 3, 50)
    expected = function(y, ideal, sample_weight=weight, **options)
    assert objective.compute_loss(y, ideal, weight) == pytest.approx(expected)
    metric = resolve_metric(None, None, None, name)
    assert (metric(y, ideal, weight), metric.sign) == (pytest.approx(expected), -1)

    targets, scores = (y / y.mean())[:, None], np.linspace(-1, 1, 50)[:, None]
    above, below = (
        objective.compute_smooth_losses(objective.apply_inverse_link(scores + step), targets)
        for step in (1e-6, -1e-6)
    )
    gradient = objective.compute_gradient(objective.apply_inverse_link(scores), targets)
    np.testing.assert_allclose(gradient[:, 0], (above - below) / 2e-6, atol=1e-5)


def create_scorer(function, greater_is_better=False, **options):
    return metrics.make_scorer(function, greater_is_better=greater_is_better, **options)


@pytest.mark.parametrize(
    ("metric", "objective", "expected"),
    [
        ("neg_mean_poisson_deviance", None, "poisson"),
        ("gamma", None, "gamma"),
        ("tweedie", None, "tweedie(1.5)"),
        ("tweedie(1.2)", None, "tweedie(1.2)"),
        ("pinball", None, "quantile(0.5)"),
        ("pinball(.9)", None, "quantile(0.9)"),
        (create_scorer(metrics.mean_pinball_loss, alpha=np.float64(0.1)), None, "quantile(0.1)"),
        (create_scorer(metrics.d2_pinball_score, True, alpha=0.8), None, "quantile(0.8)"),
        (create_scorer(metrics.mean_tweedie_deviance, power=1.7), None, "tweedie(1.7)"),
        (create_scorer(metrics.mean_tweedie_deviance, power=1), None, "poisson"),
        (create_scorer(metrics.d2_tweedie_score, True, power=3), None, "gamma"),
        (create_scorer(metrics.mean_tweedie_deviance), None, "squared_error"),
        (create_scorer(metrics.mean_gamma_deviance), None, "gamma"),
        ("rmse", "poisson", "poisson"),
        ("gamma", "squared_error", "squared_error"),
    ],
)
def test_objective_follows_metric_unless_overridden(metric, objective, expected):
    resolved = resolve_metric(metric, None, None, objective)
    assert resolved.objective.name == expected
    assert not (objective and resolved.follows_objective)


@pytest.mark.parametrize("metric", [None, "pinball"])
def test_metric_takes_the_parameter_of_the_objective(metric):
    assert resolve_metric(metric, None, None, "quantile(0.9)").name == "pinball(0.9)"


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"objective": "huber"}, [1, 2], r"objective must be one of .*tweedie\(1.5\).*'huber'"),
        ({"objective": "poisson(2)"}, [1, 2], "objective must be one of"),
        ({"objective": "tweedie(2)"}, [1, 2], "between 1 and 2; got 2.0"),
        ({"metric": "pinball(90)"}, [1, 2], "between 0 and 1; got 90"),
        ({"objective": "log_loss"}, [1, 2], "is for classification"),
        ({"objective": "poisson"}, [-1, 2], "non-negative.*smallest is -1"),
        ({"metric": "gamma"}, [0, 2], "smallest is 0.*'tweedie'"),
        ({"metric": "gamma", "include": "sk_ridge"}, [1, 2], "sk_ridge.*'squared_error'"),
    ],
)
def test_invalid_objectives_are_rejected(params, y, message):
    with pytest.raises(ValueError, match=message):
        AutoRegressor(**FAST, **params).fit(np.arange(20.0)[:, None], np.tile(y, 10))


def test_classifier_rejects_regression_objective():
    with pytest.raises(ValueError, match="'poisson' is for regression"):
        AutoClassifier(**FAST, objective="poisson").fit(np.arange(20.0)[:, None], [0, 1] * 10)


LEARNER_PARAMS = {
    "forest": {"steps": 16, "min_samples_leaf": 5},
    "lightgbm": {"steps": 80, "leaves": 4},
    "catboost": {"steps": 100, "depth": 2},
    "xgboost": {"steps": 70, "max_depth": 2},
    "mlp": {"steps": 50},
    "kernel_ridge": {"alpha": 0.3},
    "gaussian_process": {"max_rows": 300},
    "linear": {},
    "sk_gradient_boosting": {"max_depth": 2},
    "sk_hist_gradient_boosting": {"max_iter": 60, "max_leaf_nodes": 4},
    "sk_random_forest": {"n_estimators": 10, "min_samples_leaf": 10},
}


@pytest.mark.parametrize(
    ("learner", "name"),
    [
        (learner, name)
        for learner in LEARNER_PARAMS
        for name in REFERENCE_LOSSES
        if get_objective(name).family in BUILTIN_PRIMITIVES[learner].objectives
        and find_spec(BUILTIN_PRIMITIVES[learner].requires or "numpy")
    ],
)
def test_learner_estimates_what_its_objective_defines(learner, name):
    (X, y, _), (X_new, y_new, ideal) = create_table(name), create_table(name, 2000, 1)
    estimator = (
        BUILTIN_PRIMITIVES[learner].create_estimator(name).set_params(**LEARNER_PARAMS[learner])
    )
    with limit_blas_threads():
        predictions = estimator.fit(X.to_numpy(), y).predict(X_new.to_numpy())
    if get_objective(name).has_log_link:
        assert predictions.min() > 0
        assert np.median(predictions / ideal) == pytest.approx(1, abs=0.2)
    else:
        assert np.mean(y_new < predictions) == pytest.approx(0.1, abs=0.07)
    # A kernel's additive noise model does not suit a multiplicative target.
    if learner not in ("kernel_ridge", "gaussian_process"):
        assert measure_skill(name, y_new, predictions, ideal) > 0.6


def test_ensemble_weights_minimize_the_deviance():
    """One candidate is accurate on small targets, and the other on large ones."""
    y = np.exp(np.random.default_rng(0).normal(0, 2, 400))
    candidates = [np.where(y < 1, y, 0.7 * y), np.where(y < 1, y + 1, y)]
    gamma_weights, squared_weights = (
        select_weights(get_objective(name), candidates, y, None, EnsembleLimits())[0]
        for name in ("gamma", "squared_error")
    )
    assert gamma_weights[0] > 0.9 > 0.1 > squared_weights[0]


@pytest.mark.parametrize("name", REFERENCE_LOSSES)
def test_model_supports_every_operation(name, tmp_path):
    (X, y, _), (X_new, y_new, ideal) = create_table(name), create_table(name, 2000, 1)
    grammar = Grammar.from_text(
        "<pipeline> ::= numbers linear | numbers log_target linear | numbers lightgbm(leaves=4)"
    )
    params = FAST | {"max_evaluations": 3, "objective": name, "grammar": grammar}
    model = AutoRegressor(**params).fit(X, y)
    predictions = model.predict(X_new)
    assert measure_skill(name, y_new, predictions, ideal) > 0.8
    np.testing.assert_allclose(model.explain(X_new[:5]).sum(axis=1), predictions[:5])

    model.save(tmp_path / "model.seer")
    loaded = pipeseer.load(tmp_path / "model.seer")
    np.testing.assert_allclose(loaded.predict(X_new), predictions)
    assert measure_skill(name, y_new, loaded.refit(X, 2 * y).predict(X_new) / 2, ideal) > 0.8
    with pytest.raises(ValueError, match="refit needs the objective of the first fit"):
        loaded.set_params(metric=model.metric_, objective="squared_error").refit(X, y)

    model.export(tmp_path / "train.py")
    script_model = runpy.run_path(str(tmp_path / "train.py"))["build"]().fit(X, y)
    np.testing.assert_allclose(script_model.predict(X_new), predictions, rtol=1e-5)


@pytest.mark.parametrize("name", ["tweedie(1.3)", "quantile(0.1)"])
@pytest.mark.parametrize(
    "learner", ["linear", "lightgbm(steps=20)", "mlp(steps=20)", "kernel_ridge"]
)
def test_onnx_model_matches(name, learner, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y, _ = create_table(name, 200)
    grammar = Grammar.from_text(f"<pipeline> ::= numbers standardize impute {learner}")
    model = AutoRegressor(**FAST, objective=name, grammar=grammar).fit(X, y)
    model.export(tmp_path / "model.onnx", include_training_data=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [values] = session.run(None, {column: X[[column]].to_numpy() for column in X})
    np.testing.assert_allclose(values, model.predict(X), rtol=1e-3, atol=1e-4 * y.std())


def test_report_names_the_metric_and_its_parameter(tmp_path):
    X, y, _ = create_table("poisson", 200)
    model = AutoRegressor(**FAST, metric="tweedie(1.3)", include="linear").fit(X, y)
    model.report(tmp_path / "report.html")
    assert "Expected Tweedie deviance (power 1.3)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("search", SEARCH_FACTORIES)
def test_search_proposes_only_supported_primitives(search):
    if search in ("self-play", "edits"):
        pytest.importorskip("torch")
    X, y, _ = create_table("gamma", 100)
    grammar = Grammar.from_text(
        "<pipeline> ::= numbers <target> linear | numbers <target> lightgbm | numbers sk_ridge\n"
        "<target> ::= nothing | log_target"
    )
    model = AutoRegressor(**FAST, metric="gamma", grammar=grammar, search=search).fit(X, y)
    assert set(model.leaderboard_["status"]) == {"ok"}
    assert not model.leaderboard_["pipeline"].str.contains("log_target|sk_ridge").any()


def test_log_link_has_no_additive_trend():
    days = np.arange(300)
    X, y = pd.DataFrame({"day": days + 0.5}), np.random.default_rng(0).poisson(60 - days / 5)
    models = [
        AutoRegressor(**FAST, objective=name, time_column="day", include="lightgbm").fit(X, y)
        for name in ("squared_error", "poisson")
    ]
    additive, multiplicative = (model.predict(X + 300).min() for model in models)
    assert additive < 0 < multiplicative


def test_stored_runs_of_different_objectives_are_not_comparable(tmp_path):
    X, y, _ = create_table("gamma", 100)
    names = ["quantile(0.4)", "quantile(0.5)", "tweedie(1.5)", "tweedie(1.51)", "squared_error"]
    for name in names:
        params = FAST | {"max_evaluations": 1, "store": tmp_path / "runs.db"}
        AutoRegressor(**params, metric="mae", objective=name).fit(X, y)
    with Store(tmp_path / "runs.db") as store:
        profiles = list(store.profiles().values())
    assert sorted(get_profile_objective(profile).name for profile in profiles) == sorted(names)
    assert sum(_has_comparable_losses(a, b) for a in profiles for b in profiles) == len(names)


def test_ranking_accepts_a_parameterized_metric():
    from sklearn.linear_model import Ridge

    X, y, _ = create_table("gamma", 100)
    ranking = pipeseer.rank(X, y, [Ridge()], metric="pinball(0.9)")
    assert (ranking["predicted_score"] > 0).all()
