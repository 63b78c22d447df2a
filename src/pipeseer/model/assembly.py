"""Turn finished evaluations into a calibrated ensemble, and summarize its validation."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.evaluation.context import Evaluation, EvaluationContext
from pipeseer.evaluation.scoring import ScoringContext
from pipeseer.model.calibration import (
    fit_decision_weights,
    fit_inverse_temperature,
    split_stratified_halves,
)
from pipeseer.model.ensemble import EnsembleMember, WeightedEnsemble
from pipeseer.model.ensemble_selection import EnsembleLimits, select_weights
from pipeseer.model.fit_summary import (
    BaselineComparison,
    FitSummary,
    LeaderboardEntry,
    OutOfFoldPredictions,
    ValidationSample,
)
from pipeseer.model.fitted_model import FittedModel
from pipeseer.tasks.metrics import Metric

BAGGING_GAIN, MIN_LOSS_FRACTION = 0.05, 0.05  # Set on the training corpus, to stay conservative.
MODEL_BUDGET = 24  # Raises the test loss on 12 tables of the training corpus by 0.03% on average.
MAX_VALIDATION_CELLS = 100_000
SAMPLE_ROWS, SAMPLE_CELLS = 4000, 400_000


def select_ensemble(
    scoring: ScoringContext,
    entries: list[LeaderboardEntry],
    candidates: dict[int, Evaluation],
    limits: EnsembleLimits,
    reference: np.ndarray | None,
    seconds: float,
) -> FittedModel:
    """`candidates` are the evaluations that may become members, by their index in `entries`."""
    context, metric, indices = scoring.evaluation, scoring.metric, list(candidates)
    outputs: list[Any] = [evaluation.predictions for evaluation in candidates.values()]
    cross_fitted: list[Any] = [
        evaluation.predictions if evaluation.cross_fitted is None else evaluation.cross_fitted
        for evaluation in candidates.values()
    ]
    weights, predictions = select_weights(
        context.objective, outputs, context.y_valid, context.weight_valid, limits, cross_fitted
    )
    # Weights minimize the objective. Where that says little about the metric, the metric decides,
    # except for a metric of labels: the candidates' scores have no tuned threshold.
    scores = np.nan_to_num([metric.sign * (entries[i].score or 0) for i in indices], nan=-inf)
    if metric.follows_objective:
        uses_best_score = False
    elif limits.max_members == 1:
        uses_best_score = not metric.needs_threshold(context.y_valid, predictions, scoring.X_valid)
    else:
        is_regression = not context.class_count
        uses_best_score = is_regression and scores.max() > metric.sign * scoring.score(predictions)
    if uses_best_score:
        best = np.lexsort([np.array([entries[i].result.loss for i in indices]), -scores])[0]
        weights = np.eye(len(indices))[best]
        predictions = cross_fit_best_candidate(scoring, cross_fitted)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    member_indices = [indices[position] for position in order]
    members = [
        EnsembleMember(
            float(weight),
            context.builder.build_pipeline(result.pipeline, result.stages),
            result.rows,
        )
        for weight, result in zip(
            weights[order], (candidates[i].result for i in member_indices), strict=True
        )
    ]
    ensemble = create_ensemble(scoring, members, [candidates[i].models for i in member_indices])
    return calibrate_and_score(
        scoring, ensemble, predictions, entries, member_indices, reference, seconds
    )


def cross_fit_best_candidate(scoring: ScoringContext, outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Predict each half of the rows with the candidate that scores best on the other half."""
    halves = split_stratified_halves(scoring.evaluation.y_valid)
    predictions = np.empty(outputs[0].shape)
    for rows, others in zip(halves, halves[::-1], strict=True):
        scores = [scoring.metric.sign * scoring.score(output[others], others) for output in outputs]
        predictions[rows] = outputs[int(np.nan_to_num(scores, nan=-inf).argmax())][rows]
    return predictions


def create_ensemble(
    scoring: ScoringContext, members: list[EnsembleMember], models: list[list[Pipeline]]
) -> WeightedEnsemble:
    """Create the fitted, uncalibrated ensemble of already trained `models`."""
    dataset, context = scoring.dataset, scoring.evaluation
    splitter = clone(scoring.splitter)
    ensemble = WeightedEnsemble(
        clone(dataset.encoder),
        members,
        splitter,
        context.objective.name,
        trend=context.trend,
        model_budget=MODEL_BUDGET,
    )
    return ensemble.set_fitted_state(dataset.encoder, dataset.classes, context.splits, models)


