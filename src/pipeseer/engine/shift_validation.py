"""Measure the score on unseen entities and on later rows, within the fit's time budget."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf

import numpy as np

from pipeseer.data.dataset import take_raw_rows
from pipeseer.data.findings import DiagnosticCode
from pipeseer.engine.interrupts import defer_interrupt
from pipeseer.engine.search_loop import SearchLoop
from pipeseer.evaluation.context import Evaluation, EvaluationContext, Job
from pipeseer.evaluation.evaluator import Evaluator
from pipeseer.evaluation.scoring import ScoringContext
from pipeseer.evaluation.shift_splits import Shift, ShiftSplit, find_shift_splits
from pipeseer.evaluation.splitting import SplitPlan
from pipeseer.model.fit_summary import ShiftScore
from pipeseer.model.fitted_model import FittedModel
from pipeseer.runtime.threads import limit_blas_threads

START_FRACTION = 0.4  # The measurement starts when this fraction of the budget is left.
TIME_FRACTION = 0.2  # Of the time that is then left, the CPU time planned for one split.
STOP_FRACTION = 0.15  # Of that time, the margin in which the last training step can end.
MIN_DRIFT_RATIO = 1.05  # Of the loss on later rows to the cross-validated loss on the same rows.

_ADVICE = {
    Shift.UNSEEN_ENTITIES: "To train and validate for new values, pass groups= (or --group).",
    Shift.LATER_ROWS: "To train and validate for the future, pass time_column= (or --time-column).",
}


def _can_retrain(context: EvaluationContext, candidate: Evaluation) -> bool:
    """A pipeline that needs a worker process cannot be stopped at the deadline from a thread."""
    primitives = context.builder.primitives
    steps = candidate.result.pipeline.steps()
    return all(step.name in primitives and primitives[step.name].in_thread for step in steps)


class ShiftValidator:
    """A callback that retrains the best affordable pipeline on each `ShiftSplit`, in a thread."""

    def __init__(self, scoring: ScoringContext, X: object) -> None:
        self._scoring, self._X = scoring, X
        self._scores: list[ShiftScore] = []
        self._thread: threading.Thread | None = None
        self._start_seconds: float | None = None

    def __call__(self, loop: SearchLoop) -> None:
        seconds = loop.get_remaining_seconds()
        if self._start_seconds is None:
            self._start_seconds = START_FRACTION * seconds
        if self._thread is None and loop.pool.candidates and seconds < self._start_seconds:
            arguments = (
                list(loop.pool.candidates.values()),
                TIME_FRACTION * seconds,
                lambda: loop.interrupted or loop.get_remaining_seconds() <= STOP_FRACTION * seconds,
            )
            self._thread = threading.Thread(target=self.measure, args=arguments, daemon=True)
            self._thread.start()

    def finish(self, loop: SearchLoop) -> None:
        """Wait for the measurement, or take it now if the search ended before its start."""
        self._start_seconds = inf
        with defer_interrupt(lambda: setattr(loop, "interrupted", True)):
            if loop.deadline == inf and not loop.interrupted:
                self.measure(loop.pool.candidates.values(), inf, lambda: loop.interrupted)
            elif not loop.interrupted:
                self(loop)
            if self._thread is not None:
                self._thread.join()

    def measure(
        self,
        candidates: Iterable[Evaluation],
        seconds: float = inf,
        should_stop: Callable[[], bool] = bool,
    ) -> None:
        context = self._scoring.evaluation
        usable = [c for c in candidates if _can_retrain(context, c)]
        usable.sort(key=lambda candidate: candidate.result.loss or 0)
        with limit_blas_threads():
            for split in find_shift_splits(self._scoring.dataset) if usable else ():
                if score := self._measure_split(split, usable, seconds, should_stop):
                    self._scores.append(score)

    def add_scores(self, model: FittedModel) -> FittedModel:
        """Return `model` with the scores in its summary, and as warnings in its findings."""
        findings, title = model.findings, model.metric.name
        for score in self._scores:
            is_entity = score.shift is Shift.UNSEEN_ENTITIES
            code = DiagnosticCode.GROUP_LEAKAGE if is_entity else DiagnosticCode.TEMPORAL_DRIFT
            findings.notes = [
                note for note in findings.notes if not (is_entity and note.code is code)
            ]
            outcome = (
                "could not be measured in time"
                if np.isnan(score.score)
                else f"is {score.score:.4g}"
            )
            text = (
                f"On {score.description}, {title} {outcome} for a pipeline that scores "
                f"{score.random_split_score:.4g} on random rows. {_ADVICE[score.shift]}"
            )
            findings.add_note(code, text, prominent=True)
        return replace(model, summary=replace(model.summary, shift_scores=tuple(self._scores)))

    def _measure_split(
        self,
        split: ShiftSplit,
        candidates: list[Evaluation],
        seconds: float,
        should_stop: Callable[[], bool],
    ) -> ShiftScore | None:
        """Return None for later rows that score no worse than random ones."""
        scoring, context = self._scoring, self._scoring.evaluation
        costs = [c.result.seconds / context.splits.model_count for c in candidates]
        index = next((i for i, cost in enumerate(costs) if cost <= seconds), np.argmin(costs))
        candidate, result = candidates[index], candidates[index].result
        fold_count = int(np.clip(seconds / max(costs[index], 1e-6), 1, len(split.folds)))
        shifted = replace(context, splits=SplitPlan(split.folds[:fold_count]))
        # The iteration count stays as selected, because that is how the model will predict.
        pipeline = result.pipeline
        pipeline = pipeline if result.stages is None else pipeline.with_params(steps=result.stages)
        job = Job(pipeline, rows=result.rows, baseline_fold_count=fold_count)
        predictions = Evaluator(shifted)(job, should_stop).predictions
        assert candidate.predictions is not None
        if split.shift is Shift.LATER_ROWS and not (
            predictions is not None and self._has_drift(shifted.splits, predictions, candidate)
        ):
            return None
        scoring = replace(scoring, metric=replace(scoring.metric, nan_on_error=True))
        random_split_score, score = scoring.score(candidate.predictions), np.nan
        if predictions is not None:
            rows = np.flatnonzero(scoring.dataset.row_mask)[shifted.splits.validation_indices]
            X_valid = None if scoring.X_valid is None else take_raw_rows(self._X, rows)
            score = replace(scoring, evaluation=shifted, X_valid=X_valid).score(predictions)
        return ShiftScore(split.shift, split.column_name, score, random_split_score)

    def _has_drift(self, splits: SplitPlan, predictions: np.ndarray, candidate: Evaluation) -> bool:
        """Whether the later rows' loss is clearly above the cross-validated loss of all rows."""
        context = self._scoring.evaluation
        compute_losses = context.objective.compute_row_losses
        assert candidate.predictions is not None
        later = compute_losses(context.y[splits.validation_indices], predictions)
        random = compute_losses(context.y_valid, candidate.predictions)
        if context.weight is not None:
            later_weight = context.weight[splits.validation_indices]
            later = later * later_weight / later_weight.mean()
            random_weight = context.weight[context.splits.validation_indices]
            random = random * random_weight / random_weight.mean()
        standard_error = np.sqrt(later.var() / len(later) + random.var() / len(random))
        return bool(later.mean() > MIN_DRIFT_RATIO * random.mean() + 2 * standard_error)
