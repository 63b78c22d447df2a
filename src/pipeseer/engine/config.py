"""The validated parameters of one fit."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from pipeseer.provenance.store import Store
from pipeseer.space.grammar.grammar import Grammar, resolve_grammar

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class FitConfig:
    """The estimator parameters that the engine reads. `AutoClassifier` documents them."""

    time_budget: float | None
    max_evaluations: int | None
    quantiles: Any
    monotonic_cst: dict[Any, int] | None
    cv: Any
    ensemble: bool
    search: str
    grammar: Grammar | Path | None
    include: Iterable[str] | None
    exclude: Iterable[str] | None
    store: Store | Path | None
    n_jobs: int | None
    client: Any
    memory_limit: int | str | None
    max_latency: float | None
    exportable: bool
    random_state: Any
    verbose: int | None

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        return cls(**{field.name: getattr(estimator, field.name) for field in fields(cls)})

    def build_grammar(self) -> Grammar:
        grammar = resolve_grammar(self.grammar)
        if self.include is not None:
            grammar = grammar.including(self.include)
        return grammar if self.exclude is None else grammar.excluding(self.exclude)


def derive_seed(random_state: Any) -> int:
    if random_state is None:  # NumPy's global generator is left untouched.
        return int(np.random.default_rng().integers(2**30))
    return int(check_random_state(random_state).randint(2**30))
