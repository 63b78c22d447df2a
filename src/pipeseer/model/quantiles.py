"""Calibrate a model's quantiles on its out-of-fold predictions."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import optimize

from pipeseer.data.findings import DiagnosticCode
from pipeseer.model.ensemble import QuantileModel, WeightedEnsemble
from pipeseer.model.fitted_model import FittedModel
from pipeseer.tasks.objectives import Quantile, get_objective

MAX_REGRESSION_ROWS, REGRESSION_ITERATIONS = 4000, 10
PRIOR_PRECISION = 5.0  # Of the coefficients, around those that select the nearest level.


def parse_quantile_levels(quantiles: Any, is_classifier: bool) -> list[float]:
    """Validate the `quantiles` parameter. None gives an empty list."""
    if quantiles is None:
        return []
    if is_classifier:
        raise ValueError(f"quantiles is for regression; got {quantiles!r} for a classifier.")
    levels = [float(level) if isinstance(level, Real) else np.nan for level in quantiles]
    if not (levels and (np.diff([0, *levels, 1]) > 0).all()):
        raise ValueError(
            "quantiles must be increasing numbers between 0 and 1, such as [0.1, 0.5, 0.9]; "
            f"got {quantiles!r}."
        )
    return levels


def add_quantiles(
    model: FittedModel, levels: list[float], submodels: Sequence[FittedModel]
) -> FittedModel:
    """Return `model` with calibrated quantiles. `submodels` were validated on the same rows."""
    if not levels:
        return model
    model = replace_submodels(model, submodels)
    ensemble = model.ensemble
    ensemble.quantile_model = calibrate_quantiles(model, levels)
    sample, quantiles = model.summary.held_out, ensemble.quantile_model.combine(_stack(model))
    losses = ", ".join(
        f"{Quantile(level).compute_loss(sample.y, values, sample.weight):.4g} at {level:g}"
        for level, values in zip(levels, quantiles.T, strict=True)
    )
    findings = copy.copy(model.findings)
    findings.notes = list(findings.notes)
    text = (
        f"Quantiles are calibrated on {len(sample.y):,} out-of-fold rows. Pinball loss: {losses}."
    )
    if not submodels and model.metric.objective.parameter != levels[0]:
        text += " No pipeline was trained for them, so they are linear in the prediction."
    findings.add_note(DiagnosticCode.QUANTILES, text)
    return replace(model, findings=findings)


def replace_submodels(model: FittedModel, submodels: Sequence[FittedModel]) -> FittedModel:
    """Return `model` with other `quantile_submodels`, without the parts that they share with it."""
    ensembles, summaries = [], []
    for submodel in submodels:
        ensembles.append(nested := copy.copy(submodel.ensemble))
        nested.encoder = nested.encoder_ = nested.splitter = None
        sample = replace(submodel.summary.held_out, blocks=None, folds=None, distribution=None)
        summaries.append(replace(submodel.summary, held_out=sample, out_of_fold=None))
    ensemble = copy.copy(model.ensemble)
    quantile_model = ensemble.quantile_model or QuantileModel([], [], [], [])
    ensemble.quantile_model = replace(quantile_model, ensembles=ensembles)
    summary = replace(model.summary, quantile_summaries=tuple(summaries))
    return replace(model, ensemble=ensemble, summary=summary)


def calibrate_quantiles(model: FittedModel, levels: list[float]) -> QuantileModel:
    """Fit a linear quantile regression for each level, on all out-of-fold predictions."""
    ensemble, sample, inputs = model.ensemble, model.summary.held_out, _stack(model)
    y = sample.y.astype(float)
    weight = np.ones(len(y)) if sample.weight is None else sample.weight / sample.weight.mean()
    effective_count = weight.sum() ** 2 / (weight @ weight)
    input_levels = np.array([_get_level(e) for e in (ensemble, *ensemble.quantile_ensembles)])
    coefficients, offsets, rows = [], [], slice(MAX_REGRESSION_ROWS)
    for level in levels:
        distances = np.abs(input_levels - level)
        prior = np.isclose(distances, distances.min()).astype(float)
        fitted = _fit_coefficients(inputs[rows], y[rows], weight[rows], level, prior / prior.sum())
        # A new residual is below the k-th of n residuals with the probability k / (n + 1).
        corrected = np.clip(level + (level - 0.5) / effective_count, 1e-9, 1 - 1e-9)
        offsets.append(Quantile(float(corrected)).compute_offset(y - inputs @ fitted, weight))
        coefficients.append(fitted.tolist())
    min_value = 0.0 if y.min() >= 0 and ensemble.trend is None else None  # A price or a count.
    return QuantileModel(levels, ensemble.quantile_ensembles, coefficients, offsets, min_value)


def _get_level(ensemble: WeightedEnsemble) -> float:
    objective = get_objective(ensemble.objective)
    return objective.level if isinstance(objective, Quantile) else 0.5


def _stack(model: FittedModel) -> np.ndarray:
    summaries = (model.summary, *model.summary.quantile_summaries)
    return np.column_stack([s.held_out.predictions.astype(float) for s in summaries])


def _fit_coefficients(
    inputs: np.ndarray, y: np.ndarray, weight: np.ndarray, level: float, prior: np.ndarray
) -> np.ndarray:
    """Minimize the pinball loss by iteratively reweighted least squares (Hunter and Lange, 2000).

    The coefficients are non-negative, which preserves monotonic constraints.
    """
    objective, coefficients = Quantile(level), prior
    penalty = PRIOR_PRECISION**0.5 * np.eye(len(prior))
    for _ in range(REGRESSION_ITERATIONS):
        predictions = inputs @ coefficients
        predictions += objective.compute_offset(y - predictions, weight)
        loss = objective.compute_loss(y, predictions, weight)
        if loss <= 1e-9 * np.abs(y).mean():
            break
        distances = np.abs(y - predictions) / loss + 0.1
        row_weights = weight / (4 * distances)
        system = np.column_stack([inputs / loss, y / loss + (2 * level - 1) * distances])
        system -= np.average(system, axis=0, weights=row_weights)
        system *= np.sqrt(row_weights)[:, None]
        matrix = np.vstack([system[:, :-1], penalty])
        coefficients = optimize.nnls(matrix, np.append(system[:, -1], penalty @ prior))[0]
    return coefficients
