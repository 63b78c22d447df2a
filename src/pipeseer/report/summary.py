"""The report's first sections: the score with its baselines, and the dataset."""

import time
import warnings
from collections import Counter
from typing import Any

import numpy as np

from pipeseer.model.fit_summary import ValidationSample
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.threshold import describe_threshold
from pipeseer.report.formatting import format_number, format_percent
from pipeseer.tasks.metric_specs import DEFAULT_METRICS, get_metric_title
from pipeseer.tasks.metrics import Metric

MAX_RESAMPLES, MIN_RESAMPLES, BOOTSTRAP_CPU_SECONDS = 400, 20, 0.5
MAX_COLUMN_NAMES = 40  # Per column type.


def build_summary(model: FittedModel) -> dict[str, Any]:
    summary, metric, ensemble = model.summary, model.metric, model.ensemble
    sample, reference = summary.held_out, summary.reference
    labels = ensemble.select_classes(sample.predictions) if ensemble.is_classifier else None
    interval = bootstrap_score_interval(metric, sample, labels, summary.expected_score)
    worst = summary.expected_score if interval is None else interval[metric.sign < 0]
    other_scores = {}
    for name in DEFAULT_METRICS[model.findings.task]:
        other_metric = Metric(name, metric.classes, metric.positive)
        other_scores[name] = other_metric(
            sample.y, sample.predictions, sample.weight, labels=labels
        )
    return {
        "estimator": "AutoClassifier" if ensemble.is_classifier else "AutoRegressor",
        "target": model.target_name,
        "metric": get_metric_title(metric.name),
        "direction": "higher is better" if metric.sign > 0 else "lower is better",
        "fit": summary,
        "interval": interval,
        "threshold": describe_threshold(model),
        "validation_row_count": len(sample.y),
        "is_inconclusive": not metric.sign * (worst - summary.constant_score) > 0,
        "constant": _compare_scores(metric, summary.validated_score, summary.constant_score),
        "lightgbm": reference
        and _compare_scores(metric, reference.ensemble_score, reference.lightgbm_score),
        "other_scores": {
            get_metric_title(n): score for n, score in other_scores.items() if n != metric.name
        },
    }


def bootstrap_score_interval(
    metric: Metric, sample: ValidationSample, labels: np.ndarray | None, score: float
) -> tuple[float, float] | None:
    """Return a 95% bootstrap interval centered on `score`, or None if it is undefined."""
    y, weight, predictions = sample.y, sample.weight, sample.predictions
    if (min_prediction := metric.get_min_prediction(y)) is not None:
        predictions = np.maximum(predictions, min_prediction)
    rng, deadline = np.random.default_rng(0), time.process_time() + BOOTSTRAP_CPU_SECONDS
    scores: list[float] = []
    with warnings.catch_warnings(action="ignore"):  # A resample may lack a class.
        try:
            sample_score = metric(y, predictions, weight, labels=labels)
            perfect_predictions = (
                y if labels is None else 1.0 * (y[:, None] == np.arange(predictions.shape[1]))
            )
            optimum = metric(y, perfect_predictions, weight)
            while len(scores) < (
                MAX_RESAMPLES if time.process_time() < deadline else MIN_RESAMPLES
            ):
                rows = rng.integers(len(y), size=len(y))
                weights, resampled_labels = (
                    None if a is None else a[rows] for a in (weight, labels)
                )
                scores.append(metric(y[rows], predictions[rows], weights, labels=resampled_labels))
        except Exception:  # A user's scorer may need the raw rows, which the model does not store.
            return None
    offsets = np.array(
        [value - sample_score for value in scores if np.isfinite(value - sample_score)]
    )
    if len(offsets) < MIN_RESAMPLES or np.ptp(offsets) == 0:
        return None
    # With few resamples, the standard deviation is more reliable than the tail quantiles.
    has_few_resamples = len(offsets) < 200
    bounds = (
        np.array([-2, 2]) * offsets.std()
        if has_few_resamples
        else np.quantile(offsets, [0.025, 0.975])
    )
    low, high = score + min(bounds[0], 0), score + max(bounds[1], 0)
    if metric.scorer is None and metric.sign * (optimum - score) >= 0:
        low, high = (low, min(high, optimum)) if metric.sign > 0 else (max(low, optimum), high)
    return float(low), float(high)


def _compare_scores(metric: Metric, score: float, baseline_score: float) -> dict[str, Any]:
    """Compare a loss as a ratio, and any other score as a difference."""
    gain = metric.sign * (score - baseline_score)
    is_loss = metric.sign < 0 or metric.optimum == 0
    size = (
        format_percent(abs(gain / baseline_score))
        if is_loss and baseline_score
        else format_number(abs(gain), 2)
    )
    verdict = "better" if gain > 0 else "worse" if gain < 0 else "equal"
    text = f"{size} {verdict}" if verdict != "equal" else "Equal" if gain == 0 else "Undefined"
    lengths = np.array([score, baseline_score])
    lengths = np.nan_to_num(np.abs(lengths) if is_loss else lengths, posinf=0).clip(min=0)
    lengths /= lengths.max() or 1
    return {"verdict": verdict, "text": text, "scores": (score, baseline_score), "lengths": lengths}


def build_dataset_section(model: FittedModel) -> dict[str, Any]:
    findings, classes = model.findings, model.ensemble.classes_
    counts = Counter(column.column_type for column in findings.columns)
    column_types = [
        {
            "column_type": column_type,
            "count": counts[column_type],
            "columns": [column for column in findings.columns if column.column_type == column_type][
                :MAX_COLUMN_NAMES
            ],
        }
        for column_type in ("number", "category", "date", "text", "dropped")
        if counts[column_type]
    ]
    task = "Regression" if classes is None else f"Classification, {len(classes):,} classes"
    return {
        "task": task,
        "n_columns": len(findings.columns),
        "column_types": column_types,
        "folds": findings.folds,
        "warnings": [note.text for note in findings.notes if note.prominent],
        "notes": [note.text for note in findings.notes if not note.prominent],
    }
