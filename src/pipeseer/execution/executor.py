"""The interface between code that creates jobs and the executors that run them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from math import inf
from typing import Any, Protocol

from pipeseer.execution.worker_pool import WorkerPool
from pipeseer.provenance.records import Status

type ProgressListener = Callable[[Any], None]


def ignore_progress(message: object) -> None:
    """Discard an intermediate result."""


class JobHandler[JobT, ResultT](ABC):
    """Defines how jobs of one type run, and holds the data that they share.

    A handler is pickled once for each worker process and each Dask worker.
    """

    @abstractmethod
    def run_job(self, job: JobT, pool: WorkerPool, on_progress: ProgressListener) -> ResultT:
        """Run `job` in the calling thread, or in a process acquired from `pool`."""

    @abstractmethod
    def create_failure(self, job: JobT, status: Status, reason: str) -> ResultT:
        """Return the result of a job that the executor could not finish."""

    def get_timeout(self, job: JobT) -> float:
        """Return the wall-clock seconds after which `job` ends by itself."""
        return inf

    def must_run_locally(self, job: JobT) -> bool:
        """Return whether `job` must finish even if the cluster fails."""
        return False

    def export_job(self, job: JobT, timeout: float) -> Any:
        """Return the message from which a copy of this handler can rebuild `job`."""
        return job

    def import_job(self, message: Any) -> JobT:
        """Rebuild a job from the result of `export_job`."""
        return message


class Executor[JobT, ResultT](Protocol):
    """Runs the jobs of one `JobHandler` concurrently."""

    @property
    def slot_count(self) -> int:
        """The number of jobs that can currently run at once; 0 after a permanent failure."""

    def submit(self, job: JobT, on_progress: ProgressListener = ignore_progress) -> Future[ResultT]:
        """Queue `job`. The future never holds an exception: a failure is a result.

        `on_progress` receives the job's intermediate results in another thread, and must not block.
        A job that restarts after the loss of a worker repeats them.
        """

    def stop(self) -> None:
        """Make every future resolve promptly, with a partial result where the job has one."""

    def close(self) -> None:
        """Stop, and wait until all threads and processes have exited."""
