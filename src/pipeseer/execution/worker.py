"""The main module of a worker process. `worker_process.py` supervises it.

Each message is one pickle. The parent sends the shared state, then a serialized function and its
arguments for each call, and `STOP_REQUEST` at the deadline. The worker responds with the serialized
bytes of each value that the function yields, or with a string that describes its exception.
"""

import ctypes
import os
import pickle
import signal
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO

STOP_REQUEST = "stop"
_PR_SET_PDEATHSIG = 1


def write_message(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, protocol=5)  # Protocol 5 writes arrays without copying them.
    pipe.flush()


def serve_requests() -> None:
    request_pipe, response_pipe = _detach_standard_streams()
    _configure_process()
    # Imported late, so that nothing that a library prints can corrupt the responses.
    from pipeseer.execution.serialization import WorkerSerializer

    warnings.simplefilter("ignore")
    state, serializer = pickle.load(request_pipe), WorkerSerializer()
    calls, stop_event = SimpleQueue[bytes](), threading.Event()
    reader_args = (request_pipe, calls, stop_event)
    threading.Thread(target=_read_requests, args=reader_args, daemon=True).start()

    def run_call(payload: bytes) -> None:
        try:
            function, args = serializer.deserialize(payload)
            for response in map(serializer.serialize, function(state, stop_event.is_set, *args)):
                write_message(response_pipe, response)
        except Exception as error:
            from pipeseer.evaluation.context import format_exception  # Imports scikit-learn.

            write_message(response_pipe, format_exception(error))

    while True:
        run_call(calls.get())


def _read_requests(pipe: IO[bytes], calls: SimpleQueue[bytes], stop_event: threading.Event) -> None:
    try:
        while True:
            if (message := pickle.load(pipe)) == STOP_REQUEST:
                stop_event.set()
            else:
                calls.put(message)
    finally:  # The parent has exited.
        os._exit(0)


def _detach_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return the pipes to the parent, and redirect stdin and stdout to the null device."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_device = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_device, 0)
    os.dup2(null_device, 1)
    return pipes


def _configure_process() -> None:
    """Disable core dumps, exit with the parent, and be the OOM killer's first choice."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        # `_read_requests` cannot run while a primitive holds the GIL, so the kernel must act.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
