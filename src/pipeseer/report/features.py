"""Permutation importance, and the partial dependence of the most important columns."""

from typing import Any

import numpy as np
from markupsafe import Markup

from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.inspection.importance import get_importance
from pipeseer.model.inspection.partial_dependence import (
    PartialDependence,
    compute_partial_dependence,
)
from pipeseer.report.charts import (
    COLORS,
    compute_limits,
    create_chart,
    format_axis_as_dates,
    format_axis_as_percent,
)
from pipeseer.report.diagnostics import select_plotted_classes
from pipeseer.report.formatting import format_number, format_percent

MAX_BARS, MAX_DEPENDENCE_PLOTS = 15, 6


def build_feature_section(model: FittedModel) -> dict[str, Any]:
    objective, importance = model.metric.objective, get_importance(model)
    increases, errors = importance.loss_increases, importance.standard_errors
    fractions, schemas = importance.fractions, model.ensemble.encoder_.columns
    positions = [schema.position for schema in schemas] if fractions.any() else []
    top = sorted(positions, key=lambda index: -increases[index])[:MAX_BARS]
    axis_length = max((increases[index] + errors[index] for index in top), default=1)
    bars = [
        {
            "name": model.findings.columns[index].name,
            "fraction": fractions[index],
            "length": max(increases[index], 0) / axis_length,
            "low": max(increases[index] - errors[index], 0) / axis_length,
            "high": max(increases[index] + errors[index], 0) / axis_length,
        }
        for index in top
    ]
    power = objective.loss_exponent
    return {
        "bars": bars,
        "omitted_count": len(schemas) - len(top),
        "omitted_fraction": float(np.delete(fractions, top).sum()),
        "objective": objective.title,
        "loss": importance.loss**power,
        "permuted_loss": (importance.loss + max(increases.max(), 0)) ** power,
        "rows": importance.row_count,
        "is_synthetic": importance.is_synthetic,
        **_build_dependence_plots(model, [index for index in top if fractions[index]]),
    }


def _build_dependence_plots(model: FittedModel, positions: list[int]) -> dict[str, Any]:
    ensemble, effects = model.ensemble, dict[str, PartialDependence]()
    for index in positions:
        if len(effects) < MAX_DEPENDENCE_PLOTS and (
            effect := compute_partial_dependence(model, index)
        ):
            effects[model.findings.columns[index].name] = effect
    if not effects:
        return {"effects": [], "classes": []}
    outputs = select_plotted_classes(model) if ensemble.is_classifier else [0]
    limits = compute_limits(
        np.concatenate([effect.outputs[:, outputs] for effect in effects.values()])
    )
    if ensemble.is_classifier:
        limits = max(limits[0], -0.02), min(limits[1], 1.02)
    panels: list[dict[str, Any]] = []
    for name, effect in effects.items():
        curves = effect.outputs[:, outputs]
        if effect.block_name == "categories":
            categories = _build_category_rows(effect.values, curves, limits, ensemble.is_classifier)
            panels.append({"name": name, "categories": categories, "limits": limits})
        else:
            panels.append(
                {"name": name, "svg": _plot_curves(effect, curves, limits, ensemble.is_classifier)}
            )
    classes = (
        list(zip(ensemble.classes_[outputs], COLORS, strict=False))
        if ensemble.is_classifier
        else []
    )
    return {"effects": panels, "classes": classes}


def _build_category_rows(
    labels: np.ndarray, curves: np.ndarray, limits: tuple[float, float], is_classifier: bool
) -> list[dict[str, Any]]:
    offsets, format_value = (
        (curves - limits[0]) / (limits[1] - limits[0]),
        format_percent if is_classifier else format_number,
    )
    return [
        {
            "label": str(labels[index]),
            "dots": list(
                zip(offsets[index], map(format_value, curves[index]), COLORS, strict=False)
            ),
        }
        for index in np.argsort(-curves[:, 0], kind="stable")
    ]


def _plot_curves(
    effect: PartialDependence, curves: np.ndarray, limits: tuple[float, float], is_classifier: bool
) -> Markup | None:
    with create_chart(height=2.5) as chart:
        axes = chart.axes
        for curve, color in zip(curves.T, COLORS, strict=False):
            axes.plot(effect.values, curve, "o-", color=color, markersize=4)
        axes.set_ylim(limits)
        if is_classifier:
            format_axis_as_percent(axes.yaxis)
        if effect.block_name == "dates":
            format_axis_as_dates(axes.xaxis)
            axes.margins(x=0)  # 9999-12-31 occurs in data, and is matplotlib's last date.
        elif (effect.values % 1 == 0).all():
            axes.locator_params("x", integer=True)
    return chart.svg
