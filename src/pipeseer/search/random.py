"""Random search, the baseline."""

from pipeseer.search.game import GrammarGame, PartialDerivation
from pipeseer.search.tree import Node, TreeSearch, uniform
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.grammar.production import Production


class RandomSearch(TreeSearch[PartialDerivation, Production]):
    """Sample productions uniformly. The tree only prevents duplicate proposals.

    Parameters
    ----------
    grammar : Grammar
        The search space.
    seed : int, optional
        The random seed.
    """

    def __init__(self, grammar: Grammar, seed: int | None = None) -> None:
        super().__init__(GrammarGame(grammar), uniform, seed)

    def _select_action(self, node: Node[PartialDerivation, Production]) -> int:
        return self._select_random_action(node)
