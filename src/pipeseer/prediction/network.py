"""The surrogate network: a Gaussian process with a learned mean function and a deep kernel.

From a dataset and a pipeline, the network computes a prior over three outputs: the transformed
loss relative to the best so far, the log run time, and failure. It conditions on the dataset's
observations in closed form. A last layer predicts the pipeline's gain to their ensemble.

`xp` is `numpy` for inference and `torch` for training, so a fit does not import PyTorch.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

OUTPUTS = SCORE, COST, FAILURE = range(3)
UNOBSERVED_VARIANCE = 1e5  # The noise variance of an output without a measurement.
DEGREES_OF_FREEDOM = 4  # Of each output's Student t distribution.

_HIDDEN_SIZE, _DATASET_HIDDEN_SIZE, _GAIN_HIDDEN_SIZE = 64, 16, 24
_FACTOR_COUNT, _LATENT_SIZE, _SIMILARITY_HEADS = 10, 6, 3
_OUTPUT_SIZE = 3 + _FACTOR_COUNT + _LATENT_SIZE  # Mean, amplitude, noise, factors, latent vector.

type Array = Any
type Weights = Mapping[str, Array]


class SurrogateInputs(NamedTuple):
    """A batch of datasets. The first `n_observed` pipelines of each have been started.

    Attributes
    ----------
    embeddings, unknown_tokens : array of shape (n_datasets, n_pipelines, ...)
        The embedded in-vocabulary tokens, and the hashed out-of-vocabulary tokens.
    context : array of shape (n_datasets, n_features)
    size_features : array of shape (n_datasets, 4)
        The inputs of the priors' linear trends; see `compute_size_features`.
    values, noise_variances : array of shape (n_datasets, n_outputs, n_observed)
        The measurements, and their additional noise variances.
    ensemble_mask : array of shape (n_datasets, n_observed)
        1 for completed or pending pipelines that the ensemble may include.
    """

    embeddings: Array
    unknown_tokens: Array
    context: Array
    size_features: Array
    values: Array
    noise_variances: Array
    ensemble_mask: Array


class Posterior(NamedTuple):
    """Means and scales `[datasets, outputs, pipelines]`, and log gains `[datasets, pipelines]`."""

    mean: Array
    scale: Array
    log_gain: Array


def initialize_weights(token_count: int, feature_count: int, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    # Input size, output size and initial scale. The keys are stored with trained weights.
    layers = {
        "table": (feature_count, _DATASET_HIDDEN_SIZE, 0.5),
        "shift": (_DATASET_HIDDEN_SIZE, _HIDDEN_SIZE, 0.3),
        "first": (_HIDDEN_SIZE, _HIDDEN_SIZE, 0.7),
        "second": (_HIDDEN_SIZE, _HIDDEN_SIZE, 0.7),
        "outputs": (_HIDDEN_SIZE, len(OUTPUTS) * _OUTPUT_SIZE, 0.3),
        "slopes": (_HIDDEN_SIZE, 4, 0.01),
        "likeness": (_HIDDEN_SIZE, _SIMILARITY_HEADS * _LATENT_SIZE, 0.5),
        "nature": (_HIDDEN_SIZE, _GAIN_HIDDEN_SIZE, 0.2),
        "standing": (2 + _SIMILARITY_HEADS, _GAIN_HIDDEN_SIZE, 0.7),
        "gain": (_GAIN_HIDDEN_SIZE, 1, 0.3),
    }
    weights: dict[str, np.ndarray] = {"embedding": rng.normal(0, 0.1, (token_count, _HIDDEN_SIZE))}
    for name, (input_size, output_size, scale) in layers.items():
        weights[name] = rng.normal(0, scale / input_size**0.5, (input_size, output_size))
        weights[f"{name}_bias"] = np.zeros(output_size)
    weights["rivalry"] = np.array([[0.3, 1.0, 2.0], [0.0, 0.0, 0.0]])[:, :, None, None]
    return {name: array.astype(np.float32) for name, array in weights.items()}


def compute_posterior(xp: Any, weights: Weights, inputs: SurrogateInputs) -> Posterior:
    hidden = _compute_hidden(xp, weights, inputs)
    # Differences in out-of-vocabulary tokens add to every kernel distance.
    observed_count = inputs.ensemble_mask.shape[1]
    token_distances = _compute_distances(inputs.unknown_tokens, observed_count)[:, None]
    mean, scale = _condition_outputs(xp, weights, inputs, hidden, token_distances)
    log_gain = _compute_log_gain(xp, weights, inputs, hidden, token_distances, mean, scale)
    return Posterior(mean, scale, log_gain)


def _compute_hidden(xp: Any, weights: Weights, inputs: SurrogateInputs) -> Array:
    """Return the joint representation of dataset and pipeline, `[datasets, pipelines, hidden]`."""
    dataset_hidden = xp.tanh(_apply_layer(weights, "table", inputs.context))
    shift = _apply_layer(weights, "shift", dataset_hidden)
    hidden = _apply_silu(xp, inputs.embeddings + shift[:, None])
    hidden = hidden + _apply_silu(xp, _apply_layer(weights, "first", hidden))
    return (hidden + _apply_silu(xp, _apply_layer(weights, "second", hidden))) / 2


def _condition_outputs(
    xp: Any, weights: Weights, inputs: SurrogateInputs, hidden: Array, token_distances: Array
) -> tuple[Array, Array]:
    """Return each output's posterior mean and scale."""
    observed_count = inputs.ensemble_mask.shape[1]
    outputs = _split_heads(_apply_layer(weights, "outputs", hidden), len(OUTPUTS))
    terms = (0.4 + _apply_layer(weights, "slopes", hidden)) * inputs.size_features[:, None]
    trends = [terms[..., 0], terms[..., 1:].sum(-1), 0 * terms[..., 0]]  # In the order of OUTPUTS.
    prior = outputs[..., 0] + xp.stack(trends, 1)
    amplitude = xp.exp(3 * xp.tanh(outputs[..., 1] / 3) - 1)
    noise = xp.exp(6 * xp.tanh(outputs[..., 2] / 3) - 3) + 1e-3

    # A linear kernel on the factors plus a rational quadratic kernel on the latent vectors.
    factors, latents = outputs[..., 3:-_LATENT_SIZE], outputs[..., -_LATENT_SIZE:]
    distances = _compute_distances(latents, observed_count) + token_distances
    similarity = _compute_rational_quadratic(distances)
    kernel = factors @ factors[:, :, :observed_count].mT
    kernel = kernel + amplitude[..., None] * similarity * amplitude[:, :, None, :observed_count]

    observed_noise = noise[..., :observed_count] + inputs.noise_variances
    diagonal = xp.eye(observed_count, dtype=kernel.dtype) * observed_noise[..., None]
    precision = xp.linalg.inv(kernel[:, :, :observed_count] + diagonal)
    residuals = inputs.values - prior[..., :observed_count]
    coefficients = precision @ residuals[..., None]
    mean = prior + (kernel @ coefficients)[..., 0]
    prior_variance = (factors * factors).sum(-1) + amplitude * amplitude
    variance = abs(prior_variance - ((kernel @ precision) * kernel).sum(-1)) + noise
    # As in a Student t process, large residuals inflate the predictive variance.
    is_measured = inputs.noise_variances < UNOBSERVED_VARIANCE
    inflation = (6 + abs((residuals * coefficients[..., 0]).sum(-1))) / (6 + is_measured.sum(-1))
    return mean, xp.sqrt(variance * inflation[..., None])


