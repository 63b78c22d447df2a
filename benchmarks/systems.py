"""Fit one system on one dataset. `compare.py` runs this in the system's environment.

Each factory imports its system, and returns the model with its `fit` and `predict`. Only those two
calls are timed. The system `release` is an earlier pipeseer, so it uses only the documented API.
"""

import copy
import json
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}


def create_pipeseer(task, budget, seed, **options):
    from pipeseer import AutoClassifier, AutoRegressor

    estimator_class = AutoRegressor if task == "regression" else AutoClassifier
    model = estimator_class(time_budget=budget, metric=METRICS[task], random_state=seed, **options)
    return model, model.fit, model.predict if task == "regression" else model.predict_proba


def create_uniform_priors(task, budget, seed):
    """The guided search without its policy network."""
    from pipeseer.search import factory, tree

    factory.SEARCH_FACTORIES["guided"] = lambda config: factory.create_guided_search(
        config, tree.uniform
    )
    return create_pipeseer(task, budget, seed)


def create_flaml(task, budget, seed, **options):
    from flaml import AutoML

    model = AutoML()
    settings = {
        "task": "regression" if task == "regression" else "classification",
        "metric": METRICS[task],
        "time_budget": budget,
        "seed": seed,
        "verbose": 0,
        **options,
    }

    def fit(X, y):
        model.fit(X, y, **settings)

    return model, fit, lambda X: (model.predict if task == "regression" else model.predict_proba)(X)


def create_autogluon(task, budget, seed, **options):
    from autogluon.tabular import TabularPredictor

    model = TabularPredictor("target", task, METRICS[task], verbosity=0)

    def fit(X, y):
        model.fit(X.assign(target=y), time_limit=budget, **options)

    return model, fit, lambda X: (model.predict if task == "regression" else model.predict_proba)(X)


def create_autogluon_best(task, budget, seed, **options):
    preset = {
        "presets": "best_quality",
        "dynamic_stacking": False,  # Its stacking trial crashes on short budgets.
        "num_stack_levels": 0,
        "ag_args_ensemble": {"fold_fitting_strategy": "sequential_local"},
    }
    return create_autogluon(task, budget, seed, **(preset | options))


SYSTEMS = {
    "pipeseer": create_pipeseer,
    "release": create_pipeseer,
    "uniform_priors": create_uniform_priors,
    "flaml": create_flaml,
    "autogluon": create_autogluon,
    "autogluon_best": create_autogluon_best,
}


def load_split(path, train_rows, normalize_columns=False):
    """Return the training and test rows. Other systems need `normalize_columns=True`."""
    X = pd.read_parquet(path)
    y = X.pop("target")
    if normalize_columns:
        X.columns = [f"c{i}" for i in range(X.shape[1])]
        X = X.astype({name: object for name in X if pd.api.types.is_string_dtype(X[name])})
    return X[:train_rows], y[:train_rows], X[train_rows:], y[train_rows:]


def compute_loss(task, classes, y, predictions):
    predictions = np.asarray(predictions, dtype=float)
    if task == "regression":
        return root_mean_squared_error(y, predictions)
    if task == "binary":
        return 1 - roc_auc_score(y == classes[1], predictions[:, 1])
    return log_loss(y, predictions / predictions.sum(axis=1, keepdims=True), labels=classes)


def predict_best_member(model, X):
    """Predict with all fold models of the member with the best validation score, uncalibrated."""
    ensemble, summary = copy.copy(model.blend_), model.record_
    sign = model._get_fitted_model().metric.sign
    index = summary.member_indices.index(
        min(summary.member_indices, key=summary.rank_entries(sign).index)
    )
    ensemble.models_ = [ensemble.models_[index]]
    members = [replace(ensemble.members[index], weight=1.0)]
    ensemble.set_params(members=members, inverse_temperature=1.0, model_budget=None)
    return ensemble.predict_proba(X) if ensemble.is_classifier else ensemble.predict(X)


def run_job(path, train_rows, max_test_rows, task, system, budget, seed, options):
    is_pipeseer = system in ("pipeseer", "release", "uniform_priors")
    X, y, X_test, y_test = load_split(path, train_rows, normalize_columns=not is_pipeseer)
    X_test, y_test = X_test[:max_test_rows], y_test[:max_test_rows]
    model, fit, predict = SYSTEMS[system](task, budget, seed, **options)
    start = time.perf_counter()
    fit(X, y)
    fit_end = time.perf_counter()
    predictions = predict(X_test)
    predict_end = time.perf_counter()

    if task == "regression":
        classes, constant = None, np.full(len(y_test), y.mean())
    else:
        classes, counts = np.unique(y, return_counts=True)
        constant = np.tile(counts / counts.sum(), (len(y_test), 1))
    record = {
        "fit_s": fit_end - start,
        "predict_s": predict_end - fit_end,
        "loss": compute_loss(task, classes, y_test, predictions),
        "constant_loss": compute_loss(task, classes, y_test, constant),
    }
    if is_pipeseer:
        scores = {"expected": model.best_score_, "validated": model.record_.validated_score}
        record |= {f"{name}_loss": 1 - s if task == "binary" else s for name, s in scores.items()}
    if system == "pipeseer":
        member_predictions = predict_best_member(model, X_test)
        record["member_loss"] = compute_loss(task, classes, y_test, member_predictions)
    return record


if __name__ == "__main__":
    print(json.dumps(run_job(**json.loads(sys.argv[1]))))
