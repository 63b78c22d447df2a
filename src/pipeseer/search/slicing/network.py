"""The slice network: a curve predictor and a policy on one attention layer over the pool.

Each pipeline attends to those that have predictions, so one result informs the decisions about all
others. `xp` is NumPy in a fit and PyTorch in training.
"""

from collections.abc import Mapping
from math import log
from typing import Any, NamedTuple

import numpy as np

from pipeseer.search.slicing.gram import Array
from pipeseer.search.slicing.state import (
    PIPELINE_FEATURE_COUNT,
    PROGRESS_FEATURE_COUNT,
    SliceFeatures,
)

HORIZONS = (0.1, 0.3, 1.0)
"""The fractions of the remaining time for which the curve predictor forecasts a pipeline's gain."""

MASKED_LOGIT = -1e4
MEAN_LOG_GAIN, RATE_FACTOR = -5.0, 2.0
DELEGATION_RATE = 0.0027  # A core is delegated if it would gain less in all of the time left.
_HIDDEN_SIZE, _META_SIZE, _HEAD_COUNT = 32, 6, 4

type Weights = Mapping[str, Array]


class SliceOutputs(NamedTuple):
    """`logits` has one entry per action. `log_gains` has shape `(fits, pipelines, horizons)`.

    A gain is the expected decrease in the logarithm of the ensemble's loss. A logit is the sum of
    the predicted gain per second, on a logarithmic scale, and the policy's correction.
    """

    logits: Array
    log_gains: Array


def initialize_weights(token_count: int, meta_feature_count: int, seed: int) -> dict[str, Array]:
    rng, size = np.random.default_rng(seed), _HIDDEN_SIZE
    layers = {  # Input size, output size and initial scale.
        "pipeline": (PIPELINE_FEATURE_COUNT, size, 0.7),
        "meta": (meta_feature_count, _META_SIZE, 0.3),
        "context": (_META_SIZE + PROGRESS_FEATURE_COUNT, size, 0.4),
        "attention": (size, 3 * size, 0.7),
        "mixing": (3 * size, size, 0.6),
        "hidden": (size, size, 0.6),
        "gain": (size, len(HORIZONS), 0.2),
        "policy": (size, 1, 0.0),
        "delegation": (size, 1, 0.0),
    }
    weights: dict[str, Array] = {"embedding": rng.normal(0, 0.1, (token_count, size))}
    for name, (input_size, output_size, scale) in layers.items():
        weights[name] = rng.normal(0, scale / input_size**0.5, (input_size, output_size))
        weights[f"{name}_bias"] = np.zeros(output_size)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def apply_network(xp: Any, weights: Weights, tokens: Array, inputs: SliceFeatures) -> SliceOutputs:
    """`tokens` has shape `(pipelines, tokens)`, and marks the steps of each pipeline."""

    def apply_layer(name: str, values: Array) -> Array:
        return values @ weights[name] + weights[f"{name}_bias"]

    def activate(values: Array) -> Array:
        return values * (1 + xp.tanh(values)) / 2

    meta = xp.tanh(apply_layer("meta", inputs.meta_features))
    context = apply_layer("context", xp.concat([meta, inputs.progress], 1))[:, None]
    embeddings = tokens @ weights["embedding"]
    hidden = activate(apply_layer("pipeline", inputs.pipelines) + embeddings + context)
    attended = _attend(xp, apply_layer("attention", hidden + embeddings), inputs.is_scored)
    mixed = apply_layer("mixing", xp.concat([hidden, attended, attended * embeddings], 2))
    hidden = hidden + activate(mixed)
    hidden = hidden + activate(apply_layer("hidden", hidden))
    log_gains = apply_layer("gain", hidden)
    # The policy's loss must not bias the forecasts, so no gradient passes through the rates.
    forecasts = log_gains if xp is np else log_gains.detach()
    rates = xp.amax(forecasts - xp.asarray([log(horizon) for horizon in HORIZONS]), 2)
    logits = RATE_FACTOR * rates + apply_layer("policy", hidden)[..., 0]
    threshold = RATE_FACTOR * (log(DELEGATION_RATE) - MEAN_LOG_GAIN)
    logits = xp.concat([logits, threshold + apply_layer("delegation", hidden.mean(1))], 1)
    return SliceOutputs(
        xp.where(inputs.is_allowed, logits, MASKED_LOGIT), log_gains + MEAN_LOG_GAIN
    )


def _attend(xp: Any, projections: Array, is_visible: Array) -> Array:
    """Apply multi-head attention. An extra key with the value 0 is always visible."""
    fit_count, pipeline_count, _ = projections.shape
    heads = projections.reshape(fit_count, pipeline_count, 3 * _HEAD_COUNT, -1).swapaxes(1, 2)
    queries, keys, values = (heads[:, i * _HEAD_COUNT : (i + 1) * _HEAD_COUNT] for i in range(3))
    scores = xp.exp((queries @ keys.mT).clip(-20, 20) / 2) * is_visible[:, None, None]
    outputs = (scores @ values) / (1 + scores.sum(-1))[..., None]
    return outputs.swapaxes(1, 2).reshape(fit_count, pipeline_count, -1)
