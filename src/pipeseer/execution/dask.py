"""Run jobs on a Dask cluster.

All communication runs in coroutines on the client's event loop, so an unresponsive cluster cannot
delay a fit beyond its deadline.
"""

import asyncio
import pickle
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Coroutine
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

from pipeseer.evaluation.context import format_exception
from pipeseer.execution import dask_tasks
from pipeseer.execution.executor import JobHandler, ProgressListener, ignore_progress
from pipeseer.execution.local import LocalExecutor
from pipeseer.execution.serialization import ParentSerializer
from pipeseer.provenance.records import Status, StopReason
from pipeseer.runtime.resources import resolve_memory_limit

MAX_ATTEMPTS = 3  # For a job whose workers die, and for a worker that cannot load the handler.
WORKER_POLL_SECONDS = 0.25
RESPONSE_TIMEOUT = 15.0  # Seconds after a job's timeout at which it is abandoned.
CONNECTION_LOST = "the connection to the Dask scheduler was lost"


class ClusterWarning(RuntimeWarning):
    """All or part of the Dask cluster could not be used."""


@dataclass(frozen=True)
class ClusterCapacity:
    """The size of a cluster. `memory_limit` is the bytes for jobs on its smallest worker."""

    worker_count: int
    slot_count: int
    memory_limit: float


def get_cluster_capacity(client: Any, timeout: float) -> ClusterCapacity:
    """Query the scheduler. No response within `timeout` seconds counts as no workers."""
    if client.status != "running" or client.asynchronous:
        state = "asynchronous" if client.status == "running" else client.status
        raise ValueError(f"client must be a connected, synchronous Dask client. It is {state}.")
    workers = []
    with suppress(OSError):
        workers = list(client.sync(_list_workers, client, callback_timeout=timeout).values())
    memory_limit = min((worker["memory_limit"] or inf for worker in workers), default=inf)
    slot_count = sum(worker["nthreads"] for worker in workers)
    return ClusterCapacity(
        len(workers), slot_count, dask_tasks.WORKER_MEMORY_FRACTION * memory_limit
    )


async def _list_workers(client: Any) -> dict[str, dict[str, Any]]:
    return (await client.scheduler.identity(n_workers=-1))["workers"]


@dataclass(eq=False)
class _PendingJob:
    job: Any
    on_progress: ProgressListener
    future: Future[Any] = field(default_factory=Future)
    attempt_count: int = 0
    is_local: bool = False

    def set_result(self, result: object) -> None:
        with suppress(InvalidStateError):  # Only the first result counts.
            self.future.set_result(result)


