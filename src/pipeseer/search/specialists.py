"""Schedule pipelines that help on some datasets, and that the surrogate was not trained on."""

from collections.abc import Collection
from contextlib import suppress

from pipeseer.prediction.encoding import Vocabulary
from pipeseer.provenance.records import Result
from pipeseer.search.budget import Budget
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.portfolio import get_specialist_primitives, iterate_specialists
from pipeseer.search.protocol import Proposal, Search
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.grammar.production import GrammarError
from pipeseer.space.pipeline import PipelineSpec

SPECIALIST_INTERVAL = 4  # One in this many proposals is a specialist, while any remain.
MAX_TIME_FRACTION = 0.1  # Of the CPU budget, for one specialist's estimated cost.
MAX_INCUMBENT_TIME_FRACTION = 0.3  # For one with the incumbent's learner, or before any result.


def exclude_specialists(
    grammar: Grammar, vocabulary: Vocabulary, required_names: Collection[str]
) -> Grammar:
    """Remove the specialist primitives whose gain and cost the surrogate cannot predict.

    It would overrate their novelty. Those in `required_names` or in a user's productions remain.
    """
    default_names = {production.name for production in Grammar.default().productions}
    custom = (p.primitives for p in grammar.productions if p.name not in default_names)
    names = get_specialist_primitives().intersection(grammar.primitives)
    unknown = [
        n for n in names.difference(required_names, *custom) if not vocabulary.has_primitive(n)
    ]
    with suppress(GrammarError):  # No other pipeline exists.
        return grammar.excluding(unknown)
    return grammar


class SpecialistSearch:
    """Interleave the affordable pipelines of `specialists.txt` with the proposals of `search`.

    `search` is told their results, so it accounts for them in the ensemble.
    """

    def __init__(self, search: Search, grammar: Grammar, budget: Budget) -> None:
        self._search, self._grammar, self._budget = search, grammar, budget
        self._specialists = iterate_specialists(budget.plan.profile)
        self._visited: set[PipelineSpec] = set()
        self._running: set[PipelineSpec] = set()
        self._ask_count, self._has_texts = 0, budget.plan.profile.statistics["texts"] > 0

    def ask(self) -> Proposal | None:
        self._ask_count += 1
        # The text specialists come first in the file, and often beat every other pipeline.
        is_due = self._ask_count % SPECIALIST_INTERVAL == 0 or (
            self._ask_count == 2 and self._has_texts
        )
        if is_due and (proposal := self._ask_specialist()):
            return proposal
        while proposal := self._search.ask():
            if proposal.pipeline not in self._running:
                self._visited.add(remove_fidelity(proposal.pipeline))
                return proposal
        return self._ask_specialist()

    def tell(self, result: Result) -> None:
        self._running.discard(result.pipeline)
        if result.is_final:
            self._visited.add(remove_fidelity(result.pipeline))
        self._search.tell(result)

    def _ask_specialist(self) -> Proposal | None:
        budget = self._budget
        for specialist in self._specialists:
            is_leading = budget.incumbent is None or budget.has_incumbent_learner(specialist)
            fraction = MAX_INCUMBENT_TIME_FRACTION if is_leading else MAX_TIME_FRACTION
            max_seconds = min(fraction * budget.plan.cpu_seconds, budget.remaining_seconds / 2)
            pipeline = budget.select_fidelity(specialist, max_seconds)
            is_affordable = budget.estimate_seconds(pipeline, budget.rung_rows) <= max_seconds
            if specialist in self._visited or not is_affordable:
                continue
            if derivation := self._grammar.derive(pipeline):
                self._running.add(pipeline)
                return Proposal(pipeline, derivation)
        return None
