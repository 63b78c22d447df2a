"""Load a store's runs as the arrays on which the surrogate model is trained."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeseer.prediction.landmarking import load_landmarkers
from pipeseer.prediction.normalization import ScoreNormalizer
from pipeseer.provenance.store import Store
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.primitives.scikit_learn import LEARNERS as SCIKIT_LEARN_LEARNERS
from pipeseer.space.registry import BUILTIN_PRIMITIVES, PRIMITIVE_VERSIONS
from pipeseer.training.replay import Replay

_NATIVE_PRIMITIVES = BUILTIN_PRIMITIVES.keys() - {spec.name for spec in SCIKIT_LEARN_LEARNERS}


@dataclass
class RecordedDataset:
    """The runs on one dataset. All arrays follow the order of `replay.results`."""

    name: str
    family: str
    replay: Replay

    @cached_property
    def pipelines(self) -> list[PipelineSpec]:
        return list(self.replay.index)

    @cached_property
    def normalizers(self) -> dict[str, ScoreNormalizer]:
        """By metric name. If no recorded metric can be normalized, "loss" is used instead."""
        results = self.replay.results
        normalizers = self._create_normalizers(sorted({name for r in results for name in r.scores}))
        if normalizers or all(result.loss is None for result in results):
            return normalizers
        return self._create_normalizers(["loss"])

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """By metric name, with NaN where a score is missing or out of range."""
        runs = [result.scores | {"loss": result.loss} for result in self.replay.results]
        scores = {}
        for name, normalizer in self.normalizers.items():
            values = np.array([run.get(name) for run in runs], float)
            scores[name] = np.where(normalizer.is_valid_score(values), values, np.nan)
        return scores

    @cached_property
    def learners(self) -> np.ndarray:
        return np.array([pipeline.learner.name for pipeline in self.pipelines])

    @cached_property
    def statuses(self) -> np.ndarray:
        return np.array([result.status for result in self.replay.results])

    @cached_property
    def is_censored(self) -> np.ndarray:
        """Whether a run's recorded seconds are only a lower bound."""
        truncated = [result.is_unconverged for result in self.replay.results]
        return (self.statuses == "timeout") | np.array(truncated, bool)

    @cached_property
    def landmarker_indices(self) -> np.ndarray:
        index = self.replay.index
        return np.array([index[spec] for spec in load_landmarkers() if spec in index], int)

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The indices of native learners' runs, and of the others. A search uses one group."""
        is_native = np.isin(self.learners, list(_NATIVE_PRIMITIVES))
        masks = is_native, ~is_native
        groups = (np.setdiff1d(np.flatnonzero(mask), self.landmarker_indices) for mask in masks)
        return [group for group in groups if len(group) > 1]

    def _create_normalizers(self, names: list[str]) -> dict[str, ScoreNormalizer]:
        profile = self.replay.profile
        pairs = ((name, ScoreNormalizer.from_stored_metric(name, profile)) for name in names)
        return {name: normalizer for name, normalizer in pairs if normalizer}


def load_recorded_datasets(store: Store, include_external: bool = False) -> list[RecordedDataset]:
    """Load the datasets that have scored runs. `include_external` admits other systems' runs."""
    datasets = []
    for row in store.rows(()).tables:
        results = store.results(row.table_id, None if include_external else PRIMITIVE_VERSIONS)
        full_runs = (run for run in results if run.rows is None and run.status != "skipped")
        replay = Replay(row.to_profile(), full_runs)
        dataset = RecordedDataset(row.name or row.table_id, row.family_key, replay)
        if dataset.normalizers and dataset.groups:
            datasets.append(dataset)
    return datasets