def _compute_log_gain(
    xp: Any,
    weights: Weights,
    inputs: SurrogateInputs,
    hidden: Array,
    token_distances: Array,
    mean: Array,
    scale: Array,
) -> Array:
    """The gain is low if the ensemble has similar pipelines with an equal or lower loss."""
    observed_count, losses = inputs.ensemble_mask.shape[1], mean[:, SCORE]
    has_score = inputs.noise_variances[:, SCORE] < UNOBSERVED_VARIANCE
    observed_losses = xp.where(has_score, inputs.values[:, SCORE], losses[:, :observed_count])
    loss_gaps = (losses[..., None] - observed_losses[:, None])[:, None]
    dominance = 1 + xp.tanh(weights["rivalry"][0] * loss_gaps + weights["rivalry"][1])
    latents = _split_heads(_apply_layer(weights, "likeness", hidden), _SIMILARITY_HEADS)
    distances = _compute_distances(latents, observed_count) + token_distances
    similarity = _compute_rational_quadratic(distances)
    overlap = (similarity * dominance * inputs.ensemble_mask[:, None, None]).sum(-1)
    columns = [losses[:, None], xp.log(scale[:, SCORE])[:, None], xp.log(0.1 + overlap)]
    gain_hidden = _apply_layer(weights, "standing", xp.concat(columns, 1).mT)
    gain_hidden = gain_hidden + _apply_layer(weights, "nature", hidden)
    gain = _apply_layer(weights, "gain", _apply_silu(xp, gain_hidden))[..., 0]
    return 7 * xp.tanh(gain / 7) - 6


def _apply_layer(weights: Weights, name: str, inputs: Array) -> Array:
    return inputs @ weights[name] + weights[f"{name}_bias"]


def _apply_silu(xp: Any, x: Array) -> Array:
    """Compute SiLU(2x) with tanh, which both NumPy and torch provide."""
    return x * (1 + xp.tanh(x))


def _split_heads(outputs: Array, head_count: int) -> Array:
    """Reshape `[datasets, pipelines, heads * size]` to `[datasets, heads, pipelines, size]`."""
    return outputs.reshape(*outputs.shape[:2], head_count, -1).swapaxes(1, 2)


def _compute_distances(vectors: Array, observed_count: int) -> Array:
    """Return squared distances from every vector to each of the first `observed_count`."""
    norms = (vectors * vectors).sum(-1)
    products = 2 * vectors @ vectors[..., :observed_count, :].mT
    return abs(norms[..., None] + norms[..., None, :observed_count] - products)


def _compute_rational_quadratic(squared_distances: Array) -> Array:
    root = 2 / (2 + squared_distances)
    return root * root
