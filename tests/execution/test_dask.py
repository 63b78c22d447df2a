import json
import logging
import threading
import time
from contextlib import closing

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster

from pipeseer import AutoRegressor, Grammar, load
from pipeseer.cli import main
from pipeseer.engine import session
from pipeseer.execution.dask import MAX_ATTEMPTS, ClusterWarning, DaskExecutor
from pipeseer.provenance.records import StopReason


def create_cluster(workers, threads, processes):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        processes=processes,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def cluster():
    with create_cluster(2, 1, processes=True) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, wait_until):
    """Assert that no task, session, thread or process remains after each test."""

    def list_leaked_resources(dask_worker):
        from pipeseer.execution import dask_tasks

        threads = [t.name for t in threading.enumerate() if t.name.startswith("pipeseer")]
        return [
            *dask_worker.state.tasks,
            *dask_tasks._SESSIONS,
            *threads,
            *psutil.Process().children(),
        ]

    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        yield client
        client.wait_for_workers(2, timeout=60)
        wait_until(lambda: not cluster.scheduler.tasks)
        wait_until(
            lambda: (
                not any(
                    client.run(lambda dask_worker: len(list_leaked_resources(dask_worker))).values()
                )
            )
        )
    assert not [t for t in threading.enumerate() if t.name.startswith("pipeseer")]


@pytest.fixture
def open_executor(create_handler, wait_until):
    def open_executor(client, **params):
        executor = DaskExecutor(create_handler(), client, 1e9, **params)
        wait_until(lambda: executor.slot_count == 2)
        return closing(executor)

    return open_executor


@pytest.fixture
def configure_fit(monkeypatch, wait_until):
    """Make a fit wait for both workers, and call `callback` with the search loop."""

    def configure_fit(callback=lambda loop: None):
        create_executor = session.create_executor

        def create_ready_executor(*args):
            executor = create_executor(*args)
            wait_until(lambda: executor.slot_count == 2)
            return executor

        monkeypatch.setattr(session, "create_executor", create_ready_executor)
        monkeypatch.setattr(session.ProgressCallback, "__call__", lambda _, loop: callback(loop))

    return configure_fit


def fit_model(regression_data, **params):
    grammar = Grammar.from_text(
        "<pipeline> ::= linear | "
        "lightgbm(learning_rate=0.3, leaves=<leaves>, min_data_in_leaf=<least>)\n"
        "<leaves> ::= 2 | 3 | 4 | 5 | 6 | 7 | 8\n<least> ::= 10 | 30"
    )
    model = AutoRegressor(None, max_evaluations=15, cv=2, grammar=grammar, random_state=0)
    return model.set_params(**params).fit(*regression_data)


@pytest.fixture(scope="module")
def local_model(regression_data):
    return fit_model(regression_data)


def assert_same_model(model, local_model, regression_data):
    columns = ["pipeline", "status", "score", "weight"]
    pd.testing.assert_frame_equal(model.leaderboard_[columns], local_model.leaderboard_[columns])
    np.testing.assert_allclose(
        model.predict(regression_data[0]), local_model.predict(regression_data[0])
    )


def test_results_match_a_local_fit_and_each_worker_receives_the_data_once(
    client, regression_data, local_model, configure_fit, monkeypatch
):
    sent, tasks, scatter, submit = [], [], client.scatter, client.submit
    monkeypatch.setattr(
        client, "scatter", lambda *a, **k: sent.extend(k["workers"]) or scatter(*a, **k)
    )
    monkeypatch.setattr(
        client, "submit", lambda f, *a, **k: tasks.append(f.__name__) or submit(f, *a, **k)
    )
    configure_fit()
    assert_same_model(fit_model(regression_data, client=client), local_model, regression_data)
    assert sorted(sent) == sorted(client.nthreads())
    assert tasks.count("advance_job") >= 14  # The first job runs locally.


def test_jobs_of_a_killed_worker_are_retried(client, regression_data, local_model, configure_fit):
    killed_worker, finished = (
        psutil.Process(min(client.run(lambda: psutil.Process().pid).values())),
        [],
    )
    is_suspended = threading.Event()

    def callback(loop):
        # Suspend it first, so that it holds a job when it is killed.
        if len(loop.pool.entries) >= 3 and not is_suspended.is_set():
            killed_worker.suspend()
            is_suspended.set()
            finished.extend(str(entry.result.pipeline) for entry in loop.pool.entries)
            threading.Timer(0.5, killed_worker.kill).start()

    configure_fit(callback)
    model = fit_model(regression_data, client=client)
    assert not killed_worker.is_running() or killed_worker.status() == psutil.STATUS_ZOMBIE
    assert 3 <= len(finished) < 15
    assert set(finished) < set(model.leaderboard_["pipeline"])
    assert_same_model(model, local_model, regression_data)


