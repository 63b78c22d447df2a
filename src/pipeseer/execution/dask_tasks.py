"""The tasks that `DaskExecutor` submits to Dask workers.

Each worker keeps the handler in a `LocalExecutor`, outside Dask's store, which would copy, spill
or drop it. The executor lives as long as the client holds the future of the task that opened it
(the lease), so a client that stops or is killed leaves no job or data on the worker.

Imports are deferred because the scheduler also imports this module.
"""

import pickle
import threading
import time
from dataclasses import dataclass, field
from math import inf
from queue import SimpleQueue
from typing import Any, NamedTuple

POLL_SECONDS = 0.02
WORKER_MEMORY_FRACTION = 0.6  # Of a Dask worker's memory limit. Dask pauses a worker at 0.8.


class Response(NamedTuple):
    """A serialized result, or an error message. `is_final` is False for intermediate results."""

    content: bytes | str
    is_final: bool = True


@dataclass
class _Session:
    handler: Any
    executor: Any
    serializer: Any
    results: dict[str, SimpleQueue[tuple[object, bool]]] = field(default_factory=dict)


_SESSIONS: dict[str, _Session] = {}


def open_session(lease: str, payload: bytes, slot_count: int, memory_limit: float) -> None:
    """Create the executor for a pickled handler. `lease` is this task's key."""
    from distributed import get_worker

    from pipeseer.execution.local import LocalExecutor
    from pipeseer.execution.serialization import WorkerSerializer
    from pipeseer.runtime.resources import resolve_memory_limit

    worker, handler = get_worker(), pickle.loads(payload)
    worker_limit = WORKER_MEMORY_FRACTION * (worker.memory_manager.memory_limit or inf)
    memory_limit = min(memory_limit, worker_limit, resolve_memory_limit(None))
    executor = LocalExecutor(handler, slot_count, memory_limit)
    _SESSIONS[lease] = _Session(handler, executor, WorkerSerializer())

    def is_leased() -> bool:
        state = getattr(worker.state.tasks.get(lease), "state", None)
        return state in ("executing", "memory") and worker.status.name in ("running", "paused")

    def close_after_lease() -> None:
        while is_leased():
            time.sleep(POLL_SECONDS)
        del _SESSIONS[lease]
        executor.close()

    threading.Thread(target=close_after_lease, name="pipeseer-lease", daemon=True).start()


def advance_job(lease: str, job_id: str, payload: bytes | None) -> Response | None:
    """Start the job if `payload` is given, and wait for its next intermediate or final result.

    Returns None if the session has been closed.
    """
    from pipeseer.evaluation.context import format_exception

    if (session := _SESSIONS.get(lease)) is None:
        return None
    results = session.results.setdefault(job_id, SimpleQueue())
    try:
        if payload is not None:
            job = session.handler.import_job(session.serializer.deserialize(payload))
            future = session.executor.submit(job, lambda value: results.put((value, False)))
            future.add_done_callback(lambda done: results.put((done.result(), True)))
        result, is_final = results.get()
        response = Response(session.serializer.serialize(result), is_final)
    except Exception as error:
        response = Response(format_exception(error))
    if response.is_final:
        del session.results[job_id]
    return response if lease in _SESSIONS else None
