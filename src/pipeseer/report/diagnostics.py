"""Out-of-fold diagnostics: confusion matrix, ROC and calibration curves, or residuals."""

from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from sklearn.metrics import auc, precision_recall_curve, roc_curve

from pipeseer.model.ensemble import WeightedEnsemble
from pipeseer.model.fit_summary import ValidationSample
from pipeseer.model.fitted_model import FittedModel
from pipeseer.report.charts import (
    BLUE,
    COLORS,
    REFERENCE_LINE_STYLE,
    compute_limits,
    create_chart,
    format_axis_as_percent,
)

MAX_CLASSES = 10  # Further classes are merged in the confusion matrix.
MAX_POINTS = 1000
LIFT_FRACTIONS = np.arange(1, 101) / 100


class _RankedClass(NamedTuple):
    """One class against the rest."""

    code: int
    label: Any
    color: str
    is_positive: np.ndarray
    probabilities: np.ndarray


def build_diagnostics(model: FittedModel) -> dict[str, Any]:
    ensemble, sample = model.ensemble, model.summary.held_out
    weight = np.ones(len(sample.y)) if sample.weight is None else sample.weight
    section = {"rows": len(weight), "weighted": sample.weight is not None}
    if not ensemble.is_classifier:
        return section | _plot_residuals(sample, weight)
    y, probabilities, plotted_classes = sample.y, sample.predictions, select_plotted_classes(model)
    is_binary = len(ensemble.classes_) == 2
    predicted = np.full(len(y), plotted_classes[0]) if is_binary else probabilities.argmax(axis=1)
    ranked = [
        _RankedClass(code, ensemble.classes_[code], color, y == code, probabilities[:, code])
        for code, color in zip(plotted_classes, COLORS, strict=False)
        if 0 < np.count_nonzero(y == code) < len(y)
    ]
    labels = ensemble.select_classes(probabilities) if is_binary else None
    return section | {
        "positive": str(ensemble.classes_[plotted_classes[0]]) if is_binary else None,
        "n_classes": len(ensemble.classes_),
        "confusion": build_confusion_matrix(ensemble, sample, weight),
        "roc": _plot_roc(ranked, weight),
        "precision_recall": _plot_precision_recall(ranked, weight, labels),
        "lift": _plot_lift(ranked, weight),
        "calibration": _plot_calibration(
            probabilities[np.arange(len(y)), predicted], y == predicted, weight
        ),
    }


def select_plotted_classes(model: FittedModel) -> list[int]:
    """Return the positive class of a binary target, or else the most frequent classes."""
    if len(model.ensemble.classes_) == 2:
        return [model.metric.positive or 0]
    return _find_most_frequent(model.summary.held_out.y, len(COLORS))


def _find_most_frequent(y: np.ndarray, count: int) -> list[int]:
    codes, counts = np.unique(y, return_counts=True)
    return sorted(codes[np.argsort(-counts, kind="stable")[:count]].tolist())


def build_confusion_matrix(
    ensemble: WeightedEnsemble, sample: ValidationSample, weight: np.ndarray
) -> dict[str, Any]:
    """`counts` and `fractions` have one row per true class. Only `fractions` is weighted."""
    y, predicted_labels, classes = (
        sample.y,
        ensemble.select_classes(sample.predictions),
        ensemble.classes_,
    )
    is_truncated = len(classes) > MAX_CLASSES
    select_plotted_classes = (
        _find_most_frequent(y, MAX_CLASSES - 1) if is_truncated else list(range(len(classes)))
    )
    labels = [str(label) for label in classes[select_plotted_classes]] + ["(others)"] * is_truncated
    matrix_indices, size = np.full(len(classes), len(select_plotted_classes)), len(labels)
    matrix_indices[select_plotted_classes] = np.arange(len(select_plotted_classes))
    counts, weight_sums = (
        np.bincount(
            matrix_indices[y] * size + matrix_indices[predicted_labels], values, size * size
        ).reshape(size, size)
        for values in (None, weight)
    )
    totals = weight_sums.sum(axis=1, keepdims=True)
    return {
        "labels": labels,
        "counts": counts.tolist(),
        "fractions": (weight_sums / np.where(totals > 0, totals, 1)).tolist(),
        "accuracy": np.average(y == predicted_labels, weights=weight),
        "has_tuned_threshold": ensemble.decision_weights is not None,
    }


def _plot_roc(ranked: list[_RankedClass], weight: np.ndarray) -> dict[str, Any]:
    legend = []
    with create_chart("false positive rate", "true positive rate") as chart:
        chart.axes.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
        for _, label, color, is_positive, probabilities in ranked:
            rates = roc_curve(is_positive, probabilities, sample_weight=weight)[:2]
            chart.axes.plot(*rates, color=color)
            legend.append((label, color, auc(*rates)))
        _set_probability_axes(chart.axes)
    return {"svg": chart.svg, "legend": legend}


