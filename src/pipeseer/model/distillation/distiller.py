"""Distill a whole model, or only the members that store training rows."""

import copy
import time
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from pipeseer.data.findings import DiagnosticCode
from pipeseer.model.distillation.agreement import (
    Agreement,
    compute_r2,
    estimate_loss_ratio,
    repeat_sample,
    transfer_errors,
)
from pipeseer.model.distillation.redaction import (
    redact_encoder,
    redact_pipelines,
    stores_training_rows,
)
from pipeseer.model.distillation.student import (
    EVALUATION_ROWS,
    DistillationContext,
    Student,
    train_students,
)
from pipeseer.model.distillation.transfer_set import TransferSampler
from pipeseer.model.ensemble import EnsembleMember, WeightedEnsemble
from pipeseer.model.fit_summary import LeaderboardEntry, ValidationSample
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.quantiles import replace_submodels

MAX_EVALUATION_CELLS = 1_000_000
MAX_REDACTION_LOSS_RATIO = 1.05  # A member that redaction changes more is distilled instead.


def distill_model(model: FittedModel, X: Any, time_budget: float | None) -> FittedModel:
    """Return a small model that imitates `model`, and holds no training rows."""
    is_valid = isinstance(time_budget, Real) and 0 < float(time_budget) < np.inf
    if time_budget is not None and (isinstance(time_budget, bool) or not is_valid):
        raise ValueError(
            f"time_budget must be a positive number of seconds or None; got {time_budget!r}."
        )
    submodels = _get_submodels(model)
    seconds = time_budget and time_budget / (1 + len(submodels))
    main, *students = (_distill_ensemble(part, X, seconds) for part in (model, *submodels))
    return replace_submodels(main, students) if students else main


def _get_submodels(model: FittedModel) -> list[FittedModel]:
    """Return the quantile submodels, with the rows and the feature distribution of `model`."""
    main, submodels = model.summary.held_out, []
    for submodel in model.quantile_submodels:
        predictions, distribution = submodel.summary.held_out.predictions, main.get_distribution()
        sample = replace(main, predictions=predictions, distribution=distribution)
        submodels.append(replace(submodel, summary=replace(submodel.summary, held_out=sample)))
    return submodels


def _distill_ensemble(model: FittedModel, X: Any, time_budget: float | None) -> FittedModel:
    context, summary = _create_context(model, X, time_budget), model.summary
    teacher = copy.copy(model.ensemble).set_params(trend=None, min_prediction=None, offset=0.0)
    targets = teacher.predict_blocks(context.evaluation_rows)
    students = train_students(context, teacher, targets)
    split_count = len(teacher.models_[0])
    ensemble = _replace_members(
        model.ensemble, [s.member for s in students], [[s.pipeline] * split_count for s in students]
    )
    ensemble.encoder_ = context.encoder
    ensemble.inverse_temperature = 1.0  # The students have learned calibrated probabilities.
    ensemble.probability_smoothing *= 0.01

    sample, objective = summary.held_out, model.metric.objective
    expected = targets
    if not ensemble.is_classifier:
        expected = model.ensemble.predict_blocks(context.evaluation_rows)
    actual = ensemble.predict_blocks(context.get_masked_rows())
    change = _estimate_score_change(model, expected, actual)
    seconds = time.monotonic() - context.start_time
    entries = [
        LeaderboardEntry(
            student.result,
            summary.validated_score + _estimate_score_change(model, targets, student.predictions),
            elapsed_seconds=seconds,
        )
        for student in students
    ]
    predictions = _bound_predictions(
        ensemble, transfer_errors(objective, sample.predictions, expected, actual)
    )
    reference = summary.reference and replace(
        summary.reference, ensemble_score=summary.reference.ensemble_score + change
    )
    summary = replace(
        summary,
        entries=entries,
        member_indices=list(range(len(students))),
        validated_score=summary.validated_score + change,
        expected_score=summary.expected_score + change,
        reference=reference,
        held_out=ValidationSample(
            sample.y, predictions, sample.weight, None, None, sample.get_distribution()
        ),
        seconds=seconds,
        is_distilled=True,
    )
    findings = copy.deepcopy(model.findings)
    agreement = _measure_agreement(
        context, ensemble, expected, actual, range(len(model.ensemble.members))
    )
    findings.add_note(DiagnosticCode.OTHER, f"This model is distilled. {agreement}")
    return replace(model, ensemble=ensemble, summary=summary, findings=findings)


def remove_training_data(model: FittedModel) -> tuple[WeightedEnsemble, Agreement]:
    """Redact the members that hold only aggregates, and distill the others into students.

    With quantiles, the agreement is that of the ensemble whose loss increases most.
    """
    ensembles, agreements = zip(
        *map(_redact_ensemble, (model, *_get_submodels(model))), strict=True
    )
    main, *nested = ensembles
    if main.quantile_model is not None:
        main.quantile_model = replace(main.quantile_model, ensembles=nested)
    worst = max(agreements, key=lambda agreement: agreement.estimated_loss_ratio)
    distilled = tuple(name for agreement in agreements for name in agreement.distilled_pipelines)
    return main, replace(worst, distilled_pipelines=distilled)


