"""Imports runs of other AutoML systems, from an extract of the D3M MetaLearning Database."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from sys import intern
from typing import Any

from pipeseer.data.blocks import Task
from pipeseer.provenance.archive import read_parquet
from pipeseer.provenance.database import StoreError
from pipeseer.provenance.records import Profile
from pipeseer.provenance.rows import RunRow, TableRow, compute_digest, to_json

EXTERNAL_PROTOCOL = 0
"""These runs did not use a pipeseer evaluation protocol, so they are never current."""

_RUN_COLUMNS = ("dataset", "task_keywords", "primitives", "metric", "score")
_TASKS: dict[str, Task] = {
    "binary": "binary",
    "multiClass": "multiclass",
    "regression": "regression",
    "forecasting": "regression",
    "collaborativeFiltering": "regression",
}
_STATISTIC_NAMES = {
    "NumberOfInstances": "rows",
    "NumberOfClasses": "classes",
    "NumberOfNumericFeatures": "numbers",
    "NumberOfCategoricalFeatures": "categories",
}


def read_d3m(directory: Path) -> tuple[list[TableRow], list[RunRow], int]:
    """Return the datasets and runs in `directory`, and the number of skipped runs.

    A run is skipped if its task is unsupported, such as clustering, or if it lacks a score or
    primitives. D3M normalizes scores to [0, 1], higher is better, so metrics are `d3m_<metric>`.
    """
    features = {
        row.pop("dataset"): row for row in _iterate_rows(directory / "metafeatures.parquet")
    }
    tables: dict[str, TableRow | None] = {}
    runs, skipped_count = [], 0
    duplicate_counts: Counter[bytes] = Counter()
    for row in _iterate_rows(directory / "runs.parquet", _RUN_COLUMNS):
        name = row["dataset"]
        if name not in tables:
            tables[name] = _build_table_row(
                name, row["task_keywords"].split(), features.get(name, {})
            )
        if (table := tables[name]) is None or not row["primitives"] or row["score"] is None:
            skipped_count += 1
            continue
        pipeline = intern(" ".join(map(_normalize_primitive_name, row["primitives"])))
        scores = to_json({f"d3m_{row['metric'].lower()}": row["score"]})
        # The id is a hash of the content, so that a second import adds nothing.
        content = compute_digest(f"{table.table_id} {pipeline} {scores}")
        duplicate_counts[content] += 1
        run_id = int.from_bytes(compute_digest(f"{content.hex()} {duplicate_counts[content]}")) >> 1
        runs.append(
            RunRow(
                run_id, table.table_id, pipeline, "ok", scores=scores, protocol=EXTERNAL_PROTOCOL
            )
        )
    return [table for table in tables.values() if table is not None], runs, skipped_count


def _iterate_rows(
    path: Path, required_columns: tuple[str, ...] = ("dataset",)
) -> Iterator[dict[str, Any]]:
    content = read_parquet(path)
    if missing := [name for name in required_columns if name not in content.column_names]:
        raise StoreError(f"{path} is not part of a D3M extract: it has no column {missing[0]!r}")
    for batch in content.to_batches(max_chunksize=1000):
        yield from batch.to_pylist()


def _build_table_row(
    name: str, keywords: list[str], features: dict[str, float | None]
) -> TableRow | None:
    task = next((_TASKS[keyword] for keyword in keywords if keyword in _TASKS), None)
    if task is None:
        return None
    statistics = {_STATISTIC_NAMES.get(key, key): n for key, n in features.items() if n is not None}
    statistics |= {f"keyword_{keyword}": 1.0 for keyword in keywords}
    if task == "regression":
        statistics["classes"] = 0.0
    # Variants of one dataset differ in a prefix, or after the first two words of their names.
    words = re.sub(r"^(LL\d|SEMI)_|_MIN_METADATA$", "", name).split("_")
    return TableRow.from_profile(
        Profile(task, statistics), f"d3m/{name}", "d3m/" + "_".join(words[:2])
    )


@cache
def _normalize_primitive_name(name: str) -> str:
    """Return a name that is valid in the pipeline syntax. Some primitives have only a UUID."""
    return "d3m." + re.sub(r"[^\w.]", "_", name.removeprefix("d3m.primitives."))
