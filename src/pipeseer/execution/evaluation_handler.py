"""The job handler of a fit: cross-validate pipelines on one evaluation context."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from math import inf
from typing import Any, cast

import numpy as np

from pipeseer.evaluation.context import Evaluation, EvaluationContext, Job
from pipeseer.evaluation.evaluator import Evaluator
from pipeseer.execution.executor import JobHandler, ProgressListener
from pipeseer.execution.worker_pool import WorkerPool
from pipeseer.execution.worker_process import WorkerError
from pipeseer.provenance.records import Status, StopReason
from pipeseer.space.builder import PipelineBuilder
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.primitives.iterative import IterativeLearner
from pipeseer.space.primitives.log_target import unwrap_estimator

STARTUP_TIMEOUT = 120.0  # Seconds for a process to import libraries and read the dataset.
TIMEOUT_GRACE = 0.5  # Seconds for an iterative learner to respond after its job's timeout.
STOP_GRACE = 0.07  # The same after the fit's deadline.

type JobMessage = tuple[Job, dict[str, PrimitiveSpec]]


class EvaluationHandler(JobHandler[Job, Evaluation]):
    """Evaluates a pipeline in a thread if its primitives allow that, and otherwise in a process.

    `memory_limit` bounds the size of the feature cache. `slot_count` is the number of local cores
    that the folds of threaded jobs may share. A copy in another process uses one.
    """

    def __init__(
        self, context: EvaluationContext, memory_limit: float = inf, slot_count: int = 1
    ) -> None:
        self.context, self._memory_limit = context, memory_limit
        self.evaluator = Evaluator(context, memory_limit, slot_count)

    def __reduce__(self) -> tuple[Any, ...]:
        # Primitives are sent with each job, so an unpicklable one fails only the jobs that use it.
        context = replace(self.context, builder=replace(self.context.builder, primitives={}))
        if context.class_count:  # Labels can be instances of a class that workers cannot import.
            target = replace(context.target, classes=np.arange(context.class_count))
            context = replace(context, target=target)
        return EvaluationHandler, (context, self._memory_limit)

    def run_job(self, job: Job, pool: WorkerPool, on_progress: ProgressListener) -> Evaluation:
        if self.context.in_thread(job.pipeline):
            return self.evaluator(job, pool.stop_event.is_set)
        if pool.stop_event.is_set():
            return self.create_failure(job, "timeout", StopReason.TIMEOUT)
        is_training = False
        try:
            with self.evaluator.threads.hold_slot(), pool.acquire_worker() as worker:
                worker.call(_evaluate_in_process, self.export_job(job, job.timeout))
                is_iterative = worker.receive(wall_timeout=STARTUP_TIMEOUT)
                is_training = True
                worker.enable_memory_limit(exclude_current=True)
                return worker.receive(
                    wall_timeout=job.timeout + (TIMEOUT_GRACE if is_iterative else 0),
                    stop_grace=STOP_GRACE if is_iterative else 0,
                )
        except WorkerError as error:
            cpu_seconds = error.cpu_seconds if is_training else 0
            return Evaluation.unfinished(job, error.status, error.reason, cpu_seconds)

    def create_failure(self, job: Job, status: Status, reason: str) -> Evaluation:
        return Evaluation.unfinished(job, status, reason)

    def get_timeout(self, job: Job) -> float:
        return job.timeout

    def must_run_locally(self, job: Job) -> bool:
        return job.ignore_deadline

    def export_job(self, job: Job, timeout: float) -> JobMessage:
        primitives = self.context.builder.primitives
        names = {"columns", *(step.name for step in job.pipeline.steps())}  # One may be implied.
        required = {name: primitives[name] for name in names}
        return replace(job, timeout=timeout), required

    def import_job(self, message: JobMessage) -> Job:
        job, primitives = message
        cast(dict, self.context.builder.primitives).update(primitives)  # See `__reduce__`.
        return job


def import_dependencies(builder: PipelineBuilder, pipeline: PipelineSpec) -> None:
    """Import the libraries of `pipeline`, so that its measured time does not include them."""
    for step in pipeline.steps():
        builder.build_step(step)
        if package := builder.primitives[step.name].requires:
            import_module(package)


def _evaluate_in_process(
    handler: EvaluationHandler, should_stop: Callable[[], bool], message: JobMessage
) -> Iterator[bool | Evaluation]:
    """Yield whether the learner is iterative when training starts, and then the evaluation."""
    job, builder = handler.import_job(message), handler.context.builder
    import_dependencies(builder, job.pipeline)
    yield isinstance(unwrap_estimator(builder.build_learner(job.pipeline)), IterativeLearner)
    yield handler.evaluator(job, should_stop)
