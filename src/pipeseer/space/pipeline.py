"""Immutable specifications of pipelines and their derivations."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from pipeseer.data.blocks import BLOCK_NAMES

Value = bool | int | float | str | None


@dataclass(frozen=True)
class StepSpec:
    """One primitive, with the hyperparameters that differ from its defaults, sorted by name."""

    name: str
    params: tuple[tuple[str, Value], ...] = ()

    def with_params(self, **params: Value) -> StepSpec:
        return replace(self, params=tuple(sorted((dict(self.params) | params).items())))

    def __str__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in self.params)
        return f"{self.name}({params})" if params else self.name


@dataclass(frozen=True)
class UnionSpec:
    """Chains that read the same input, and whose outputs are concatenated."""

    branches: tuple[Chain, ...]

    def __str__(self) -> str:
        return "[" + ", ".join(" ".join(map(str, chain)) for chain in self.branches) + "]"


Chain = tuple[StepSpec | UnionSpec, ...]


@dataclass(frozen=True)
class PipelineSpec:
    """A DAG of primitives: a chain of steps and unions that computes features, then a learner.

    A branch by column type is a union whose chains start with `numbers`, `categories`, `dates`
    or `texts`. A chain that starts with any other primitive reads `columns`, which is all of them.
    `str` returns the pipeline in the grammar's syntax.
    """

    features: Chain
    learner: StepSpec

    def steps(self) -> Iterator[StepSpec]:
        """Iterate over all steps, from left to right."""
        yield from _iterate_steps(self.features)
        yield self.learner

    def prune_column_types(self, column_types: Collection[str]) -> PipelineSpec | None:
        """Remove the branches for other column types. Return None if no branch remains."""
        features = _prune_chain(self.features, column_types)
        return None if features is None else replace(self, features=features)

    def with_params(self, **params: Value) -> PipelineSpec:
        """Return a copy with `params` set on the learner."""
        return replace(self, learner=self.learner.with_params(**params))

    def __str__(self) -> str:
        return " ".join(map(str, (*self.features, self.learner)))


@dataclass(frozen=True)
class Move:
    """One step of a derivation, with the tree search's statistics at the time of the choice."""

    production: str
    prior: float | None = None
    visits: int | None = None
    value: float | None = None


Derivation = tuple[Move, ...]


def _iterate_steps(chain: Chain) -> Iterator[StepSpec]:
    for node in chain:
        if isinstance(node, StepSpec):
            yield node
        else:
            for branch in node.branches:
                yield from _iterate_steps(branch)


def _prune_chain(chain: Chain, column_types: Collection[str]) -> Chain | None:
    if not chain:
        return chain
    head, rest = chain[0], chain[1:]
    if isinstance(head, StepSpec):
        return None if head.name in BLOCK_NAMES and head.name not in column_types else chain
    pruned = (_prune_chain(branch, column_types) for branch in head.branches)
    branches = tuple(branch for branch in pruned if branch is not None)
    if not branches:
        return None
    return (*branches[0], *rest) if len(branches) == 1 else (UnionSpec(branches), *rest)
