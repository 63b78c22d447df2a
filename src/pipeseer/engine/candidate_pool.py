"""The results of a search, and the evaluations among them that can join the ensemble."""

import warnings
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np
from sklearn.pipeline import Pipeline

from pipeseer.evaluation.context import Evaluation
from pipeseer.evaluation.scoring import ScoringContext
from pipeseer.model.assembly import select_ensemble
from pipeseer.model.ensemble_selection import MAX_SELECTION_ROWS, EnsembleLimits, select_weights
from pipeseer.model.fit_summary import LeaderboardEntry
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.latency import measure_latency
from pipeseer.provenance.records import Result, StopReason
from pipeseer.space.pipeline import PipelineSpec

MAX_CANDIDATES = 40


@dataclass
class CandidatePool:
    """`candidates` is keyed by the index in `entries`.

    `reference` holds a default LightGBM's out-of-fold predictions, once they exist. A resumed
    pipeline's result replaces its entry. Resuming also changes its models, unless
    `copies_paused_models` is set, so no model may be built while `has_changing_models`.
    """

    scoring: ScoringContext
    limits: EnsembleLimits = field(default_factory=EnsembleLimits)
    entries: list[LeaderboardEntry] = field(default_factory=list)
    candidates: dict[int, Evaluation] = field(default_factory=dict)
    reference: np.ndarray | None = None
    copies_paused_models: bool = False
    _paused_indices: dict[PipelineSpec, int] = field(default_factory=dict)
    _changing_indices: set[int] = field(default_factory=set)
    _latencies: dict[int, float] = field(default_factory=dict)

    @property
    def has_changing_models(self) -> bool:
        return bool(self._changing_indices)

    def prepare_resumption(self, pipeline: PipelineSpec) -> None:
        """Call this before each time slice of `pipeline`."""
        index = self._paused_indices.get(pipeline, -1)
        if (evaluation := self.candidates.get(index)) is None:
            return
        if self.copies_paused_models:
            models = list(map(_copy_learner, evaluation.models))
            cross_fitted = deepcopy(evaluation.cross_fitted)
            self.candidates[index] = replace(evaluation, models=models, cross_fitted=cross_fitted)
        else:
            self._changing_indices.add(index)

    def add(self, entry: LeaderboardEntry, evaluation: Evaluation | None) -> Result:
        """Record `entry`, with `evaluation` as a candidate. Return what to tell the search."""
        result = entry.result
        index = self._paused_indices.pop(result.pipeline, len(self.entries))
        if result.stop_reason is StopReason.PAUSED:
            self._paused_indices[result.pipeline] = index
        self._changing_indices.discard(index)
        if evaluation is not None and self.limits.max_latency < inf:
            latency = measure_latency(self.scoring.evaluation, evaluation.models)
            self._latencies[index] = latency
            if latency > self.limits.max_latency:
                reason = f"one row takes {latency * 1e3:.2g} ms, more than max_latency leaves"
                entry, evaluation = replace(entry, result=replace(result, reason=reason)), None
                result = replace(result, status="failed", loss=None, scores={})
        self.entries[index : index + 1] = [entry]
        self.candidates.pop(index, None)
        if evaluation is not None:
            self.candidates[index] = evaluation
        if len(self.candidates) > MAX_CANDIDATES:
            self._evict_candidates()
        return result

    def estimate_selection_seconds(self) -> float:
        """Return the time to reserve for `build_model`."""
        context = self.scoring.evaluation
        row_count = len(context.y_valid)
        cell_count = row_count * max(1, context.class_count)
        selection_size = min(row_count, MAX_SELECTION_ROWS) * len(self.candidates)
        selection_size = round(selection_size * context.objective.relative_cost)
        return 0.02 + cell_count * 2e-7 + selection_size * (2e-7 if context.class_count else 1e-7)

    def build_model(self, seconds: float) -> FittedModel:
        if not self.candidates:
            reasons = Counter(entry.result.reason for entry in self.entries).most_common(3)
            causes = "; ".join(reason for reason, _ in reasons) or "the grammar gave none"
            raise RuntimeError(f"No pipeline could be used: {causes}")
        limits, metric = self.limits, self.scoring.metric
        if limits.max_latency < inf:
            limits = replace(limits, latencies=[self._latencies[i] for i in self.candidates])
        # A scorer now receives ensembles, thresholds and subsets of rows, and may fail on any.
        scoring = replace(self.scoring, metric=replace(metric, nan_on_error=True))
        model = select_ensemble(
            scoring, list(self.entries), self.candidates, limits, self.reference, seconds
        )
        if np.isnan(model.summary.validated_score):
            text = "The metric failed on the ensemble's predictions, so the expected score is NaN."
            warnings.warn(text, RuntimeWarning, stacklevel=1)
        return replace(model, metric=metric)

    def _evict_candidates(self) -> None:
        """Free the models of the worst third, sparing those that the ensemble would use."""
        context, indices = self.scoring.evaluation, np.array(list(self.candidates))
        outputs: list = [evaluation.predictions for evaluation in self.candidates.values()]
        weights, _ = select_weights(
            context.objective, outputs, context.y_valid, context.weight_valid, EnsembleLimits()
        )
        scores = np.array([self.entries[index].score for index in indices], float)
        order = np.lexsort([-self.scoring.metric.sign * scores, weights == 0])
        for index in indices[order[MAX_CANDIDATES * 2 // 3 :]]:
            del self.candidates[index]


def _copy_learner(model: Pipeline) -> Pipeline:
    return Pipeline([*model.steps[:-1], deepcopy(model.steps[-1])])
