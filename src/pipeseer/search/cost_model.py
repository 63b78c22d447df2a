"""Run time estimates, calibrated online against measured times."""

from pipeseer.prediction.surrogate import TIMEOUT_COST_FACTOR
from pipeseer.provenance.records import Result, StopReason
from pipeseer.search.plan import ResourcePlan
from pipeseer.space.pipeline import PipelineSpec

SMOOTHING = 0.6  # The weight of a new measurement in the exponential average of log ratios.


class CostModel:
    """Scale the analytic estimates by each learner's ratio of measured to estimated time."""

    def __init__(self, plan: ResourcePlan) -> None:
        self._plan = plan
        self._corrections: dict[str, float] = {}

    def estimate_seconds(self, pipeline: PipelineSpec, rows: int | None) -> float:
        """Return the CPU seconds of all folds, on a subsample of `rows` or on all rows."""
        fold_seconds = self._plan.estimate_fold_cost(pipeline, rows).seconds
        return fold_seconds * self._plan.n_splits * self._corrections.get(pipeline.learner.name, 1)

    def observe(self, result: Result) -> None:
        if not result.seconds or result.stop_reason in (StopReason.PRUNED, StopReason.PAUSED):
            return
        ratio = result.seconds / self.estimate_seconds(result.pipeline, result.rows)
        if result.stop_reason is StopReason.TRUNCATED:  # The measured time is a lower bound.
            ratio = max(1, TIMEOUT_COST_FACTOR * ratio)
        name = result.pipeline.learner.name
        self._corrections[name] = self._corrections.get(name, 1) * ratio**SMOOTHING
