"""The decision threshold of a binary classifier."""

import copy
from dataclasses import replace
from numbers import Real
from typing import Any

from pipeseer.model.assembly import estimate_test_score
from pipeseer.model.fitted_model import FittedModel
from pipeseer.tasks.metric_specs import Response


def get_threshold(model: FittedModel) -> float | None:
    """Return the probability above which the positive class is predicted, if there is one."""
    positive, weights = model.metric.positive, model.ensemble.decision_weights or [1, 1]
    return None if positive is None else weights[1 - positive] / sum(weights)


def describe_threshold(model: FittedModel) -> str | None:
    if (threshold := get_threshold(model)) is None:
        return None
    source = f"tuned for {model.metric.name}" if model.ensemble.decision_weights else "the default"
    source = "set manually" if model.summary.has_custom_threshold else source
    label = model.ensemble.classes_.tolist()[model.metric.positive]
    return f"Decision threshold: {label!r} above a probability of {threshold:.4g} ({source})"


def set_threshold(model: FittedModel, threshold: Any) -> FittedModel:
    """Return a model with `threshold`. If its metric reads labels, it also has new scores."""
    ensemble, summary = copy.copy(model.ensemble), model.summary
    if (positive := model.metric.positive) is None:
        raise ValueError(
            f"A threshold requires two classes, but the task is {model.findings.task}."
        )
    is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if not (is_number and 0 <= threshold <= 1):
        raise ValueError(f"threshold must be a probability from 0 to 1, got {threshold!r}.")
    was_tuned = ensemble.decision_weights is not None and not summary.has_custom_threshold
    weights = [float(threshold), 1 - float(threshold)]
    ensemble.decision_weights = weights if positive else weights[::-1]
    # A scorer that needs the raw rows, which the model does not store, gives NaN.
    metric, sample = replace(model.metric, nan_on_error=True), summary.held_out
    reads_labels = was_tuned or metric.spec.response is Response.LABELS
    if reads_labels or metric.needs_threshold(sample.y, sample.predictions):
        labels = ensemble.select_classes(sample.predictions)
        score = metric(sample.y, sample.predictions, sample.weight, labels=labels)
        model_count = len(ensemble.predictor_indices_)
        expected = estimate_test_score(metric, score, summary.constant_score, model_count)
        summary = replace(summary, validated_score=score, expected_score=expected)
    return replace(model, ensemble=ensemble, summary=replace(summary, has_custom_threshold=True))


def keep_custom_threshold(model: FittedModel, previous: FittedModel | None) -> FittedModel:
    """Give a retrained `model` the threshold that the user set on `previous`."""
    if previous is None or not previous.summary.has_custom_threshold:
        return model
    return model if model.metric.positive is None else set_threshold(model, get_threshold(previous))
