"""Search progress: the score over time, and predicted against measured scores."""

from typing import Any

import numpy as np
from markupsafe import Markup

from pipeseer.model.fit_summary import FitSummary
from pipeseer.model.fitted_model import FittedModel
from pipeseer.report.charts import (
    BLUE,
    COLORS,
    GRAY,
    REFERENCE_LINE_STYLE,
    compute_limits,
    create_chart,
)
from pipeseer.tasks.metric_specs import get_metric_title


def build_progress_section(model: FittedModel) -> dict[str, Any]:
    summary, metric = model.summary, model.metric
    rows = [
        (entry.elapsed_seconds, entry.score, entry.predicted_score, index in summary.member_indices)
        for index, entry in enumerate(summary.entries)
    ]
    history = np.array(rows, float)
    history = history[np.isfinite(history[:, 1])]
    seconds, scores, predicted, is_member = history[history[:, 0].argsort(kind="stable")].T
    colors, has_prediction = np.where(is_member, BLUE, GRAY), np.isfinite(predicted)
    title = get_metric_title(metric.name) if metric.scorer is None else "score"
    section: dict[str, Any] = {"over_time": None, "predicted": None, "omitted_count": 0}
    if len(scores):
        # Outliers are omitted, because they would compress the axis.
        losses = -metric.sign * scores
        limit = max(-metric.sign * summary.constant_score, np.quantile(losses, 0.75))
        is_shown = (losses <= limit) | (is_member > 0)
        section["omitted_count"] = int((~is_shown).sum())
        section["over_time"] = _plot_score_history(
            summary, seconds[is_shown], scores[is_shown], colors[is_shown], metric.sign, title
        )
    if has_prediction.any():
        section["predicted"] = _plot_predicted_scores(
            predicted[has_prediction], scores[has_prediction], colors[has_prediction], title
        )
        section["median_error"] = np.median(np.abs(predicted - scores)[has_prediction])
    return section


def _plot_score_history(
    summary: FitSummary, seconds: np.ndarray, scores: np.ndarray, colors: Any, sign: int, title: str
) -> Markup | None:
    best, end = sign * np.maximum.accumulate(sign * scores), max(summary.seconds, seconds[-1])
    with create_chart("seconds", title) as chart:
        chart.axes.step([*seconds, end], [*best, best[-1]], where="post", color=GRAY, linewidth=1.2)
        chart.axes.scatter(seconds, scores, 30, colors, linewidths=0, zorder=3)
        chart.axes.plot([0, end], [summary.validated_score] * 2, color=COLORS[1])
        chart.axes.set_xlim(0, 1.03 * end or 1)
    return chart.svg


def _plot_predicted_scores(
    predicted: np.ndarray, scores: np.ndarray, colors: Any, title: str
) -> Markup | None:
    limits = compute_limits([predicted, scores])
    with create_chart(f"predicted {title}", f"measured {title}") as chart:
        chart.axes.plot(limits, limits, **REFERENCE_LINE_STYLE)
        chart.axes.scatter(predicted, scores, 30, colors, linewidths=0, zorder=3)
        chart.axes.set(xlim=limits, ylim=limits)
    return chart.svg
