"""Supervise one subprocess under wall-time, CPU-time and memory limits.

Standard process pools cannot terminate a single job. `worker.py` is the subprocess's main module.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import IO, Any

import psutil

from pipeseer.evaluation.context import format_exception
from pipeseer.execution.serialization import ParentSerializer
from pipeseer.execution.worker import STOP_REQUEST, write_message
from pipeseer.provenance.records import Status, StopReason

POLL_SECONDS = 0.015

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from pipeseer.execution.worker import serve_requests; serve_requests()"
)
_SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "BLIS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",
    "JOBLIB_MULTIPROCESSING": "0",
}
_END_OF_REQUESTS = object()


class WorkerError(RuntimeError):
    """A call raised an exception, exceeded a limit, or lost its process.

    `cpu_seconds` is the CPU time that the process used while the response was awaited.
    """

    def __init__(self, status: Status, reason: str, cpu_seconds: float = 0.0) -> None:
        super().__init__(reason)
        self.status, self.reason, self.cpu_seconds = status, reason, cpu_seconds


class WorkerProcess:
    """A single-threaded subprocess that runs generator functions, one call at a time.

    Two threads do all pipe I/O, so only `receive` blocks. On Linux the process exits with the
    thread that created it, so create it in a long-lived thread.

    Parameters
    ----------
    state : object
        Pickled once, and passed to every call.
    stop_event : threading.Event, optional
        Once set, `receive` terminates the process.
    get_memory_limit : callable
        Returns the current limit on `memory_bytes` for this worker.

    Attributes
    ----------
    memory_bytes : int
        Resident memory above the baseline, at the latest measurement.
    """

    def __init__(
        self,
        state: object = None,
        stop_event: threading.Event | None = None,
        get_memory_limit: Callable[[WorkerProcess], float] = lambda _: inf,
    ) -> None:
        self.memory_bytes = 0
        self._stop_event = stop_event or threading.Event()
        self._get_memory_limit = get_memory_limit
        self._baseline_bytes: int | None = None
        self._cpu_seconds = 0.0
        self._is_killed = self._is_deserializing = False
        self._serializer = ParentSerializer()
        self._requests, self._responses = SimpleQueue[object](), SimpleQueue[Any]()
        self._requests.put(state)
        self._process = _start_interpreter()
        self._writer = _start_thread(self._write_requests, self._process.stdin)
        self._reader = _start_thread(self._read_responses, self._process.stdout)

    def call(self, function: Callable[..., Iterator[Any]], *args: Any) -> None:
        """Start `function(state, should_stop, *args)`. `receive` returns each value it yields."""
        try:
            self._requests.put(self._serializer.serialize((function, args)))
        except Exception as error:
            reason = f"the job could not be pickled: {format_exception(error)}"
            raise WorkerError("failed", reason) from error

    def receive(
        self, *, wall_timeout: float = inf, cpu_timeout: float = inf, stop_grace: float = 0.0
    ) -> Any:
        """Return the next yielded value, or raise `WorkerError`.

        The process is terminated if it exceeds a timeout or its memory limit. After `stop_event` is
        set, `should_stop()` returns True in the process, which has `stop_grace` seconds to respond.
        """
        self._measure_usage()
        cpu_start, wall_deadline = self._cpu_seconds, time.monotonic() + wall_timeout
        stop_deadline = inf
        while True:
            with suppress(Empty):
                response = self._responses.get(timeout=POLL_SECONDS)
                if isinstance(response, WorkerError):
                    raise WorkerError("failed", response.reason, self._cpu_seconds - cpu_start)
                return response
            self._measure_usage()
            now, cpu_seconds = time.monotonic(), self._cpu_seconds - cpu_start
            if self._stop_event.is_set() and stop_deadline == inf:
                stop_deadline = now + stop_grace
                self._requests.put(STOP_REQUEST)
            status: Status
            reason: str
            if now >= stop_deadline or cpu_seconds > cpu_timeout:
                status, reason = "timeout", StopReason.TIMEOUT
            elif (exit_code := self._process.poll()) is not None:
                self.kill()
                self._reader.join(1)  # It may still be reading responses sent before the exit.
                if not self._responses.empty():
                    continue
                status, reason = "failed", _describe_exit_code(exit_code)
            elif self.memory_bytes > (limit := self._get_memory_limit(self)):
                status, reason = "failed", f"exceeded the memory limit of {limit / 1e6:,.0f} MB"
            elif now > wall_deadline and not self._is_deserializing and self._responses.empty():
                status, reason = "timeout", f"exceeded the timeout of {wall_timeout:,.4g} s"
            else:
                continue
            self.kill()
            raise WorkerError(status, reason, cpu_seconds)

    def enable_memory_limit(self, *, exclude_current: bool) -> None:
        """Start counting `memory_bytes`, from zero or from now. Later calls have no effect."""
        if self._baseline_bytes is None:
            self._baseline_bytes = self._measure_usage() if exclude_current else 0

    def is_alive(self) -> bool:
        return not self._is_killed and self._process.poll() is None

    def kill(self) -> None:
        """Terminate the process and, except on Windows, its descendants. Does not block."""
        if not self._is_killed and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._is_killed, self.memory_bytes = True, 0

    def close(self) -> None:
        """Terminate the process, and release its threads and pipes."""
        self.kill()
        self._requests.put(_END_OF_REQUESTS)
        self._process.wait()
        self._writer.join()
        self._reader.join()

    def _measure_usage(self) -> int:
        """Update the CPU time and `memory_bytes`, and return the resident bytes."""
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            resident_bytes = process.memory_info().rss
            self._cpu_seconds = max(self._cpu_seconds, sum(process.cpu_times()[:2]))
            if self._baseline_bytes is not None:
                self.memory_bytes = max(0, resident_bytes - self._baseline_bytes)
            return resident_bytes
        return 0

    def _write_requests(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # `receive` reports that the process has exited.
            try:
                while (request := self._requests.get()) is not _END_OF_REQUESTS:
                    write_message(pipe, request)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                reason = f"the shared data could not be pickled: {format_exception(error)}"
                self._responses.put(WorkerError("failed", reason))
                self.kill()

    def _read_responses(self, pipe: IO[bytes]) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError), pipe:
            while True:
                self._responses.put(self._deserialize_response(pickle.load(pipe)))
                self._is_deserializing = False

    def _deserialize_response(self, message: bytes | str) -> Any:
        if isinstance(message, str):
            return WorkerError("failed", message)
        self._is_deserializing = True  # Imports here do not count against `wall_timeout`.
        try:
            return self._serializer.deserialize(message)
        except Exception as error:
            reason = f"the result could not be unpickled: {format_exception(error)}"
            return WorkerError("failed", reason)


def get_interpreter() -> tuple[str, dict[str, str]]:
    """Return the path of the Python interpreter, and the environment variables that it needs.

    In a Windows virtual environment, `sys.executable` is a launcher that runs the interpreter as
    its child, so limits would be measured on the wrong process. `multiprocessing` bypasses the
    launcher in the same way.
    """
    base_executable = getattr(sys, "_base_executable", sys.executable)
    if sys.platform == "win32" and base_executable != sys.executable:
        return base_executable, {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}


def _start_interpreter() -> subprocess.Popen[bytes]:
    executable, environment = get_interpreter()
    return subprocess.Popen(
        [executable, "-c", _PROGRAM, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _SINGLE_THREAD_ENVIRONMENT | environment,
        # A separate process group does not receive the terminal's Ctrl-C.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _start_thread(target: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> threading.Thread:
    thread = threading.Thread(target=target, args=(pipe,), name="pipeseer-pipe", daemon=True)
    thread.start()
    return thread


def _describe_exit_code(exit_code: int) -> str:
    if exit_code >= 0:
        return f"the worker process exited with code {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "the worker process received SIGKILL, possibly because the system ran out of memory"
    return f"the worker process crashed: {signal.strsignal(-exit_code)}"
