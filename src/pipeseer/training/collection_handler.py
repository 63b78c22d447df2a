"""The job handler of `pipeseer collect`: run pipelines on one dataset in a worker process."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pipeseer.execution.executor import Executor, JobHandler, ProgressListener
from pipeseer.execution.local import LocalExecutor
from pipeseer.execution.worker_pool import WorkerPool
from pipeseer.execution.worker_process import WorkerError, WorkerProcess
from pipeseer.provenance.records import Result, Status
from pipeseer.runtime.resources import resolve_memory_limit, resolve_n_jobs
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.training.benchmark_task import TIMEOUT_FACTOR, BenchmarkResult, BenchmarkTask

GRACE_CPU_SECONDS = 3.0  # Added to the CPU limit, so that an iterative learner can stop by itself.
FALLBACK_DELAY = 30.0  # Seconds to wait for a Dask worker before using a local core.


@dataclass(frozen=True)
class CollectionJob:
    """Pipelines to run in order, each for at most `cpu_limit` CPU seconds."""

    task: BenchmarkTask
    pipelines: Sequence[PipelineSpec]
    cpu_limit: float
    records_curves: bool = False


class CollectionHandler(JobHandler[CollectionJob, str]):
    """Reports a `BenchmarkResult` per pipeline as progress.

    A job's result is an error message, which is empty if every pipeline was run. Failures of the
    executor are never reported as results of a pipeline, so they do not reach the store.
    """

    def run_job(self, job: CollectionJob, pool: WorkerPool, on_progress: ProgressListener) -> str:
        remaining = deque(job.pipelines)
        while remaining:
            with pool.acquire_worker() as worker:
                worker.enable_memory_limit(exclude_current=False)
                worker.call(_run_in_process, replace(job, pipelines=list(remaining)))
                while remaining and worker.is_alive():
                    try:
                        worker.receive()
                    except WorkerError as error:
                        return f"a worker process failed before training: {error}"
                    result = _receive_result(worker, remaining.popleft(), job.cpu_limit)
                    if pool.stop_event.is_set():
                        return "the collection was stopped"
                    on_progress(result)
        return ""

    def create_failure(self, job: CollectionJob, status: Status, reason: str) -> str:
        return reason


def create_collection_executor(
    n_jobs: int | None, client: Any = None
) -> Executor[CollectionJob, str]:
    """Return an executor on `n_jobs` local processes, or on the cluster of a Dask `client`."""
    handler = CollectionHandler()
    if client is None:
        return LocalExecutor(handler, resolve_n_jobs(n_jobs), resolve_memory_limit(None))
    from pipeseer.execution.dask import DaskExecutor

    return DaskExecutor(handler, client, fallback_delay=FALLBACK_DELAY)


def _receive_result(
    worker: WorkerProcess, pipeline: PipelineSpec, cpu_limit: float
) -> BenchmarkResult:
    trained = None
    try:
        trained = worker.receive(cpu_timeout=TIMEOUT_FACTOR * cpu_limit + GRACE_CPU_SECONDS)
        return worker.receive(cpu_timeout=5 * (cpu_limit + GRACE_CPU_SECONDS))
    except WorkerError as error:
        worker.kill()  # After an exception, the call yields nothing for the remaining pipelines.
        if trained is not None:
            return _create_test_failure(trained, error.reason)
        result = Result(pipeline, error.status, error.reason, seconds=error.cpu_seconds)
        return BenchmarkResult(result)


def _create_test_failure(trained: Result, reason: str) -> BenchmarkResult:
    reason = f"on the test rows: {reason}"
    return BenchmarkResult(replace(trained, status="failed", loss=None, reason=reason))


def _run_in_process(
    handler: CollectionHandler, should_stop: Callable[[], bool], job: CollectionJob
) -> Iterator[Result | BenchmarkResult | None]:
    """For each pipeline, yield None before training, its result after, and then its test result."""
    for pipeline in job.pipelines:
        with suppress(Exception):  # Training raises the same error, and records it.
            job.task.import_dependencies(pipeline)
        yield None
        if job.records_curves:
            evaluation, curve = job.task.record_curve(pipeline, job.cpu_limit)
        else:
            evaluation, curve = job.task.evaluate_pipeline(pipeline, job.cpu_limit), None
        yield evaluation.result
        try:
            result = replace(job.task.score_evaluation(evaluation), curve=curve)
        except Exception as error:  # The message is omitted because it can quote a row.
            result = _create_test_failure(evaluation.result, type(error).__name__)
        del evaluation
        yield result
