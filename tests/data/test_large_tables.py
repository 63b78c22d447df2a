"""Large numeric input is encoded without a dense copy, and with the same values."""

import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pipeseer import AutoClassifier, Grammar, load
from pipeseer.data.blocks import SparseBlock
from pipeseer.data.dataset import build_dataset
from pipeseer.data.lazy_matrix import LazyMatrix
from pipeseer.evaluation import feature_cache
from pipeseer.evaluation.duplicates import hash_rows


@pytest.fixture(scope="module")
def sparse_data():
    rng = np.random.default_rng(0)
    signal = sparse.random_array((2500, 5), density=0.5, rng=rng)
    X = sparse.hstack([signal, sparse.random_array((2500, 1995), density=0.004, rng=rng)], "csr")
    return X, signal.sum(axis=1) + rng.normal(0, 0.3, 2500) > 1.25


def test_sparse_block_equals_dense_encoding(sparse_data):
    X, y = sparse_data[0].tolil(), sparse_data[1]
    X[:3, 1], X[7, 2], X[9] = -9999, np.nan, X[[10]]
    weight = np.arange(2500) % 50
    actual = build_dataset(X, y, classify=True, sample_weight=weight)
    expected = build_dataset(X.toarray(), y, classify=True, sample_weight=weight)
    assert isinstance(actual.blocks["numbers"], SparseBlock)
    assert_array_equal(actual.blocks["numbers"], expected.blocks["numbers"])
    assert_array_equal(hash_rows(actual.blocks, actual.y), hash_rows(expected.blocks, actual.y))
    encoded = actual.encoder.transform(X)["numbers"]
    assert_array_equal(encoded, expected.encoder.transform(X.toarray())["numbers"])
    assert np.isnan(encoded[:3, 1]).all()


@pytest.mark.parametrize(
    ("pipeline", "stays_sparse"),
    [
        ("numbers standardize impute linear", True),
        ("numbers screen(max_features=20) squash impute mlp(steps=3)", True),
        ("columns lightgbm(steps=20)", False),
        ("numbers rank screen(max_features=20) impute sk_logistic_regression", False),
    ],
)
def test_pipelines_learn_from_sparse_input(sparse_data, pipeline, stays_sparse, tmp_path):
    X, y = sparse_data
    grammar = Grammar.from_text(f"<pipeline> ::= {pipeline}")
    model = AutoClassifier(None, max_evaluations=1, cv=2, grammar=grammar, metric="roc_auc")
    assert model.fit(X, y).best_score_ > 0.85
    model.save(tmp_path / "model.seer")
    expected = load(tmp_path / "model.seer").predict_proba(X[:20].toarray())
    assert_allclose(model.predict_proba(X)[:20], expected, atol=1e-5)
    if stays_sparse:
        blocks = model.encoder_.transform(X)
        tracemalloc.start()
        model.blend_.models_[0][0].predict_proba(blocks)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak_bytes < blocks["numbers"].size  # A quarter of the dense array.


@pytest.mark.parametrize("convert", [np.asarray, lambda X: pd.DataFrame(X, copy=False)])
def test_float32_table_is_copied_only_to_change_it(convert):
    X = np.random.default_rng(0).random((100_000, 40), np.float32)
    y = np.arange(100_000) % 2
    assert np.shares_memory(build_dataset(convert(X), y, classify=True).blocks["numbers"], X)
    X[:2, 0], X[0, 1] = -9999, np.inf
    numbers = build_dataset(convert(X), y, classify=True).blocks["numbers"]
    assert np.isnan(numbers[0, 0])
    assert numbers[0, 1] < 2
    assert X[0, :2].tolist() == [-9999, np.inf]


@pytest.mark.parametrize(
    "pipeline",
    [
        "numbers pairs squash impute mlp(steps=200)",
        "numbers pairs lightgbm(steps=5, leaves=4)",
        "[numbers screen(max_features=3) rank, categories counts] nearby impute linear(steps=1)",
        "numbers [splines, levels counts] impute linear(steps=1)",
        "columns impute linear(steps=1)",
    ],
)
def test_lazy_features_equal_eager_features(pipeline, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(18_000, 5))).assign(c=rng.choice(["a", "b"], 18_000))
    X[4] = X[4].round().where(X[0] < 2)
    y = X[0] * X[1] + X[2] > 0
    grammar = Grammar.from_text(f"<pipeline> ::= {pipeline}")
    model = AutoClassifier(None, max_evaluations=1, cv=2, grammar=grammar, random_state=0)
    expected = model.fit(X, y).predict_proba(X[:50])
    monkeypatch.setattr(feature_cache, "MIN_LAZY_ROWS", 1)
    monkeypatch.setattr(feature_cache, "MAX_CACHE_BYTES", 1000)
    constructor = mock.Mock(wraps=LazyMatrix.__init__)
    monkeypatch.setattr(LazyMatrix, "__init__", lambda *args: constructor(*args))
    tolerance = 0.05 if "lightgbm" in pipeline else 1e-5  # Its bins come from another sample.
    assert np.abs(model.fit(X, y).predict_proba(X[:50]) - expected).mean() < tolerance
    assert constructor.called
