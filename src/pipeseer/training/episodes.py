"""Sample the surrogate's training episodes: a few observed runs, and others to predict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeseer.prediction.context import build_context_vector, compute_size_features
from pipeseer.prediction.network import COST, FAILURE, OUTPUTS, SCORE, UNOBSERVED_VARIANCE
from pipeseer.prediction.normalization import transform_loss
from pipeseer.prediction.surrogate import INITIAL_BEST_LOSS, TIMEOUT_COST_FACTOR, SurrogateModel
from pipeseer.search.slicing.gram import compute_mixing_gains
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.training.benchmark_task import MAX_THREE_FOLD_ROWS
from pipeseer.training.recorded import RecordedDataset
from pipeseer.training.replay import select_replay_weights

OBSERVED_SIZE, QUERY_SIZE = 24, 48  # An episode's runs are padded to these sizes.
MAX_GAIN = 0.5
LOSS_SCALE_STD = 0.3  # Of the logarithm of a random factor on an episode's normalized losses.
MASKED_LEARNER_RATE = 0.12  # Fraction of episodes in which one learner has an unknown name.
PREFERRED_METRICS = ("log_loss", "rmse")  # Oversampled, since fits optimize them by default.

_BASELINE_LEARNERS = [name for name, spec in BUILTIN_PRIMITIVES.items() if spec.is_baseline]


class Episode(NamedTuple):
    """Runs of one dataset, observed ones first. See `SurrogateInputs` for the other fields.

    Attributes
    ----------
    encoding_indices : ndarray of shape (n_runs,)
        Rows of `EpisodeSampler.encodings`.
    targets : ndarray of shape (n_outputs, n_runs)
        NaN where unknown.
    is_censored : ndarray of shape (n_runs,)
        Whether a run's cost is only a lower bound.
    gram : ndarray of shape (n_runs, n_runs)
        The sum of the two Gram matrices of `Replay`.
    is_usable : ndarray of shape (n_runs,)
        Whether a run can be an ensemble member.
    """

    encoding_indices: np.ndarray
    context: np.ndarray
    size_features: list[float]
    noise_variances: np.ndarray
    ensemble_mask: np.ndarray
    targets: np.ndarray
    is_censored: np.ndarray
    gram: np.ndarray
    is_usable: np.ndarray


class EpisodeSampler:
    """`encodings` has a row for each run, followed by each run again with a masked learner."""

    def __init__(
        self, datasets: Sequence[RecordedDataset], surrogate: SurrogateModel, seed: int
    ) -> None:
        self._datasets, self._rng = datasets, np.random.default_rng(seed)
        profiles = [dataset.replay.profile for dataset in datasets]
        self._meta_features = list(map(surrogate.standardize_meta_features, profiles))
        self._offsets = np.cumsum([0, *(len(dataset.pipelines) for dataset in datasets)])
        pipelines = [pipeline for dataset in datasets for pipeline in dataset.pipelines]
        self.encodings = surrogate.vocabulary.encode([*pipelines, *map(_mask_learner, pipelines)])
        self._groups = [(i, group) for i, data in enumerate(datasets) for group in data.groups]
        families = [datasets[index].family for index, _ in self._groups]
        _, family_indices, sizes = np.unique(families, return_inverse=True, return_counts=True)
        run_counts = np.array([min(len(group), 300) for _, group in self._groups])
        row_counts = np.array([profiles[i].statistics.get("rows", 0) for i, _ in self._groups])
        weights = run_counts**0.7 / sizes[family_indices] ** 0.3
        weights *= np.where(row_counts > MAX_THREE_FOLD_ROWS, 3, 1)  # Rare in the recorded runs.
        self._probabilities = weights / weights.sum()

    def sample_batch(self, size: int) -> tuple[Episode, np.ndarray]:
        """Return stacked episodes, and each run's gain to the observed ensemble (or NaN)."""
        indices = self._rng.choice(len(self._groups), size, p=self._probabilities)
        episodes = (self._sample_episode(*self._groups[index]) for index in indices)
        batch = Episode(*map(np.array, zip(*episodes, strict=True)))  # type: ignore[arg-type]
        return batch, _compute_ensemble_gains(batch)

    def _sample_episode(self, dataset_index: int, group: np.ndarray) -> Episode:
        dataset, rng = self._datasets[dataset_index], self._rng
        metric = str(rng.choice(list(dataset.normalizers)))
        if rng.random() < 0.4:
            metric = next((m for m in PREFERRED_METRICS if m in dataset.normalizers), metric)
        normalizer, replay = dataset.normalizers[metric], dataset.replay
        # Without the random factor, the best loss would identify the dataset.
        scale = np.exp(rng.normal(0, LOSS_SCALE_STD))
        losses = normalizer.normalize_score(dataset.scores[metric]) * scale
        observed, queries = self._split_runs(dataset, group, losses)
        runs = np.zeros(OBSERVED_SIZE + QUERY_SIZE, int)
        is_present = np.zeros(len(runs), bool)
        positions = np.r_[: len(observed), OBSERVED_SIZE : OBSERVED_SIZE + len(queries)]
        runs[positions], is_present[positions] = np.r_[observed, queries], True
        is_finished = is_present[:OBSERVED_SIZE].copy()
        is_finished[len(observed) - 1] = rng.random() < 0.65  # The last may still be running.

        finished_losses = losses[runs[:OBSERVED_SIZE]][is_finished]
        best_loss = finished_losses[np.isfinite(finished_losses)].min(initial=np.inf)
        best_loss = best_loss if np.isfinite(best_loss) else INITIAL_BEST_LOSS
        targets = self._build_targets(dataset, runs, transform_loss(losses[runs], best_loss))
        targets[:, ~is_present] = np.nan
        is_measured = np.isfinite(targets[:, :OBSERVED_SIZE]) & is_finished
        encoding_indices = self._offsets[dataset_index] + runs
        if rng.random() < MASKED_LEARNER_RATE:
            learners = dataset.learners[runs]
            encoding_indices += self._offsets[-1] * (learners == learners[OBSERVED_SIZE])
        is_usable, pairs = replay.is_usable[runs] & is_present, np.ix_(runs, runs)
        gram = np.eye(len(runs))
        if is_usable.any():
            gram = replay.valid_gram[pairs] + replay.test_gram[pairs]
        meta_features = self._meta_features[dataset_index]
        return Episode(
            encoding_indices,
            build_context_vector(meta_features, normalizer, best_loss, is_measured[SCORE].sum()),
            compute_size_features(replay.profile, best_loss),
            np.where(is_measured, 0, UNOBSERVED_VARIANCE),
            is_usable[:OBSERVED_SIZE],
            targets,
            dataset.is_censored[runs],
            gram,
            is_usable,
        )

    def _build_targets(
        self, dataset: RecordedDataset, runs: np.ndarray, transformed_losses: np.ndarray
    ) -> np.ndarray:
        statuses, targets = dataset.statuses[runs], np.empty((len(OUTPUTS), len(runs)))
        targets[SCORE], targets[FAILURE] = transformed_losses, statuses == "failed"
        seconds = dataset.replay.seconds[runs] / dataset.replay.profile.statistics.get("folds", 1)
        seconds *= np.where(statuses == "timeout", TIMEOUT_COST_FACTOR, 1)
        has_cost = (statuses != "failed") & (seconds > 0)
        # A random machine speed, which the model must infer from the observed runs.
        targets[COST] = np.log(np.where(has_cost, seconds, np.nan)) + self._rng.normal(0, 0.4)
        return targets

    def _split_runs(
        self, dataset: RecordedDataset, group: np.ndarray, losses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of observed runs, which start as in `rank` or a fit, and queries."""
        rng, order = self._rng, self._rng.permutation(group)
        extra_count = int(np.exp(rng.uniform(0, np.log(OBSERVED_SIZE))))
        baselines = group[np.isin(dataset.learners[group], _BASELINE_LEARNERS)]
        if len(dataset.landmarker_indices) and rng.random() < (0.2 if len(baselines) else 0.9):
            initial, extra_count = dataset.landmarker_indices, extra_count * (rng.random() < 0.45)
        else:
            initial = baselines[:1] if len(baselines) else order[np.isfinite(losses[order])][:1]
            extra_count -= rng.random() < 0.5
        order = order[~np.isin(order, initial)]
        extra_count = min(extra_count, OBSERVED_SIZE - len(initial), len(order) * 2 // 3)
        extra_count = extra_count or int(not len(initial))
        return np.r_[initial, order[:extra_count]], order[extra_count : extra_count + QUERY_SIZE]


def _mask_learner(pipeline: PipelineSpec) -> PipelineSpec:
    learner = pipeline.learner
    return replace(pipeline, learner=replace(learner, name=f"?{learner.name}"))


def _compute_ensemble_gains(batch: Episode) -> np.ndarray:
    """Return the decrease in the ensemble's log squared error from adding each run optimally."""
    gram = batch.gram
    weights = select_replay_weights(gram[:, :OBSERVED_SIZE, :OBSERVED_SIZE], batch.ensemble_mask)
    products = (weights[:, None] @ gram[:, :OBSERVED_SIZE])[:, 0]
    error = (products[:, :OBSERVED_SIZE] * weights).sum(axis=1, keepdims=True) + 1e-30
    reductions = compute_mixing_gains(error, products, np.einsum("bii->bi", gram))
    gains = -np.log1p(-np.clip(reductions, 0, MAX_GAIN))
    has_ensemble = batch.ensemble_mask.any(axis=1, keepdims=True)
    return np.where(batch.is_usable & has_ensemble, gains, np.nan)
