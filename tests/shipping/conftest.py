"""Small tables and single-pipeline models, for the tests of saving, export and retraining."""

import importlib
import runpy
import sys

import numpy as np
import pandas as pd
import pytest

from pipeseer import AutoClassifier, AutoRegressor, Grammar
from pipeseer.evaluation.context import EvaluationContext
from pipeseer.model import assembly

CUSTOM_MODULE_SOURCE = """
import enum

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin


class ShrunkRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, share=0.5):
        self.share = share

    def fit(self, X, y):
        if len(y) < 20:
            raise ArithmeticError("too few rows")
        self.coef_ = np.linalg.lstsq(X, y)[0] * self.share
        return self

    def predict(self, X):
        return X @ self.coef_


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


def worst_error(y, predictions):
    return np.abs(y - predictions).max()
"""


def _create_table(task="regression", row_count=150, seed=0):
    rng = np.random.default_rng(seed)
    words = np.array(["red", "green", "blue", "soft", "hard", "old", "new", "big", "wet", "dry"])
    X = pd.DataFrame(
        {
            "a": rng.normal(size=row_count),
            'b "it\'s"': rng.normal(size=row_count),
            "sparse": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "count": rng.integers(9, size=row_count),
            "größe": rng.choice(["s", "m", "l"], row_count),
            "day": pd.Timestamp("2021") + pd.to_timedelta(rng.integers(900, size=row_count), "D"),
            "note": [" ".join(rng.choice(words, 9)) for _ in range(row_count)],
        }
    )
    signal = X["a"] + X["a"] * X.iloc[:, 1] + (X["größe"] == "l") + rng.normal(0, 0.2, row_count)
    if task == "regression":
        return X, (signal + 10).rename("price")
    labels = ["no", "yes"] if task == "binary" else ["low", "mid", "top"]
    return X, pd.qcut(signal, len(labels), labels).astype(str).rename("label")


def _fit_model(X, y, pipeline=None, *, primitives=None, fit=None, **params):
    """Run every primitive in a thread, which avoids starting a process for each test."""
    if pipeline is not None:
        params["grammar"] = Grammar.from_text(f"<pipeline> ::= {pipeline}", primitives)
    cls = AutoRegressor if getattr(y, "name", None) == "price" else AutoClassifier
    settings = {"max_evaluations": 1, "cv": 2, "random_state": 0, "n_jobs": 1} | params
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EvaluationContext, "in_thread", lambda self, pipeline: True)
        return cls(None, **settings).fit(X, y, **(fit or {}))


@pytest.fixture(scope="session")
def create_table():
    return _create_table


@pytest.fixture(scope="session")
def fit_model():
    return _fit_model


@pytest.fixture(scope="session")
def predict_outputs():
    return lambda model, X: getattr(model, "predict_proba", model.predict)(X)


@pytest.fixture(scope="session")
def ensemble_fit():
    """A default classifier with several members, and its data. No test may modify it."""
    X, y = _create_table("binary", 300)
    model = _fit_model(X, y, max_evaluations=5, metric="f1", pos_label="no")
    assert len(model.blend_.members) > 1
    return model, X, y


@pytest.fixture
def two_member_fit(monkeypatch):
    """A regressor whose two members share their transformers, and its data."""

    def select_equal_weights(objective, candidates, *rest):
        return np.full(len(candidates), 1 / len(candidates)), np.mean(candidates, axis=0)

    monkeypatch.setattr(assembly, "select_weights", select_equal_weights)
    X, y = _create_table()
    pipeline = "[numbers standardize, categories one_hot] impute <l>\n<l> ::= linear | lightgbm"
    return _fit_model(X, y, pipeline, max_evaluations=2), X, y


@pytest.fixture
def build_exported_model(tmp_path):
    """Export a model as a script, and return the result of the script's `build()`."""

    def build(model):
        model.export(tmp_path / "train.py")
        return runpy.run_path(str(tmp_path / "train.py"))["build"]()

    return build


@pytest.fixture
def custom_module(tmp_path, monkeypatch):
    """A module with a user's custom types."""
    (tmp_path / "custom_types.py").write_text(CUSTOM_MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("custom_types")
    sys.modules.pop("custom_types", None)