def calibrate_and_score(
    scoring: ScoringContext,
    ensemble: WeightedEnsemble,
    predictions: np.ndarray,
    entries: list[LeaderboardEntry],
    member_indices: list[int],
    reference: np.ndarray | None,
    seconds: float,
) -> FittedModel:
    """Calibrate `ensemble` on its out-of-fold `predictions`, and summarize its scores."""
    context, metric = scoring.evaluation, scoring.metric
    y, weight = context.y_valid, context.weight_valid
    ensemble.min_prediction = metric.get_min_prediction(context.y)
    if context.class_count:
        smoothing = 0.2 / (max(len(context.y), 200) * context.class_count)
        ensemble.probability_smoothing = smoothing
        ensemble.inverse_temperature = fit_inverse_temperature(predictions, y, weight, smoothing)
    else:
        ensemble.offset = context.objective.compute_offset(y - predictions, weight)
    predictions = ensemble.postprocess(predictions)
    score = scoring.score(predictions)
    comparison = None
    if reference is not None:
        row_count = len(reference)
        same_rows_score = score if row_count == len(y) else scoring.score(predictions[:row_count])
        comparison = BaselineComparison(scoring.score(reference), same_rows_score, row_count)
    if metric.needs_threshold(y, predictions, scoring.X_valid):
        factors, score = fit_decision_weights(metric, predictions, y, weight, scoring.X_valid)
        ensemble.decision_weights = factors.tolist()
    baseline = metric.spec.objective.predict_baseline(y, weight, context.class_count)
    constant_score = scoring.score(baseline)
    if ensemble.decision_weights is not None and context.class_count == 2:
        minority = np.full(len(y), baseline[0].argmin())  # For F1, it is the better constant.
        constant_score = max(constant_score, metric(y, baseline, weight, scoring.X_valid, minority))
    model_count = len(ensemble.predictor_indices_)
    summary = FitSummary(
        entries=entries,
        member_indices=member_indices,
        validated_score=score,
        expected_score=estimate_test_score(metric, score, constant_score, model_count),
        constant_score=constant_score,
        reference=comparison,
        held_out=_sample_validation_rows(context, predictions),
        row_count=len(context.y) - scoring.dataset.validation_row_count,
        seconds=seconds,
        seed=context.builder.seed,
        fingerprint=scoring.fingerprint,
        own_scorer=metric.scorer is not None,
        has_groups=scoring.dataset.groups is not None,
        out_of_fold=_align_predictions(scoring, predictions),
        monotonic_signs=context.builder.monotonic_signs,
    )
    return FittedModel(ensemble, summary, scoring.dataset.findings, metric)


def estimate_test_score(
    metric: Metric, validated_score: float, constant_score: float, model_count: int
) -> float:
    """Allow for bagging: one fold's models predict a validation row, and all predict a new row.

    The gain grows with what the model has learned, and is zero on pure noise.
    """
    if metric.optimum is None:
        return validated_score
    loss, constant_loss = (abs(metric.optimum - s) for s in (validated_score, constant_score))
    if not loss < constant_loss:
        return validated_score
    factor = max(loss / constant_loss, MIN_LOSS_FRACTION) ** (BAGGING_GAIN * (1 - 1 / model_count))
    return metric.optimum - (metric.optimum - validated_score) * factor


def sample_validation_offsets(row_count: int, class_count: int) -> np.ndarray:
    """Return the offsets of the out-of-fold predictions that a `ValidationSample` holds."""
    max_count = max(1000, MAX_VALIDATION_CELLS // max(5, class_count))
    return np.random.default_rng(0).permutation(row_count)[:max_count]


def _align_predictions(scoring: ScoringContext, predictions: np.ndarray) -> OutOfFoldPredictions:
    row_mask, indices = scoring.dataset.row_mask, scoring.evaluation.splits.validation_indices
    if scoring.dataset.validation is not None:  # No row of the training table is validated.
        indices, predictions = indices[:0], predictions[:0]
    return OutOfFoldPredictions(len(row_mask), np.flatnonzero(row_mask)[indices], predictions)


def _sample_validation_rows(
    context: EvaluationContext, predictions: np.ndarray
) -> ValidationSample:
    offsets = sample_validation_offsets(len(predictions), context.class_count)
    width = sum(context.blocks[name].shape[1] for name in BLOCK_NAMES)
    feature_offsets = offsets[: min(SAMPLE_ROWS, max(20, SAMPLE_CELLS // width))]
    feature_rows = context.splits.validation_indices[feature_offsets]
    return ValidationSample(
        y=context.y_valid[offsets],
        predictions=predictions[offsets],
        weight=None if context.weight_valid is None else context.weight_valid[offsets],
        blocks={name: context.blocks[name][feature_rows] for name in BLOCK_NAMES},
        folds=context.splits.fold_ends.searchsorted(feature_offsets, "right"),
    )
