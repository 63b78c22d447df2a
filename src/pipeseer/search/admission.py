"""Admission control: whether a job may start, on how many rows, and with what timeout."""

from math import inf

from pipeseer.search.budget import Budget
from pipeseer.search.fidelity import get_row_limit, has_baseline_learner
from pipeseer.space.pipeline import PipelineSpec

PROCESS_START_SECONDS = 1.5  # The time in which a new process imports scikit-learn.
MAX_PROCESS_SECONDS = 1800.0  # The timeout of a subprocess job if `time_budget` is None.
MIN_SUBSAMPLE_ROWS = 4000


class AdmissionController:
    """Track the memory of running jobs, and check new jobs against the budget.

    In every method, `rows` is the size of the job's subsample, or None for all rows.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget, self._plan = budget, budget.plan
        self._reserved_bytes: dict[tuple[PipelineSpec, int | None], float] = {}
        self._paused_bytes: dict[PipelineSpec, float] = {}
        self._has_process = False

    @property
    def has_running_jobs(self) -> bool:
        return bool(self._reserved_bytes)

    @property
    def needs_first_model(self) -> bool:
        """Whether the fit has no model and no running job that could produce one."""
        return self._budget.incumbent is None and not self.has_running_jobs

    def is_paused(self, pipeline: PipelineSpec) -> bool:
        return pipeline in self._paused_bytes

    def reserve(self, pipeline: PipelineSpec, rows: int | None) -> None:
        self._paused_bytes.pop(pipeline, None)
        self._reserved_bytes[pipeline, rows] = self._estimate_bytes(pipeline, rows)
        self._has_process |= not self._plan.runs_in_thread(pipeline)

    def release(self, pipeline: PipelineSpec, rows: int | None, is_paused: bool = False) -> None:
        """A paused pipeline keeps its training data in memory."""
        reserved_bytes = self._reserved_bytes.pop((pipeline, rows), 0)
        if is_paused:
            self._paused_bytes[pipeline] = reserved_bytes

    def must_wait(self, pipeline: PipelineSpec, rows: int | None) -> bool:
        """Return whether the job will fit in memory only after a running job ends."""
        limit = self._memory_bytes
        free_bytes = limit * self._plan.machine_count - sum(self._reserved_bytes.values())
        return free_bytes < self._estimate_bytes(pipeline, rows) <= limit

    def select_rows(self, pipeline: PipelineSpec) -> int | None:
        """Subsample if the first iterations on all rows would take too much of the time left."""
        plan = self._plan
        if not plan.runs_in_thread(pipeline):
            return None
        max_seconds = (
            0.1 if has_baseline_learner(pipeline) else 0.3
        ) * self._budget.remaining_seconds
        rows = plan.train_rows
        while rows > 2 * MIN_SUBSAMPLE_ROWS:
            cost = plan.estimate_fold_cost(pipeline, rows)
            if (cost.start + 4 * cost.step) * plan.n_splits <= max_seconds:
                break
            rows //= 2
        return None if rows == plan.train_rows else rows

    def compute_timeout(self, pipeline: PipelineSpec, rows: int | None) -> float:
        budget, cpu_seconds = self._budget, self._plan.cpu_seconds
        remaining, runs_in_thread = budget.remaining_seconds, self._plan.runs_in_thread(pipeline)
        if remaining == inf:
            return inf if runs_in_thread else MAX_PROCESS_SECONDS
        if not runs_in_thread:
            return min(remaining, cpu_seconds / 4)
        if budget.rung_rows is not None:
            return cpu_seconds / (40 if rows == self._plan.get_first_rung_rows() else 20)
        if has_baseline_learner(pipeline) and budget.incumbent is None:
            # On text, the linear model is often the best one, and its last steps gain the most.
            has_texts = self._plan.profile.statistics["texts"] > 0
            return min(remaining, cpu_seconds / (3 if has_texts else 8))
        return min(remaining, max(cpu_seconds / 6, 4 * budget.estimate_seconds(pipeline, rows)))

    def get_skip_reason(self, pipeline: PipelineSpec, rows: int | None) -> str:
        """Return why the job must be skipped, or "" if it may start."""
        budget, plan = self._budget, self._plan
        if (required_bytes := self._estimate_bytes(pipeline, rows)) > self._memory_bytes:
            return (
                f"it needs about {required_bytes / 1e6:,.0f} MB of memory, "
                f"and {self._memory_bytes / 1e6:,.0f} MB are available"
            )
        if self.needs_first_model:
            return ""
        row_limit = get_row_limit(pipeline)
        is_exempt = budget.incumbent is None or budget.has_incumbent_learner(pipeline)
        if row_limit is not None and 3 * row_limit < plan.train_rows and not is_exempt:
            return f"it could use only {row_limit:,} of the {plan.train_rows:,} rows"
        cost = plan.estimate_fold_cost(pipeline, rows)
        min_seconds = (cost.start + 0.05 * cost.step * cost.steps) * plan.n_splits + cost.stall
        if not plan.runs_in_thread(pipeline) and not self._has_process:
            min_seconds += PROCESS_START_SECONDS
        if min_seconds > (remaining := budget.remaining_seconds):
            return f"it needs at least {min_seconds:.2g} s, and {remaining:.2g} s were left"
        return ""

    @property
    def _memory_bytes(self) -> float:
        """The limit, less what paused pipelines hold."""
        return self._plan.memory_bytes - sum(self._paused_bytes.values())

    def _estimate_bytes(self, pipeline: PipelineSpec, rows: int | None) -> float:
        return self._plan.estimate_fold_cost(pipeline, rows).bytes * self._plan.n_splits
