"""Prediction intervals, by conformal prediction from the out-of-fold errors."""

from numbers import Real

import numpy as np

from pipeseer.model.fit_summary import ValidationSample
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.quantiles import calibrate_quantiles

ROWS_PER_BIN, MAX_BINS = 50, 10


def compute_interval(model: FittedModel, predictions: np.ndarray, coverage: float) -> np.ndarray:
    """Return `[rows, 2]` bounds from `stack_predictions`, by the model's quantiles if any."""
    sample, quantile_model = model.summary.held_out, model.ensemble.quantile_model
    if quantile_model is None:
        return compute_bounds(predictions[:, 0], sample, coverage)
    weight = np.ones(len(sample.y)) if sample.weight is None else sample.weight
    _compute_conformal_level(coverage, weight / weight.max(), sample.weight is not None)  # Raises.
    levels = [(1 - coverage) / 2, (1 + coverage) / 2]
    matches = np.isclose(np.array(levels)[:, None], quantile_model.levels)
    if matches.any(axis=1).all():
        return quantile_model.combine(predictions)[:, matches.argmax(axis=1)]
    return calibrate_quantiles(model, levels).combine(predictions)


def compute_bounds(
    predictions: np.ndarray, held_out: ValidationSample, coverage: float
) -> np.ndarray:
    """Return `[rows, 2]` bounds that contain the target of about `coverage` of new rows.

    Each error is normalized by the mean error at its prediction, which is fitted on the other half
    of the validation rows. The margin is the conformal quantile of the normalized errors, times the
    mean error at the new prediction.
    """
    y, predicted = held_out.y.astype(float), held_out.predictions.astype(float)
    weight = np.ones(len(y)) if held_out.weight is None else held_out.weight / held_out.weight.max()
    level = _compute_conformal_level(coverage, weight, is_weighted=held_out.weight is not None)
    errors, scales, new_scales = np.abs(y - predicted), np.ones(len(y)), np.ones(len(predictions))
    halves = slice(0, None, 2), slice(1, None, 2)
    if len(y) >= 4 * ROWS_PER_BIN and all(errors[half] @ weight[half] > 0 for half in halves):
        curves = [_fit_error_curve(predicted[half], errors[half], weight[half]) for half in halves]
        for half, curve in zip(halves, curves[::-1], strict=True):
            scales[half] = np.interp(predicted[half], *curve)
        new_scales = np.mean([np.interp(predictions, *curve) for curve in curves], axis=0)
    margin = new_scales * np.quantile(errors / scales, level, weights=weight, method="inverted_cdf")
    lower = predictions - margin
    if y.min() >= 0:  # A price or a count.
        lower = np.maximum(lower, np.minimum(predictions, 0))
    return np.column_stack([lower, predictions + margin])


def _compute_conformal_level(coverage: float, weight: np.ndarray, is_weighted: bool) -> float:
    """Return the quantile level, which exceeds `coverage` by the finite-sample correction."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
    effective_count = weight.sum() ** 2 / (weight @ weight)
    level = coverage * (1 + 1 / effective_count) - 1e-12
    if level > 1:
        required_count = np.ceil(coverage / (1 - coverage) - 1e-6)
        detail = f", worth {effective_count:,.1f} by their weights" if is_weighted else ""
        raise ValueError(
            f"coverage={coverage} needs {required_count:,.0f} held-out rows, and the model has "
            f"{len(weight):,}{detail}. They support at most "
            f"{np.floor(1e5 * effective_count / (effective_count + 1)) / 1e5:g}."
        )
    return max(level, 0.0)


def _fit_error_curve(
    predictions: np.ndarray, errors: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots of a piecewise linear function from a prediction to its mean error."""
    levels = np.linspace(0, 1, min(len(errors) // ROWS_PER_BIN, MAX_BINS) + 1)[1:-1]
    bins = np.quantile(predictions, levels).searchsorted(predictions)
    mass = np.bincount(bins, weight)
    knots, means = (
        np.bincount(bins, weight * values)[mass > 0] / mass[mass > 0]
        for values in (predictions, errors)
    )
    means = 0.9 * means + 0.1 * np.average(errors, weights=weight)  # Shrunk, so that none is 0.
    if len(knots) < 2 or not (np.diff(knots) > 0).all():
        return knots[:1], means[:1]
    # Errors that grow toward an end are extrapolated over the range of the predictions.
    ends = np.array([predictions.min(), predictions.max()])
    outer, inner = [0, -1], [1, -2]
    slopes = (means[outer] - means[inner]) / (knots[outer] - knots[inner])
    first, last = means[outer] + np.maximum(slopes * (ends - knots[outer]), 0)
    return np.r_[ends[0], knots, ends[1]], np.r_[first, means, last]
