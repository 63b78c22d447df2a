"""Find a grammar's derivation of a given pipeline."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeseer.space.grammar.production import (
    DEFAULT,
    MAX_DEPTH,
    START,
    HyperparameterValue,
    Production,
)
from pipeseer.space.pipeline import Chain, PipelineSpec, StepSpec, UnionSpec
from pipeseer.space.syntax import Symbol


class _Match(NamedTuple):
    """A contiguous part of a leftmost derivation."""

    depth: int = 0
    productions: tuple[Production, ...] = ()

    def concatenate(self, other: _Match) -> _Match:
        return _Match(self.depth + other.depth, self.productions + other.productions)


_Matches = dict[int, _Match]
"""The match of minimum depth for each end index in a chain."""

_EMPTY_MATCH = _Match()


def find_derivation(
    rules: Mapping[str, Sequence[Production]], pipeline: PipelineSpec
) -> tuple[Production, ...] | None:
    """Return the leftmost derivation of minimum depth, or None if none is within `MAX_DEPTH`."""
    chain = (*pipeline.features, pipeline.learner)
    matcher = _Matcher(rules, {step.name for step in pipeline.steps()})
    match = matcher.match_symbol(START, chain, 0, MAX_DEPTH).get(len(chain))
    return None if match is None else match.productions


def _keep_shallowest(matches: _Matches, end: int, match: _Match) -> None:
    if end not in matches or match.depth < matches[end].depth:
        matches[end] = match


class _Matcher:
    """A memoized top-down parser. The decreasing `max_depth` also terminates left recursion."""

    def __init__(self, rules: Mapping[str, Sequence[Production]], primitives: set[str]) -> None:
        self._rules = rules
        self._primitives = primitives
        self._symbol_cache: dict[tuple[str, int, int, int], _Matches] = {}
        self._value_cache: dict[tuple[str, str, int], _Match | None] = {}

    def match_symbol(self, symbol: str, chain: Chain, start: int, max_depth: int) -> _Matches:
        key = (symbol, id(chain), start, max_depth)
        if key not in self._symbol_cache:
            matches: _Matches = {}
            for production in self._rules.get(symbol, ()):
                if production.primitives <= self._primitives and production.depth <= max_depth:
                    body, body_depth = production.body, max_depth - production.depth
                    assert not isinstance(body, HyperparameterValue)
                    for end, match in self._match_body(body, chain, start, body_depth).items():
                        if match.depth <= body_depth:
                            head = _Match(production.depth, (production,))
                            _keep_shallowest(matches, end, head.concatenate(match))
            self._symbol_cache[key] = matches
        return self._symbol_cache[key]

    def _match_body(self, body: Chain, chain: Chain, start: int, max_depth: int) -> _Matches:
        prefixes = {start: _EMPTY_MATCH}
        for pattern in body:
            matches: _Matches = {}
            for index, prefix in prefixes.items():
                if isinstance(pattern, StepSpec) and isinstance(pattern.name, Symbol):
                    suffixes = self.match_symbol(pattern.name, chain, index, max_depth)
                    for end, suffix in suffixes.items():
                        _keep_shallowest(matches, end, prefix.concatenate(suffix))
                elif index < len(chain) and (
                    match := self._match_node(pattern, chain[index], max_depth)
                ):
                    _keep_shallowest(matches, index + 1, prefix.concatenate(match))
            if not matches:
                return matches
            prefixes = matches
        return prefixes

    def _match_node(
        self, pattern: StepSpec | UnionSpec, node: StepSpec | UnionSpec, max_depth: int
    ) -> _Match | None:
        if isinstance(pattern, StepSpec):
            if isinstance(node, StepSpec) and node.name == pattern.name:
                return self._match_params(pattern, node, max_depth)
            return None
        if not isinstance(node, UnionSpec) or len(node.branches) != len(pattern.branches):
            return None
        prefix = _EMPTY_MATCH
        for body, branch in zip(pattern.branches, node.branches, strict=True):
            if (match := self._match_body(body, branch, 0, max_depth).get(len(branch))) is None:
                return None
            prefix = prefix.concatenate(match)
        return prefix

    def _match_params(self, pattern: StepSpec, step: StepSpec, max_depth: int) -> _Match | None:
        # Values are compared by repr, since 1, 1.0 and True differ in meaning to an estimator.
        unmatched = {name: repr(value) for name, value in step.params}
        prefix = _EMPTY_MATCH
        for name, value in pattern.params:
            text = unmatched.pop(name, DEFAULT)
            if isinstance(value, Symbol):
                if (match := self._match_value(value, text, max_depth)) is None:
                    return None
                prefix = prefix.concatenate(match)
            elif repr(value) != text:
                return None
        return None if unmatched else prefix

    def _match_value(self, symbol: str, text: str, max_depth: int) -> _Match | None:
        key = (symbol, text, max_depth)
        if max_depth > 0 and key not in self._value_cache:
            matches = []
            for production in self._rules.get(symbol, ()):
                if production.symbols:
                    suffix = self._match_value(production.symbols[0], text, max_depth - 1)
                else:
                    suffix = _EMPTY_MATCH if str(production.body) == text else None
                if suffix is not None:
                    matches.append(_Match(1, (production,)).concatenate(suffix))
            self._value_cache[key] = min(matches, key=lambda match: match.depth, default=None)
        return self._value_cache.get(key)
