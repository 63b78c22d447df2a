"""Predict a pipeline's score and cost on a dataset, conditioned on the results observed there."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.resources import files
from math import inf, isfinite, log
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr

from pipeseer.prediction.context import (
    build_context_vector,
    compute_meta_features,
    compute_size_features,
)
from pipeseer.prediction.encoding import UNKNOWN_TOKEN_BUCKETS, Vocabulary
from pipeseer.prediction.network import (
    COST,
    FAILURE,
    SCORE,
    UNOBSERVED_VARIANCE,
    Posterior,
    SurrogateInputs,
    compute_posterior,
)
from pipeseer.prediction.normalization import (
    ScoreNormalizer,
    compute_transform_scale,
    inverse_transform_loss,
    transform_loss,
)
from pipeseer.provenance.records import Profile, Status
from pipeseer.provenance.store import Store, StoreError
from pipeseer.space.pipeline import PipelineSpec

SURROGATE_ATTACHMENT_NAME = "predictor.npz"
MAX_OBSERVATIONS = 96  # A prediction is conditioned on the best half and the latest half of these.
TIMEOUT_COST_FACTOR = 1.5  # The assumed full cost of a timed-out run, over its measured cost.
INITIAL_BEST_LOSS = -0.5  # The assumed best normalized loss before the first observation.
SCALE_INFLATION = 1.2  # Corrects the network's overconfidence on unseen dataset families.
MAX_SCORE_SHIFT = 0.4  # Transferred losses that need a larger shift are from a different target.
PRUNED_NOISE_VARIANCE = 0.1  # Of a score extrapolated from the first folds.
MAX_SEQUENTIAL_SELECTIONS = 5  # In a batch, this many are conditioned on the earlier selections.
_T_QUANTILE, _NORMAL_QUANTILE = 1.533, 1.2816  # The 0.9 quantiles.


@dataclass(frozen=True)
class SurrogateModel:
    """A trained network, with the mean and standard deviation of each meta-feature."""

    vocabulary: Vocabulary
    weights: dict[str, np.ndarray]
    feature_means: np.ndarray
    feature_stds: np.ndarray

    @staticmethod
    def load(store: Store | None = None) -> SurrogateModel:
        """Load the model that `pipeseer pretrain` saved in `store`, or else the bundled model."""
        if store is None or (content := store.attachment(SURROGATE_ATTACHMENT_NAME)) is None:
            return _load_bundled_model()
        try:
            model = SurrogateModel.from_bytes(content)
            if model._get_shapes() != _load_bundled_model()._get_shapes():
                raise ValueError("its layer shapes differ from this version's")
        except (ValueError, KeyError, TypeError, OSError, EOFError, BadZipFile) as error:
            raise StoreError(
                f"cannot load {SURROGATE_ATTACHMENT_NAME} from {store.path}: {error}. "
                "Run `pipeseer pretrain --predictor` on it again"
            ) from error
        return model

    def _get_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the weight shapes, excluding the vocabulary axis."""
        shapes = {name: array.shape for name, array in self.weights.items()}
        return shapes | {"embedding": shapes["embedding"][1:]}

    @staticmethod
    def from_bytes(content: bytes) -> SurrogateModel:
        with np.load(io.BytesIO(content)) as arrays:
            shapes, tokens = json.loads(arrays["layout"].tobytes())
            flat, (means, stds) = arrays["weights"], arrays["standard"]
        parts = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes.values()]))
        weights = {n: part.reshape(s) for (n, s), part in zip(shapes.items(), parts, strict=False)}
        return SurrogateModel(Vocabulary(tokens), weights, means, stds)

    def to_bytes(self) -> bytes:
        shapes = {name: array.shape for name, array in self.weights.items()}
        np.savez(
            file := io.BytesIO(),
            layout=np.frombuffer(json.dumps([shapes, self.vocabulary.tokens]).encode(), np.uint8),
            weights=np.concatenate([array.ravel() for array in self.weights.values()]),
            standard=np.stack([self.feature_means, self.feature_stds]),
        )
        return file.getvalue()

    @cached_property
    def embedding(self) -> np.ndarray:
        """The token embedding, extended by an identity block for the unknown-token buckets."""
        identity = np.eye(UNKNOWN_TOKEN_BUCKETS, dtype=np.float32)
        return block_diag(self.weights["embedding"], identity)

    def bind_dataset(self, profile: Profile, normalizer: ScoreNormalizer) -> DatasetSurrogate:
        return DatasetSurrogate(self, profile, normalizer)

    def standardize_meta_features(self, profile: Profile) -> np.ndarray:
        """Return z-scores, clipped to limit extrapolation."""
        z_scores = (compute_meta_features(profile) - self.feature_means) / self.feature_stds
        return np.nan_to_num(z_scores).clip(-3, 3)


@cache
def _load_bundled_model() -> SurrogateModel:
    path = files(__package__).joinpath(SURROGATE_ATTACHMENT_NAME)
    return SurrogateModel.from_bytes(path.read_bytes())


