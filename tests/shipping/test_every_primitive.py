"""Each built-in primitive survives save and load, and retrains exactly as in the search."""

import numpy as np
import pytest
from sklearn.base import clone

import pipeseer
from pipeseer.space.grammar.validation import is_installed
from pipeseer.space.registry import BUILTIN_PRIMITIVES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DENSE = "[numbers standardize impute, categories one_hot]"
SMALL_PARAMS = {"n_estimators": 3, "max_iter": 5, "steps": 25}
LEARNERS = [
    (name, task)
    for name, primitive in BUILTIN_PRIMITIVES.items()
    if primitive.role == "learner" and is_installed(primitive) and not primitive.is_opt_in
    for task in ("multiclass", "regression")
    if task in primitive.tasks
]
BUILTIN_FEATURES = (
    "[numbers [squash, rank, splines, nothing, bins counts, levels target_encode] impute,"
    " numbers pairs screen(max_features=5) standardize impute, categories [one_hot, target_encode],"
    " dates date_parts squash, texts ngrams(max_features={size})]"
)


def format_small_step(name):
    if not name.startswith("sk_") and name not in ("catboost", "mlp"):
        return name
    params = BUILTIN_PRIMITIVES[name].create_estimator("squared_error").get_params()
    return (
        f"{name}({', '.join(f'{k}={v}' for k, v in SMALL_PARAMS.items() if k in params)})".replace(
            "()", ""
        )
    )


@pytest.fixture
def check_round_trip(create_table, fit_model, predict_outputs, build_exported_model, tmp_path):
    def check_round_trip(pipeline, task, script):
        X, y = create_table(task)
        model, X_new = fit_model(X, y, pipeline), create_table(task, 40, seed=1)[0]
        expected = predict_outputs(model, X_new)
        assert np.ptp(expected) > 0 or "lasso" in pipeline or "elastic" in pipeline
        model.save(tmp_path / "model.seer")
        loaded = pipeseer.load(tmp_path / "model.seer")
        np.testing.assert_array_equal(predict_outputs(loaded, X_new), expected)
        retrained = build_exported_model(loaded) if script else clone(loaded.blend_)
        np.testing.assert_allclose(
            predict_outputs(retrained.fit(X, y), X_new), expected, rtol=0, atol=1e-5
        )

    return check_round_trip


@pytest.mark.parametrize(("name", "task"), LEARNERS)
def test_learner(check_round_trip, name, task):
    check_round_trip(
        f"{DENSE} {format_small_step(name)}",
        task,
        script=not name.startswith("sk_") or name == "sk_svm",
    )


@pytest.mark.parametrize(
    ("size", "steps", "task"), [(30, "log_target mlp", "regression"), (300, "lightgbm", "binary")]
)
def test_builtin_transformers(check_round_trip, size, steps, task):
    check_round_trip(f"{BUILTIN_FEATURES.format(size=size)} {steps}", task, script=True)


def test_specialist_transformers(check_round_trip):
    features = (
        "[texts char_ngrams, numbers formulas(max_features=9), columns group_by,"
        " [numbers bins, categories] hashed_crosses(max_features=4) target_encode]"
    )
    check_round_trip(f"{features} lightgbm(steps=20)", "regression", script=True)


@pytest.mark.filterwarnings("ignore:n_quantiles", "ignore:n_components")
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_transformers_of_scikit_learn(check_round_trip, task):
    cleaning = "sk_imputer", "sk_missing_indicator"
    names = [
        n for n, p in BUILTIN_PRIMITIVES.items() if n.startswith("sk_") and p.role == "transformer"
    ]
    steps = ", ".join(name for name in names if name not in cleaning)
    check_round_trip(f"numbers [{', '.join(cleaning)}] [{steps}] lightgbm", task, script=True)
