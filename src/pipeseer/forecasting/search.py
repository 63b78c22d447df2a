"""Choose the forecasting pipelines to evaluate."""

from collections.abc import Callable, Iterator
from random import Random

from pipeseer.evaluation.context import Job
from pipeseer.forecasting.primitives import KNOWN_COVARIATES, read_bundled_text
from pipeseer.provenance.records import Result
from pipeseer.search.game import GrammarGame
from pipeseer.search.local_search import sample_neighbor
from pipeseer.search.protocol import Proposal, Search
from pipeseer.search.random import RandomSearch
from pipeseer.search.scheduler import ScheduledJob
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.syntax import parse_pipeline

PARENT_COUNT = 3  # For each learner, the best pipelines that are mutated.
MAX_ATTEMPTS = 50


def reads_future_covariates(pipeline: PipelineSpec) -> bool:
    return any(step.name == KNOWN_COVARIATES for step in pipeline.steps())


class ForecastSearch:
    """Proposes the portfolio, then mutations of the best pipelines, then random pipelines.

    `is_applicable` rejects a pipeline that cannot help on this dataset.
    """

    def __init__(
        self, grammar: Grammar, seed: int, is_applicable: Callable[[PipelineSpec], bool]
    ) -> None:
        self._grammar, self._game, self._rng = grammar, GrammarGame(grammar), Random(seed)
        self._random_search, self._is_applicable = RandomSearch(grammar, seed), is_applicable
        self._results: list[Result] = []
        self._visited: set[PipelineSpec] = set()
        self._portfolio = self._iterate_portfolio()

    def ask(self) -> Proposal | None:
        for source in (self._portfolio, self._iterate_neighbors(), self._iterate_random()):
            for pipeline in source:
                if pipeline in self._visited or not self._is_applicable(pipeline):
                    continue
                if not self._visited and reads_future_covariates(pipeline):
                    continue  # Only the first job always finishes, and every ensemble can use it.
                if (derivation := self._grammar.derive(pipeline)) is not None:
                    self._visited.add(pipeline)
                    return Proposal(pipeline, derivation)
        return None

    def tell(self, result: Result) -> None:
        self._visited.add(result.pipeline)
        if result.loss is not None:
            self._results.append(result)

    def _iterate_portfolio(self) -> Iterator[PipelineSpec]:
        lines = read_bundled_text("portfolio.txt").splitlines()
        return (parse_pipeline(line) for line in lines if not line.startswith("#"))

    def _iterate_neighbors(self) -> Iterator[PipelineSpec]:
        """Every learner keeps parents, weighted by rank, so that the ensemble stays diverse."""
        parents: list[PipelineSpec] = []
        for result in sorted(self._results, key=lambda result: result.loss or 0):
            name = result.pipeline.learner.name
            if sum(parent.learner.name == name for parent in parents) < PARENT_COUNT:
                parents.append(result.pipeline)
        weights = [0.8**rank for rank in range(len(parents))]
        for _ in range(MAX_ATTEMPTS if parents else 0):
            [parent] = self._rng.choices(parents, weights)
            productions = self._game.find_actions(parent) or ()
            yield sample_neighbor(self._game, productions, self._rng.randint(1, 3), self._rng)

    def _iterate_random(self) -> Iterator[PipelineSpec]:
        for _ in range(MAX_ATTEMPTS):
            if (proposal := self._random_search.ask()) is not None:
                yield proposal.pipeline


class ForecastScheduler:
    """Gives every job the remaining time. Jobs end by themselves, so none has to be skipped."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self._is_first_job = True

    def create_job(self, remaining_seconds: float, slot_count: int) -> ScheduledJob | None:
        if (proposal := self.search.ask()) is None:
            return None
        job = Job(proposal.pipeline, max(0, remaining_seconds), ignore_deadline=self._is_first_job)
        self._is_first_job = False
        return ScheduledJob(proposal, job, "")

    def tell(self, result: Result) -> None:
        self.search.tell(result)

    def create_reference_job(self) -> None:
        """The seasonal naive forecast is the reference, and it is part of the portfolio."""
