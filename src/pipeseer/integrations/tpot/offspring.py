"""Generate candidates with TPOT's variation operators, in about a millisecond each."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np
from ConfigSpace import ConfigurationSpace
from sklearn.base import BaseEstimator
from tpot.evolvers import BaseEvolver
from tpot.search_spaces.base import SearchSpace, SklearnIndividual
from tpot.search_spaces.pipelines.choice import ChoicePipelineIndividual
from tpot.search_spaces.pipelines.graph import GraphPipelineIndividual
from tpot.search_spaces.pipelines.sequential import SequentialPipelineIndividual

from pipeseer.space.describing import describe
from pipeseer.space.pipeline import PipelineSpec, StepSpec

_OPERATIONS = (("mutate",), ("crossover",), ("mutate", "crossover"), ("crossover", "mutate"))
PREFIX_COUNT = 10  # Distinct preprocessing sequences among the minimal pipelines.
MAX_STEP_SAMPLES = 30
LEARNER_MUTATION_PROBABILITY = 0.4  # TPOT's mutation keeps the learner half of the time.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A TPOT individual. `parents` are the keys of its nearest evaluated ancestors."""

    individual: SklearnIndividual
    key: Any
    estimator: BaseEstimator
    spec: PipelineSpec
    parents: tuple[Any, ...] | None
    variation: str | None

    @property
    def learner_name(self) -> str:
        return self.spec.learner.name

    @cached_property
    def extra_steps(self) -> tuple[str, ...]:
        """The names of the steps before the learner, excluding scalers."""
        return _get_extra_steps(list(self.spec.steps())[:-1])


