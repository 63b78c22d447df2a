"""Run jobs on this machine."""

import threading
from concurrent.futures import Future
from queue import SimpleQueue

from pipeseer.evaluation.context import format_exception
from pipeseer.execution.executor import JobHandler, ProgressListener, ignore_progress
from pipeseer.execution.worker_pool import WorkerPool
from pipeseer.runtime.threads import limit_blas_threads


class LocalExecutor[JobT, ResultT]:
    """An `Executor` with one thread per slot, which runs a job or supervises a worker process.

    `ThreadPoolExecutor` is unsuitable: it rejects jobs once the main thread has exited, and a fit
    in another thread can run longer than that.
    """

    def __init__(
        self, handler: JobHandler[JobT, ResultT], slot_count: int, memory_limit: float
    ) -> None:
        self.slot_count = slot_count
        self._handler = handler
        self._pool = WorkerPool(handler, slot_count, memory_limit)
        self._queue = SimpleQueue[tuple[JobT, ProgressListener, Future[ResultT]] | None]()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def submit(self, job: JobT, on_progress: ProgressListener = ignore_progress) -> Future[ResultT]:
        future: Future[ResultT] = Future()
        with self._lock:
            if self._is_closed:
                raise RuntimeError("cannot submit a job after the executor was closed")
            if len(self._threads) < self.slot_count:
                thread = threading.Thread(target=self._run_jobs, name="pipeseer", daemon=True)
                self._threads.append(thread)
                thread.start()
            self._queue.put((job, on_progress, future))
        return future

    def stop(self) -> None:
        self._pool.stop_event.set()

    def close(self) -> None:
        self.stop()
        with self._lock:
            self._is_closed = True
            for _ in self._threads:
                self._queue.put(None)
        try:
            for thread in self._threads:
                if thread.is_alive():  # KeyboardInterrupt can precede `start`.
                    thread.join()
        finally:
            self._pool.close()

    def _run_jobs(self) -> None:
        for job, on_progress, future in iter(self._queue.get, None):
            future.set_result(self._run_job(job, on_progress))
            del job, future  # Release the data and fitted models while waiting for the next job.

    def _run_job(self, job: JobT, on_progress: ProgressListener) -> ResultT:
        try:
            with limit_blas_threads():
                return self._handler.run_job(job, self._pool, on_progress)
        except BaseException as error:
            return self._handler.create_failure(job, "failed", format_exception(error))
