"""Remove the branches for absent column types from a grammar."""

from collections.abc import Collection, Sequence
from itertools import product

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.space.grammar.production import HyperparameterValue, Production
from pipeseer.space.pipeline import Chain, StepSpec, UnionSpec


def prune_productions(
    productions: Sequence[Production], column_types: Collection[str]
) -> list[Production]:
    """Remove the branches that read a column type outside `column_types`.

    A branch that starts with a symbol may be removed in only some derivations. Its production then
    appears both with and without the branch.
    """
    absent = set(BLOCK_NAMES).difference(column_types)
    bodies = [
        (p.symbol, p.body) for p in productions if not isinstance(p.body, HyperparameterValue)
    ]
    removable = set(absent)
    while added := {s for s, body in bodies if _is_removable(body, removable)} - removable:
        removable |= added

    def get_variants(chain: Chain) -> list[Chain]:
        if not chain:
            return [chain]
        if isinstance(head := chain[0], StepSpec):
            return [] if head.name in absent else [chain]
        options: list[list[Chain | None]] = [
            [*get_variants(branch), *[None] * _is_removable(branch, removable)]
            for branch in head.branches
        ]
        unions = (tuple(b for b in choice if b is not None) for choice in product(*options))
        return [(*(u[0] if len(u) == 1 else [UnionSpec(u)]), *chain[1:]) for u in unions if u]

    pruned = []
    for production in productions:
        if isinstance(production.body, HyperparameterValue):
            pruned.append(production)
            continue
        pruned += [
            production
            if body == production.body
            else Production(production.symbol, body, production.source_location, production.name)
            for body in get_variants(production.body)
        ]
    return pruned


def _is_removable(chain: Chain, removable: Collection[str]) -> bool:
    if not chain:
        return False
    if isinstance(head := chain[0], StepSpec):
        return head.name in removable
    return all(_is_removable(branch, removable) for branch in head.branches)