class DaskExecutor[JobT, ResultT]:
    """An `Executor` with one slot per thread of each Dask worker.

    Parameters
    ----------
    handler : JobHandler
        Sent once to each worker.
    client : distributed.Client
    memory_limit : float
        Bytes for the jobs of one machine. Each machine lowers it to what it has available.
    deadline : float
        The value of `time.monotonic()` by which results must have arrived.
    fallback_delay : float
        Seconds after which one local core runs jobs whenever no worker is ready.
    """

    def __init__(
        self,
        handler: JobHandler[JobT, ResultT],
        client: Any,
        memory_limit: float = inf,
        deadline: float = inf,
        fallback_delay: float = 0.0,
    ) -> None:
        self._handler, self._client, self._memory_limit = handler, client, memory_limit
        self._fallback_delay = fallback_delay
        # Dask cannot interrupt a task, so jobs time out early enough to transfer their results.
        remaining = deadline - time.monotonic()
        transfer_seconds = 0 if remaining == inf else min(0.2 * remaining, 0.2 + 0.02 * remaining)
        self._job_deadline = deadline - transfer_seconds
        self._serializer = ParentSerializer()
        self._local = LocalExecutor(handler, 2, min(memory_limit, resolve_memory_limit(None)))
        self._pending_jobs: list[_PendingJob] = []
        self._queue: asyncio.Queue[_PendingJob] = asyncio.Queue()
        self._ready_slots: dict[str, int] = {}
        self._worker_failures: Counter[str] = Counter()
        self._last_worker_error = ""
        self._transfers = asyncio.Semaphore(4)  # Each handler copy passes through the scheduler.
        self._is_disconnected, self._stop_event = False, threading.Event()
        self._released: Future[None] = Future()
        self._main = asyncio.run_coroutine_threadsafe(self._run(), client.loop.asyncio_loop)
        self._monitor = threading.Thread(target=self._monitor_connection, name="pipeseer-monitor")
        self._monitor.start()

    @property
    def slot_count(self) -> int:
        if self._is_disconnected and self._pending_jobs:
            return 0
        return max(1, sum(self._ready_slots.copy().values()) + self._count_local_jobs())

    def submit(self, job: JobT, on_progress: ProgressListener = ignore_progress) -> Future[ResultT]:
        pending = _PendingJob(job, on_progress)
        unfinished = [other for other in self._pending_jobs if not other.future.done()]
        self._pending_jobs = [*unfinished, pending]
        if self._handler.must_run_locally(job):
            self._run_locally(pending)
        elif self._stop_event.is_set():
            self._abandon_job(pending)
        else:
            self._client.loop.add_callback(self._queue.put_nowait, pending)
        return pending.future

    def stop(self) -> None:
        self._stop_event.set()
        self._local.stop()
        self._main.cancel()
        for pending in self._pending_jobs:
            if not pending.is_local:
                self._abandon_job(pending)

    def close(self) -> None:
        """Stop. The workers end their jobs and release the handler shortly afterwards."""
        self.stop()
        self._monitor.join()
        self._local.close()
        wait([self._released], 0.1)
        if self._is_disconnected:
            message = f"Stopped early and kept the results so far: {CONNECTION_LOST}."
            warnings.warn(message, ClusterWarning, stacklevel=1)
        elif unusable := sum(count >= MAX_ATTEMPTS for count in self._worker_failures.values()):
            message = f"{unusable} Dask worker(s) could not be used: {self._last_worker_error}"
            warnings.warn(message, ClusterWarning, stacklevel=1)

    def _monitor_connection(self) -> None:
        """Runs in a thread, because the event loop can end with its client."""
        while not self._stop_event.wait(0.05):
            if self._client.status != "running" or self._main.done():
                self._is_disconnected = not self._stop_event.is_set()
                self.stop()

    def _fail_job(self, pending: _PendingJob, status: Status, reason: str) -> None:
        pending.set_result(self._handler.create_failure(pending.job, status, reason))

    def _abandon_job(self, pending: _PendingJob) -> None:
        self._fail_job(
            pending, "timeout", CONNECTION_LOST if self._is_disconnected else StopReason.TIMEOUT
        )

    def _count_local_jobs(self) -> int:
        return sum(pending.is_local and not pending.future.done() for pending in self._pending_jobs)

    def _run_locally(self, pending: _PendingJob) -> None:
        pending.is_local = True
        future = self._local.submit(pending.job, pending.on_progress)
        future.add_done_callback(lambda done: pending.set_result(done.result()))

    @cached_property
    def _pickled_handler(self) -> bytes:
        return pickle.dumps(self._handler, protocol=5)

    async def _run(self) -> None:
        try:
            await _gather_or_cancel(self._track_workers(), self._run_local_fallback())
        finally:
            self._released.set_result(None)

    async def _track_workers(self) -> None:
        """Open a session on each worker that joins, and requeue the jobs of each that leaves."""
        sessions: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                workers = await _list_workers(self._client)
                for address, task in list(sessions.items()):
                    if task.done() or address not in workers:
                        await _cancel_tasks(sessions.pop(address))
                for address in workers.keys() - sessions.keys():
                    if self._worker_failures[address] < MAX_ATTEMPTS:
                        session = self._run_session(address, workers[address]["nthreads"])
                        sessions[address] = asyncio.create_task(session)
                await asyncio.sleep(WORKER_POLL_SECONDS)
        finally:
            await _cancel_tasks(*sessions.values())

    async def _run_local_fallback(self) -> None:
        await asyncio.sleep(self._fallback_delay)
        while True:
            await asyncio.sleep(0.01)
            has_capacity = self._ready_slots or self._count_local_jobs()
            if not (has_capacity or self._queue.empty() or self._stop_event.is_set()):
                self._run_locally(self._queue.get_nowait())

    async def _run_session(self, address: str, slot_count: int) -> None:
        lease, lease_future = f"pipeseer-{uuid.uuid4().hex}", None
        try:
            async with self._transfers:
                handler = await self._scatter_handler(address)
            try:
                args = lease, handler, slot_count, self._memory_limit
                lease_future = self._client.submit(
                    dask_tasks.open_session, *args, key=lease, workers=[address]
                )
                await lease_future
            finally:
                handler.release()
            self._ready_slots[address] = slot_count
            await _gather_or_cancel(*(self._run_slot(address, lease) for _ in range(slot_count)))
        except Exception as error:
            self._worker_failures[address] += 1
            self._last_worker_error = format_exception(error)
        finally:
            self._ready_slots.pop(address, None)
            if lease_future is not None:
                lease_future.release()

    async def _scatter_handler(self, address: str) -> Any:
        """Shielded, because a cancelled scatter leaves data that no future can release."""
        transfer = asyncio.ensure_future(
            self._client.scatter(self._pickled_handler, workers=[address], hash=False)
        )
        try:
            return await asyncio.shield(transfer)
        except asyncio.CancelledError:
            transfer.add_done_callback(
                lambda done: done.cancelled() or done.exception() or done.result().release()
            )
            raise

    async def _run_slot(self, address: str, lease: str) -> None:
        while True:
            pending = await self._queue.get()
            if (remaining := self._job_deadline - time.monotonic()) <= 0:
                continue  # `stop` will resolve its future.
            timeout = min(self._handler.get_timeout(pending.job), remaining)
            try:
                await self._run_job(pending, timeout, address, lease)
            finally:
                self._retry_if_unfinished(pending)

    async def _run_job(
        self, pending: _PendingJob, timeout: float, address: str, lease: str
    ) -> None:
        job_id, payload = uuid.uuid4().hex, None
        try:
            payload = self._serializer.serialize(self._handler.export_job(pending.job, timeout))
        except Exception as error:
            reason = f"the job could not be pickled: {format_exception(error)}"
            self._fail_job(pending, "failed", reason)
        while not pending.future.done():
            task = self._client.submit(
                dask_tasks.advance_job, lease, job_id, payload, workers=[address], pure=False
            )
            payload = None
            try:
                seconds = None if timeout == inf else timeout + RESPONSE_TIMEOUT
                self._handle_response(pending, await asyncio.wait_for(task, seconds))
            except TimeoutError:
                self._fail_job(pending, "timeout", "the Dask worker did not respond in time")
            finally:
                task.release()

    def _handle_response(self, pending: _PendingJob, response: dask_tasks.Response | None) -> None:
        if response is None:
            raise LookupError("the worker no longer holds the handler")
        if isinstance(response.content, str):
            return self._fail_job(pending, "failed", response.content)
        try:
            result = self._serializer.deserialize(response.content)
        except Exception as error:
            reason = f"the result could not be unpickled: {format_exception(error)}"
            return self._fail_job(pending, "failed", reason)
        return pending.set_result(result) if response.is_final else pending.on_progress(result)

    def _retry_if_unfinished(self, pending: _PendingJob) -> None:
        if not pending.future.done() and not self._stop_event.is_set():
            pending.attempt_count += 1
            if pending.attempt_count < MAX_ATTEMPTS:
                self._queue.put_nowait(pending)
            else:
                reason = f"{MAX_ATTEMPTS} Dask workers were lost while running the job"
                self._fail_job(pending, "failed", reason)


async def _gather_or_cancel(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Run coroutines until one raises. Unlike `TaskGroup`, this does not wrap the exception."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.gather(*tasks)
    finally:
        await _cancel_tasks(*tasks)


async def _cancel_tasks(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
