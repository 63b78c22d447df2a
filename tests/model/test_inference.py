import threading
import weakref

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from pipeseer.model.ensemble import EnsembleMember, WeightedEnsemble
from pipeseer.model.inference import InferencePlan, apply_transformer, map_row_chunks

X = np.random.default_rng(0).normal(size=(20, 2))


def test_shared_transformer_runs_once_and_outputs_match_pipelines():
    calls = []
    shared = FunctionTransformer(lambda X: calls.append(1) or X**2)
    branches = make_pipeline(FunctionTransformer()), make_pipeline(FunctionTransformer(np.sin))
    pipelines = [
        make_pipeline(shared, LinearRegression()).fit(X, X[:, 0]),
        make_pipeline(shared, make_union(*branches), LinearRegression()).fit(X, X[:, 1]),
    ]
    expected = [pipeline.predict(X) for pipeline in pipelines]
    calls.clear()
    plan = InferencePlan(zip([0.75, 0.25], pipelines, strict=True))
    weights, outputs = zip(*plan.iter_outputs(X, 0), strict=True)
    assert (weights, len(calls)) == ((0.75, 0.25), 1)
    np.testing.assert_array_equal(outputs, expected)


def test_features_are_released_after_their_last_use():
    pipelines = [
        make_pipeline(FunctionTransformer(f), LinearRegression()) for f in (np.sin, np.cos)
    ]
    plan = InferencePlan((0.5, pipeline) for pipeline in pipelines)
    features = plan.iter_features(X, apply_transformer, np.hstack)
    first = weakref.ref(next(features)[1])
    assert first() is not None
    next(features)
    assert first() is None


@pytest.mark.parametrize("thread_count", [1, 3])
def test_chunks_keep_row_order_and_use_the_requested_threads(thread_count):
    thread_ids = set()

    def get_first_column(blocks):
        thread_ids.add(threading.get_ident())
        return blocks["numbers"][:, 0]

    values = np.arange(10_000.0)
    result = map_row_chunks(get_first_column, {"numbers": values[:, None]}, thread_count)
    np.testing.assert_array_equal(result, values)
    assert len(thread_ids) <= thread_count
    assert (threading.get_ident() in thread_ids) == (thread_count == 1)


@pytest.mark.parametrize(
    ("budget", "expected"),
    [(None, [[0, 1, 2, 3]] * 3), (10, [[0, 1, 2, 3], [0, 1], [2]])],
)
def test_model_budget_limits_the_folds_of_small_members(budget, expected):
    members = [EnsembleMember(weight, None) for weight in (0.75, 0.2, 0.05)]
    ensemble = WeightedEnsemble(None, members, None, "squared_error", model_budget=budget)
    ensemble.predictor_indices_ = [0, 1, 2, 3]
    ensemble.models_ = [[make_pipeline(LinearRegression()) for _ in range(4)] for _ in members]
    assert ensemble.select_folds() == expected
    terms = ensemble.build_plan().terms
    assert len(terms) == sum(map(len, expected))
    assert sum(term.weight for term in terms) == pytest.approx(1)
    assert len(ensemble.build_plan([3]).terms) == 3


def test_repeated_pipeline_becomes_one_term():
    pipeline = make_pipeline(LinearRegression())
    assert [term.weight for term in InferencePlan([(0.25, pipeline)] * 2).terms] == [0.5]