class PerformancePrediction(NamedTuple):
    """Arrays of shape (n_pipelines,).

    Attributes
    ----------
    score, low, high
        The median score and its 80% prediction interval. If failure is likely, the median is no
        better than the baseline.
    uncertainty
        The standard deviation of a normal distribution with that interval.
    seconds
        CPU seconds on this machine, summed over folds.
    failure_probability
        The probability that the evaluation raises an exception.
    gain
        The expected relative reduction of the current ensemble's squared error.
    """

    score: np.ndarray
    low: np.ndarray
    high: np.ndarray
    uncertainty: np.ndarray
    seconds: np.ndarray
    failure_probability: np.ndarray
    gain: np.ndarray


@dataclass
class _Observation:
    """One pipeline's outputs, with NaN for those not measured. `loss` is normalized."""

    embedding: np.ndarray
    loss: float = np.nan
    log_seconds: float = np.nan
    failed: float = np.nan
    noise_variance: float = 0.0
    in_ensemble: bool = True
    has_result: bool = False


class DatasetSurrogate:
    """The surrogate on one dataset. Times cover the profile's `folds`, by default one."""

    def __init__(
        self, model: SurrogateModel, profile: Profile, normalizer: ScoreNormalizer
    ) -> None:
        self.model, self.profile, self.normalizer = model, profile, normalizer
        self._meta_features = model.standardize_meta_features(profile)
        self._fold_count = profile.statistics.get("folds", 1)
        self._observations: dict[PipelineSpec, _Observation] = {}  # In chronological order.
        self._transferred: dict[PipelineSpec, _Observation] = {}

    def embed(self, pipelines: Sequence[PipelineSpec]) -> np.ndarray:
        """Return embeddings, which `predict` accepts so that callers can cache them."""
        return self.model.vocabulary.encode(pipelines, self.model.embedding)

    def observe(
        self,
        pipeline: PipelineSpec,
        score: float | None,
        seconds: float | None,
        status: Status = "ok",
    ) -> None:
        """Add a result. A `dropped` pipeline's score is an estimate; None imputes a poor score."""
        if status == "skipped":  # Remove a pending entry, but keep an earlier result.
            if pipeline in self._observations and not self._observations[pipeline].has_result:
                del self._observations[pipeline]
            return
        previous = self._observations.pop(pipeline, None)
        embedding = self.embed([pipeline])[0] if previous is None else previous.embedding
        observation = _Observation(embedding, has_result=True)
        if score is not None and isfinite(score):
            observation.loss = float(self.normalizer.normalize_score(score))
        elif status == "dropped":
            best_loss = self.best_loss
            observation.loss = max(
                best_loss + 4 * compute_transform_scale(best_loss), best_loss / 2
            )
        if seconds and isfinite(seconds) and status != "failed":
            seconds *= TIMEOUT_COST_FACTOR if status == "timeout" else 1
            observation.log_seconds = log(seconds / self._fold_count)
        observation.failed, observation.in_ensemble = float(status == "failed"), status == "ok"
        observation.noise_variance = PRUNED_NOISE_VARIANCE * (status == "dropped")
        self._observations[pipeline] = observation

    def add_pending(self, pipeline: PipelineSpec) -> None:
        """Register a started pipeline, which lowers the predicted gain of similar ones."""
        self._observations.setdefault(pipeline, _Observation(self.embed([pipeline])[0]))

    def set_transferred_scores(
        self, scores: Mapping[PipelineSpec, float], noise_variance: float
    ) -> None:
        """Condition on scores from a similar dataset, up to an additive shift."""
        embeddings = self.embed(list(scores))
        losses = self.normalizer.normalize_score(list(scores.values()))
        self._transferred = {
            pipeline: _Observation(row, loss, noise_variance=noise_variance, in_ensemble=False)
            for pipeline, row, loss in zip(scores, embeddings, losses, strict=True)
        }

    @property
    def best_loss(self) -> float:
        """The lowest normalized loss observed."""
        losses = (observation.loss for observation in self._observations.values())
        return min(filter(isfinite, losses), default=INITIAL_BEST_LOSS)

    def predict(self, pipelines: Sequence[PipelineSpec] | np.ndarray) -> PerformancePrediction:
        embeddings = pipelines if isinstance(pipelines, np.ndarray) else self.embed(pipelines)
        mean, scale, log_gain = self._compute_posterior(embeddings, self._get_observations())
        offsets = np.outer([0, -_T_QUANTILE, _T_QUANTILE], SCALE_INFLATION * scale[SCORE])
        quantiles = (mean[SCORE] + offsets).clip(-20, 20)
        median, lower, upper = inverse_transform_loss(quantiles, self.best_loss)
        is_likely_failure = mean[FAILURE] > 0.5
        median, upper = (np.where(is_likely_failure, x.clip(0), x) for x in (median, upper))
        score, *bounds = self.normalizer.denormalize_loss(np.array([median, lower, upper]))
        low, high = np.minimum(*bounds), np.maximum(*bounds)
        return PerformancePrediction(
            score,
            low,
            high,
            (high - low) / (2 * _NORMAL_QUANTILE),
            np.exp(mean[COST].clip(-20, 20), dtype=float) * self._fold_count,
            mean[FAILURE].clip(0, 1),
            np.exp(log_gain, dtype=float),
        )

    def select_batch(
        self,
        pipelines: Sequence[PipelineSpec],
        k: int,
        incumbent_score: float | None,
        remaining_seconds: float = inf,
    ) -> list[int]:
        """Return the indices of `k` pipelines, selected greedily by expected improvement.

        A finite `remaining_seconds` favors fast pipelines and penalizes those that may time out.
        """
        embeddings, observations = self.embed(pipelines), self._get_observations()
        best_loss, threshold = self.best_loss, inf
        if incumbent_score is not None:
            incumbent_loss = self.normalizer.normalize_score(incumbent_score)
            threshold = float(transform_loss(incumbent_loss, best_loss))
        acquisition, selected = np.zeros(len(pipelines)), list[int]()
        for _ in range(min(k, len(pipelines), MAX_SEQUENTIAL_SELECTIONS)):
            posterior = self._compute_posterior(embeddings, observations)
            mean, scale = posterior.mean.astype(float), posterior.scale.astype(float)
            acquisition = self._compute_improvement(mean, scale, threshold, remaining_seconds)
            acquisition[selected] = -inf
            selected.append(index := int(acquisition.argmax()))
            # Kriging believer: condition the next selection on this one's predicted loss.
            loss = inverse_transform_loss(max(mean[SCORE, index], 0), best_loss)
            observations.append(_Observation(embeddings[index], loss))
            threshold = min(threshold, mean[SCORE, index])
        order = np.argsort(-acquisition, kind="stable").tolist()
        return [*selected, *(index for index in order if index not in selected)][:k]

    def _compute_improvement(
        self, mean: np.ndarray, scale: np.ndarray, threshold: float, remaining_seconds: float
    ) -> np.ndarray:
        """Compute the cost-adjusted expected improvement on the transformed loss `threshold`."""
        success_probability = 1.01 - mean[FAILURE].clip(0, 1)
        penalized_losses = mean[SCORE] + 10 * (success_probability < 0.5)
        z = (min(threshold, penalized_losses.min() + 1) - mean[SCORE]) / scale[SCORE]
        improvement = success_probability * scale[SCORE] * (z * ndtr(z) + 0.4 * np.exp(-z * z / 2))
        if remaining_seconds < inf:
            log_margin = log(max(remaining_seconds, 1e-3) / self._fold_count) - mean[COST]
            improvement *= ndtr(log_margin / scale[COST]) / np.sqrt(np.exp(-log_margin) + 0.02)
        return improvement

    def _get_observations(self) -> list[_Observation]:
        """Return transferred observations, shifted to match the local ones, then the local ones."""
        local, transferred = self._observations, self._transferred
        differences = [local[p].loss - transferred[p].loss for p in transferred if p in local]
        differences = list(filter(isfinite, differences))
        shift = float(np.median(differences)) if differences else 0.0
        if abs(shift) > MAX_SCORE_SHIFT:
            return list(local.values())
        shifted = [
            replace(o, loss=o.loss + shift) for p, o in transferred.items() if p not in local
        ]
        return shifted + list(local.values())

    def _compute_posterior(
        self, embeddings: np.ndarray, observations: list[_Observation]
    ) -> Posterior:
        """Return the posterior at `embeddings`, without the dataset axis."""
        if len(observations) > MAX_OBSERVATIONS:
            half = MAX_OBSERVATIONS // 2
            earlier = sorted(observations[:-half], key=lambda o: np.nan_to_num(o.loss, nan=inf))
            observations = earlier[:half] + observations[-half:]
        # The network needs at least one observation.
        observations = observations or [_Observation(embeddings[0], in_ensemble=False)]
        stacked = np.vstack([*(o.embedding for o in observations), embeddings])
        values = np.array([(o.loss, o.log_seconds, o.failed) for o in observations]).T
        values[SCORE] = transform_loss(values[SCORE], best_loss := self.best_loss)
        score_count = np.isfinite(values[SCORE]).sum()
        noise_variances = [observation.noise_variance for observation in observations]
        inputs = SurrogateInputs(
            stacked[:, :-UNKNOWN_TOKEN_BUCKETS],
            stacked[:, -UNKNOWN_TOKEN_BUCKETS:],
            build_context_vector(self._meta_features, self.normalizer, best_loss, score_count),
            compute_size_features(self.profile, best_loss),
            np.nan_to_num(values),
            np.where(np.isnan(values), UNOBSERVED_VARIANCE, noise_variances),
            [observation.in_ensemble for observation in observations],
        )
        batch = SurrogateInputs(*(np.asarray(array, np.float32)[None] for array in inputs))
        posterior = compute_posterior(np, self.model.weights, batch)
        return Posterior(*(array[0, ..., len(observations) :] for array in posterior))
