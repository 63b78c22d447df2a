"""Benchmark other systems' estimators, which are recorded under their pipeline descriptions."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from types import FrameType
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline

from pipeseer.evaluation.context import Evaluation
from pipeseer.provenance.records import StopReason
from pipeseer.space.describing import describe
from pipeseer.space.pipeline import PipelineSpec, StepSpec
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.primitives.selectors import ColumnSelector
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.training.benchmark_task import TIMEOUT_FACTOR, BenchmarkTask

type EstimatorSampler = Callable[[int, int, int, int], Iterator[BaseEstimator]]
"""Yields unfitted estimators, given the class count, row count, column count and a seed."""

_EXTERNAL_STEP = StepSpec("external")  # Wraps a whole external estimator as one learner.


@dataclass(frozen=True)
class ExternalBenchmarkTask(BenchmarkTask):
    """A task that also runs `estimators`, on one matrix with mean-imputed missing values."""

    estimators: dict[PipelineSpec, BaseEstimator]

    @classmethod
    def from_task(
        cls, task: BenchmarkTask, sampler: EstimatorSampler, count: int, seed: int
    ) -> Self:
        """Add the first `count` estimators of `sampler`, so a larger sample extends a smaller."""
        context = task.context
        X, X_test = map(ColumnSelector().transform, (context.blocks, task.test_blocks))
        estimators = list(islice(sampler(context.class_count, len(X), X.shape[1], seed), count))
        if np.isnan(X).any() or np.isnan(X_test).any():
            imputer = context.builder.build_step(StepSpec("sk_imputer"))
            estimators = [make_pipeline(imputer, estimator) for estimator in estimators]
        described = {describe(estimator): estimator for estimator in estimators}
        return cls(**vars(task), estimators=described)

    def import_dependencies(self, pipeline: PipelineSpec) -> None:
        if pipeline not in self.estimators:
            super().import_dependencies(pipeline)

    def evaluate_pipeline(self, pipeline: PipelineSpec, cpu_limit: float) -> Evaluation:
        if pipeline not in self.estimators:
            return super().evaluate_pipeline(pipeline, cpu_limit)
        estimator = self.estimators[pipeline]
        primitive = PrimitiveSpec(_EXTERNAL_STEP.name, "learner", lambda _: clone(estimator))
        primitives = {**BUILTIN_PRIMITIVES, primitive.name: primitive}
        builder = replace(self.context.builder, primitives=primitives)
        task = replace(self, context=replace(self.context, builder=builder))
        with _interrupt_after(TIMEOUT_FACTOR * cpu_limit) as interruptions:
            wrapper = PipelineSpec((), _EXTERNAL_STEP)
            evaluation = BenchmarkTask.evaluate_pipeline(task, wrapper, cpu_limit)
        result = replace(evaluation.result, pipeline=pipeline)
        if interruptions:
            seconds = max(result.seconds, cpu_limit)
            return Evaluation(
                replace(
                    result, status="timeout", reason=StopReason.TIMEOUT, loss=None, seconds=seconds
                )
            )
        return replace(evaluation, result=result)


@contextmanager
def _interrupt_after(cpu_seconds: float) -> Iterator[list[int]]:
    """Raise `TimeoutError` in third-party code after `cpu_seconds`, and again if it is caught.

    This avoids terminating the worker process, whose replacement takes seconds to import TPOT.
    """
    interruptions: list[int] = []

    def raise_timeout(signal_number: int, frame: FrameType | None) -> None:
        module_name = frame.f_globals.get("__name__", "") if frame else ""
        if module_name.partition(".")[0] not in ("pipeseer", "contextlib"):
            interruptions.append(signal_number)
            raise TimeoutError

    if not hasattr(signal, "setitimer") or cpu_seconds == np.inf:  # Windows has no setitimer.
        yield interruptions
        return
    previous_handler = signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds, 0.05)
    try:
        yield interruptions
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
