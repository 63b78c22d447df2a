"""Evaluate one pipeline: backtest it, then train it on all observations."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pipeseer.evaluation.context import Evaluation, Job
from pipeseer.execution.executor import JobHandler, ProgressListener
from pipeseer.execution.worker_pool import WorkerPool
from pipeseer.forecasting.backtest import Backtest, ForecastMetric
from pipeseer.forecasting.panel import Panel, PanelSchema, create_windows, get_recorded_future
from pipeseer.forecasting.pipeline import (
    ForecastPipeline,
    InsufficientHistoryError,
    TrainingLimits,
    build_forecast_pipeline,
    iterate_batches,
)
from pipeseer.provenance.records import Result, Status, StopReason
from pipeseer.space.builder import PipelineBuilder

# The fractions of a job's timeout after which its two trainings stop.
BACKTEST_TIME_FRACTION, FINAL_TIME_FRACTION = 0.35, 0.95


@dataclass(frozen=True)
class BacktestEvaluator(JobHandler[Job, Evaluation]):
    """Runs jobs in the executor's threads. A global model trains on at most `max_rows` rows."""

    schema: PanelSchema
    panel: Panel
    backtest: Backtest
    metric: ForecastMetric
    builder: PipelineBuilder
    max_rows: int

    def run_job(self, job: Job, pool: WorkerPool, on_progress: ProgressListener) -> Evaluation:
        return self.evaluate(job, pool.stop_event.is_set)

    def create_failure(self, job: Job, status: Status, reason: str) -> Evaluation:
        return Evaluation.unfinished(job, status, reason)

    def evaluate(self, job: Job, should_stop: Callable[[], bool] = bool) -> Evaluation:
        start_cpu_time, deadline = time.thread_time(), time.monotonic() + job.timeout

        def check_deadline() -> None:
            if not job.ignore_deadline and (should_stop() or time.monotonic() > deadline):
                raise TimeoutError

        try:
            with np.errstate(all="ignore"):
                evaluation = self._backtest_and_train(job, check_deadline)
        except TimeoutError:
            evaluation = Evaluation.unfinished(job, "timeout", StopReason.TIMEOUT)
        except InsufficientHistoryError as error:
            evaluation = Evaluation.unfinished(job, "skipped", str(error))
        result = replace(evaluation.result, seconds=time.thread_time() - start_cpu_time)
        return replace(evaluation, result=result)

    def _backtest_and_train(self, job: Job, check_deadline: Callable[[], None]) -> Evaluation:
        start_time, schema, panel = time.monotonic(), self.schema, self.panel
        stop_time = start_time + BACKTEST_TIME_FRACTION * job.timeout
        limits = TrainingLimits(self.max_rows, self.builder.seed, check_deadline, stop_time)
        pipeline = build_forecast_pipeline(self.builder, job.pipeline)
        pipeline.fit(schema, panel, self.backtest.train_lengths, limits)
        predictions = self._predict_backtest(pipeline, check_deadline)
        if not np.isfinite(predictions).all():
            return Evaluation.unfinished(job, "failed", "its predictions are not finite")
        iteration_count, reason = None, ""
        if pipeline.strategy is not None:
            iteration_count = pipeline.learner.steps_
            reason = StopReason.TRUNCATED if iteration_count < pipeline.learner.steps else ""
            pipeline = build_forecast_pipeline(self.builder, job.pipeline)
            pipeline.learner.set_params(steps=iteration_count)
            limits = replace(limits, stop_time=start_time + FINAL_TIME_FRACTION * job.timeout)
            pipeline.fit(schema, panel, panel.lengths, limits)
            if pipeline.learner.steps_ < iteration_count / 2:  # The backtest would not apply to it.
                if not job.ignore_deadline:
                    raise TimeoutError
                reason = StopReason.TRUNCATED
        weights = self.metric.get_weights(self.backtest)
        loss = self.metric.objective.compute_loss(self.backtest.y, predictions, weights)
        result = Result(job.pipeline, "ok", reason, loss=loss, stages=iteration_count)
        return Evaluation(result, predictions, [pipeline])

    def _predict_backtest(
        self, pipeline: ForecastPipeline, check_deadline: Callable[[], None]
    ) -> np.ndarray:
        schema, backtest = self.schema, self.backtest
        forecasts = np.empty(backtest.targets.shape)
        step_count = 1 if pipeline.strategy is None else schema.horizon
        for batch in iterate_batches(schema, len(forecasts), step_count):
            check_deadline()
            origins = backtest.origins.take(batch)
            future = get_recorded_future(schema, self.panel, origins)
            forecasts[batch] = pipeline.forecast(
                create_windows(schema, self.panel, origins, future), check_deadline
            )
        return forecasts[backtest.is_observed]