def _redact_ensemble(model: FittedModel) -> tuple[WeightedEnsemble, Agreement]:
    context, original = _create_context(model, None, None), model.ensemble
    folds, objective, masked = (
        original.predictor_indices_,
        model.metric.objective,
        context.get_masked_rows(),
    )
    candidates = [
        i for i, models in enumerate(original.models_) if not stores_training_rows(models[0])
    ]
    pipelines = [original.models_[index][fold] for index in candidates for fold in folds]
    redacted = iter(redact_pipelines(pipelines, masked))
    kept: dict[int, list[Pipeline]] = {}
    for index in candidates:
        models = list(original.models_[index])
        for fold in folds:
            models[fold] = next(redacted)
        member = _select_members(original, [index])
        before = member.predict_blocks(masked, folds[:1])
        member.models_ = [models]
        after = member.predict_blocks(masked, folds[:1])
        if (
            estimate_loss_ratio(objective, model.summary.held_out, before, after)
            <= MAX_REDACTION_LOSS_RATIO
        ):
            kept[index] = models

    members, models_by_member = [original.members[index] for index in kept], list(kept.values())
    if distilled := [index for index in range(len(original.members)) if index not in kept]:
        teacher = _select_members(original, distilled)
        total_weight = sum(original.members[index].weight for index in distilled)
        students: list[Student] = train_students(
            context, teacher, teacher.predict_blocks(context.evaluation_rows), total_weight
        )
        members += [replace(s.member, weight=s.member.weight * total_weight) for s in students]
        models_by_member += [[s.pipeline] * len(original.models_[0]) for s in students]
    ensemble = _replace_members(original, members, models_by_member)
    ensemble.encoder_ = context.encoder
    expected, actual = (
        original.predict_blocks(context.evaluation_rows),
        ensemble.predict_blocks(masked),
    )
    return ensemble, _measure_agreement(context, ensemble, expected, actual, distilled)


def _create_context(model: FittedModel, X: Any, time_budget: float | None) -> DistillationContext:
    start_time, encoder = time.monotonic(), model.ensemble.encoder_
    sampler = TransferSampler(model, None if X is None else encoder.transform(X))
    row_count = min(EVALUATION_ROWS, max(100, MAX_EVALUATION_CELLS // max(len(encoder.columns), 1)))
    if time_budget is not None:
        row_count = min(row_count, max(100, int(200 * time_budget)))
    redacted, rows = (
        redact_encoder(encoder, sampler.distribution),
        sampler.sample_synthetic(row_count),
    )
    return DistillationContext(model, redacted, sampler, rows, start_time, time_budget)


def _replace_members(
    ensemble: WeightedEnsemble, members: list[EnsembleMember], models: list[list[Pipeline]]
) -> WeightedEnsemble:
    result = copy.copy(ensemble)
    result.members, result.models_ = members, models
    return result


def _select_members(ensemble: WeightedEnsemble, indices: list[int]) -> WeightedEnsemble:
    """Return the ensemble of some members, without calibration, trend or bound."""
    total = sum(ensemble.members[index].weight for index in indices)
    members = [
        replace(ensemble.members[i], weight=ensemble.members[i].weight / total) for i in indices
    ]
    result = _replace_members(ensemble, members, [ensemble.models_[index] for index in indices])
    return result.set_params(inverse_temperature=1.0, trend=None, min_prediction=None, offset=0.0)


def _estimate_score_change(model: FittedModel, expected: np.ndarray, actual: np.ndarray) -> float:
    ensemble, sample = model.ensemble, repeat_sample(model.summary.held_out)
    simulated = transfer_errors(model.metric.objective, sample.predictions, expected, actual)
    metric = replace(model.metric, nan_on_error=True)  # A scorer may need the raw rows.
    before, after = (
        metric(
            sample.y,
            values,
            sample.weight,
            labels=ensemble.select_classes(values) if ensemble.is_classifier else None,
        )
        for values in (sample.predictions, _bound_predictions(ensemble, simulated))
    )
    return after - before


def _measure_agreement(
    context: DistillationContext,
    ensemble: WeightedEnsemble,
    expected: np.ndarray,
    actual: np.ndarray,
    distilled_indices: Any,
) -> Agreement:
    model, label_agreement = context.model, None
    if ensemble.is_classifier:
        is_same = ensemble.select_classes(expected) == ensemble.select_classes(actual)
        label_agreement = float(is_same.mean())
    before, after = (
        sum(map(len, item.encoder_.categories_)) for item in (model.ensemble, ensemble)
    )
    return Agreement(
        compute_r2(expected, actual),
        label_agreement,
        estimate_loss_ratio(model.metric.objective, model.summary.held_out, expected, actual),
        tuple(str(model.summary.member_results[index].pipeline) for index in distilled_indices),
        before - after,
    )


def _bound_predictions(ensemble: WeightedEnsemble, predictions: np.ndarray) -> np.ndarray:
    bound = ensemble.min_prediction
    return predictions if bound is None else np.maximum(predictions, bound)
