"""Give each free core the time slice that the slice policy selects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeseer.prediction.context import compute_meta_features
from pipeseer.prediction.surrogate import DatasetSurrogate
from pipeseer.provenance.records import Result, StopReason
from pipeseer.provenance.sketch import SKETCH_SIZE
from pipeseer.search.applicability import specialize_pipeline
from pipeseer.search.budget import Budget
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.protocol import Proposal, Search
from pipeseer.search.slicing.policy import SlicePolicy, compute_constant_error
from pipeseer.search.slicing.state import MAX_SLOT_COUNT, SliceState, compute_pause_times
from pipeseer.space.cost import Cost
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.pipeline import PipelineSpec

MAX_MEMORY_FRACTION = 0.5  # Of the memory limit, for the training data of unfinished pipelines.
PREFERENCE_LOGITS = (4.0, 3.0, 2.0)  # Added to start the pipelines that did best on similar data.


@dataclass
class _Entry:
    """The progress of one pool pipeline. `pipeline` is None if it does not apply."""

    pipeline: PipelineSpec | None
    cost: Cost
    preference: float = 0.0
    proposal: Proposal | None = None
    is_running: bool = False
    is_finished: bool = False
    seconds: float = 0.0
    previous_error: float = 1.0


class SliceSearch:
    """Start, pause and resume the pipelines of the policy's pool.

    Parameters
    ----------
    policy : SlicePolicy
    grammar : Grammar
        Pool pipelines that it does not derive are left out.
    budget : Budget
    slot_count : int
    score_surrogate : DatasetSurrogate
        The source of each proposal's `predicted_score`.
    create_delegate : callable
        Creates the search that receives the cores that the policy delegates.
    preferred : sequence of PipelineSpec
        Pipelines that are known to do well here, best first.
    """

    def __init__(
        self,
        policy: SlicePolicy,
        grammar: Grammar,
        budget: Budget,
        slot_count: int,
        score_surrogate: DatasetSurrogate,
        create_delegate: Callable[[], Search],
        preferred: Sequence[PipelineSpec] = (),
    ) -> None:
        self._policy, self._grammar, self._budget = policy, grammar, budget
        self._slot_count, self._score_surrogate = slot_count, score_surrogate
        self._create_delegate = create_delegate
        self._delegate: Search | None = None
        self._preferences = dict(
            zip(map(remove_fidelity, preferred), PREFERENCE_LOGITS, strict=False)
        )
        self._meta_features = policy.standardize(compute_meta_features(budget.plan.profile))
        self._unit = compute_constant_error(budget.plan.profile) ** 0.5
        self._sketches = np.zeros((len(policy.pool), SKETCH_SIZE))
        self._is_scored = np.zeros(len(policy.pool), bool)
        self._results: dict[PipelineSpec, Result] = {}

    def ask(self) -> Proposal | None:
        while (index := self._select_index()) is not None:
            if proposal := self._create_proposal(index):
                return proposal
        if proposal := self._ask_delegate():
            return proposal
        # The delegate is exhausted or has converged, so only paused pipelines remain.
        index = self._select_index(resumes_only=True)
        return None if index is None else self._create_proposal(index)

    def tell(self, result: Result) -> None:
        index = self._indices.get(result.pipeline)
        if index is not None and self._entries[index].is_running:
            self._update_entry(index, result)
            score = next(iter(result.scores.values()), None)
            self._score_surrogate.observe(result.pipeline, score, None, result.status)
        if result.stop_reason is StopReason.PAUSED:
            # The delegate must neither propose it again, nor take the time so far for its cost.
            result = replace(result, reason=StopReason.TRUNCATED, seconds=0.0)
        self._results[result.pipeline] = result
        if self._delegate is not None:
            self._delegate.tell(result)

    @cached_property
    def _budget_seconds(self) -> float:
        """The wall-clock time that was left at the first `ask`."""
        return max(self._budget.remaining_seconds, 1e-3)

    @cached_property
    def _entries(self) -> list[_Entry]:
        plan, entries, seen = self._budget.plan, [], set[PipelineSpec]()
        for original in self._policy.pool:
            pipeline = specialize_pipeline(original, plan.profile)
            pipeline = pipeline and self._raise_fidelity(pipeline)
            if pipeline is None or pipeline in seen:
                entries.append(_Entry(None, Cost(1, 0, 0, 0, 0), is_finished=True))
                continue
            seen.add(pipeline)
            cost = plan.estimate_fold_cost(pipeline).scale_times(plan.n_splits)
            preference = self._preferences.get(remove_fidelity(pipeline), 0.0)
            entries.append(_Entry(pipeline, cost, preference))
        return entries

    @cached_property
    def _indices(self) -> dict[PipelineSpec | None, int]:
        return {entry.pipeline: index for index, entry in enumerate(self._entries)}

    def _raise_fidelity(self, pipeline: PipelineSpec) -> PipelineSpec:
        """The pool suits short budgets. Raise a fidelity if half the budget allows it for all."""
        max_seconds = self._budget.plan.cpu_seconds / (2 * len(self._policy.pool))
        affordable = self._budget.select_fidelity(pipeline, max_seconds)
        return max(pipeline, affordable, key=lambda p: self._budget.estimate_seconds(p, None))

    def _select_index(self, resumes_only: bool = False) -> int | None:
        """Return the pool index of the next slice, or None to delegate the core."""
        state = self._get_state(resumes_only)
        if not state.is_available.any():
            return None
        if state.is_available[0, 0] and self._entries[0].proposal is None:
            return 0
        logits = self._policy.evaluate(state).logits[0]
        logits[:-1] += [0 if entry.proposal else entry.preference for entry in self._entries]
        index = int(logits[: -1 if resumes_only else None].argmax())
        return index if index < len(self._entries) else None

    def _get_state(self, resumes_only: bool = False) -> SliceState:
        entries, plan, seconds = self._entries, self._budget.plan, self._budget_seconds
        used_bytes = sum(e.cost.bytes for e in entries if e.proposal and not e.is_finished)
        free_bytes = MAX_MEMORY_FRACTION * plan.memory_bytes / plan.n_splits - used_bytes
        can_start = [not resumes_only and e.cost.bytes <= free_bytes for e in entries]
        is_idle = np.array([not (entry.is_running or entry.is_finished) for entry in entries])
        values = (
            self._meta_features,
            is_idle & (self._is_scored | can_start),
            [entry.is_running for entry in entries],
            self._is_scored,
            self._sketches @ self._sketches.T,
            [entry.previous_error for entry in entries],
            [entry.seconds / seconds for entry in entries],
            [entry.cost.start / seconds for entry in entries],
            [entry.cost.seconds / seconds for entry in entries],
            min(max(self._budget.remaining_seconds / seconds, 0), 1),
            float(min(self._slot_count, MAX_SLOT_COUNT)),
        )
        return SliceState(*(np.asarray(value)[None] for value in values))

    def _create_proposal(self, index: int) -> Proposal | None:
        """Return None, and finish the entry, if the grammar does not derive its pipeline."""
        entry = self._entries[index]
        assert entry.pipeline is not None
        if entry.proposal is None:
            if (derivation := self._grammar.derive(entry.pipeline)) is None:
                entry.is_finished = True
                return None
            score = float(self._score_surrogate.predict([entry.pipeline]).score[0])
            entry.proposal = Proposal(entry.pipeline, derivation, score)
        pause_time = compute_pause_times(np, self._get_state())[0, index]
        entry.is_running = True
        return replace(entry.proposal, pause_seconds=float(pause_time) * self._budget_seconds)

    def _update_entry(self, index: int, result: Result) -> None:
        entry, sketch = self._entries[index], self._sketches[index]
        entry.is_running, entry.seconds = False, result.seconds
        entry.is_finished = result.stop_reason is not StopReason.PAUSED
        entry.previous_error = float(sketch @ sketch) if self._is_scored[index] else 1.0
        self._is_scored[index] = result.sketch is not None
        sketch[:] = 0 if result.sketch is None else (result.sketch / self._unit).clip(-10, 10)
        entry.is_finished |= result.sketch is None

    def _ask_delegate(self) -> Proposal | None:
        if self._delegate is None:
            self._delegate = self._create_delegate()
            for result in self._results.values():
                self._delegate.tell(result)
        while proposal := self._delegate.ask():
            if (index := self._indices.get(proposal.pipeline)) is None:
                return proposal
            if self._entries[index].proposal is None:
                self._entries[index].is_finished = True
                return proposal
        return None
