"""The deadline and checkpoints, on a fake clock."""

from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from pipeseer.data.dataset import build_dataset
from pipeseer.engine.callbacks import CheckpointCallback
from pipeseer.engine.candidate_pool import CandidatePool
from pipeseer.engine.search_loop import SearchLoop
from pipeseer.evaluation.context import Evaluation, Job
from pipeseer.evaluation.evaluator import Evaluator
from pipeseer.evaluation.scoring import create_scoring_context
from pipeseer.evaluation.splitting import FoldSplitter
from pipeseer.model.fit_summary import LeaderboardEntry
from pipeseer.provenance.records import Result
from pipeseer.search.protocol import Proposal
from pipeseer.space.syntax import parse_pipeline
from pipeseer.tasks.metrics import resolve_metric

PIPELINE = parse_pipeline("linear")


class FakeExecutor:
    """Advances the clock by each job's duration, which its timeout limits."""

    slot_count = 1

    def __init__(self, job_seconds, predictions, now):
        self.job_seconds, self.predictions, self.now = job_seconds, predictions, now
        self.start_times, self.is_stopped = [], False

    def submit(self, job):
        self.start_times.append(self.now)
        self.now += min(self.job_seconds, max(job.timeout, 0))
        future = Future()
        future.set_result(Evaluation(Result(PIPELINE, "ok", loss=1.0), self.predictions))
        return future

    def stop(self):
        self.is_stopped = True


def create_loop(deadline, job_seconds, now=0.0):
    X = np.random.default_rng(0).normal(size=(50, 2))
    dataset = build_dataset(X, X.sum(axis=1), classify=False)
    scoring = create_scoring_context(dataset, X, FoldSplitter(), resolve_metric(None, None, None))
    executor = FakeExecutor(job_seconds, scoring.evaluation.y_valid + 1, now)
    scheduler = SimpleNamespace(
        create_reference_job=lambda: None,
        create_job=lambda seconds, slot_count: (Proposal(PIPELINE), Job(PIPELINE, seconds), ""),
        tell=lambda result: None,
    )
    pool = CandidatePool(scoring)
    return SearchLoop(pool, scheduler, 0.0, deadline, clock=lambda: executor.now), executor


def test_training_stops_in_time_for_ensemble_selection():
    loop, executor = create_loop(deadline=10, job_seconds=3)
    loop.run(executor)
    assert executor.start_times == [0, 3, 6, 9]
    assert 9.9 < executor.now < 9.99
    assert executor.is_stopped


def test_no_job_starts_with_a_negligible_remainder():
    loop, executor = create_loop(deadline=10, job_seconds=4.95)
    loop.run(executor)
    assert executor.start_times == [0, 4.95]


def test_one_job_runs_even_if_preparation_passed_the_deadline():
    loop, executor = create_loop(deadline=1, job_seconds=1, now=2.0)
    loop.run(executor)
    assert executor.start_times == [2]
    assert loop.build_model().summary.validated_score == pytest.approx(1)


@pytest.mark.parametrize(("deadline", "min_count"), [(1, 2), (5, 2), (20, 7)])
def test_checkpoints_are_written_at_any_budget(deadline, min_count):
    loop, executor = create_loop(deadline, job_seconds=deadline / 30)
    times = []
    loop.callbacks.append(CheckpointCallback(lambda model: times.append(executor.now), loop))
    loop.run(executor)
    assert len(times) >= min_count
    assert times[0] < min(deadline / 3, 3)


@pytest.mark.parametrize("copies_paused_models", [False, True])
def test_resumed_pipeline_replaces_its_entry(copies_paused_models):
    pool = create_loop(deadline=10, job_seconds=1)[0].pool
    pool.copies_paused_models, context = copies_paused_models, pool.scoring.evaluation
    evaluate = Evaluator(context)
    job = Job(parse_pipeline("numbers lightgbm(learning_rate=0.02)"), pause_seconds=0)
    first = evaluate(job)
    pool.add(LeaderboardEntry(first.result), first)
    pool.prepare_resumption(job.pipeline)
    assert pool.has_changing_models != copies_paused_models
    second = evaluate(job)
    # A checkpoint reads the pool's models while the next slice trains.
    expected = first if copies_paused_models else second
    predictions = context.predict_out_of_fold(pool.candidates[0].models)
    assert np.allclose(predictions, expected.predictions, atol=1e-5)
    pool.add(LeaderboardEntry(second.result), second)
    assert not pool.has_changing_models
    assert [entry.result.stages for entry in pool.entries] == [second.result.stages]
    pool.add(LeaderboardEntry(Result(job.pipeline, "failed")), None)
    assert (len(pool.entries), pool.candidates) == (1, {})
