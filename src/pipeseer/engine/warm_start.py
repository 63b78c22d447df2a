"""Continue the search of a fitted model."""

from dataclasses import replace

import numpy as np

from pipeseer.data.dataset import Dataset
from pipeseer.engine.search_loop import SearchLoop
from pipeseer.evaluation.context import Evaluation
from pipeseer.model.assembly import sample_validation_offsets
from pipeseer.model.fitted_model import FittedModel
from pipeseer.provenance.records import StopReason


def check_same_constraints(dataset: Dataset, previous: FittedModel | None, action: str) -> None:
    if previous is not None and dataset.monotonic_signs != previous.summary.monotonic_signs:
        raise ValueError(
            f"{action} keeps the pipelines of the first fit, so it needs the same monotonic_cst "
            "and pos_label. To change them, fit a new model."
        )


def restore_results(loop: SearchLoop, previous: FittedModel) -> None:
    """Tell `loop` every earlier result, with the ensemble's members as candidates."""
    context, summary = loop.pool.scoring.evaluation, previous.summary
    if summary.is_distilled:
        raise ValueError("warm_start=True cannot continue a distilled model. Use the original one.")
    if summary.fingerprint != loop.pool.scoring.fingerprint:
        raise ValueError(
            "A warm start needs the same rows, columns, target, weights and groups as the fit "
            "before it. To train on other rows, use refit, or fit with warm_start=False."
        )
    models = list(previous.ensemble.models_)
    outputs = [context.predict_out_of_fold(member_models) for member_models in models]
    debiased = _remove_selection_bias(previous, outputs)
    positions = {index: position for position, index in enumerate(summary.member_indices)}
    for index, entry in enumerate(summary.entries):
        if entry.result.stop_reason is StopReason.PAUSED:  # Its training state is gone.
            entry = replace(entry, result=replace(entry.result, reason=StopReason.TRUNCATED))
        evaluation = None
        if (position := positions.get(index)) is not None:
            evaluation = Evaluation(
                entry.result, outputs[position], models[position], debiased[position]
            )
        loop.add_result(entry, evaluation)


def _remove_selection_bias(previous: FittedModel, outputs: list[np.ndarray]) -> list[np.ndarray]:
    """Shift the members' predictions, so that their ensemble gives the cross-fitted predictions.

    The members were selected on these rows, among candidates that are no longer available, so
    cross-fitting among the members alone would be optimistic.
    """
    ensemble, cross_fitted = previous.ensemble, previous.summary.held_out.predictions
    rows = sample_validation_offsets(len(outputs[0]), ensemble.class_count)
    pairs = zip(ensemble.members, outputs, strict=True)
    aggregate = previous.metric.objective.aggregate
    selected = ensemble.postprocess(aggregate((m.weight, values[rows]) for m, values in pairs))
    shifted = [values.astype(float) for values in outputs]
    for values in shifted:
        if ensemble.is_classifier:
            values[rows] *= (cross_fitted / selected) ** (1 / ensemble.inverse_temperature)
            values /= values.sum(axis=1, keepdims=True)
        else:
            values[rows] += cross_fitted - selected
    return shifted
