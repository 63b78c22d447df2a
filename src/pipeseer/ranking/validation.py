"""Validate, fit and cross-validate user-supplied estimators on the raw features."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from pipeseer.data.dataset import take_raw_rows
from pipeseer.evaluation.context import EvaluationContext
from pipeseer.evaluation.splitting import Split
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.tasks.metric_specs import Response
from pipeseer.tasks.metrics import Metric


def validate_estimators(pipelines: Iterable[Any]) -> list[Any]:
    """Return `pipelines` as a list. Each must be a classifier, a regressor or a `PipelineSpec`."""
    is_single = hasattr(pipelines, "fit") or isinstance(pipelines, str | Mapping)
    if is_single or not isinstance(pipelines, Iterable):
        raise TypeError(f"pipelines must be a list of estimators, not a {type(pipelines).__name__}")
    pipelines = list(pipelines)
    for index, pipeline in enumerate(pipelines):
        if isinstance(pipeline, PipelineSpec):
            continue
        if isinstance(pipeline, type) or not hasattr(pipeline, "fit"):
            raise TypeError(
                f"pipelines[{index}] must be an instance of a scikit-learn estimator, such as "
                f"Ridge(), not {pipeline!r}"
            )
        if not hasattr(pipeline, "predict") and _is_classifier(pipeline) is None:
            raise TypeError(
                f"pipelines[{index}] must end with a classifier or a regressor, not with "
                f"{get_final_estimator(pipeline)[1]!r}"
            )
    return pipelines


def infer_task_type(pipelines: Iterable[Any]) -> bool | None:
    """Return True for classifiers, False for regressors, and None if no estimator has the tag."""
    first_indices: dict[bool, int] = {}
    for index, pipeline in enumerate(pipelines):
        if (is_classifier := _is_classifier(pipeline)) is not None:
            first_indices.setdefault(is_classifier, index)
    if len(first_indices) > 1:
        raise ValueError(
            f"pipelines[{first_indices[True]}] is a classifier, but "
            f"pipelines[{first_indices[False]}] is a regressor"
        )
    return next(iter(first_indices), None)


def _is_classifier(estimator: Any) -> bool | None:
    try:
        estimator_type = get_final_estimator(estimator)[1].__sklearn_tags__().estimator_type
    except AttributeError:  # It, or an estimator that it wraps, is not a BaseEstimator.
        return None
    return {"classifier": True, "regressor": False}.get(estimator_type)


def get_final_estimator(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix and the last step of possibly nested pipelines."""
    prefix = ""
    while isinstance(estimator, Pipeline) and estimator.steps:
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def lacks_probabilities(estimator: Any) -> bool:
    # A stacking estimator has neither method before it is fitted, and both afterwards.
    return hasattr(estimator, "predict") and not hasattr(estimator, "predict_proba")


def get_skip_reason(estimator: Any, context: EvaluationContext, metric: Metric) -> str | None:
    """Return why `estimator` cannot be scored, if that is known without training it."""
    if context.class_count and metric.scorer is None and lacks_probabilities(estimator):
        spec = metric.spec
        if spec.response is not Response.LABELS and not spec.accepts_margins:
            return f"has no predict_proba, which metric={metric.name!r} requires"
        if spec.accepts_margins and not hasattr(estimator, "decision_function"):
            return f"has no predict_proba or decision_function for metric={metric.name!r}"
    if context.weight is not None:
        parameters = inspect.signature(get_final_estimator(estimator)[1].fit).parameters.values()
        if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
            return "does not accept sample_weight"
    return None


def get_scorable_splits(context: EvaluationContext, metric: Metric) -> list[Split]:
    """Exclude the splits on which a constant validation target leaves `metric` undefined."""
    if not metric.spec.is_relative:
        return context.splits.folds
    splits = [(train, valid) for train, valid in context.splits.folds if np.ptp(context.y[valid])]
    if not splits:
        raise ValueError(
            f"metric {metric.name!r} is undefined on every fold of cv, because each validation set "
            "has one distinct value of y. Use fewer folds or another metric."
        )
    return splits


def fit_clone(
    estimator: Any, X: Any, indices: np.ndarray, context: EvaluationContext, metric: Metric
) -> Any:
    """Fit a clone on a copy of the rows `indices`. `X` is raw, and aligned with `context.y`."""
    model, fit_params = clone(estimator, safe=False), {}
    if context.weight is not None:
        prefix = "" if get_config()["enable_metadata_routing"] else get_final_estimator(model)[0]
        fit_params = {f"{prefix}sample_weight": context.weight[indices]}
    model.fit(take_raw_rows(X, indices), _decode_target(context.y[indices], metric), **fit_params)
    return model


def cross_validate_estimator(
    estimator: Any, X: Any, context: EvaluationContext, metric: Metric
) -> float:
    """Return the mean score over the folds, in the metric's own sign."""
    scores = []
    for train, valid in get_scorable_splits(context, metric):
        model = fit_clone(estimator, X, train, context, metric)
        weight = None if context.weight is None else context.weight[valid]
        X_valid = take_raw_rows(X, valid)
        scores.append(_score_model(model, X_valid, context.y[valid], weight, metric))
    if not np.isfinite(score := float(np.mean(scores))):
        raise ValueError(f"the cross-validated {metric.name} is {score}")
    return score


def _decode_target(y: np.ndarray, metric: Metric) -> np.ndarray:
    return y if metric.classes is None else metric.classes[y]


def _score_model(
    model: Any, X: Any, y: np.ndarray, weight: np.ndarray | None, metric: Metric
) -> float:
    if metric.scorer is not None:
        score_params = {} if weight is None else {"sample_weight": weight}
        return float(metric.scorer(model, X, _decode_target(y, metric), **score_params))
    if metric.classes is None:
        return metric(y, np.asarray(model.predict(X), float).reshape(len(y)), weight)
    responses = _predict_responses(model, X, metric.classes, metric)
    if scorer_name := metric.spec.scorer_name:  # Match scikit-learn's clipping of probabilities.
        return metric.sign * replace(metric, name=scorer_name)(y, responses, weight)
    return metric(y, responses, weight)


def _predict_responses(model: Any, X: Any, classes: np.ndarray, metric: Metric) -> np.ndarray:
    """Return one-hot labels, probabilities or margins, of shape (n_samples, n_classes)."""
    if metric.spec.response is Response.LABELS:
        return np.eye(len(classes))[_encode_labels(model.predict(X), classes)]
    # Probabilities that round to 1 are tied, whereas their margins are not.
    prefers_margins = len(classes) == 2 or not hasattr(model, "predict_proba")
    if metric.spec.accepts_margins and prefers_margins and hasattr(model, "decision_function"):
        values = np.asarray(model.decision_function(X))
        values = np.column_stack([-values, values]) if values.ndim == 1 else values
    else:
        values = np.asarray(model.predict_proba(X))
    if np.isnan(values).any():
        raise ValueError("the predictions contain NaN")
    responses = np.zeros((len(values), len(classes)))
    responses[:, _encode_labels(model.classes_, classes)] = values
    return responses


def _encode_labels(labels: Any, classes: np.ndarray) -> np.ndarray:
    labels = np.ravel(labels)
    codes = pd.Index(classes).get_indexer(pd.Index(labels))
    if (codes < 0).any():
        raise ValueError(f"the predicted label {labels[codes < 0].tolist()[0]!r} is not in y")
    return codes
