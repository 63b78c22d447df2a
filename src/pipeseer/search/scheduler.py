"""Turn a search's proposals into jobs."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import NamedTuple

from pipeseer.evaluation.context import Job
from pipeseer.provenance.records import Result, StopReason
from pipeseer.search.admission import AdmissionController
from pipeseer.search.budget import Budget, ScheduleState
from pipeseer.search.cost_model import CostModel
from pipeseer.search.halving import SuccessiveHalving
from pipeseer.search.plan import REFERENCE_PIPELINE, ResourcePlan
from pipeseer.search.protocol import Proposal, Search
from pipeseer.space.pipeline import PipelineSpec

# Training continues while its rate would reduce the loss by this fraction over the whole budget.
# A sliced pipeline has a lower limit, since the search can pause it.
MIN_IMPROVEMENT_PER_BUDGET, MIN_SLICED_IMPROVEMENT_PER_BUDGET = 0.07, 0.02
REFERENCE_TIME_FRACTION = 0.03


class ScheduledJob(NamedTuple):
    """A job to submit or, if `skip_reason` is not empty, to report as skipped."""

    proposal: Proposal
    job: Job
    skip_reason: str


class Scheduler:
    """Coordinate a search, successive halving, admission control and the cost model.

    The scheduler does not read a clock: the caller passes the remaining time.
    """

    def __init__(self, plan: ResourcePlan, create_search: Callable[[Budget], Search]) -> None:
        self.plan = plan
        self._halving = SuccessiveHalving(plan)
        self._state = ScheduleState(CostModel(plan), self._halving)
        self.budget = Budget(plan, self._state)
        self._admission = AdmissionController(self.budget)
        self._queue: deque[tuple[Proposal, int | None]] = deque()
        self._completed: dict[tuple[PipelineSpec, int | None], Result] = {}
        self.search = create_search(self.budget)

    def create_job(self, remaining_seconds: float, slot_count: int) -> ScheduledJob | None:
        """Return None if the search is exhausted or a running job must finish first."""
        self._state.remaining_seconds = remaining_seconds
        while self._queue or self._fill_queue(slot_count):
            proposal, rows = self._queue[0]
            if proposal.pause_seconds < inf:
                is_paused = self._admission.is_paused(proposal.pipeline)
                if not is_paused and self._admission.must_wait(proposal.pipeline, None):
                    break
                self._queue.popleft()
                return self._admit_slice(proposal, slot_count)
            rows = rows or self._admission.select_rows(proposal.pipeline)
            previous = self._completed.get((proposal.pipeline, rows))  # From before a warm start.
            if previous is None and self._admission.must_wait(proposal.pipeline, rows):
                break
            self._queue.popleft()
            if previous is None:
                return self._admit_proposal(proposal, rows, slot_count)
            if previous.loss is not None:
                self._halving.add_result(previous)
        return None

    def tell(self, result: Result) -> None:
        state = self._state
        is_paused = result.stop_reason is StopReason.PAUSED
        self._admission.release(result.pipeline, result.rows, is_paused)
        self.search.tell(result)
        if not is_paused and result.status not in ("timeout", "skipped"):
            self._completed[result.pipeline, result.rows] = result
        if result.loss is None:
            return
        if state.incumbent is None or result.loss < (state.incumbent.loss or 0):
            state.incumbent = result
        if result.rows == self._halving.rung_rows:
            self._halving.add_result(result)
        if state.remaining_seconds < inf:  # Without a time budget, measured times have no effect.
            state.cost_model.observe(result)

    def create_reference_job(self) -> Job | None:
        """Create the report's comparison job, on as many folds as its time fraction allows."""
        plan, cost = self.plan, self.plan.estimate_fold_cost(REFERENCE_PIPELINE)
        fold_count = int(REFERENCE_TIME_FRACTION * plan.cpu_seconds / cost.seconds)
        if not fold_count or cost.bytes * fold_count > plan.memory_bytes / 4:
            return None
        return Job(REFERENCE_PIPELINE, baseline_fold_count=min(fold_count, plan.n_splits))

    def _fill_queue(self, slot_count: int) -> bool:
        """Queue promoted pipelines or a new proposal, and return whether any was queued."""
        if self._halving.is_rung_full:
            if self._admission.has_running_jobs:
                return False
            self._queue_promotions(slot_count)
        if not self._queue:
            if (proposal := self.search.ask()) is None:
                return self._halving.close_rung() and self._fill_queue(slot_count)
            self._halving.count_proposal()
            self._queue.append((proposal, self._halving.rung_rows))
        return True

    def _queue_promotions(self, slot_count: int) -> None:
        for result in self._halving.promote(slot_count):
            rows, cpu_seconds = self._halving.rung_rows, self.plan.cpu_seconds
            seconds = 0.7 * self.budget.remaining_seconds if rows is None else cpu_seconds / 25
            pipeline = self.budget.select_fidelity(result.pipeline, min(seconds, cpu_seconds))
            self._queue.append((Proposal(pipeline, result.derivation), rows))

    def _admit_slice(self, proposal: Proposal, slot_count: int) -> ScheduledJob:
        """A slice has no timeout of its own, no subsample, and no pruning against the incumbent."""
        wall_seconds = self.plan.cpu_seconds / slot_count
        pipeline, admission = proposal.pipeline, self._admission
        job = Job(
            pipeline,
            self.budget.remaining_seconds,
            min_improvement_rate=MIN_SLICED_IMPROVEMENT_PER_BUDGET / wall_seconds,
            ignore_deadline=admission.needs_first_model,
            pause_seconds=proposal.pause_seconds,
        )
        is_paused = admission.is_paused(pipeline)
        skip_reason = "" if is_paused else admission.get_skip_reason(pipeline, None)
        if not skip_reason:
            admission.reserve(pipeline, None)
        return ScheduledJob(proposal, job, skip_reason)

    def _admit_proposal(
        self, proposal: Proposal, rows: int | None, slot_count: int
    ) -> ScheduledJob:
        pipeline, admission = proposal.pipeline, self._admission
        job = Job(pipeline, admission.compute_timeout(pipeline, rows), rows, self.budget.incumbent)
        if self.budget.remaining_seconds < inf:
            job = replace(
                job,
                min_improvement_rate=MIN_IMPROVEMENT_PER_BUDGET
                * slot_count
                / self.plan.cpu_seconds,
            )
        if admission.needs_first_model:
            job = replace(job, ignore_deadline=self.plan.runs_in_thread(pipeline))
        if not (skip_reason := admission.get_skip_reason(pipeline, rows)):
            admission.reserve(pipeline, rows)
        return ScheduledJob(proposal, job, skip_reason)
