"""The interface between `Ranker` and a performance predictor, and its two implementations."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pipeseer.data.dataset import Dataset
from pipeseer.prediction.ml4ml.predictor import Ml4mlPredictor
from pipeseer.prediction.surrogate import DatasetSurrogate
from pipeseer.provenance.records import Status
from pipeseer.provenance.store import Store
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.tasks.metrics import Metric
from pipeseer.training.bundled import get_bundled_run_paths

# As a fraction of the difference between the best score and the constant baseline's.
UNKNOWN_LEARNER_STD = 0.25


class PredictedPerformance(NamedTuple):
    """Arrays of shape (n_pipelines,). `score` has the metric's sign, `seconds` covers all folds."""

    score: np.ndarray
    uncertainty: np.ndarray
    seconds: np.ndarray


class PerformancePredictor(Protocol):
    """Predicts cross-validation results on one dataset."""

    def predict(self, pipelines: Sequence[PipelineSpec]) -> PredictedPerformance:
        """Predict the score and the cost of each of one or more `pipelines`."""

    def choose(self, pipelines: Sequence[PipelineSpec], k: int, seconds: float) -> list[int]:
        """Return the indices of up to `k` pipelines to evaluate next, within `seconds` each."""

    def observe(
        self, pipeline: PipelineSpec, score: float | None, seconds: float | None, status: Status
    ) -> None:
        """Update later predictions with an evaluation result."""


class SurrogatePredictor:
    """The pretrained surrogate model, conditioned on each observed result.

    `recalled` are the pipelines that have a score on a similar dataset in the store.
    """

    def __init__(
        self, surrogate: DatasetSurrogate, metric: Metric, recalled: Iterable[PipelineSpec]
    ) -> None:
        self.surrogate, self._sign = surrogate, metric.sign
        self._best_score: float | None = None
        self._scored_learners = {pipeline.learner.name for pipeline in recalled}

    def predict(self, pipelines: Sequence[PipelineSpec]) -> PredictedPerformance:
        surrogate, normalizer = self.surrogate, self.surrogate.normalizer
        prediction = surrogate.predict(pipelines)
        # The network predicts a typical score for an unknown learner, which may be much worse.
        gap = abs(normalizer.denormalize_loss(surrogate.best_loss) - normalizer.baseline)
        is_unknown = np.array([self._is_unknown(pipeline.learner.name) for pipeline in pipelines])
        uncertainty = np.hypot(prediction.uncertainty, UNKNOWN_LEARNER_STD * gap * is_unknown)
        return PredictedPerformance(prediction.score, uncertainty, prediction.seconds)

    def choose(self, pipelines: Sequence[PipelineSpec], k: int, seconds: float) -> list[int]:
        return self.surrogate.select_batch(pipelines, k, self._best_score, seconds)

    def observe(
        self, pipeline: PipelineSpec, score: float | None, seconds: float | None, status: Status
    ) -> None:
        self.surrogate.observe(pipeline, score, seconds, status)
        if status == "ok" and score is not None:
            self._scored_learners.add(pipeline.learner.name)
            if self._best_score is None or self._sign * (score - self._best_score) > 0:
                self._best_score = float(score)

    def _is_unknown(self, learner: str) -> bool:
        vocabulary = self.surrogate.model.vocabulary
        return learner not in self._scored_learners and not vocabulary.has_learner(learner)


class Ml4mlAdapter:
    """ML4ML's scores. P3M has no cost model, so the seconds come from `default`."""

    def __init__(
        self,
        default: SurrogatePredictor,
        dataset: Dataset,
        metric: Metric,
        store: Store | None,
        seed: int,
    ) -> None:
        self._default, self._sign = default, metric.sign
        self.model = Ml4mlPredictor.from_dataset(
            dataset, metric, get_bundled_run_paths(), store, seed
        )

    def predict(self, pipelines: Sequence[PipelineSpec]) -> PredictedPerformance:
        prediction = self.model.predict(pipelines)
        score = prediction.get_expected_score(self._default.surrogate.normalizer.baseline)
        seconds = self._default.predict(pipelines).seconds
        return PredictedPerformance(score, prediction.uncertainty, seconds)

    def choose(self, pipelines: Sequence[PipelineSpec], k: int, seconds: float) -> list[int]:
        """The top `k` by predicted score, as in the paper's Algorithm 2."""
        score, uncertainty, _ = self.predict(pipelines)
        return np.lexsort([uncertainty, -self._sign * score])[:k].tolist()

    def observe(
        self, pipeline: PipelineSpec, score: float | None, seconds: float | None, status: Status
    ) -> None:
        self._default.observe(pipeline, score, seconds, status)


PREDICTOR_FACTORIES: dict[
    str, Callable[[SurrogatePredictor, Dataset, Metric, Store | None, int], PerformancePredictor]
] = {"default": lambda default, *_: default, "ml4ml": Ml4mlAdapter}
