from math import inf

import numpy as np
import pytest

from pipeseer.model.ensemble_selection import EnsembleLimits, select_weights
from pipeseer.provenance.records import Profile, Result
from pipeseer.search.random import RandomSearch
from pipeseer.search.slicing.gram import compute_gram_errors
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.syntax import parse_pipeline
from pipeseer.tasks.objectives import SQUARED_ERROR
from pipeseer.training.replay import FixedOrder, Replay, simulate

PROFILE = Profile("regression", {"rows": 100})
NAMES = ["sk_ridge", "sk_lasso", "sk_svm", "sk_mlp", "sk_sgd", "sk_lars"]
A, B, C, D, *_ = PIPELINES = [parse_pipeline(name) for name in NAMES]


@pytest.fixture
def replay(create_result):
    """A and B have errors on different rows, C is exact but slow, and D timed out."""
    runs = [create_result(A, [2.0, 0], seconds=1), create_result(B, [0, 2.0], seconds=2)]
    runs += [create_result(C, [0.0, 0], seconds=8), Result(D, "timeout", seconds=4)]
    return Replay(PROFILE, runs)


def test_replay_matches_live_ensemble_selection_on_few_rows(create_result):
    rng = np.random.default_rng(0)
    valid, test = rng.normal(size=(2, 6, 100)) + rng.normal(size=(2, 1, 100))
    replay = Replay(PROFILE, map(create_result, PIPELINES, valid, test, strict=True))
    limits = EnsembleLimits(max_members=6)  # With a limit, selection uses all rows at once.
    live, _ = select_weights(SQUARED_ERROR, list(valid), np.zeros(100), None, limits)
    np.testing.assert_allclose(replay.select_weights(replay.is_usable[None])[0], live)
    rmse = np.mean((live @ test) ** 2) ** 0.5
    assert replay.compute_test_losses(replay.is_usable[None]) == pytest.approx([rmse])


def test_sketches_give_weak_members_no_weight_on_many_rows(create_result):
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(6, 4000)) * np.array([[0.5], [0.5], [30], [30], [30], [30]])
    errors += rng.normal(size=4000)
    replay = Replay(PROFILE, map(create_result, PIPELINES, errors, strict=True))
    weights = replay.select_weights(replay.is_usable[None])[0]
    assert not weights[2:].any()
    expected_error = np.mean((weights @ errors) ** 2)
    assert compute_gram_errors(np, replay.test_gram, weights) == pytest.approx(
        expected_error, rel=0.04
    )


def test_latest_run_of_a_pipeline_is_used(create_result):
    replay = Replay(PROFILE, [Result(A, "timeout", seconds=1), create_result(A, [3.0], seconds=5)])
    assert list(replay.seconds) == [5]
    assert replay.compute_test_losses(replay.create_mask([A])[None]) == pytest.approx([3])


@pytest.mark.parametrize(
    ("workers", "times", "finished"),
    [
        (1, [4, 5, 13, 15], [D, A, C, B]),
        (2, [1, 4, 6, 9], [A, D, B, C]),
        (9, [1, 2, 4, 8], [A, B, D, C]),
    ],
)
def test_pipelines_take_their_recorded_time(replay, workers, times, finished):
    trace = simulate(FixedOrder([D, A, C, B]), replay, workers)
    assert (list(trace.times), trace.pipelines) == (times, finished)


def test_trace_reports_loss_over_time(replay):
    trace = simulate(FixedOrder([D, A, B, C]), replay, budget=10)
    assert [trace.loss_at(t) for t in (0, 4, 5, 99)] == pytest.approx([inf, inf, 2**0.5, 1])
    assert (trace.find_time_to_loss(1.01), trace.find_time_to_loss(0.5)) == (7, inf)
    assert simulate(FixedOrder([C]), replay, budget=1).loss_at(99) == inf


def test_search_is_restricted_to_recorded_runs(replay):
    grammar = Grammar.from_text("<pipeline> ::= " + " | ".join(NAMES))
    trace = simulate(RandomSearch(grammar, 0), replay, workers=2)
    assert (set(trace.pipelines), trace.unrecorded_count) == ({A, B, C, D}, 2)
    assert trace.losses[-1] == 0


def test_infinite_search_terminates_and_receives_no_test_scores(replay):
    told = []

    class InfiniteSearch(FixedOrder):
        def ask(self):
            return super().ask() or FixedOrder([B.with_params(alpha=len(told))]).ask()

        def tell(self, result):
            told.append(result)

    assert simulate(InfiniteSearch([A]), replay).pipelines == [A]
    assert (told[0].scores["rmse"], told[0].test_scores) == (pytest.approx(2**0.5), {})
    assert told[0].test_sketch is None
