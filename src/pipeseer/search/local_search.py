"""Local search: mutate a few productions of a derivation."""

from collections import defaultdict, deque
from collections.abc import Sequence
from random import Random

from pipeseer.search.game import GrammarGame
from pipeseer.space.grammar.production import DEFAULT, START, Production
from pipeseer.space.pipeline import PipelineSpec


def sample_neighbor(
    game: GrammarGame, derivation: Sequence[Production], mutation_count: int, rng: Random
) -> PipelineSpec:
    """Replace `mutation_count` productions, and reuse the others wherever their symbols recur.

    The start production is kept, since replacing it would discard most of the pipeline. A symbol
    that a mutation introduces takes its `default` alternative, if it has one.
    """
    rules = game.grammar.rules.reachable
    mutable_indices = [
        index
        for index, production in enumerate(derivation)
        if len(rules[production.symbol]) > 1 and production.symbol != START
    ]
    mutated_indices = rng.sample(mutable_indices, min(mutation_count, len(mutable_indices)))
    queues: defaultdict[str, deque[Production]] = defaultdict(deque)
    for index, production in enumerate(derivation):
        if index in mutated_indices:
            alternatives = [other for other in rules[production.symbol] if other is not production]
            production = rng.choice(alternatives)
        queues[production.symbol].append(production)

    state = game.get_initial_state()
    while actions := game.get_legal_actions(state):
        queue = queues[actions[0].symbol]
        if not queue or (action := queue.popleft()) not in actions:
            defaults = [option for option in actions if option.format_body() == DEFAULT]
            action = rng.choice(defaults or actions)
        state = game.apply_action(state, action)
    return game.build_pipeline(state)
