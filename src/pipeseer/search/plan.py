"""The resources of a fit, and the validation protocol that they allow."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf

from pipeseer.prediction.cost import Cost, estimate_cost
from pipeseer.provenance.records import Profile
from pipeseer.space.pipeline import PipelineSpec, StepSpec

NOMINAL_CPU_SECONDS = 60.0  # The budget that fidelities are chosen for if `time_budget` is None.
MAX_LIMITED_EVALUATIONS = 8  # A budget for at most this many typical pipelines counts as limited.
MAX_PORTFOLIO_ROWS = 5000  # The portfolio was learned on datasets of up to about this size.
MAX_INITIAL_FRACTION = 0.2  # Of the CPU seconds, for the pipeline that gives the first model.
REFERENCE_PIPELINE = PipelineSpec((StepSpec("columns"),), StepSpec("lightgbm"))
TYPICAL_PIPELINE = REFERENCE_PIPELINE.with_params(leaves=24, max_bin=63)  # The unit of cost.


def choose_fold_counts(
    profile: Profile, cpu_seconds: float, initial_pipeline: PipelineSpec | None = None
) -> tuple[int, int]:
    """Return the number of folds to split the rows into, and the number to validate on.

    A dataset with few rows can still be expensive, through its width or its texts. It is then
    validated on fewer folds, so that `initial_pipeline` gives a model well before the deadline.
    """
    fold_count, validation_folds = _choose_typical_fold_counts(profile, cpu_seconds)
    row_count = int(profile.statistics["rows"])
    if initial_pipeline is None or row_count > MAX_PORTFOLIO_ROWS:
        return fold_count, validation_folds
    fold_seconds = estimate_cost(initial_pipeline, profile, row_count).seconds
    affordable_folds = int(MAX_INITIAL_FRACTION * cpu_seconds / fold_seconds)
    if affordable_folds >= validation_folds or profile.statistics.get("rarest_class", inf) < 5:
        return fold_count, validation_folds
    return 5, min(max(affordable_folds, 1), 5)


def _choose_typical_fold_counts(profile: Profile, cpu_seconds: float) -> tuple[int, int]:
    row_count = int(profile.statistics["rows"])
    pipeline_count = 30 if row_count <= MAX_PORTFOLIO_ROWS else 12  # The budget should allow these.
    fold_seconds = estimate_cost(TYPICAL_PIPELINE, profile, row_count).seconds
    affordable_folds = cpu_seconds / pipeline_count / fold_seconds
    if affordable_folds >= 8 and row_count <= MAX_PORTFOLIO_ROWS:
        return 8, 8
    if affordable_folds >= 5 or row_count <= 1500:
        return 5, 5
    fold_count = max(8, min(row_count // 3000, 16), row_count // 20_000)
    minority_rows = profile.statistics["rarest_class"] if profile.task == "binary" else inf
    min_folds = max(ceil(fold_count * 30 / minority_rows), round(fold_count * 700 / row_count), 1)
    validation_folds = max(min_folds, int(affordable_folds))
    return (5, 5) if validation_folds >= 5 else (fold_count, validation_folds)


@dataclass(frozen=True)
class ResourcePlan:
    """The fixed inputs of scheduling.

    Attributes
    ----------
    train_rows : int
        The training rows of the largest fold.
    cpu_seconds : float
        The time budget multiplied by the number of cores.
    memory_bytes : float
        The limit on the total memory of one machine's jobs.
    slowdown : float
        The factor on all estimated times; see `measure_slowdown`.
    """

    profile: Profile
    train_rows: int
    n_splits: int
    cpu_seconds: float
    memory_bytes: float
    runs_in_thread: Callable[[PipelineSpec], bool]
    machine_count: int = 1
    max_evaluations: float = inf
    slowdown: float = 1.0

    def estimate_fold_cost(self, pipeline: PipelineSpec, rows: int | None = None) -> Cost:
        return estimate_cost(pipeline, self.profile, rows or self.train_rows).scale_times(
            self.slowdown
        )

    @property
    def is_budget_limited(self) -> bool:
        """Whether few pipelines can be evaluated, or the dataset exceeds the portfolio's range."""
        return (
            self._typical_seconds > self.cpu_seconds / MAX_LIMITED_EVALUATIONS
            or self.profile.statistics["rows"] > MAX_PORTFOLIO_ROWS
            or self.max_evaluations <= MAX_LIMITED_EVALUATIONS
        )

    def get_first_rung_rows(self) -> int | None:
        """Return the first subsample size of successive halving, or None to use all rows."""
        if self.max_evaluations < 20:  # They would run out before the last rung.
            return None
        rows = int(self.train_rows * self.cpu_seconds / 150 / self._typical_seconds)
        return rows if 5000 <= rows <= self.train_rows // 16 else None

    @property
    def _typical_seconds(self) -> float:
        return self.estimate_fold_cost(TYPICAL_PIPELINE).seconds * self.n_splits
