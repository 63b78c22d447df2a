"""Reuse worker processes between jobs, and divide a memory limit among them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from pipeseer.execution.worker_process import WorkerProcess


class WorkerPool:
    """A thread-safe pool that starts a process, with a copy of `state`, whenever none is idle."""

    def __init__(self, state: object, slot_count: int, memory_limit: float) -> None:
        self.stop_event = threading.Event()
        self._state = state
        self._memory_limit, self._slot_bytes = memory_limit, memory_limit / slot_count
        self._parent = psutil.Process()
        self._parent_baseline_bytes = self._parent.memory_info().rss
        self._lock = threading.Lock()
        self._workers: list[WorkerProcess] = []
        self._idle_workers: list[WorkerProcess] = []

    @contextmanager
    def acquire_worker(self) -> Iterator[WorkerProcess]:
        """Reserve a process for the duration of the block."""
        worker = self._get_or_start_worker()
        try:
            yield worker
        finally:
            # Memory that one job leaks would count against the next job's limit.
            if worker.is_alive() and worker.memory_bytes <= self._slot_bytes / 2:
                self._idle_workers.append(worker)
            else:
                self._remove_worker(worker)

    def close(self) -> None:
        """Terminate all processes. No job may be running."""
        for worker in self._workers:
            worker.kill()
        while self._workers:
            self._workers.pop().close()

    def _get_or_start_worker(self) -> WorkerProcess:
        while True:
            with self._lock:
                if not self._idle_workers:
                    worker = WorkerProcess(self._state, self.stop_event, self._get_memory_limit)
                    self._workers.append(worker)
                    return worker
                worker = self._idle_workers.pop()
            if worker.is_alive():
                return worker
            self._remove_worker(worker)

    def _remove_worker(self, worker: WorkerProcess) -> None:
        worker.kill()
        if not self.stop_event.is_set():  # After a stop, return at once and leave this to `close`.
            worker.close()
            with self._lock:
                self._workers.remove(worker)

    def _get_memory_limit(self, worker: WorkerProcess) -> float:
        """Return one slot's bytes, or all that other processes and threads leave unused."""
        if worker.memory_bytes <= self._slot_bytes:
            return self._slot_bytes
        other_bytes = sum(other.memory_bytes for other in self._workers[:] if other is not worker)
        thread_bytes = max(0, self._parent.memory_info().rss - self._parent_baseline_bytes)
        return max(self._slot_bytes, self._memory_limit - other_bytes - thread_bytes)
