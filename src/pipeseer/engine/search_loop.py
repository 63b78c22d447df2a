"""The search loop: ask what to train, run it, and tell the result, until the deadline."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from math import inf, isfinite
from typing import Any

from pipeseer.data.findings import DiagnosticCode
from pipeseer.engine.candidate_pool import CandidatePool
from pipeseer.engine.interrupts import defer_interrupt
from pipeseer.evaluation.context import Evaluation, Job, format_exception
from pipeseer.execution.executor import Executor
from pipeseer.model.fit_summary import LeaderboardEntry
from pipeseer.model.fitted_model import FittedModel
from pipeseer.provenance.sketch import sketch_residuals
from pipeseer.search.protocol import Proposal
from pipeseer.search.scheduler import Scheduler
from pipeseer.space.pipeline import PipelineSpec

# Without a deadline, this many jobs are pending, and their results are told in submission order.
DETERMINISTIC_WINDOW = 8
MAX_CONSECUTIVE_SKIPS = 60  # After these, no other pipeline is expected to fit the budget.
POLL_SECONDS = 0.1


@dataclass
class SearchLoop:
    """Dispatches jobs from `scheduler`, and adds their results to `pool`.

    Attributes
    ----------
    start_time, deadline : times on `clock`.
    fallback_pipeline : also trained if the first job may time out. It becomes the model only if no
        other pipeline finishes.
    callbacks : called after each poll for results.
    """

    pool: CandidatePool
    scheduler: Scheduler
    start_time: float
    deadline: float
    max_evaluations: float = inf
    fallback_pipeline: PipelineSpec | None = None
    callbacks: list[Callable[[SearchLoop], None]] = field(default_factory=list)
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self.interrupted = False
        self.trained_count = self.result_count = self._skip_count = 0
        self._pending: dict[Future[Evaluation], Proposal | None] = {}
        self._reference_job = self.scheduler.create_reference_job()
        self._is_timed = isfinite(self.deadline)
        # A job that starts with less time than this makes no useful progress.
        self._min_job_seconds = 0.015 * self.get_remaining_seconds() if self._is_timed else 0.0
        self._fallback: Future[Evaluation] | None = None

    def run(self, executor: Executor[Job, Evaluation]) -> None:
        with defer_interrupt(lambda: setattr(self, "interrupted", True)):
            try:
                while not self.interrupted and self._should_continue():
                    self._submit_jobs(executor)
                    if not self._pending:
                        break
                    self._collect_results(min(POLL_SECONDS, max(0, self.get_remaining_seconds())))
            except KeyboardInterrupt:
                self.interrupted = True
        executor.stop()
        while self._pending:
            self._collect_results(None)
        if self._fallback is not None and not self.pool.candidates:
            self._use_fallback(self._fallback.result())

    def add_result(
        self, entry: LeaderboardEntry, evaluation: Evaluation | None, sketch: Any = None
    ) -> None:
        """Only the search sees `sketch`: on few rows it reveals residuals, so it is not stored."""
        self.result_count += 1
        self.scheduler.tell(replace(self.pool.add(entry, evaluation), sketch=sketch))

    def build_model(self) -> FittedModel:
        if self.interrupted and not self.pool.candidates:
            raise KeyboardInterrupt
        return self.pool.build_model(self.clock() - self.start_time)

    def get_remaining_seconds(self) -> float:
        """Return the time until training must stop for ensemble selection."""
        return self.deadline - self.pool.estimate_selection_seconds() - self.clock()

    def _should_continue(self) -> bool:
        """The first job is submitted even after the deadline, so that there is a model."""
        return self.get_remaining_seconds() > 0 or not (self.pool.entries or self._pending)

    def _submit_jobs(self, executor: Executor[Job, Evaluation]) -> None:
        slot_count = executor.slot_count
        slot_count = slot_count if self._is_timed else slot_count and DETERMINISTIC_WINDOW
        while len(self._pending) < slot_count and self.trained_count < self.max_evaluations:
            remaining_seconds = self.get_remaining_seconds()
            is_too_late = remaining_seconds <= self._min_job_seconds and self.trained_count
            if is_too_late or self._skip_count >= MAX_CONSECUTIVE_SKIPS:
                return
            if self._reference_job is not None and self.trained_count >= 3:
                self._pending[executor.submit(self._reference_job)] = None
                self._reference_job = None
                continue
            if (scheduled := self.scheduler.create_job(remaining_seconds, slot_count)) is None:
                return
            proposal, job, skip_reason = scheduled
            if skip_reason:
                self._skip_count += 1
                self._score_evaluation(proposal, Evaluation.unfinished(job, "skipped", skip_reason))
                if self._pending and not self.pool.candidates:
                    return  # More proposals would hold the GIL while the first model trains.
                continue
            is_first = not (self.trained_count or self.pool.candidates)
            if self.fallback_pipeline and is_first and not job.ignore_deadline:
                fallback = Job(self.fallback_pipeline, rows=job.rows, ignore_deadline=True)
                self._fallback = executor.submit(fallback)
            if isfinite(job.pause_seconds):
                self.pool.prepare_resumption(job.pipeline)
            self._skip_count, self.trained_count = 0, self.trained_count + 1
            self._pending[executor.submit(job)] = proposal

    def _use_fallback(self, fallback: Evaluation) -> None:
        """If every pipeline failed, more time would not help, and the errors are raised instead."""
        has_timeout = any(entry.result.status == "timeout" for entry in self.pool.entries)
        if has_timeout and fallback.predictions is not None:
            self._score_evaluation(Proposal(fallback.result.pipeline), fallback)
            text = "No pipeline of the grammar finished in time, so the model is a linear one."
            self.pool.scoring.dataset.findings.add_note(
                DiagnosticCode.TIME_BUDGET, text, prominent=True
            )
            warnings.warn(text, RuntimeWarning, stacklevel=1)

    def _collect_results(self, timeout: float | None) -> None:
        awaited = list(self._pending)[: None if self._is_timed else 1]
        done = wait(awaited, timeout, FIRST_COMPLETED).done
        for future in (future for future in awaited if future in done):
            if (proposal := self._pending.pop(future)) is None:
                self.pool.reference = future.result().predictions
            else:
                self._score_evaluation(proposal, future.result())
        for callback in self.callbacks:
            callback(self)

    def _score_evaluation(self, proposal: Proposal, evaluation: Evaluation) -> None:
        result, score = replace(evaluation.result, derivation=proposal.derivation), None
        if evaluation.predictions is not None:
            try:
                score = self.pool.scoring.score(evaluation.predictions)
                result = replace(result, scores={self.pool.scoring.metric.stored_name: score})
            except Exception as error:
                reason = f"the metric raised {format_exception(error)}"
                result = replace(result, status="failed", reason=reason, loss=None)
        elapsed_seconds = self.clock() - self.start_time
        entry = LeaderboardEntry(result, score, proposal.predicted_score, elapsed_seconds)
        sketch, predictions = None, evaluation.predictions
        if score is not None and predictions is not None and isfinite(proposal.pause_seconds):
            context = self.pool.scoring.evaluation
            sketch = sketch_residuals(context.y_valid, predictions, context.weight_valid)
        self.add_result(entry, None if score is None else evaluation, sketch)
