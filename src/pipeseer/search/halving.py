"""Successive halving over the number of training rows, for large datasets."""

from pipeseer.provenance.records import Result
from pipeseer.search.plan import ResourcePlan
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES

FIRST_RUNG_SIZE, MIN_PROMOTIONS = 7, 4
ROW_GROWTH_FACTOR = 4
DIVERSITY_BONUS = 0.1  # The relative loss discount of each learner's best pipeline.


class SuccessiveHalving:
    """Compare the first proposals on growing subsamples, and promote the best to all rows.

    Attributes
    ----------
    rung_rows : int or None
        The current subsample size. None means all rows.
    """

    def __init__(self, plan: ResourcePlan) -> None:
        self._train_rows = plan.train_rows
        self.rung_rows = plan.get_first_rung_rows()
        self._vacancies = FIRST_RUNG_SIZE if self.rung_rows else 0
        self._results: list[Result] = []

    @property
    def is_rung_full(self) -> bool:
        """Whether a subsample rung is active and accepts no more proposals."""
        return self.rung_rows is not None and not self._vacancies

    def count_proposal(self) -> None:
        self._vacancies = max(0, self._vacancies - 1)

    def close_rung(self) -> bool:
        """Accept no more proposals, and return whether the rung had vacancies."""
        had_vacancies, self._vacancies = self._vacancies > 0, 0
        return had_vacancies

    def add_result(self, result: Result) -> None:
        """Enter a result with a loss in the current rung, unless it is already there."""
        if self.rung_rows is not None and result not in self._results:
            self._results.append(result)

    def promote(self, slot_count: int) -> list[Result]:
        """Advance `rung_rows`, and return the results whose pipelines enter the next rung."""
        assert self.rung_rows is not None
        losses = {result.pipeline: result.loss or 0 for result in self._results}
        best_by_learner: dict[str, PipelineSpec] = {}
        for pipeline in sorted(losses, key=losses.__getitem__):
            best_by_learner.setdefault(pipeline.learner.name, pipeline)
        for name, pipeline in best_by_learner.items():
            if name not in BUILTIN_PRIMITIVES or BUILTIN_PRIMITIVES[name].scales_with_rows:
                losses[pipeline] /= 1 + DIVERSITY_BONUS
        ranked = sorted(self._results, key=lambda result: losses[result.pipeline])
        promotion_count, next_rows = (
            max(MIN_PROMOTIONS, slot_count),
            self.rung_rows * ROW_GROWTH_FACTOR,
        )
        is_last = len(ranked) <= promotion_count or next_rows * ROW_GROWTH_FACTOR > self._train_rows
        self.rung_rows, self._results = None if is_last else next_rows, []
        return ranked[: slot_count if is_last else promotion_count]
