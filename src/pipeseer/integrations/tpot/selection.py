"""Select the generated TPOT candidates to evaluate next."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from pipeseer.integrations.tpot.offspring import Candidate, OffspringGenerator
from pipeseer.ranking.ranker import Ranker

MIN_BATCH_SIZE, MAX_BATCH_SIZE = 24, 100  # Candidates that are generated and ranked together.
MAX_GENERATED = 8 * MAX_BATCH_SIZE  # Between two selections, and before the first.
GENERATION_TIME_FRACTION = 0.15  # Of the time spent waiting for results.
# Mutation starts from the top candidates, and from the best candidate of several other learners.
ELITE_COUNT, OTHER_LEARNER_COUNT = 3, 7
SHORTLIST_SIZE = 96
MAX_PER_GROUP = 4  # A group is a learner, either with or without novel steps.
# Selections follow a cycle. Some slots go to rarely evaluated learners, and one to uncertainty.
CYCLE_LENGTH, RARE_LEARNER_SLOTS, UNCERTAINTY_SLOT = 8, (2, 4, 6), 7
# A novel step is a selector or transformer that the incumbent lacks. Its effect is hard to predict
# and usually harmful, so only these slots allow it, and the limit grows with the evaluation count.
NOVEL_STEP_SLOTS, EVALUATIONS_PER_NOVEL_STEP = (3, 5, UNCERTAINTY_SLOT), 24

ParentSelector = Callable[[int], Sequence[Sequence[Any]]]
"""Returns the given number of pairs of evaluated individuals, or none before the first result."""


class CandidateSelector:
    """Maintains a shortlist of the best predicted candidates, and selects from it.

    Attributes
    ----------
    incumbent_steps : set of str
        The `extra_steps` of the best evaluated pipeline.
    generated_count : int
        The number of candidates that have been ranked.
    """

    def __init__(self, ranker: Ranker, generator: OffspringGenerator) -> None:
        self._ranker, self._generator = ranker, generator
        self._shortlist: list[Candidate] = []
        self._idle_since = time.monotonic()
        self._seconds_per_candidate = 0.002
        self._learner_counts: Counter[str] = Counter()
        self._selected_signatures: set[tuple[Any, ...]] = set()
        self.incumbent_steps: set[str] = set()
        self.generated_count = 0

    def select_candidates(
        self, count: int, seconds: float, select_parents: ParentSelector
    ) -> list[Candidate]:
        """Return up to `count` that fit in `seconds` each; none if the space is exhausted."""
        idle_seconds = time.monotonic() - self._idle_since
        quota = int(GENERATION_TIME_FRACTION * idle_seconds / self._seconds_per_candidate)
        if not self.generated_count:
            self._merge_batch(self._generator.sample_minimal(2 * MAX_BATCH_SIZE), count, seconds)
            quota = MAX_GENERATED
        if quota >= MIN_BATCH_SIZE or len(self._shortlist) < count + ELITE_COUNT:
            start_time = time.monotonic()
            size = int(np.clip(quota, MIN_BATCH_SIZE, MAX_GENERATED)) + count
            batch_count = max(1, round(size / MAX_BATCH_SIZE))
            for _ in range(batch_count):
                batch = self._generate_batch(size // batch_count, select_parents)
                self._merge_batch(batch, count, seconds)
            self._idle_since = time.monotonic()
            measured = (self._idle_since - start_time) / size
            self._seconds_per_candidate = (self._seconds_per_candidate + measured) / 2
        if not self._shortlist:
            self._merge_batch(self._generator.sample_random(MAX_GENERATED), count, seconds)
        return [self._pop_candidate(seconds) for _ in range(min(count, len(self._shortlist)))]

    def _generate_batch(self, size: int, select_parents: ParentSelector) -> list[Candidate]:
        """Generate 20% offspring of evaluated pipelines, 75% mutated elites and 5% random ones."""
        pairs = select_parents(size // 5)
        candidates = self._filter_least_novel(self._shortlist)
        elites = candidates[:ELITE_COUNT]
        for candidate in candidates:
            is_new_learner = all(candidate.learner_name != elite.learner_name for elite in elites)
            if is_new_learner and len(elites) < ELITE_COUNT + OTHER_LEARNER_COUNT:
                elites.append(candidate)
        parents = list(islice(cycle(elites), 19 * size // 20 - len(pairs)))
        split = 3 * len(parents) // 4
        return [
            *self._generator.create_offspring(pairs),
            *self._generator.mutate_learners(parents[:split]),
            *self._generator.mutate_pipelines(parents[split:]),
            *self._generator.sample_random(size - len(pairs) - len(parents)),
        ]

    def _merge_batch(self, batch: list[Candidate], count: int, seconds: float) -> None:
        if not batch:
            return
        self.generated_count += len(batch)
        candidates = self._shortlist + batch
        specs = [candidate.spec for candidate in candidates]
        elite_indices = self._ranker.choose(specs, min(ELITE_COUNT, len(specs)), seconds=seconds)
        # Best first, except that candidates predicted to exceed `seconds` are last, by cost.
        costs = self._ranker.rank(specs)["predicted_seconds"].clip(lower=seconds)
        indices = dict.fromkeys([*elite_indices, *costs.sort_values(kind="stable").index])
        candidates = self._sort_for_diversity([candidates[index] for index in indices])
        size = SHORTLIST_SIZE + count
        self._shortlist, discarded = candidates[:size], candidates[size:]
        # These may be generated again, and rank higher given later results.
        self._generator.seen_keys.difference_update(candidate.key for candidate in discarded)

    def _sort_for_diversity(self, candidates: list[Candidate]) -> list[Candidate]:
        """Move near duplicates, too novel pipelines and the excess of each group to the end."""
        signatures, group_sizes = set(self._selected_signatures), Counter[tuple[str, bool]]()
        min_novel = min(map(self._count_novel_steps, candidates))
        max_novel = min_novel + 1 + self._learner_counts.total() // EVALUATIONS_PER_NOVEL_STEP
        penalties = {}
        for candidate in candidates:
            signature, novel_count = _get_signature(candidate), self._count_novel_steps(candidate)
            is_duplicate, is_too_novel = signature in signatures, novel_count > max_novel
            signatures.add(signature)
            group = candidate.learner_name, novel_count > min_novel
            group_sizes[group] += not (is_duplicate or is_too_novel)
            penalties[candidate] = (is_duplicate, is_too_novel, group_sizes[group] > MAX_PER_GROUP)
        return sorted(candidates, key=penalties.__getitem__)

    def _count_novel_steps(self, candidate: Candidate) -> int:
        return sum(name not in self.incumbent_steps for name in candidate.extra_steps)

    def _filter_least_novel(self, candidates: list[Candidate]) -> list[Candidate]:
        min_novel = min(map(self._count_novel_steps, candidates), default=0)
        return [c for c in candidates if self._count_novel_steps(c) == min_novel]

    def _pop_candidate(self, seconds: float) -> Candidate:
        counts = self._learner_counts
        slot = counts.total() % CYCLE_LENGTH
        distinct = [
            c for c in self._shortlist if _get_signature(c) not in self._selected_signatures
        ]
        candidates = distinct or self._shortlist
        if slot not in NOVEL_STEP_SLOTS:
            candidates = self._filter_least_novel(candidates)
        if slot in RARE_LEARNER_SLOTS:
            rare = [c for c in candidates if 2 * counts[c.learner_name] < max(counts.values())]
            candidates = rare or candidates
        specs = [candidate.spec for candidate in candidates]
        if slot == UNCERTAINTY_SLOT:
            ranking = self._ranker.rank(specs)
            is_fast = ranking["predicted_seconds"] <= ranking["predicted_seconds"].median()
            selected = candidates[ranking["uncertainty"][is_fast].idxmax()]
        else:
            selected = candidates[self._ranker.choose(specs, 1, seconds=seconds)[0]]
        self._shortlist.remove(selected)
        counts[selected.learner_name] += 1
        self._selected_signatures.add(_get_signature(selected))
        return selected


def _get_signature(candidate: Candidate) -> tuple[Any, ...]:
    """Return a key that ignores scalers, and the hyperparameters of preprocessing steps."""
    return candidate.spec.learner, *candidate.extra_steps
