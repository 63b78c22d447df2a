"""Pipeline synthesis as a single-player game."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pipeseer.space.grammar.derivation import find_derivation
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.grammar.production import START, Production, build_pipeline_spec
from pipeseer.space.pipeline import PipelineSpec


class Game[State, Action](Protocol):
    """The environment of a tree search. Episodes are finite; `str(action)` is a display name."""

    def get_initial_state(self) -> State: ...

    def get_legal_actions(self, state: State) -> Sequence[Action]:
        """Return the legal actions. A terminal state has none."""

    def apply_action(self, state: State, action: Action) -> State: ...

    def build_pipeline(self, state: State) -> PipelineSpec:
        """Return the pipeline of a terminal state."""

    def find_actions(self, pipeline: PipelineSpec) -> Sequence[Action] | None:
        """Return an action sequence that builds `pipeline`, or None if it is unreachable."""


class PartialDerivation(NamedTuple):
    """The applied productions, the unexpanded symbols, and the remaining depth slack."""

    history: tuple[Production, ...]
    symbols: tuple[str, ...]
    depth_slack: int


class GrammarGame:
    """The game whose actions expand the leftmost symbol by a production (AlphaD3M, section 2.2).

    A production is legal only if the derivation can still end within the depth limit.

    Parameters
    ----------
    grammar : Grammar
        The search space, usually the result of `Grammar.for_table`.
    """

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._rules = grammar.rules
        self._legal_actions: dict[tuple[str, int], tuple[Production, ...]] = {}

    def get_initial_state(self) -> PartialDerivation:
        return PartialDerivation((), (START,), self._rules.depth_slack)

    def get_legal_actions(self, state: PartialDerivation) -> Sequence[Production]:
        _, symbols, depth_slack = state
        if not symbols:
            return ()
        if (key := (symbols[0], depth_slack)) not in self._legal_actions:
            productions, extra_depth = self._rules.reachable[symbols[0]], self._rules.extra_depth
            self._legal_actions[key] = tuple(
                production for production in productions if extra_depth[production] <= depth_slack
            )
        return self._legal_actions[key]

    def apply_action(self, state: PartialDerivation, action: Production) -> PartialDerivation:
        return PartialDerivation(
            (*state.history, action),
            action.symbols + state.symbols[1:],
            state.depth_slack - self._rules.extra_depth[action],
        )

    def build_pipeline(self, state: PartialDerivation) -> PipelineSpec:
        return build_pipeline_spec(state.history)

    def find_actions(self, pipeline: PipelineSpec) -> Sequence[Production] | None:
        return find_derivation(self._rules.reachable, pipeline)
