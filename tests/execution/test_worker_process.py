import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from pipeseer.execution import worker_process
from pipeseer.execution.worker_process import WorkerError, WorkerProcess, get_interpreter


@pytest.fixture
def worker():
    with closing(WorkerProcess("shared state")) as worker:
        yield worker


def test_call_streams_values_and_receives_the_state(worker):
    def count_characters(state, should_stop, repetitions):
        yield from (len(state) * factor for factor in range(repetitions))

    for _ in range(2):
        worker.call(count_characters, 3)
        assert [worker.receive() for _ in range(3)] == [0, 12, 24]


def test_cpu_timeout_ignores_sleep_and_ends_computation(worker):
    def sleep_then_spin(state, should_stop):
        yield
        time.sleep(0.4)
        yield "slept"
        while True:
            pass

    worker.call(sleep_then_spin)
    worker.receive()
    assert worker.receive(cpu_timeout=0.1) == "slept"
    with pytest.raises(WorkerError) as raised:
        worker.receive(cpu_timeout=0.1)
    assert raised.value.status == "timeout"
    assert raised.value.cpu_seconds > 0.1
    assert not worker.is_alive()


def test_values_sent_before_an_exit_are_delivered(worker, wait_until):
    def yield_then_exit(state, should_stop):
        yield "last value"
        os._exit(7)

    worker.call(yield_then_exit)
    wait_until(lambda: not worker.is_alive())
    assert worker.receive() == "last value"
    with pytest.raises(WorkerError, match="exited with code 7"):
        worker.receive()


def test_unpicklable_state_raises_the_cause():
    with (
        closing(WorkerProcess(threading.Lock())) as worker,
        pytest.raises(WorkerError, match="shared data could not be pickled: TypeError"),
    ):
        worker.receive(wall_timeout=60)


@pytest.mark.parametrize(
    ("platform", "base_executable", "expected"),
    [
        ("win32", "base.exe", ("base.exe", {"__PYVENV_LAUNCHER__": "venv.exe"})),
        ("win32", "venv.exe", ("venv.exe", {})),
        ("linux", "base.exe", ("venv.exe", {})),
    ],
)
def test_windows_launcher_is_bypassed(monkeypatch, platform, base_executable, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(sys, "executable", "venv.exe")
        patch.setattr(sys, "_base_executable", base_executable)
        interpreter = get_interpreter()
    assert interpreter == expected


def test_process_starts_with_the_resolved_interpreter(monkeypatch):
    def record_command(command, env, **options):
        raise InterruptedError(command[0], env["__PYVENV_LAUNCHER__"])

    interpreter = "base.exe", {"__PYVENV_LAUNCHER__": "venv.exe"}
    monkeypatch.setattr(worker_process, "get_interpreter", lambda: interpreter)
    monkeypatch.setattr(subprocess, "Popen", record_command)
    with pytest.raises(InterruptedError) as raised:
        WorkerProcess()
    assert raised.value.args == ("base.exe", "venv.exe")
