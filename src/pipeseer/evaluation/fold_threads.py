"""Lend idle cores to the folds of running jobs."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from pipeseer.runtime.threads import limit_blas_threads


class FoldThreads:
    """Counts the idle slots among `slot_count`. A job holds one, and borrows more for one stage."""

    def __init__(self, slot_count: int = 1) -> None:
        self._idle_count = slot_count
        self._lock = threading.Lock()

    @contextmanager
    def hold_slot(self) -> Iterator[None]:
        with self._lock:
            self._idle_count -= 1
        try:
            yield
        finally:
            with self._lock:
                self._idle_count += 1

    def run_tasks(self, tasks: Sequence[Callable[[], None]]) -> float:
        """Run `tasks` in the calling thread and in one more for each idle slot.

        Return the CPU seconds of the other threads. An exception cancels the tasks that have not
        started, and is raised when the others have ended.
        """
        queue, errors, cpu_seconds = deque(tasks), list[BaseException](), list[float]()

        def run_queued_tasks() -> None:
            while not errors:
                with self._lock:
                    if not queue:
                        return
                    task = queue.popleft()
                try:
                    task()
                except BaseException as error:
                    errors.append(error)

        def run_borrowed_thread() -> None:
            with limit_blas_threads(), np.errstate(all="ignore"):
                run_queued_tasks()
            cpu_seconds.append(time.thread_time())
            with self._lock:
                self._idle_count += 1

        with self._lock:
            thread_count = max(0, min(self._idle_count, len(tasks) - 1))
            self._idle_count -= thread_count
        threads = [threading.Thread(target=run_borrowed_thread) for _ in range(thread_count)]
        for thread in threads:
            thread.start()
        run_queued_tasks()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
        return sum(cpu_seconds)
