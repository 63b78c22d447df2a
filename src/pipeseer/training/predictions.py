"""Save full predictions in one `.npz` file per dataset. These files contain the target."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from pipeseer.provenance.rows import compute_digest
from pipeseer.runtime.atomic_write import open_atomic
from pipeseer.training.benchmark_task import BenchmarkResult, BenchmarkTask


class PredictionFile:
    """Writes each result to its own part file at once, so that a killed process loses none.

    `merge_parts` combines them into `path`, with the arrays `pipelines`, their `valid` and `test`
    predictions, `y_valid`, `y_test`, `task`, `family` and `table_id`.
    """

    def __init__(self, path: Path, table_id: str, family: str, task: BenchmarkTask) -> None:
        self._path, self._part_directory = path, path.with_name(f".{table_id}.parts")
        self._dtype = np.float32 if task.context.class_count else np.float64
        self._metadata: dict[str, Any] = {
            "table_id": table_id,
            "family": family,
            "task": task.profile.task,
            "y_valid": task.context.y_valid,
            "y_test": task.y_test,
        }

    def list_pipelines(self) -> set[str]:
        self.merge_parts()
        return set(*self._load_arrays("pipelines"))

    def add_result(self, result: BenchmarkResult) -> None:
        valid, test = result.valid_predictions, result.test_predictions
        if valid is None or test is None:
            return
        pipeline = str(result.result.pipeline)
        self._part_directory.mkdir(parents=True, exist_ok=True)
        with open_atomic(self._part_directory / f"{compute_digest(pipeline).hex()}.npz") as file:
            valid, test = valid.astype(self._dtype), test.astype(self._dtype)
            np.savez(file, pipeline=pipeline, valid=valid, test=test)

    def merge_parts(self) -> None:
        if not self._part_directory.is_dir():
            return
        saved = zip(*self._load_arrays("pipelines", "valid", "test"), strict=True)
        runs = {str(pipeline): (valid, test) for pipeline, valid, test in saved}
        part_paths = self._part_directory.glob("[0-9a-f]*.npz")
        for path in sorted(part_paths, key=lambda path: path.stat().st_mtime_ns):
            with np.load(path) as part:
                runs[str(part["pipeline"])] = part["valid"], part["test"]
        if runs:
            valid, test = zip(*runs.values(), strict=True)
            with open_atomic(self._path) as file:
                np.savez(file, pipelines=list(runs), valid=valid, test=test, **self._metadata)
        shutil.rmtree(self._part_directory)

    def _load_arrays(self, *names: str) -> list[np.ndarray]:
        """Return no arrays if the file is missing or belongs to another version of the dataset."""
        if not self._path.exists():
            return []
        with np.load(self._path) as saved:
            is_current = saved["table_id"] == self._metadata["table_id"]
            return [saved[name] for name in names] if is_current else []
