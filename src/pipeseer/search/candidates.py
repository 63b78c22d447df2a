"""Generate candidates for the guided search, by tree search and by local search."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from random import Random

from pipeseer.provenance.records import Result
from pipeseer.search.game import GrammarGame
from pipeseer.search.local_search import sample_neighbor
from pipeseer.search.random import RandomSearch
from pipeseer.search.tree import Policy, TreeSearch
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.grammar.production import Production
from pipeseer.space.pipeline import Derivation, PipelineSpec

MAX_TREE_PIPELINES = 6000  # Bounds the tree's memory. After this, only local search continues.
SAMPLES_PER_PRIMITIVE = 6


class CandidateGenerator:
    def __init__(self, grammar: Grammar, policy: Policy, seed: int) -> None:
        self._game, self._seed = GrammarGame(grammar), seed
        self._tree = TreeSearch(self._game, policy, seed, sample_priors=True)
        self._rng = Random(seed)
        self._derivations: dict[PipelineSpec, Sequence[Production] | None] = {}

    def search_tree(self, count: int) -> list[PipelineSpec]:
        """Return the next pipelines of the tree search. Call `report_reward` for each."""
        count = min(count, max(0, MAX_TREE_PIPELINES - self._tree.root.result_count))
        return [proposal.pipeline for proposal in islice(iter(self._tree.ask, None), count)]

    def report_reward(self, pipeline: PipelineSpec, reward: float) -> None:
        self._tree.tell(Result(pipeline, "ok", loss=-reward))

    def sample_neighbors(
        self, parents: Sequence[PipelineSpec], count: int
    ) -> Iterator[PipelineSpec]:
        for parent in parents:
            if parent not in self._derivations:
                self._derivations[parent] = self._game.find_actions(parent)
        derivations = [actions for parent in parents if (actions := self._derivations[parent])]
        for index in range(count if derivations else 0):
            derivation = derivations[index % len(derivations)]
            yield sample_neighbor(self._game, derivation, self._rng.randint(1, 3), self._rng)

    def sample_with_primitives(self, names: Collection[str]) -> Iterator[PipelineSpec]:
        """Yield random pipelines until each primitive has appeared SAMPLES_PER_PRIMITIVE times."""
        quotas = Counter(dict.fromkeys(names, SAMPLES_PER_PRIMITIVE))
        search = RandomSearch(self._game.grammar, self._seed)
        for proposal in islice(iter(search.ask, None), 1000):
            if matches := quotas.keys() & {step.name for step in proposal.pipeline.steps()}:
                yield proposal.pipeline
                quotas -= Counter(matches)
            if not quotas:
                return

    def derive(self, pipeline: PipelineSpec) -> Derivation | None:
        return self._tree.derive(pipeline)
