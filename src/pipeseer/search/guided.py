"""The default search: score candidates with the surrogate, and propose the most promising."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from math import inf

import numpy as np
from scipy.spatial.distance import cdist

from pipeseer.prediction.surrogate import (
    TIMEOUT_COST_FACTOR,
    DatasetSurrogate,
    PerformancePrediction,
)
from pipeseer.provenance.records import Result, StopReason
from pipeseer.search.applicability import add_feature_selection, is_applicable
from pipeseer.search.budget import MAX_SURROGATE_ROWS, Budget, CostPredictor
from pipeseer.search.candidates import CandidateGenerator
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.protocol import Proposal
from pipeseer.space.pipeline import PipelineSpec

MAX_CANDIDATES = 160
CANDIDATES_PER_SECOND = 50  # From each source. Without a time budget, a proposal counts as 0.2 s.
COST_OFFSET_FRACTION = 0.1  # Of the CPU budget; added to each cost to limit the bias to cheap ones.
GENERATED_PRIOR_WEIGHT = 0.35  # Corrects for selecting the maximum of many noisy predictions.
INAPPLICABLE_PRIOR_WEIGHT = 1e-3  # Such pipelines run only if the grammar has no others.
PORTFOLIO_PROPOSALS = 10  # Before this many, generating candidates costs more than it gains.
NOVELTY_SCALE = 2.0  # The squared embedding distance of pipelines that differ in one production.
INCUMBENT_TIME_FACTOR = 2.5  # Multiplies the time allocation of the incumbent's learner.
# The search has converged after this many results if every gain is below NOISE_GAIN / row count.
MIN_RESULTS_TO_CONVERGE, NOISE_GAIN = 40, 0.4


@dataclass
class _Candidate:
    """`adapted` is `original` plus any feature selection, and runs if the grammar derives it."""

    adapted: PipelineSpec
    original: PipelineSpec
    prior_weight: float
    embedding: np.ndarray


class SurrogateSearch:
    """Propose the first portfolio pipeline, then those with the highest ensemble gain per second.

    Parameters
    ----------
    generator : CandidateGenerator
        The source of candidates beyond `portfolio`.
    loss_surrogate, score_surrogate : DatasetSurrogate
        Surrogates of the objective, which selects candidates, and of the user's metric.
    budget : Budget
    portfolio : iterable of Pipeline
        Pipelines that performed well on other datasets, by descending prior weight.
    required_primitives : collection of str
        Primitives that must each appear in an early proposal.
    stop_early : bool
        Whether to stop once the predicted gains are within validation noise.
    preserve_fidelity : bool
        Whether to keep fidelity values, such as a learning rate, that the grammar specifies.
    """

    def __init__(
        self,
        generator: CandidateGenerator,
        loss_surrogate: DatasetSurrogate,
        score_surrogate: DatasetSurrogate,
        budget: Budget,
        portfolio: Iterable[PipelineSpec],
        required_primitives: Collection[str] = (),
        stop_early: bool = True,
        preserve_fidelity: bool = False,
    ) -> None:
        self._generator, self._budget, self._profile = generator, budget, loss_surrogate.profile
        self._loss_surrogate, self._score_surrogate = loss_surrogate, score_surrogate
        self._stop_early, self._preserve_fidelity = stop_early, preserve_fidelity
        # The portfolio order has more weight where the surrogate must extrapolate.
        exponent = 0.5 if budget.plan.train_rows <= MAX_SURROGATE_ROWS else 3
        self._portfolio = (
            (pipeline, (10 / (3 + rank)) ** exponent) for rank, pipeline in enumerate(portfolio)
        )
        self._required_primitives = set(required_primitives)
        self._candidates: dict[PipelineSpec, _Candidate] = {}
        self._visited: set[PipelineSpec] = set()
        self._losses: dict[PipelineSpec, float] = {}
        self._started_embeddings: dict[PipelineSpec, np.ndarray] = {}
        self._ask_count, self._consecutive_skips, self._generation_quota = 0, 0, 0.0
        self._previous_seconds = self._initial_seconds = inf

    def ask(self) -> Proposal | None:
        remaining_seconds = self._budget.remaining_seconds
        if not self._ask_count:
            self._initial_seconds = remaining_seconds
        if self._consecutive_skips >= 2 and remaining_seconds < self._initial_seconds / 20:
            return None
        self._ask_count += 1
        if self._ask_count == 1:
            self._add_candidates(islice(self._portfolio, 1))
            if proposal := self._select_proposal():
                return proposal
        self._add_candidates(self._portfolio)
        if self._ask_count <= 2 and self._required_primitives:
            pipelines = self._generator.sample_with_primitives(self._required_primitives)
            self._add_candidates(zip(pipelines, repeat(GENERATED_PRIOR_WEIGHT)))
        previous_seconds, self._previous_seconds = self._previous_seconds, remaining_seconds
        elapsed_seconds = 0.2 if previous_seconds == inf else previous_seconds - remaining_seconds
        self._generation_quota += CANDIDATES_PER_SECOND * elapsed_seconds
        has_quota = self._generation_quota >= CANDIDATES_PER_SECOND
        if has_quota and self._ask_count > PORTFOLIO_PROPOSALS:
            self._generate_candidates(min(int(self._generation_quota), MAX_CANDIDATES))
        has_more = True
        while (proposal := self._select_proposal()) is None and not self._candidates and has_more:
            has_more = self._generate_candidates(MAX_CANDIDATES // 4)
        return proposal

    def tell(self, result: Result) -> None:
        pipeline, status = result.pipeline, result.status
        if result.is_final:
            self._visited.add(key := self._get_key(pipeline))
            if key not in self._started_embeddings:  # A result restored by a warm start.
                self._started_embeddings[key] = self._loss_surrogate.embed([pipeline])[0]
            self._candidates.pop(key, None)
            self._required_primitives -= _get_primitive_names(pipeline)
        self._consecutive_skips = self._consecutive_skips + 1 if status == "skipped" else 0
        if self._consecutive_skips:
            for candidate in self._candidates.values():
                if candidate.original.learner.name == pipeline.learner.name:
                    candidate.prior_weight *= 0.5
        score = next(iter(result.scores.values()), None)
        self._loss_surrogate.observe(pipeline, result.loss, self._estimate_seconds(result), status)
        self._score_surrogate.observe(pipeline, score, None, status)
        if result.loss is not None:
            self._losses[pipeline] = result.loss

    def _estimate_seconds(self, result: Result) -> float | None:
        """Extrapolate the measured time to a complete evaluation on all rows, if it is usable."""
        is_pruned = result.status == "dropped" or result.stop_reason is StopReason.PRUNED
        if self._budget.remaining_seconds == inf or is_pruned:
            return None
        row_count = self._budget.plan.train_rows
        seconds = result.seconds * row_count / (result.rows or row_count)
        return seconds * (TIMEOUT_COST_FACTOR if result.stop_reason is StopReason.TRUNCATED else 1)

    def _get_key(self, pipeline: PipelineSpec) -> PipelineSpec:
        """Return the deduplication key."""
        return pipeline if self._preserve_fidelity else remove_fidelity(pipeline)

    def _select_fidelity(
        self, pipeline: PipelineSpec, predict_costs: CostPredictor | None = None
    ) -> PipelineSpec:
        if self._preserve_fidelity and pipeline != remove_fidelity(pipeline):
            return pipeline
        time_factor = INCUMBENT_TIME_FACTOR if self._budget.has_incumbent_learner(pipeline) else 1
        return self._budget.select_fidelity(pipeline, None, predict_costs, time_factor)

    def _add_candidates(self, weighted_pipelines: Iterable[tuple[PipelineSpec, float]]) -> None:
        added: dict[PipelineSpec, tuple[PipelineSpec, PipelineSpec, float]] = {}
        for pipeline, prior_weight in weighted_pipelines:
            key = self._get_key(adapted := add_feature_selection(pipeline, self._profile))
            if key not in self._visited and key not in self._candidates:
                added.setdefault(key, (adapted, pipeline, prior_weight))
        pipelines = [self._select_fidelity(adapted) for adapted, _, _ in added.values()]
        for key, embedding in zip(added, self._loss_surrogate.embed(pipelines), strict=True):
            self._candidates[key] = _Candidate(*added[key], embedding)

    def _generate_candidates(self, count: int) -> bool:
        """Score new pipelines and keep the best. Return False if the tree search is exhausted."""
        self._generation_quota = 0
        from_tree = self._generator.search_tree(count)
        neighbors = list(self._generator.sample_neighbors(self._get_best_pipelines(), count))
        if not (pipelines := from_tree + neighbors):
            return False
        prior_weights = [
            GENERATED_PRIOR_WEIGHT
            if is_applicable(pipeline, self._profile)
            else INAPPLICABLE_PRIOR_WEIGHT
            for pipeline in pipelines
        ]
        prediction = self._loss_surrogate.predict(pipelines)
        acquisition = self._compute_acquisition(pipelines, prediction) * prior_weights
        for pipeline, reward in zip(from_tree, acquisition.tolist(), strict=False):
            self._generator.report_reward(pipeline, reward)
        order = np.argsort(-acquisition, kind="stable")
        if len(self._candidates) > MAX_CANDIDATES // 8:  # A small grammar needs all candidates.
            order = order[: count // 2]
        self._add_candidates((pipelines[index], prior_weights[index]) for index in order)
        return bool(from_tree)

    def _get_best_pipelines(self) -> list[PipelineSpec]:
        """Return the top three pipelines, then the best one of each of the top three learners."""
        ranked = sorted(self._losses, key=self._losses.__getitem__)
        best_by_learner: dict[str, PipelineSpec] = {}
        for pipeline in ranked:
            best_by_learner.setdefault(pipeline.learner.name, pipeline)
        return ranked[:3] + list(best_by_learner.values())[:3]

    def _compute_acquisition(
        self, pipelines: Sequence[PipelineSpec], prediction: PerformancePrediction
    ) -> np.ndarray:
        """Compute expected gain per second. A truncated iterative run keeps part of its gain."""
        plan, remaining = self._budget.plan, max(self._budget.remaining_seconds, 1e-3)
        can_truncate = np.array([plan.runs_in_thread(pipeline) for pipeline in pipelines])
        truncated_seconds = np.minimum(prediction.seconds, plan.cpu_seconds / 3)
        seconds = np.where(can_truncate, truncated_seconds, prediction.seconds)
        process_timeout = min(remaining, plan.cpu_seconds / 4) if remaining < inf else inf
        timeouts = np.where(can_truncate, 2 * remaining, process_timeout)
        completion_probability = 1 / (1 + (seconds / timeouts) ** 2)
        costs = seconds + COST_OFFSET_FRACTION * plan.cpu_seconds
        success_probability = 1.01 - prediction.failure_probability
        return prediction.gain * success_probability * completion_probability / costs

    def _select_proposal(self) -> Proposal | None:
        """Return None if no candidate remains or the search has converged."""
        if not self._candidates:
            return None
        keys, candidates = zip(*self._candidates.items(), strict=True)
        embeddings = np.array([candidate.embedding for candidate in candidates])
        prediction = self._loss_surrogate.predict(embeddings)
        novelty = self._compute_novelty(embeddings)
        prior_weights = [candidate.prior_weight for candidate in candidates]
        acquisition = self._compute_acquisition(keys, prediction) * novelty * prior_weights
        required = self._required_primitives
        if required and self._ask_count % 2 == 0:
            acquisition *= [1e9 if _get_primitive_names(key) & required else 1 for key in keys]
        elif not required and self._has_converged(prediction):
            return None
        order = np.argsort(-acquisition, kind="stable").tolist()
        for rank, index in enumerate(order):
            del self._candidates[keys[index]]
            self._visited.add(keys[index])
            if proposal := self._create_proposal(candidates[index]):
                for evicted_index in order[rank + MAX_CANDIDATES :]:
                    del self._candidates[keys[evicted_index]]
                return proposal
        return None

    def _has_converged(self, prediction: PerformancePrediction) -> bool:
        min_gain = NOISE_GAIN / self._profile.statistics["validation_rows"]
        can_stop = self._stop_early and len(self._losses) >= MIN_RESULTS_TO_CONVERGE
        return can_stop and prediction.gain.max() < min_gain

    def _predict_costs(self, pipelines: list[PipelineSpec]) -> np.ndarray:
        return self._loss_surrogate.predict(pipelines).seconds

    def _compute_novelty(self, embeddings: np.ndarray) -> np.ndarray:
        """Penalize near duplicates of started pipelines; the surrogate's training data has few."""
        if not self._started_embeddings:
            return np.ones(len(embeddings))
        started = list(self._started_embeddings.values())
        distances = cdist(embeddings, started, "sqeuclidean").min(axis=1) + 1e-6
        return distances / (distances + NOVELTY_SCALE)

    def _create_proposal(self, candidate: _Candidate) -> Proposal | None:
        preferred = self._select_fidelity(candidate.adapted, self._predict_costs)
        original = candidate.original
        for pipeline in dict.fromkeys([preferred, original, remove_fidelity(original)]):
            if (key := self._get_key(pipeline)) in self._started_embeddings:
                continue
            if derivation := self._generator.derive(pipeline):
                self._started_embeddings[key] = candidate.embedding
                self._required_primitives -= _get_primitive_names(pipeline)
                self._loss_surrogate.add_pending(pipeline)
                score = float(self._score_surrogate.predict([pipeline]).score[0])
                return Proposal(pipeline, derivation, score)
        return None


def _get_primitive_names(pipeline: PipelineSpec) -> set[str]:
    return {step.name for step in pipeline.steps()}
