"""The read-only view of the scheduler's state that a search receives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

from pipeseer.provenance.records import Result
from pipeseer.search.cost_model import CostModel
from pipeseer.search.fidelity import get_fidelity
from pipeseer.search.halving import SuccessiveHalving
from pipeseer.search.plan import ResourcePlan
from pipeseer.space.pipeline import PipelineSpec

MAX_SURROGATE_ROWS = 40_000  # The surrogate was trained on datasets of up to this size.
# One pipeline's fraction of the CPU budget: by default, if the budget is limited, on a subsample.
TIME_FRACTION, LIMITED_TIME_FRACTION, SUBSAMPLE_TIME_FRACTION = 0.05, 0.1, 0.015

CostPredictor = Callable[[list[PipelineSpec]], Iterable[float]]
"""Maps pipelines to their CPU seconds on all folds."""


@dataclass
class ScheduleState:
    """The mutable state of a schedule. Only `Scheduler` modifies it."""

    cost_model: CostModel
    halving: SuccessiveHalving
    remaining_seconds: float = inf
    incumbent: Result | None = None


@dataclass(frozen=True)
class Budget:
    """The remaining time, the best result so far, and the fidelity that they allow."""

    plan: ResourcePlan
    _state: ScheduleState

    @property
    def remaining_seconds(self) -> float:
        """Wall time until the deadline, as of the latest `Scheduler.create_job`; may be inf."""
        return self._state.remaining_seconds

    @property
    def incumbent(self) -> Result | None:
        return self._state.incumbent

    @property
    def rung_rows(self) -> int | None:
        return self._state.halving.rung_rows

    def has_incumbent_learner(self, pipeline: PipelineSpec) -> bool:
        incumbent = self.incumbent
        return incumbent is not None and incumbent.pipeline.learner.name == pipeline.learner.name

    def estimate_seconds(self, pipeline: PipelineSpec, rows: int | None) -> float:
        return self._state.cost_model.estimate_seconds(pipeline, rows)

    def select_fidelity(
        self,
        pipeline: PipelineSpec,
        max_seconds: float | None = None,
        predict_costs: CostPredictor | None = None,
        time_factor: float = 1,
    ) -> PipelineSpec:
        """Return `pipeline` at the highest fidelity that fits `max_seconds`, or at the lowest.

        `max_seconds` defaults to `time_factor` times one pipeline's fraction of the budget.
        `predict_costs` replaces the cost model within the surrogate's training range.
        """
        if (fidelity := get_fidelity(pipeline)) is None:
            return pipeline
        if max_seconds is None:
            max_seconds = min(self._allocate_seconds(time_factor), 0.9 * self.remaining_seconds)
        options = [pipeline.with_params(**{fidelity.parameter: v}) for v in fidelity.values]
        costs: Iterable[float] = (self.estimate_seconds(p, self.rung_rows) for p in options)
        is_in_range = self.rung_rows is None and self.plan.train_rows <= MAX_SURROGATE_ROWS
        if predict_costs is not None and is_in_range and not fidelity.has_exact_cost:
            costs = predict_costs(options)
        affordable = (p for p, cost in zip(options, costs, strict=True) if cost <= max_seconds)
        return next(affordable, options[-1])

    def _allocate_seconds(self, time_factor: float) -> float:
        if self.rung_rows:
            return self.plan.cpu_seconds * SUBSAMPLE_TIME_FRACTION
        fraction = LIMITED_TIME_FRACTION if self.plan.is_budget_limited else TIME_FRACTION
        return self.plan.cpu_seconds * fraction * time_factor