class OffspringGenerator:
    """Generates unique candidates: those whose key is in `seen_keys` are discarded."""

    def __init__(
        self, evolver: BaseEvolver, space: SearchSpace, flatten: bool, memory: Any
    ) -> None:
        self._evolver, self._rng = evolver, evolver.rng
        self._flatten, self._memory = flatten, memory
        # An individual references its search space, which is 98% of the cost of a deep copy.
        self._deepcopy_memo = {id(subspace): subspace for subspace in _iterate_subspaces(space)}
        self._probabilities = [
            getattr(evolver, f"{'_then_'.join(operations)}_probability")
            for operations in _OPERATIONS
        ]
        self.seen_keys: set[Any] = set()

    def sample_random(self, count: int) -> list[Candidate]:
        individuals = islice(self._evolver.individual_generator, count)
        return list(filter(None, map(self._create_candidate, individuals)))

    def sample_minimal(self, count: int) -> list[Candidate]:
        """Sample pipelines in which each step before the learner is a scaler or a passthrough.

        Fewer than 5% of TPOT's linear pipelines are minimal. Its graph pipelines start small.
        """
        prefixes = list(islice(self._evolver.individual_generator, PREFIX_COUNT))
        if not isinstance(prefixes[0], SequentialPipelineIndividual):
            return self.sample_random(count)
        *step_spaces, learner_space = prefixes[0].search_spaces
        for prefix in prefixes:
            for index, space in enumerate(step_spaces):
                samples = (space.generate(self._rng) for _ in range(MAX_STEP_SAMPLES))
                prefix.pipeline[index] = next(filter(_is_minimal, samples), prefix.pipeline[index])
        individuals = [self._copy_individual(prefix) for prefix in islice(cycle(prefixes), count)]
        for individual in individuals:
            individual.pipeline[-1] = learner_space.generate(self._rng)
        return list(filter(None, map(self._create_candidate, individuals)))

    def create_offspring(self, pairs: Sequence[Sequence[SklearnIndividual]]) -> list[Candidate]:
        """Vary `pairs` of evaluated parents, with the evolver's operator probabilities."""
        indices = self._rng.choice(len(_OPERATIONS), len(pairs), p=self._probabilities)
        children = (
            self._create_child(pair, _OPERATIONS[i], tuple(parent.unique_id() for parent in pair))
            for pair, i in zip(pairs, indices, strict=True)
        )
        return list(filter(None, children))

    def mutate_pipelines(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Mutate candidates that have been predicted, but not evaluated."""
        children = (self._create_child([c.individual], ("mutate",), c.parents) for c in candidates)
        return list(filter(None, children))

    def mutate_learners(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Resample some of each learner's hyperparameters, or occasionally the learner itself.

        TPOT's own mutation changes them only 10% of the time, and then resamples all of them.
        """
        children = []
        for parent in candidates:
            child = self._copy_individual(parent.individual)
            *containers, learner = _get_learner_path(child)
            operations: tuple[str, ...] = ("mutate",)
            if (
                containers
                and isinstance(containers[-1], ChoicePipelineIndividual)
                and self._rng.random() < LEARNER_MUTATION_PROBABILITY
            ):
                containers[-1].mutate(rng=self._rng)
            else:
                operations += ("crossover",)
                learner.mutate(rng=self._rng)
                original = self._copy_individual(_get_learner_path(parent.individual)[-1])
                for _ in range(self._rng.integers(1, 3)):  # Each restores half of the values.
                    learner.crossover(original, rng=self._rng)
            for container in containers:
                if isinstance(container, GraphPipelineIndividual):
                    container.graphkey = None  # TPOT invalidates it only on a graph mutation.
            children.append(self._create_candidate(child, parent.parents, operations))
        return list(filter(None, children))

    def _create_child(
        self,
        pair: Sequence[SklearnIndividual],
        operations: tuple[str, ...],
        parents: tuple[Any, ...] | None,
    ) -> Candidate | None:
        child = self._copy_individual(pair[0])
        for operation in operations:
            if operation == "mutate":
                child.mutate(rng=self._rng)
            else:
                child.crossover(self._copy_individual(pair[1]), rng=self._rng)
        return self._create_candidate(child, parents, operations)

    def _copy_individual(self, individual: SklearnIndividual) -> SklearnIndividual:
        return copy.deepcopy(individual, dict(self._deepcopy_memo))

    def _create_candidate(
        self,
        individual: SklearnIndividual,
        parents: tuple[Any, ...] | None = None,
        operations: tuple[str, ...] = (),
    ) -> Candidate | None:
        if (key := individual.unique_id()) in self.seen_keys:
            return None
        self.seen_keys.add(key)
        method = "export_flattened_graphpipeline" if self._flatten else "export_pipeline"
        try:
            estimator = getattr(individual, method)(memory=self._memory)
        except Exception:  # TPOT would mark the individual as invalid and continue.
            return None
        variation = " , ".join(f"ind_{name}" for name in operations) or None
        return Candidate(individual, key, estimator, describe(estimator), parents, variation)


def _get_extra_steps(steps: Iterable[StepSpec]) -> tuple[str, ...]:
    names = (step.name for step in steps)
    return tuple(name for name in names if name != "passthrough" and not name.endswith("_scaler"))


def _is_minimal(individual: SklearnIndividual) -> bool:
    try:
        return not _get_extra_steps(describe(individual.export_pipeline()).steps())
    except Exception:  # The individual is invalid.
        return False


def _get_learner_path(individual: SklearnIndividual) -> list[SklearnIndividual]:
    """Return the nested individuals from `individual` down to the final estimator."""
    match individual:
        case SequentialPipelineIndividual():
            return [individual, *_get_learner_path(individual.pipeline[-1])]
        case ChoicePipelineIndividual(node=inner) | GraphPipelineIndividual(root=inner):
            return [individual, *_get_learner_path(inner)]
    return [individual]


def _iterate_subspaces(space: Any) -> Iterator[SearchSpace | ConfigurationSpace]:
    """Yield the nested spaces. They can be shared, because each is reseeded before sampling."""
    if isinstance(space, SearchSpace):
        yield space
        for value in vars(space).values():
            yield from _iterate_subspaces(value)
    elif isinstance(space, ConfigurationSpace):
        yield space
    elif isinstance(space, list | tuple | np.ndarray) and np.ndim(space) == 1:
        for item in space:
            if isinstance(item, SearchSpace):
                yield from _iterate_subspaces(item)
