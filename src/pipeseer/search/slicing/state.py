"""The state of a time-sliced schedule, and the features that the policy reads from it.

The same code runs on one live fit with NumPy, and on a batch of replayed fits with PyTorch. All
times are fractions of the wall-clock budget. All errors are mean squared errors or Brier scores,
relative to that of a constant prediction.
"""

from typing import Any, NamedTuple

from pipeseer.search.slicing.gram import Array, select_gram_weights

SLICE_GROWTH = 1.6
"""A time slice multiplies a pipeline's total CPU time by at least this factor."""

MIN_SLICE_FRACTION = 0.025  # Of the CPU budget. Shorter slices cost more decisions than they gain.
MAX_SLOT_COUNT = 4  # The policy treats more cores like this many.
MIN_DELEGATION_FRACTION = 0.25  # With less of the budget left, the policy keeps every core.
ERROR_OFFSET = 1e-4  # Limits the importance of ratios between negligible errors.
SELECTION_ROUND_COUNT = 8
PIPELINE_FEATURE_COUNT, PROGRESS_FEATURE_COUNT = 12, 5
OBSERVED_PIPELINE_FEATURES, OBSERVED_PROGRESS_FEATURES = slice(0, 5), slice(0, 1)


class SliceState(NamedTuple):
    """A batch of fits. Arrays have shape `(fits, pipelines)` unless noted.

    Attributes
    ----------
    meta_features : array of shape (fits, n_meta_features)
        Standard scores.
    is_available, is_running, is_scored : arrays of bool
        Whether a pipeline can take the next slice, is in a slice, and has predictions.
    gram : array of shape (fits, pipelines, pipelines)
        The mean products of the out-of-fold residuals.
    previous_errors
        The errors before the latest slice.
    seconds
        The CPU time used.
    start_estimates, total_estimates
        The estimated CPU time until the first predictions, and until convergence.
    remaining, slot_count : arrays of shape (fits,)
        The wall-clock time left, and the number of cores.
    """

    meta_features: Array
    is_available: Array
    is_running: Array
    is_scored: Array
    gram: Array
    previous_errors: Array
    seconds: Array
    start_estimates: Array
    total_estimates: Array
    remaining: Array
    slot_count: Array


class SliceFeatures(NamedTuple):
    """The network's input. The last entry of `is_allowed` is the action of delegating the core."""

    pipelines: Array
    progress: Array
    meta_features: Array
    is_scored: Array
    is_allowed: Array
    ensemble_weights: Array


def compute_pause_times(xp: Any, state: SliceState) -> Array:
    """Return the total CPU time at which each pipeline's next slice would end."""
    min_slice = MIN_SLICE_FRACTION * state.slot_count[:, None]
    return xp.maximum(SLICE_GROWTH * state.seconds, state.seconds + min_slice)


def compute_features(xp: Any, state: SliceState) -> SliceFeatures:
    is_scored, seconds, remaining = state.is_scored, state.seconds, state.remaining[:, None] + 0.01
    weights = select_gram_weights(xp, state.gram, is_scored, SELECTION_ROUND_COUNT)
    products = (weights[:, None] @ state.gram)[:, 0]
    errors, error = state.gram.diagonal(0, 1, 2), (products * weights).sum(1)[:, None]
    distances = (errors - 2 * products + error).clip(0)
    errors, error = errors + ERROR_OFFSET, error + ERROR_OFFSET

    def log_ratio(numerator: Array, denominator: Array) -> Array:
        return xp.log(numerator / denominator + 1e-6).clip(-6, 6)

    progress_ratios = log_ratio(state.previous_errors + ERROR_OFFSET, errors)
    scored_columns = [
        xp.asinh(log_ratio(errors, error) / 0.03) / 2 - 1,
        xp.asinh(progress_ratios / 0.005) / 2 - 1,
        log_ratio(distances + 0.003 * error, error) / 2 + 1,
        2 * weights**0.5,
        xp.asinh(30 * (products - error) / error).clip(-4, 6) / 2,
        log_ratio(seconds + 0.01, remaining) / 2 + 0.5,
        log_ratio(seconds, state.total_estimates) / 2,
        xp.ones_like(seconds),
        xp.ones_like(seconds) * ~(state.is_available | state.is_running),
    ]
    columns = [
        *(column * is_scored for column in scored_columns),
        xp.ones_like(seconds) * state.is_running,
        (log_ratio(state.start_estimates + 0.01, remaining) / 2 + 1) * ~is_scored,
        log_ratio(state.total_estimates + 0.01, remaining) / 2,
    ]
    has_score = is_scored.any(1)
    progress = [
        (xp.log(error[:, 0]) / 2 + 0.7) * has_score,
        xp.log(1 + (xp.ones_like(seconds) * is_scored).sum(1)) - 1.5,
        3 * state.remaining - 1.5,
        xp.log(remaining[:, 0]) / 2,
        xp.log(state.slot_count) - 0.7,
    ]
    can_delegate = (state.remaining > MIN_DELEGATION_FRACTION) | ~state.is_available.any(1)
    is_allowed = xp.concat([state.is_available, can_delegate[:, None]], 1)
    return SliceFeatures(
        xp.stack(columns, 2),
        xp.stack(progress, 1),
        state.meta_features,
        is_scored,
        is_allowed,
        weights,
    )
