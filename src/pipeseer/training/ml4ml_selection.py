"""Select the runs for which ML4ML is configured, and compute their datasets' metadata."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.prediction.ml4ml import REQUIRED_PACKAGES
from pipeseer.prediction.ml4ml.configuration import DDNet
from pipeseer.prediction.ml4ml.notes import METADATA_PREFIX, DatasetMetadata
from pipeseer.prediction.ml4ml.runs import select_covered_datasets
from pipeseer.prediction.ml4ml.targets import ScoreTransform, can_predict
from pipeseer.prediction.pytorch import require_packages
from pipeseer.provenance.records import Profile
from pipeseer.provenance.rows import RunRow, TableRow
from pipeseer.provenance.store import Store
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.training.benchmark_task import BenchmarkTask
from pipeseer.training.manifest import ManifestEntry
from pipeseer.training.pool import pool_on


@dataclass(frozen=True)
class RunSelection:
    """The runs of a store that ML4ML predicts.

    Attributes
    ----------
    tables : DataFrame
        The `name`, `family` and `task` of each dataset that has such runs, by table id.
    pool : tuple of str or None
        The pipelines whose runs are used. None uses all runs.
    """

    transform: ScoreTransform
    tables: pd.DataFrame
    pool: tuple[str, ...] | None

    @classmethod
    def from_store(
        cls, store: Store, metric: str | None = None, pool: Sequence[PipelineSpec] | None = None
    ) -> Self:
        """By default, use the metric that most datasets have. Accuracy or R² wins a tie."""
        transform = None if metric is None else ScoreTransform(metric)
        table_rows, runs, _ = store.rows()
        runs = [run for run in runs if run.status == "ok" and run.rows is None]
        allowed = None
        if pool is not None:
            runs = _filter_pool_runs(table_rows, runs, pool)
            allowed = tuple(sorted({run.pipeline for run in runs}))
        pairs = {(name, run.table_id) for run in runs for name in json.loads(run.scores)}
        pairs = {
            (ScoreTransform(name).name, table_id) for name, table_id in pairs if can_predict(name)
        }
        counts = Counter(name for name, _ in sorted(pairs))
        prefix = f"{store.path} has no finished run{'' if pool is None else ' of the pool'}"
        if not counts:
            raise ValueError(f"{prefix} with a metric that ML4ML can predict")
        transform = transform or ScoreTransform(
            max(counts, key=lambda n: (counts[n], n in ("accuracy", "r2")))
        )
        if transform.name not in counts:
            raise ValueError(f"{prefix} with the metric {metric!r}, only {', '.join(counts)}")
        table_ids = {table_id for name, table_id in pairs if name == transform.name}
        if pool is not None:
            table_ids = select_covered_datasets(
                Counter(r.table_id for r in runs if r.table_id in table_ids)
            )
        tables = store.tables().loc[sorted(table_ids), ["name", "family", "task"]]
        return cls(transform, tables, allowed)

    @property
    def classify(self) -> bool:
        return bool((self.tables["task"] != "regression").any())


def _filter_pool_runs(
    tables: Sequence[TableRow], runs: Sequence[RunRow], pool: Sequence[PipelineSpec]
) -> list[RunRow]:
    """Return the runs of the pipelines of `pool`, as specialized for each dataset."""
    suffixes = tuple({str(pipeline.learner) for pipeline in pool})
    runs = [run for run in runs if run.pipeline.endswith(suffixes)]
    profiles = {table.table_id: table.to_profile() for table in tables}
    specialized = {
        key: set(map(str, pool_on(pool, profiles[key]))) for key in {r.table_id for r in runs}
    }
    return [run for run in runs if run.pipeline in specialized[run.table_id]]


def attach_missing_metadata(
    store: Store, selection: RunSelection, entries: Sequence[ManifestEntry], ddnets: Sequence[DDNet]
) -> Iterator[tuple[str, DatasetMetadata | Exception]]:
    """Attach missing metadata. Yield each dataset's name, and its metadata or the exception."""
    require_packages("ML4ML", REQUIRED_PACKAGES)
    by_name = {entry.name: entry for entry in entries}
    for table_id, name in selection.tables["name"].items():
        metadata = DatasetMetadata.from_bytes(store.attachment(f"{METADATA_PREFIX}{table_id}"))
        if name not in by_name or metadata.is_complete(ddnets):
            continue
        try:
            context = load_collected_task(by_name[name], store.profile(str(table_id))).context
            metadata.compute_missing(context.blocks, context.y, None, ddnets)
        except (OSError, ValueError) as error:
            yield name, error
        else:
            store.attach(f"{METADATA_PREFIX}{table_id}", metadata.to_bytes())
            yield name, metadata


def load_collected_task(entry: ManifestEntry, profile: Profile) -> BenchmarkTask:
    """Load the sample of rows on which the runs with `profile` were evaluated."""
    rows = expected_rows = int(profile.statistics.get("rows", entry.train_rows))
    task = BenchmarkTask.from_manifest_entry(entry, rows)
    # The profile does not count rows with a missing target.
    while (missing_count := expected_rows - len(task.context.y)) and rows < entry.train_rows:
        task = BenchmarkTask.from_manifest_entry(entry, rows := rows + missing_count)
    for statistic in ("rows", "classes", *BLOCK_NAMES):
        actual, recorded = (p.statistics.get(statistic, 0) for p in (task.profile, profile))
        if actual != recorded:
            raise ValueError(
                f"{entry.path} does not match the recorded runs: it has {actual:g} {statistic}, "
                f"but they had {recorded:g}"
            )
    return task