def _plot_precision_recall(
    ranked: list[_RankedClass], weight: np.ndarray, labels: np.ndarray | None
) -> dict[str, Any]:
    """The predicted `labels` of a binary target give the point of its threshold."""
    legend = []
    with create_chart("recall", "precision") as chart:
        for code, label, color, is_positive, probabilities in ranked:
            precision, recall, _ = precision_recall_curve(
                is_positive, probabilities, sample_weight=weight, drop_intermediate=True
            )
            chart.axes.plot(recall, precision, color=color, drawstyle="steps-post")
            legend.append((label, color, -np.diff(recall) @ precision[:-1]))
            if labels is not None:
                chart.axes.axhline(precision[0], **REFERENCE_LINE_STYLE)
                if selected := weight @ (labels == code):
                    hits = weight @ (is_positive & (labels == code))
                    point = hits / (weight @ is_positive), hits / selected
                    chart.axes.plot(*point, "o", color=COLORS[1], markersize=8)
        _set_probability_axes(chart.axes)
    return {"svg": chart.svg, "legend": legend}


def _plot_lift(ranked: list[_RankedClass], weight: np.ndarray) -> dict[str, Any]:
    legend = []
    with create_chart("fraction of rows, by descending probability", "lift") as chart:
        chart.axes.axhline(1, **REFERENCE_LINE_STYLE)
        for _, label, color, is_positive, probabilities in ranked:
            false_rates, recall, _ = roc_curve(is_positive, probabilities, sample_weight=weight)
            base_rate = np.average(is_positive, weights=weight)
            fractions = base_rate * recall + (1 - base_rate) * false_rates
            lift = np.interp(LIFT_FRACTIONS, fractions, recall) / LIFT_FRACTIONS
            chart.axes.plot(LIFT_FRACTIONS, lift, color=color)
            legend.append((label, color, np.interp(0.1, LIFT_FRACTIONS, lift)))
        chart.axes.set_ylim(bottom=0)
        format_axis_as_percent(chart.axes.xaxis)
    return {"svg": chart.svg, "legend": legend}


def _plot_calibration(
    predicted: np.ndarray, is_positive: np.ndarray, weight: np.ndarray
) -> Markup | None:
    edges = np.quantile(
        predicted, np.linspace(0, 1, 1 + np.clip(len(is_positive) // 30, 2, 10))[1:-1]
    )
    bins = np.unique(edges.searchsorted(predicted), return_inverse=True)[1]
    means = [
        np.bincount(bins, weight * values) / np.bincount(bins, weight)
        for values in (predicted, is_positive)
    ]
    with create_chart("predicted probability", "observed frequency") as chart:
        chart.axes.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
        chart.axes.plot(*means, "o-", color=BLUE)
        _set_probability_axes(chart.axes)
    return chart.svg


def _set_probability_axes(axes: Any) -> None:
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.linspace(0, 1, 5))
        format_axis_as_percent(axis)


def _plot_residuals(sample: ValidationSample, weight: np.ndarray) -> dict[str, Any]:
    errors = sample.y - sample.predictions
    y, predictions = sample.y[:MAX_POINTS], sample.predictions[:MAX_POINTS]
    marker_style: dict[str, Any] = {
        "color": BLUE,
        "alpha": 0.3 if len(y) > 200 else 0.6,
        "markersize": 4,
    }
    limits = compute_limits([y, predictions])
    with create_chart("predicted", "actual") as scatter:
        scatter.axes.plot(limits, limits, **REFERENCE_LINE_STYLE)
        scatter.axes.plot(predictions, y, "o", **marker_style)
        scatter.axes.set(xlim=limits, ylim=limits)
    with create_chart("predicted", "actual − predicted") as residuals:
        residuals.axes.axhline(0, **REFERENCE_LINE_STYLE)
        residuals.axes.plot(predictions, errors[:MAX_POINTS], "o", **marker_style)
    error_range = compute_limits(np.quantile(errors, [0.005, 0.995]))
    n_bins = int(np.clip(len(errors) ** 0.5, 5, 35))
    weight_sums, edges = np.histogram(
        errors.clip(*error_range), n_bins, error_range, weights=weight / weight.sum()
    )
    with create_chart("actual − predicted", "fraction of rows") as histogram:
        histogram.axes.stairs(weight_sums, edges, fill=True, color=BLUE, alpha=0.8)
        format_axis_as_percent(histogram.axes.yaxis)
    error_quantiles = np.quantile(np.abs(errors), [0.5, 0.9], weights=weight, method="inverted_cdf")
    return {
        "scatter": scatter.svg,
        "residuals": residuals.svg,
        "histogram": histogram.svg,
        "point_count": len(y),
        "error_quantiles": error_quantiles.tolist(),
    }
