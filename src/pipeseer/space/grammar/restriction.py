"""Remove the primitives that cannot meet the requirements of one fit from a grammar."""

from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.grammar.production import GrammarError
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.objectives import Objective


def restrict_to_objective(grammar: Grammar, objective: Objective) -> Grammar:
    """Remove the learners and target transforms that cannot be trained for `objective`."""
    unsupported = [
        name
        for name, primitive in grammar.primitives.items()
        if primitive.role in ("learner", "target") and objective.family not in primitive.objectives
    ]
    try:
        return grammar.excluding(unsupported)
    except GrammarError:
        raise GrammarError(
            f"No pipeline can be trained for the objective {objective.name!r}, which "
            f"{', '.join(unsupported)} cannot have. Include another learner, or pass "
            "objective='squared_error'."
        ) from None


def restrict_to_monotonic(grammar: Grammar) -> Grammar:
    """Remove the learners that cannot satisfy a monotonic constraint."""
    primitives = grammar.primitives
    supported = [name for name in grammar.learners if primitives[name].monotonic_knots is not None]
    if not supported:
        names = [name for name, p in BUILTIN_PRIMITIVES.items() if p.monotonic_knots is not None]
        raise GrammarError(
            f"monotonic_cst needs one of the learners {', '.join(names)}, but the search has only "
            f"{', '.join(grammar.learners)}."
        )
    return grammar.including(supported)
