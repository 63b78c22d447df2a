"""Algorithm 2: filter the recorded runs by a new dataset's difficulty, and train P3M on them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from pipeseer.data.dataset import Dataset
from pipeseer.prediction.ml4ml import REQUIRED_PACKAGES
from pipeseer.prediction.ml4ml.configuration import Configuration
from pipeseer.prediction.ml4ml.notes import DatasetMetadata
from pipeseer.prediction.ml4ml.runs import DatasetRuns, RunReader, RunSource, filter_by_difficulty
from pipeseer.prediction.ml4ml.targets import ScoreTransform
from pipeseer.prediction.pytorch import require_packages
from pipeseer.provenance.store import Store
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.tasks.metrics import Metric


class NoSimilarTableWarning(UserWarning):
    """No dataset passed the difficulty filter, so the nearest ones were used."""


class UnconfiguredStoreWarning(UserWarning):
    """The store has no ML4ML configuration for the task, so its runs were not used."""


class Prediction(NamedTuple):
    """Arrays of shape (n_pipelines,).

    Attributes
    ----------
    score : ndarray
        The score if the pipeline succeeds, in the metric's own sign.
    uncertainty : ndarray
        The standard deviation of the error of `score`.
    failure_probability : ndarray
        The probability of an error or a timeout.
    """

    score: np.ndarray
    uncertainty: np.ndarray
    failure_probability: np.ndarray

    def get_expected_score(self, failure_score: float) -> np.ndarray:
        """Return the expected score if an error or a timeout counts as `failure_score`."""
        return self.score + self.failure_probability * (failure_score - self.score)


class Ml4mlPredictor:
    """The paper's predictor for one dataset. The constructor trains P3M.

    Attributes
    ----------
    difficulty : float
        The dataset's difficulty number.
    similar_datasets : tuple of DatasetRuns
        P3M's training data.
    """

    def __init__(
        self,
        metadata: DatasetMetadata,
        transform: ScoreTransform,
        datasets: Sequence[DatasetRuns],
        configuration: Configuration,
        seed: int = 0,
    ) -> None:
        from pipeseer.prediction.ml4ml.p3m import P3M

        self.configuration, self._metadata, self._transform = configuration, metadata, transform
        ddnet, threshold = configuration.ddnet, configuration.threshold
        self.difficulty = metadata.difficulty[str(ddnet)]
        self.similar_datasets, self._has_match = filter_by_difficulty(
            datasets, metadata, ddnet, threshold
        )
        if not self._has_match:
            warnings.warn(
                f"No recorded dataset is within threshold={threshold:g} of the difficulty number "
                f"{self.difficulty:.2f}, so ML4ML trains on the {len(self.similar_datasets)} "
                "nearest. The predicted scores may be inaccurate.",
                NoSimilarTableWarning,
                stacklevel=2,
            )
        self._p3m = P3M(self.similar_datasets, configuration, seed)
        self._target_std = float(np.concatenate([dataset.targets for dataset in datasets]).std())

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        metric: Metric,
        bundled_paths: Sequence[Path],
        store: Store | None = None,
        seed: int = 0,
    ) -> Self:
        """Train DDNet, then P3M: on `store` if it is configured, or else on `bundled_paths`."""
        require_packages("ML4ML", REQUIRED_PACKAGES)
        transform, classify = ScoreTransform.from_metric(metric), dataset.classes is not None
        reader, configuration = _find_configured_source(store, bundled_paths, transform, classify)
        ddnets = [configuration.ddnet]
        datasets = reader.read_datasets(transform, classify, ddnets, configuration.pool)
        if not datasets:
            raise ValueError(
                f"ML4ML has no recorded run with metric={metric.name!r}. Pass "
                f"metric={configuration.metric!r}, or configure a store whose runs have the metric."
            )
        uses_meta_features = configuration.data_encoding == "meta-features"
        metadata = DatasetMetadata().compute_missing(
            dataset.blocks, dataset.y, dataset.groups, ddnets, with_meta_features=uses_meta_features
        )
        return cls(metadata, transform, datasets, configuration, seed)

    def predict(self, pipelines: Sequence[PipelineSpec]) -> Prediction:
        """Predict the results of `pipelines`.

        The uncertainty is `configuration.error`, or else the standard deviation of the targets.
        Their variance is added once for each unknown primitive, and if the filter matched nothing.
        """
        vocabulary, error, std = self._p3m.vocabulary, self.configuration.error, self._target_std
        unknown = [len({step.name for step in p.steps()} - vocabulary.keys()) for p in pipelines]
        variance_counts = np.array(unknown, float) + (not self._has_match)
        errors = np.hypot(std if error is None else error, std * variance_counts**0.5)
        targets, failure_probability = self._p3m.predict(self._metadata, pipelines)
        scores = self._transform.decode(targets, self._metadata.constants)
        uncertainty = self._transform.propagate_errors(scores, errors)
        return Prediction(scores, uncertainty, failure_probability)


def _find_configured_source(
    store: Store | None, bundled_paths: Sequence[Path], transform: ScoreTransform, classify: bool
) -> tuple[RunReader, Configuration]:
    task = "classification" if classify else "regression"
    sources: list[RunSource] = [bundled_paths] if store is None else [store, bundled_paths]
    for source in sources:
        reader = RunReader(source)
        if (configuration := reader.find_configuration(transform, classify)) is not None:
            is_same_metric = configuration.metric == transform.name
            return reader, configuration if is_same_metric else replace(configuration, error=None)
        if isinstance(source, Store) and source.tables()["runs"].any():
            warnings.warn(
                f"ML4ML ignores the store {source.path}, which is not configured for {task}. "
                "Run `pipeseer configure` on it.",
                UnconfiguredStoreWarning,
                stacklevel=3,
            )
    raise ValueError(
        f"ML4ML has no runs that are configured for {task}: collect some, run "
        "`pipeseer configure` on their store, and pass it as store="
    )