def test_local_core_runs_jobs_until_a_worker_joins(create_handler, create_job, wait_until):
    with (
        create_cluster(0, 3, processes=False) as cluster,
        Client(cluster, set_as_default=False) as client,
        closing(DaskExecutor(create_handler(), client, 1e9)) as executor,
    ):
        local_result = executor.submit(create_job("linear")).result(60).result
        assert (local_result.status, executor.slot_count) == ("ok", 1)
        cluster.scale(1)
        wait_until(lambda: executor.slot_count == 3)
        assert executor.submit(create_job("linear")).result(60).result.loss == pytest.approx(
            local_result.loss
        )


def test_custom_primitives_run_in_subprocesses_on_workers(
    client, open_executor, create_job, primitives, tmp_path, wait_until, has_exited
):
    workers, pid_path = client.nthreads(), tmp_path / "pid"
    with open_executor(client) as executor:
        hung = executor.submit(create_job("faulty", failure="hang", pid_path=str(pid_path)))
        crashed = executor.submit(create_job("faulty", failure="segfault")).result(60)
        succeeded = executor.submit(create_job("faulty")).result(60)
        wait_until(pid_path.exists)
        executor.stop()
        assert hung.result(0).result.stop_reason is StopReason.TIMEOUT
    assert crashed.result.reason.startswith("the worker process crashed")
    assert type(succeeded.models[0][-1]) is type(primitives["faulty"])
    assert client.nthreads() == workers
    wait_until(lambda: has_exited(int(pid_path.read_text())))


def test_job_returns_partial_result_before_the_deadline(client, open_executor, create_job):
    with open_executor(client) as executor:
        executor._job_deadline = time.monotonic() + 1
        result = executor.submit(create_job("slow")).result(60).result
    assert (result.status, result.reason) == ("ok", StopReason.TRUNCATED)


def test_unresponsive_worker_times_out(client, open_executor, create_job, monkeypatch):
    monkeypatch.setattr("pipeseer.execution.dask.RESPONSE_TIMEOUT", 0.2)
    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    try:
        with open_executor(client) as executor:
            for worker in workers:
                worker.suspend()
            timed_out = executor.submit(create_job("linear", timeout=0.1)).result(60).result
            local_result = (
                executor.submit(create_job("linear", ignore_deadline=True)).result(60).result
            )
    finally:
        for worker in workers:
            worker.resume()
    assert (timed_out.status, timed_out.reason) == (
        "timeout",
        "the Dask worker did not respond in time",
    )
    assert local_result.status == "ok"


@pytest.mark.usefixtures("client")
def test_closed_client_keeps_the_best_model_so_far(cluster, regression_data, configure_fit):
    other_client = Client(cluster.scheduler_address, set_as_default=False)
    configure_fit(lambda loop: len(loop.pool.entries) >= 2 and other_client.close())
    with pytest.warns(ClusterWarning, match="the connection to the Dask scheduler was lost"):
        model = fit_model(regression_data, client=other_client)
    assert 2 <= sum(model.leaderboard_["status"] == "ok") < 15
    assert model.score(*regression_data) > -0.4
    with pytest.raises(ValueError, match=r"a connected, synchronous Dask client\. It is closed"):
        fit_model(regression_data, client=other_client)


def test_lost_scheduler_keeps_the_best_model_so_far(regression_data, configure_fit):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": 2}),  # Closing tries to reconnect.
        create_cluster(2, 1, processes=False) as cluster,
        Client(cluster.scheduler_address, set_as_default=False, timeout=2) as client,
    ):
        configure_fit(
            lambda loop: len(loop.pool.entries) >= 2 and cluster.sync(cluster.scheduler.close)
        )
        with pytest.warns(ClusterWarning, match="the connection to the Dask scheduler was lost"):
            model = fit_model(regression_data, client=client)
    assert 2 <= sum(model.leaderboard_["status"] == "ok") < 15


@pytest.mark.usefixtures("client")
def test_cli_accepts_a_scheduler_address(cluster, regression_data, tmp_path, configure_fit):
    configure_fit()
    pd.DataFrame(regression_data[0]).add_prefix("x").assign(y=regression_data[1]).to_csv(
        tmp_path / "t.csv", index=False
    )
    command = ["fit", f"{tmp_path}/t.csv", "-t", "y", "-o", f"{tmp_path}/t.seer", "--json"]
    command += ["--max-evaluations", "3", "--cv", "2", "--scheduler", cluster.scheduler_address]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)
    assert load(tmp_path / "t.seer").leaderboard_["status"].tolist() == ["ok"] * 3


def test_workers_that_cannot_load_the_handler_are_reported(
    client, create_handler, create_job, wait_until, monkeypatch
):
    def open_session(*_):
        raise ModuleNotFoundError("No module named 'lightgbm'")

    monkeypatch.setattr("pipeseer.execution.dask_tasks.open_session", open_session)
    executor = DaskExecutor(create_handler(), client, 1e9)
    try:
        wait_until(lambda: executor._worker_failures.total() == 2 * MAX_ATTEMPTS)
        assert executor.submit(create_job("linear")).result(60).result.status == "ok"
    finally:
        with pytest.warns(ClusterWarning, match="2 Dask .* No module named 'lightgbm'"):
            executor.close()
