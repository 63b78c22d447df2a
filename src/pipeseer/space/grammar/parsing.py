"""Parse the text of a grammar into productions.

file := ("include" name | symbol "::=" alternative ("|" alternative)*)*
alternative := chain | literal | "default"
"""

from functools import cache
from importlib.resources import files
from itertools import pairwise

from pipeseer.space.grammar.production import (
    DEFAULT,
    NOTHING,
    GrammarError,
    HyperparameterValue,
    Production,
)
from pipeseer.space.pipeline import Chain, StepSpec, UnionSpec
from pipeseer.space.syntax import ParseError, Parser, is_literal, is_symbol, tokenize

BUNDLED_GRAMMARS = ("alphad3m", "default", "foundation")
INCLUDE = "include"
MAX_BRANCHES = 16

_EMPTY_STEP = StepSpec(NOTHING)


@cache
def read_bundled_grammar(name: str) -> tuple[Production, ...]:
    path = files("pipeseer.space") / "grammars" / f"{name}.grammar"
    included, added = parse_grammar(path.read_text(encoding="utf-8"), path.name)
    return (*included, *added)


def parse_grammar(text: str, source: str) -> tuple[list[Production], list[Production]]:
    """Return the included productions and the added productions, without duplicates."""
    included: dict[str, Production] = {}
    tokens: list[str] = []
    locations: list[str] = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        line_tokens, location = tokenize(line), f"{source}, line {line_number}"
        if line_tokens[:1] != [INCLUDE]:
            tokens += line_tokens
            locations += [location] * len(line_tokens)
        elif len(line_tokens) == 2 and line_tokens[1] in BUNDLED_GRAMMARS:
            included |= {p.name: p for p in read_bundled_grammar(line_tokens[1])}
        else:
            options = " or ".join(f"'{INCLUDE} {name}'" for name in BUNDLED_GRAMMARS)
            raise GrammarError(f"{location}: expected {options}")

    starts = [index - 1 for index, token in enumerate(tokens) if token == "::=" and index]
    if tokens and starts[:1] != [0]:
        raise GrammarError(f"{locations[0]}: expected a rule, such as '<pipeline> ::= linear'")
    added: dict[str, Production] = {}
    for start, end in pairwise([*starts, len(tokens)]):
        for production in _parse_rule(tokens[start:end], locations[start:end]):
            if production.name not in included:
                added.setdefault(production.name, production)
    return list(included.values()), list(added.values())


def _parse_rule(tokens: list[str], locations: list[str]) -> list[Production]:
    parser = Parser(tokens, allow_symbols=True)
    symbol, productions = parser.peek(), []
    try:
        if not is_symbol(symbol):
            raise parser.create_error("a <symbol> before '::='")
        parser.position = min(2, len(tokens))
        parser.accept("|")
        while True:
            start = parser.position
            production = Production(symbol, _parse_alternative(parser), locations[start])
            unions = (node for node in production.iterate_nodes() if isinstance(node, UnionSpec))
            if production.depth > 1 and sum(len(u.branches) for u in unions) > MAX_BRANCHES:
                raise ParseError(f"an alternative has more than {MAX_BRANCHES} branches", start)
            productions.append(production)
            if parser.is_at_end():
                return productions
            if not parser.accept("|"):
                raise parser.create_error("'|' or the next rule")
    except ParseError as error:
        location = locations[min(error.position, len(locations) - 1)]
        raise GrammarError(f"{location}: {error}") from None


def _parse_alternative(parser: Parser) -> Chain | HyperparameterValue:
    if parser.accept(DEFAULT):
        return HyperparameterValue(is_default=True)
    if is_literal(parser.peek()):
        return HyperparameterValue(parser.parse_value())
    start = parser.position
    if chain := parser.parse_chain():
        return _remove_empty_steps(chain, start)
    raise parser.create_error(f"a primitive, a <symbol>, a value or '{NOTHING}'")


def _remove_empty_steps(chain: Chain, position: int) -> Chain:
    nodes: list[StepSpec | UnionSpec] = []
    for node in chain:
        if isinstance(node, UnionSpec):
            if len(node.branches) < 2:
                raise ParseError("a union needs two branches, separated by a comma", position)
            nodes.append(UnionSpec(tuple(_remove_empty_steps(b, position) for b in node.branches)))
        elif node != _EMPTY_STEP:
            nodes.append(node)
    return tuple(nodes)
