"""Cross-validate one pipeline."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from pipeseer.evaluation.context import Evaluation, EvaluationContext, Job, format_exception
from pipeseer.evaluation.early_stopping import (
    CrossFittedEarlyStopping,
    EarlyStoppingPolicy,
    should_prune,
)
from pipeseer.evaluation.feature_cache import FeatureCache
from pipeseer.evaluation.fold_threads import FoldThreads
from pipeseer.evaluation.fold_trainer import FoldData, FoldTrainer
from pipeseer.provenance.records import Result, Status, StopReason
from pipeseer.runtime.cancellation import use_cancellation_check
from pipeseer.space.applying import offset_seeds
from pipeseer.space.builder import build_pipeline
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.primitives.log_target import unwrap_estimator

NOT_FINITE = "its predictions are not finite"
MIN_PARALLEL_STAGE_SECONDS = 0.001  # Starting a thread takes longer than a shorter stage saves.


class _EvaluationStopped(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, reason


class Evaluator:
    """Evaluates jobs. It is thread-safe, and fits a step that pipelines share only once.

    While fewer than `slot_count` jobs run, the idle cores train their folds in parallel.
    """

    def __init__(
        self, context: EvaluationContext, memory: float = inf, slot_count: int = 1
    ) -> None:
        self.context, self.threads = context, FoldThreads(slot_count)
        self.min_loss = inf  # Over all stages of all pipelines so far.
        self.cache = FeatureCache(context, memory)
        self._paused_runs: dict[tuple[PipelineSpec, int | None], _CrossValidation] = {}

    def __call__(self, job: Job, should_stop: Callable[[], bool] = bool) -> Evaluation:
        """Never raises: a failure is a result. `should_stop()` ends the job like its timeout."""
        start_time, key = time.thread_time(), (job.pipeline, job.rows)
        run = self._paused_runs.pop(key, None) or _CrossValidation(self, job)
        run.start_job(job, should_stop)
        try:
            with self.threads.hold_slot(), np.errstate(all="ignore"):
                evaluation = run.evaluate()
        except _EvaluationStopped as stop:
            evaluation = Evaluation.unfinished(job, stop.status, stop.reason)
        except Exception as error:
            evaluation = Evaluation.unfinished(job, "failed", format_exception(error))
        run.cpu_seconds += time.thread_time() - start_time
        result = replace(
            evaluation.result,
            fold_losses=run.fold_losses,
            fold_seconds=tuple(trainer.cpu_seconds for trainer in run.trainers),
            seconds=run.cpu_seconds,
        )
        if result.stop_reason is StopReason.PAUSED:
            self._paused_runs[key] = run
        else:
            run.close()
        return replace(evaluation, result=result)

    def close(self) -> None:
        """Release the training data of paused pipelines. Their models remain usable."""
        while self._paused_runs:
            self._paused_runs.popitem()[1].close()


class _CrossValidation:
    """The state of one pipeline's folds, over all of its jobs."""

    def __init__(self, evaluator: Evaluator, job: Job) -> None:
        self.evaluator, self.context = evaluator, evaluator.context
        self.policy = EarlyStoppingPolicy(job, self.context.baseline_loss, inf)
        self.best: tuple[np.ndarray, int] | None = None  # Predictions, and their iteration.
        self.trainers: list[FoldTrainer] = []
        self.transformers: dict[int, tuple[Any, ...]] = {}
        self.stage_count, self.cpu_seconds = 0, 0.0
        self.fold_losses: tuple[float, ...] = ()
        self.cross_fitted = CrossFittedEarlyStopping(self.context)

    def start_job(self, job: Job, should_stop: Callable[[], bool]) -> None:
        self.job, self.should_stop, self.ignore_deadline = job, should_stop, job.ignore_deadline
        self.deadline = time.monotonic() + job.timeout
        self.policy.resume(job, self.deadline)

    def close(self) -> None:
        for trainer in self.trainers:
            trainer.close()
        self.trainers.clear()  # They refer back to this object, and would hold models until a GC.

    def _create_trainers(self) -> None:
        context, pipeline = self.context, self.job.pipeline
        for fold in range(self.job.baseline_fold_count or context.splits.model_count):
            learner = offset_seeds(context.builder.build_learner(pipeline), fold)
            load_data = partial(self._load_data, fold)
            self.trainers.append(FoldTrainer(learner, load_data, context.class_count))
        unwrapped = context.builder.build_step(pipeline.learner)  # A wrapper accepts any weights.
        if context.weight is not None and not has_fit_parameter(unwrapped, "sample_weight"):
            raise _EvaluationStopped("skipped", f"{pipeline.learner.name} takes no sample weights")
        has_fixed_steps = self.job.baseline_fold_count or "steps" in dict(pipeline.learner.params)
        if self.trainers[0].is_iterative and not has_fixed_steps:
            for learner in (unwrap_estimator(trainer.learner) for trainer in self.trainers):
                # On a few separable rows, the loss would decrease indefinitely.
                learner.steps = min(learner.max_steps, 1000 + 20 * len(context.y))

    def evaluate(self) -> Evaluation:
        context, pipeline = self.context, self.job.pipeline
        if not self.trainers:
            self._create_trainers()
        if self.trainers[0].is_iterative:
            predictions, iteration_count, reason = self._train_jointly()
        else:
            predictions, iteration_count, reason = self._train_sequentially(), None, ""
        self._score_folds(predictions)
        loss, rows = context.compute_loss(predictions), self.job.rows
        result = Result(pipeline, "ok", reason, loss=loss, stages=iteration_count, rows=rows)
        models = [
            build_pipeline([*self.transformers[fold], trainer.learner])
            for fold, trainer in enumerate(self.trainers)
        ]
        return Evaluation(result, predictions, models, self.cross_fitted.predictions)

    def _check_deadline(self) -> None:
        if not self.ignore_deadline and (self.should_stop() or time.monotonic() > self.deadline):
            raise _EvaluationStopped("timeout", StopReason.TIMEOUT)

    def _load_data(self, fold: int) -> FoldData:
        chain = self.context.builder.get_feature_chain(self.job.pipeline)
        cache, y, weight = self.evaluator.cache, self.context.get_targets(fold), self.context.weight
        features = cache.get_features(chain, fold, self.job.rows, self._check_deadline)
        self.transformers[fold] = features.steps
        self._check_deadline()
        weight = None if weight is None else weight[features.train_indices]
        return FoldData(features.train, y[features.train_indices], weight, features.valid)

    def _concatenate_predictions(self) -> np.ndarray:
        outputs = [t.predictions for t in self.trainers if t.predictions is not None]
        return self.context.add_trend(np.concatenate(outputs))

    def _score_folds(self, predictions: np.ndarray) -> None:
        if not np.isfinite(predictions).all():
            raise _EvaluationStopped("failed", NOT_FINITE)
        self.fold_losses = self.context.compute_fold_losses(predictions)

    def _train_sequentially(self) -> np.ndarray:
        """Train fold after fold, and drop a clear loser after its first ones."""
        incumbent, predictions = self.job.incumbent, np.empty(0)
        for fold, trainer in enumerate(self.trainers):
            if incumbent and len(predictions) >= 100 and fold < len(incumbent.fold_losses):
                loss, best_loss = np.mean(self.fold_losses), np.mean(incumbent.fold_losses[:fold])
                if should_prune(float(loss), float(best_loss), self.context.baseline_loss):
                    reason = f"far behind the best after {fold} of its folds"
                    raise _EvaluationStopped("dropped", reason)
            trainer.advance()
            trainer.close()
            self._score_folds(predictions := self._concatenate_predictions())
        return predictions

    def _train_jointly(self) -> tuple[np.ndarray, int, str]:
        """Train all folds to the same iteration, and stop them together by their joint loss.

        The pipeline is then usable at any deadline, and one stopping point for all rows overfits
        much less than one for each fold.
        """
        context, evaluator, policy = self.context, self.evaluator, self.policy
        stops_early, reason = self.job.baseline_fold_count is None, None
        try:
            while reason is None and self._advance_folds():
                predictions = self._concatenate_predictions()
                learner = unwrap_estimator(self.trainers[0].learner)
                is_best = policy.observe(context.compute_loss(predictions), learner.steps_)
                if is_best or not stops_early:
                    self.best = predictions, learner.steps_
                    for trainer in self.trainers:
                        trainer.save_best_iteration()
                self.ignore_deadline = False
                if stops_early:
                    self.cross_fitted.observe(predictions)
                    evaluator.min_loss = min(evaluator.min_loss, policy.best_loss)
                    reason = policy.get_stop_reason(learner, evaluator.min_loss)
                training_seconds = sum(trainer.cpu_seconds for trainer in self.trainers)
                if reason is None and self.best and training_seconds >= self.job.pause_seconds:
                    reason = StopReason.PAUSED
        except _EvaluationStopped:
            if self.best is None or not stops_early:
                raise
            reason = StopReason.TRUNCATED
        if self.best is None:
            raise _EvaluationStopped("failed", NOT_FINITE)
        return *self.best, reason or ""

    def _advance_folds(self) -> bool:
        """Run one stage of every fold, with the first fold's stride. Return False at the end."""
        leader, has_advanced = self.trainers[0], list[bool]()

        def advance(trainer: FoldTrainer, stride: int | None) -> None:
            self._check_deadline()
            with use_cancellation_check(self._check_deadline):
                has_advanced.append(trainer.advance(stride))

        trainers = self.trainers
        if not self.stage_count:  # The first stage determines the stride.
            advance(leader, None)
            trainers = trainers[1:]
        self.stage_count += 1
        stride = unwrap_estimator(leader.learner).stride_
        tasks = [partial(advance, trainer, stride) for trainer in trainers]
        if leader.cpu_seconds / self.stage_count < MIN_PARALLEL_STAGE_SECONDS:
            for task in tasks:
                task()
        else:
            self.cpu_seconds += self.evaluator.threads.run_tasks(tasks)
        return all(has_advanced)
