"""Train the surrogate model on recorded runs. Requires PyTorch."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pipeseer.prediction.context import build_context_vector, compute_meta_features
from pipeseer.prediction.encoding import UNKNOWN_TOKEN_BUCKETS, Vocabulary
from pipeseer.prediction.network import (
    COST,
    DEGREES_OF_FREEDOM,
    FAILURE,
    SCORE,
    Posterior,
    SurrogateInputs,
    compute_posterior,
    initialize_weights,
)
from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.training.episodes import OBSERVED_SIZE, Episode, EpisodeSampler
from pipeseer.training.recorded import RecordedDataset

DEFAULT_STEPS, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 2500, 24, 4e-3, 0.4
WARMUP_STEPS = 50
# Without this regularization, the network memorizes the few hundred datasets.
FEATURE_NOISE_STD, FEATURE_DROPOUT, EMBEDDING_NOISE_STD = 1.0, 0.1, 0.15


def create_untrained(datasets: Sequence[RecordedDataset], seed: int) -> SurrogateModel:
    """Return a model with random weights, and the vocabulary and feature scaling of `datasets`."""
    vocabulary = Vocabulary.from_pipelines(dataset.pipelines for dataset in datasets)
    features = np.array([compute_meta_features(dataset.replay.profile) for dataset in datasets])
    with warnings.catch_warnings(action="ignore"):  # A meta-feature can be missing everywhere.
        means, stds = np.nanmean(features, axis=0), np.nanstd(features, axis=0)
    normalizer = next(iter(datasets[0].normalizers.values()))
    context_size = len(build_context_vector(means, normalizer, 0, 0))
    weights = initialize_weights(vocabulary.width - UNKNOWN_TOKEN_BUCKETS, context_size, seed)
    return SurrogateModel(vocabulary, weights, means, np.maximum(stds, 0.1))


def train_predictor(
    datasets: Sequence[RecordedDataset], steps: int = DEFAULT_STEPS, seed: int = 0
) -> SurrogateModel:
    """Minimize the negative log likelihood of each episode's query runs."""
    if not datasets:
        raise ValueError("datasets must contain at least one dataset with scored runs")
    surrogate = create_untrained(datasets, seed)
    sampler, rng = EpisodeSampler(datasets, surrogate, seed), np.random.default_rng(seed)
    weights = {name: torch.tensor(a, requires_grad=True) for name, a in surrogate.weights.items()}
    optimizer = torch.optim.AdamW(
        weights.values(), LEARNING_RATE, (0.9, 0.98), weight_decay=WEIGHT_DECAY
    )
    for step in range(steps):
        schedule = min((step + 1) / WARMUP_STEPS, 1 - step / steps)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * schedule
        batch, gains = sampler.sample_batch(BATCH_SIZE)
        features = batch.context[:, : len(surrogate.feature_means)]
        features += rng.normal(0, FEATURE_NOISE_STD, features.shape)
        features *= rng.random(features.shape) > FEATURE_DROPOUT
        inputs = _build_inputs(batch, sampler, weights["embedding"])
        noise = _to_tensor(rng.normal(0, EMBEDDING_NOISE_STD, inputs.embeddings.shape))
        inputs = inputs._replace(embeddings=inputs.embeddings + noise)
        optimizer.zero_grad()
        _compute_loss(compute_posterior(torch, weights, inputs), batch, gains).backward()
        if torch.nn.utils.clip_grad_norm_(weights.values(), 1.0).isfinite():
            optimizer.step()
    return replace(surrogate, weights={name: w.detach().numpy() for name, w in weights.items()})


def _to_tensor(array: ArrayLike) -> torch.Tensor:
    return torch.from_numpy(np.nan_to_num(np.asarray(array)).astype(np.float32))


def _build_inputs(
    batch: Episode, sampler: EpisodeSampler, embedding: torch.Tensor
) -> SurrogateInputs:
    encodings = sampler.encodings[batch.encoding_indices.ravel()]
    tokens = encodings[:, :-UNKNOWN_TOKEN_BUCKETS]
    embeddings = torch.nn.functional.embedding_bag(
        torch.from_numpy(tokens.indices).long(),
        embedding,
        torch.from_numpy(tokens.indptr[:-1]).long(),
        mode="sum",
        per_sample_weights=_to_tensor(tokens.data),
    )
    shape = (*batch.encoding_indices.shape, -1)
    return SurrogateInputs(
        embeddings.reshape(shape),
        _to_tensor(encodings[:, -UNKNOWN_TOKEN_BUCKETS:].toarray().reshape(shape)),
        _to_tensor(batch.context),
        _to_tensor(batch.size_features),
        _to_tensor(np.where(batch.noise_variances == 0, batch.targets[..., :OBSERVED_SIZE], 0)),
        _to_tensor(batch.noise_variances),
        _to_tensor(batch.ensemble_mask),
    )


def _compute_loss(posterior: Posterior, batch: Episode, gains: np.ndarray) -> torch.Tensor:
    mean, scale, log_gain = (output[..., OBSERVED_SIZE:] for output in posterior)
    targets, gains = batch.targets[..., OBSERVED_SIZE:], gains[:, OBSERVED_SIZE:]
    errors = _to_tensor(targets) - mean
    # A censored cost is a lower bound, so a higher prediction is not an error.
    above_bound = torch.from_numpy(batch.is_censored[:, OBSERVED_SIZE:]) & (errors[:, COST] < 0)
    kernel = torch.log1p((errors / scale) ** 2 / DEGREES_OF_FREEDOM)
    student_t_losses = (DEGREES_OF_FREEDOM + 1) / 2 * kernel + scale.log()
    # The Tweedie deviance estimates the mean gain without being dominated by a few large gains.
    deviance = _to_tensor(gains) * torch.exp(-log_gain / 2) + torch.exp(log_gain / 2)
    is_known: Any = np.isfinite(targets)
    terms: list[tuple[float, Any, Any]] = [
        (1.0, student_t_losses[:, SCORE], is_known[:, SCORE]),
        (0.4, student_t_losses[:, COST] * ~above_bound, is_known[:, COST]),
        (3.0, errors[:, FAILURE] ** 2, is_known[:, FAILURE]),
        (6.0, deviance, np.isfinite(gains)),
    ]
    means = [
        (weight * term * _to_tensor(mask)).sum() / max(mask.sum(), 1)
        for weight, term, mask in terms
    ]
    return torch.stack(means).sum()
