"""Read P3M's training runs by dataset, and filter the datasets by difficulty (Algorithm 4)."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from pipeseer.prediction.ml4ml.configuration import CONFIGURATION_PREFIX, Configuration, DDNet
from pipeseer.prediction.ml4ml.notes import METADATA_PREFIX, DatasetMetadata
from pipeseer.prediction.ml4ml.targets import ScoreTransform
from pipeseer.provenance.archive import read_archive
from pipeseer.provenance.rows import Rows, RunRow
from pipeseer.provenance.store import Store
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.syntax import parse_pipeline

FALLBACK_DATASET_COUNT = 3
"""The number of nearest datasets that are used when none passes the filter."""

RunSource = Store | Sequence[Path]
"""A store, or the Parquet files of an exported store."""


@dataclass(frozen=True, eq=False)
class DatasetRuns:
    """The runs on one dataset.

    Attributes
    ----------
    pipelines, targets : sequence of PipelineSpec, ndarray
        The successful runs, and their transformed scores.
    failed_pipelines : sequence of PipelineSpec
        The runs that raised an error or timed out.
    """

    table_id: str
    name: str
    family: str
    metadata: DatasetMetadata
    pipelines: Sequence[PipelineSpec]
    targets: np.ndarray
    failed_pipelines: Sequence[PipelineSpec] = ()


class RunReader:
    """Reads ML4ML's configurations, dataset metadata and runs from a `RunSource`."""

    def __init__(self, source: RunSource) -> None:
        self._source = source
        parts = self._read_rows(())
        self._tables = {table.table_id: table for part in parts for table in part.tables}
        oldest_first = sorted(row for part in parts for row in part.attachments)
        self._attachments = {row.attachment: row.content for row in oldest_first}

    def find_configuration(self, transform: ScoreTransform, classify: bool) -> Configuration | None:
        """Return the metric's configuration, or else another metric's for the same task type."""
        configurations = (
            Configuration.from_bytes(content)
            for name, content in self._attachments.items()
            if name.startswith(CONFIGURATION_PREFIX)
        )
        matches = [config for config in configurations if config.classify == classify]
        return min(matches, key=lambda config: config.metric != transform.name, default=None)

    def read_datasets(
        self,
        transform: ScoreTransform,
        classify: bool,
        ddnets: Sequence[DDNet],
        pool: Collection[str] | None = None,
    ) -> list[DatasetRuns]:
        """Return the datasets that have metadata for all `ddnets`, and runs with the metric."""
        metadata = {
            table_id: DatasetMetadata.from_bytes(self._attachments.get(METADATA_PREFIX + table_id))
            for table_id, table in sorted(self._tables.items())
            if (table.task != "regression") == classify
        }
        table_ids = [table_id for table_id in metadata if metadata[table_id].is_complete(ddnets)]
        runs, parse, datasets = self._read_runs(table_ids, pool), cache(parse_pipeline), []
        for table_id in table_ids:
            pipelines, targets, failed_pipelines = [], [], []
            for run in runs[table_id].values():
                if run.status in ("failed", "timeout"):
                    failed_pipelines.append(parse(run.pipeline))
                elif run.status == "ok":
                    target = transform.encode(json.loads(run.scores), metadata[table_id].constants)
                    if np.isfinite(target):
                        pipelines.append(parse(run.pipeline))
                        targets.append(target)
            if pipelines:
                table = self._tables[table_id]
                fields = table_id, table.name or table_id, table.family_key, metadata[table_id]
                datasets.append(
                    DatasetRuns(*fields, tuple(pipelines), np.array(targets), failed_pipelines)
                )
        if pool is None:
            return datasets
        covered = select_covered_datasets({d.table_id: len(d.pipelines) for d in datasets})
        return [dataset for dataset in datasets if dataset.table_id in covered]

    def _read_runs(
        self, table_ids: Collection[str], pool: Collection[str] | None
    ) -> dict[str, dict[int, RunRow]]:
        """Return the runs of `pool` that were not subsampled, by table id and run id."""
        runs: dict[str, dict[int, RunRow]] = defaultdict(dict)
        allowed = None if pool is None else set(pool)
        for part in self._read_rows(table_ids):
            for run in part.runs:
                if run.rows is None and (allowed is None or run.pipeline in allowed):
                    runs[run.table_id][run.run_id] = run
        return runs

    def _read_rows(self, table_ids: Collection[str]) -> list[Rows]:
        if isinstance(self._source, Store):
            return [self._source.rows(table_ids)]
        return [read_archive(path, table_ids) for path in self._source]


def select_covered_datasets(run_counts: Mapping[str, int]) -> set[str]:
    """Return the table ids that have at least half of the largest count of a pool's runs.

    The other datasets have only a few runs of the pool, from random sampling.
    """
    max_count = max(run_counts.values(), default=0)
    return {table_id for table_id, count in run_counts.items() if 2 * count >= max_count}


def filter_by_difficulty(
    datasets: Sequence[DatasetRuns], metadata: DatasetMetadata, ddnet: DDNet, threshold: float
) -> tuple[tuple[DatasetRuns, ...], bool]:
    """Return the datasets within `threshold` of the difficulty number, and whether there are any.

    If there are none, return the `FALLBACK_DATASET_COUNT` nearest datasets and False.
    """
    difficulties = np.array([dataset.metadata.difficulty[str(ddnet)] for dataset in datasets])
    distances = abs(difficulties - metadata.difficulty[str(ddnet)])
    indices = np.flatnonzero(distances.round(9) <= threshold)
    if not (has_match := bool(len(indices))):
        indices = np.sort(np.argsort(distances, kind="stable")[:FALLBACK_DATASET_COUNT])
    return tuple(datasets[index] for index in indices.tolist()), has_match
