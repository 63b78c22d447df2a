import os
import pickle
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
from sklearn.linear_model import Ridge

from pipeseer import AutoRegressor, Grammar
from pipeseer.execution import evaluation_handler
from pipeseer.execution.local import LocalExecutor
from pipeseer.provenance.records import StopReason
from pipeseer.search import admission
from pipeseer.tasks.target import TargetSpec


def get_child_pids():
    return {child.pid for child in psutil.Process().children()}


def get_learner(evaluation):
    return evaluation.models[0][-1]


@pytest.fixture(scope="module")
def handler(create_handler):
    class UnpicklableRidge(Ridge):
        def __sklearn_clone__(self):
            self.lock = threading.Lock()
            return self

    return create_handler(unpicklable=UnpicklableRidge())


@pytest.fixture(scope="module")
def executor(handler):
    with closing(LocalExecutor(handler, 1, 200e6)) as executor:
        yield executor


def test_jobs_reuse_one_silent_single_threaded_process(executor, handler, create_job, capfd):
    futures = [executor.submit(create_job("faulty", failure="print")) for _ in range(8)]
    evaluations = [future.result() for future in futures]
    (pid,) = {get_learner(evaluation).pid_ for evaluation in evaluations}
    assert pid != os.getpid()
    assert os.getsid(pid) != os.getsid(0)  # It does not receive the terminal's Ctrl-C.
    assert get_learner(evaluations[0]).thread_counts_ == {1}
    assert capfd.readouterr() == ("", "")
    expected = handler.evaluator(create_job("faulty"))
    np.testing.assert_allclose(evaluations[0].predictions, expected.predictions, rtol=1e-5)


def test_class_pickled_by_value_keeps_its_identity_and_methods(executor, create_job, primitives):
    cls = type(primitives["faulty"])
    fit = cls.fit
    assert type(get_learner(executor.submit(create_job("faulty")).result())) is cls
    assert cls.fit is fit


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("exception", "ValueError: invalid input"),
        ("unpicklable", "TypeError: cannot pickle '_thread.lock' object"),
        ("allocate", "exceeded the memory limit of 200 MB"),
        ("segfault", "the worker process crashed: Segmentation fault"),
        ("exit", "the worker process exited with code 3"),
    ],
)
def test_failure_affects_only_its_own_job(executor, create_job, failure, reason):
    failed = executor.submit(create_job("faulty", failure=failure))
    following = executor.submit(create_job("sk_ridge"))
    assert failed.result().result.status == "failed"
    assert failed.result().result.reason.startswith(reason)
    assert following.result().result.loss < 0.2


def test_unpicklable_primitive_fails_with_the_cause(executor, create_job):
    reason = executor.submit(create_job("unpicklable")).result().result.reason
    assert reason.startswith("the job could not be pickled: TypeError: cannot pickle")


def test_class_labels_are_not_sent_to_workers(handler):
    target = TargetSpec(np.array(["first label", "second label"], object), 1)
    payload = pickle.dumps(type(handler)(replace(handler.context, target=target)))
    assert b"first label" not in payload
    assert pickle.loads(payload).context.class_count == 2


def test_iterative_learner_returns_partial_result_at_timeout(executor, create_job):
    result = executor.submit(create_job("slow", timeout=0.3)).result().result
    assert (result.status, result.reason) == ("ok", StopReason.TRUNCATED)


def test_timeout_terminates_child_processes(executor, create_job, tmp_path, wait_until, has_exited):
    pid_path = tmp_path / "pid"
    job = create_job("faulty", 0.5, failure="hang_with_child", pid_path=str(pid_path))
    result = executor.submit(job).result().result
    assert (result.status, result.reason) == ("timeout", "exceeded the timeout of 0.5 s")
    wait_until(lambda: has_exited(int(pid_path.read_text())))


def test_stop_resolves_all_jobs_and_close_releases_all_resources(
    handler, create_job, tmp_path, wait_until, monkeypatch
):
    def get_resources():
        return get_child_pids(), set(threading.enumerate()), psutil.Process().num_fds()

    monkeypatch.setattr(evaluation_handler, "STOP_GRACE", 30)  # For a loaded machine.
    before, marker_path, pid_path = get_resources(), tmp_path / "marker", tmp_path / "pid"
    with closing(LocalExecutor(handler, 2, 1e9)) as executor:
        iterative = executor.submit(create_job("slow", marker_path=str(marker_path)))
        hung = executor.submit(create_job("faulty", failure="hang", pid_path=str(pid_path)))
        queued = executor.submit(create_job("faulty"))
        wait_until(lambda: marker_path.exists() and pid_path.exists())
        executor.stop()
        reasons = [future.result(60).result.reason for future in (iterative, hung, queued)]
    assert reasons == [StopReason.TRUNCATED, StopReason.TIMEOUT, StopReason.TIMEOUT]
    assert get_resources() == before


def test_stop_terminates_a_starting_process(handler, create_job, wait_until):
    before = get_child_pids()
    with closing(LocalExecutor(handler, 1, 1e9)) as executor:
        future = executor.submit(create_job("faulty", failure="hang"))
        wait_until(lambda: get_child_pids() - before)
        executor.stop()
        assert future.result(60).result.reason == StopReason.TIMEOUT
    assert get_child_pids() == before


def test_hung_job_times_out_without_a_time_budget(regression_data, primitives, monkeypatch):
    monkeypatch.setattr(admission, "MAX_PROCESS_SECONDS", 0.2)
    grammar = Grammar.from_text("<pipeline> ::= faulty(failure='hang') | linear", primitives)
    model = AutoRegressor(None, max_evaluations=2, cv=2, grammar=grammar).fit(*regression_data)
    assert model.leaderboard_["reason"].tolist() == ["", "exceeded the timeout of 0.2 s"]
    assert model.score(*regression_data) > -0.4


@pytest.mark.parametrize("search", ["mcts", "random"])
def test_every_search_starts_with_the_linear_pipeline(regression_data, search):
    model = AutoRegressor(0.01, cv=2, search=search, random_state=0).fit(*regression_data)
    assert model.leaderboard_["pipeline"][0].endswith(" linear")


def test_linear_fallback_is_used_when_no_pipeline_finishes(regression_data, primitives):
    grammar = Grammar.from_text("<pipeline> ::= faulty(failure='hang')", primitives)
    with pytest.warns(RuntimeWarning, match="No pipeline of the grammar finished in time"):
        model = AutoRegressor(0.2, cv=2, grammar=grammar).fit(*regression_data)
    assert model.leaderboard_["status"].tolist() == ["ok", "timeout"]
    assert "the model is a linear one" in str(model.findings_)


def test_fit_raises_the_cause_when_every_pipeline_fails(regression_data, primitives):
    grammar = Grammar.from_text("<pipeline> ::= faulty(failure='exception')", primitives)
    with pytest.raises(RuntimeError, match="No pipeline could be used: ValueError: invalid input"):
        AutoRegressor(60, cv=2, grammar=grammar).fit(*regression_data)
