"""Start any search with a cheap pipeline, so that even the shortest budget yields a model."""

from pipeseer.provenance.records import Result
from pipeseer.search.protocol import Proposal, Search


class InitialProposalSearch:
    """Propose `initial`, unless its result is already known, and then delegate to `search`."""

    def __init__(self, initial: Proposal, search: Search) -> None:
        self._initial, self._search, self._is_pending = initial, search, True

    def ask(self) -> Proposal | None:
        if self._is_pending:
            self._is_pending = False
            return self._initial
        proposal = self._search.ask()
        if proposal is not None and proposal.pipeline == self._initial.pipeline:
            return self._search.ask()
        return proposal

    def tell(self, result: Result) -> None:
        self._is_pending &= result.pipeline != self._initial.pipeline
        self._search.tell(result)
