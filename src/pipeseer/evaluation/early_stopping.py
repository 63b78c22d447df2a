"""When to stop training, and out-of-fold predictions that the stopping point does not bias."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

import numpy as np

from pipeseer.evaluation.context import EvaluationContext, Job
from pipeseer.provenance.records import StopReason
from pipeseer.space.primitives.iterative import IterativeLearner

PARTITION_COUNT = 4
MAX_CROSS_FITTED_ROWS = 3000  # With more validation rows, a stopping point cannot overfit.
CONVERGED = ""  # The `Result.reason` of a learner that stopped because it no longer improved.


def assign_partitions(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(row_count) % PARTITION_COUNT


def should_prune(loss: float, best_loss: float, baseline_loss: float) -> bool:
    """Whether `loss` trails by a fifth, and by a quarter of the best gain over the baseline."""
    return loss - best_loss > max(0.2 * best_loss, 0.25 * (baseline_loss - best_loss))


@dataclass
class EarlyStoppingPolicy:
    """Decides after each stage whether the folds of one job train on.

    Attributes
    ----------
    deadline : on the monotonic clock.
    history : the time and the best loss after each stage.
    """

    job: Job
    baseline_loss: float
    deadline: float
    best_loss: float = inf
    best_iteration: int = 0
    history: list[tuple[float, float]] = field(default_factory=list)

    def observe(self, loss: float, iteration: int) -> bool:
        """Record a stage's joint validation loss. Return whether it is the best so far."""
        if is_best := loss < self.best_loss:
            self.best_loss, self.best_iteration = loss, iteration
        self.history.append((time.monotonic(), self.best_loss))
        return is_best

    def resume(self, job: Job, deadline: float) -> None:
        """Continue under `job`. The time since the last stage does not count as training."""
        self.job, self.deadline = job, deadline
        if self.history:
            idle_seconds = time.monotonic() - self.history[-1][0]
            self.history = [(moment + idle_seconds, loss) for moment, loss in self.history]

    def get_stop_reason(self, learner: IterativeLearner, min_loss: float) -> str | None:
        """Return None to continue. `min_loss` is the lowest loss of any pipeline so far."""
        iteration, patience, history = learner.steps_, learner.patience, self.history
        stalled_count = iteration - self.best_iteration
        if iteration >= learner.steps or stalled_count >= max(
            1, patience + self.best_iteration // 10
        ):
            return CONVERGED
        now, loss = history[-1]
        if len(history) > 1 and now + (now - history[-2][0]) > self.deadline:
            return StopReason.TRUNCATED
        if len(history) < 9:
            return None
        # The gain over the last third of the stages bounds the gain over the next third.
        earlier_time, earlier_loss = history[2 * len(history) // 3 - 1]
        gain, baseline = earlier_loss - loss, self.baseline_loss
        # A pipeline that will have little weight in the ensemble must improve faster.
        excess = (loss - min_loss) / (min_loss + 1e-3 * baseline or 1)
        min_rate = self.job.min_improvement_rate * min(8, 1 + 30 * excess)
        min_gain = max(5e-4, min_rate * (now - earlier_time)) * min(loss, 2 * (baseline - loss))
        if iteration > 2 * patience and gain < min_gain + 1e-6 * baseline:
            return CONVERGED
        incumbent_loss = None if self.job.incumbent is None else self.job.incumbent.loss
        if incumbent_loss is not None and should_prune(loss - 5 * gain, incumbent_loss, baseline):
            return StopReason.PRUNED
        return None


class CrossFittedEarlyStopping:
    """Keeps each partition's predictions from the stage that was best on the other partitions."""

    def __init__(self, context: EvaluationContext) -> None:
        self._context = context
        self._min_losses = np.full(PARTITION_COUNT, np.inf)
        self.predictions: np.ndarray | None = None

    @cached_property
    def _partitions(self) -> np.ndarray:
        return assign_partitions(len(self._context.y_valid))

    def observe(self, predictions: np.ndarray) -> None:
        if len(predictions) > MAX_CROSS_FITTED_ROWS:
            return
        context, weight = self._context, self._context.weight_valid
        losses = context.objective.compute_row_losses(context.y_valid, predictions)
        losses = losses if weight is None else losses * weight
        totals = np.bincount(self._partitions, losses, PARTITION_COUNT)
        other_totals = totals.sum() - totals
        if (is_better := other_totals < self._min_losses).any():
            self._min_losses[is_better] = other_totals[is_better]
            if self.predictions is None:
                self.predictions = predictions.copy()
            rows = is_better[self._partitions]
            self.predictions[rows] = predictions[rows]
