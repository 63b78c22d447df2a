"""Productions, and the depth and reachability analysis of a set of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from pipeseer.space.pipeline import Chain, PipelineSpec, StepSpec, UnionSpec, Value
from pipeseer.space.syntax import MAX_NESTING, Symbol

START = "<pipeline>"
DENSE_FEATURES = "<dense_features>"
NOTHING, DEFAULT = "nothing", "default"

MAX_DEPTH = MAX_NESTING
"""The maximum number of productions and unions in one pipeline's derivation."""


class GrammarError(ValueError):
    """A grammar is invalid, or derives no pipeline."""


@dataclass(frozen=True)
class HyperparameterValue:
    """The body of a value production. If `is_default`, the hyperparameter is left unset."""

    value: Value = None
    is_default: bool = False

    def __str__(self) -> str:
        return DEFAULT if self.is_default else repr(self.value)


@dataclass(eq=False)
class Production:
    """One alternative of a rule. Treat it as immutable.

    Attributes
    ----------
    body : Chain or HyperparameterValue
        In a chain, a `Symbol` may replace a step's name or a hyperparameter's value.
    source_location : str
        The file and line, for error messages.
    name : str
        `<symbol> ::= body` before pruning, so that it is the same on every dataset.
    symbols : tuple of str
        The nonterminals in the body, in expansion order.
    primitives : frozenset of str
        The primitive names in the body.
    depth : int
        The production's own contribution to `MAX_DEPTH`.
    """

    symbol: str
    body: Chain | HyperparameterValue
    source_location: str = ""
    name: str = ""
    symbols: tuple[str, ...] = field(init=False, default=())
    primitives: frozenset[str] = field(init=False, default=frozenset())
    depth: int = field(init=False, default=1)

    def __post_init__(self) -> None:
        self.name = self.name or f"{self.symbol} ::= {self.format_body()}"
        symbols, primitives = [], []
        for node in self.iterate_nodes():
            if isinstance(node, UnionSpec):
                self.depth += 1
            elif isinstance(node.name, Symbol):
                symbols.append(node.name)
            else:
                primitives.append(node.name)
                symbols += [value for _, value in node.params if isinstance(value, Symbol)]
        self.symbols, self.primitives = tuple(symbols), frozenset(primitives)

    def iterate_nodes(self) -> Iterable[StepSpec | UnionSpec]:
        """Return the steps and unions of the body in preorder."""
        return () if isinstance(self.body, HyperparameterValue) else _iterate_nodes(self.body)

    def format_body(self) -> str:
        if isinstance(self.body, HyperparameterValue):
            return str(self.body)
        return " ".join(map(str, self.body)) or NOTHING

    def __str__(self) -> str:
        return self.name


def _iterate_nodes(chain: Chain) -> Iterator[StepSpec | UnionSpec]:
    for node in chain:
        yield node
        if isinstance(node, UnionSpec):
            for branch in node.branches:
                yield from _iterate_nodes(branch)


class RuleSet:
    """Productions grouped by symbol, with their minimum derivation depths.

    Attributes
    ----------
    terminating : tuple of Production
        The productions that have a complete derivation within `MAX_DEPTH`.
    reachable : dict
        By symbol, the terminating productions that occur in some pipeline's derivation.
    extra_depth : dict
        Each production's minimum depth, minus that of its symbol.
    depth_slack : int
        `MAX_DEPTH` minus the minimum depth of a pipeline.
    """

    def __init__(self, productions: Sequence[Production]) -> None:
        min_depths: dict[str, float] = {}
        depths: dict[Production, float] = {}
        # Each pass resolves one more level of every derivation, so MAX_DEPTH + 1 passes suffice.
        for _ in range(MAX_DEPTH + 1):
            previous_depths = dict(min_depths)
            for production in reversed(productions):
                depth: float = production.depth
                for symbol in production.symbols:
                    depth += min_depths.get(symbol, inf)
                depths[production] = depth
                if depth < min_depths.get(production.symbol, MAX_DEPTH + 1):
                    min_depths[production.symbol] = depth
            if min_depths == previous_depths:
                break
        self.terminating = tuple(p for p in productions if depths[p] <= MAX_DEPTH)
        self.extra_depth = {p: int(depths[p] - min_depths[p.symbol]) for p in self.terminating}
        self.depth_slack = MAX_DEPTH - int(min_depths.get(START, MAX_DEPTH))
        self.reachable = self._find_reachable()

    def _find_reachable(self) -> dict[str, tuple[Production, ...]]:
        rules: dict[str, list[Production]] = {}
        for production in self.terminating:
            rules.setdefault(production.symbol, []).append(production)
        slack = {START: self.depth_slack} if START in rules else {}
        worklist = list(slack)
        for symbol in worklist:
            for production in rules[symbol]:
                remaining_slack = slack[symbol] - self.extra_depth[production]
                for child in production.symbols:
                    if remaining_slack > slack.get(child, -1):
                        slack[child] = remaining_slack
                        worklist.append(child)
        return {s: tuple(p for p in rules[s] if self.extra_depth[p] <= slack[s]) for s in slack}


def build_pipeline_spec(derivation: Iterable[Production]) -> PipelineSpec:
    """Build the pipeline of a complete leftmost derivation."""
    productions = iter(derivation)

    def expand_value() -> HyperparameterValue:
        body = next(productions).body
        return body if isinstance(body, HyperparameterValue) else expand_value()

    def expand_params(step: StepSpec) -> Iterator[tuple[str, Value]]:
        for name, value in step.params:
            if not isinstance(value, Symbol):
                yield name, value
            elif not (choice := expand_value()).is_default:
                yield name, choice.value

    def expand_chain(body: Chain | HyperparameterValue) -> Chain:
        assert not isinstance(body, HyperparameterValue)
        nodes: list[StepSpec | UnionSpec] = []
        for node in body:
            if isinstance(node, UnionSpec):
                nodes.append(UnionSpec(tuple([expand_chain(branch) for branch in node.branches])))
            elif isinstance(node.name, Symbol):
                nodes += expand_chain(next(productions).body)
            else:
                nodes.append(StepSpec(node.name, tuple(sorted(expand_params(node)))))
        return tuple(nodes)

    *features, learner = expand_chain(next(productions).body)
    assert isinstance(learner, StepSpec)
    return PipelineSpec(tuple(features), learner)
