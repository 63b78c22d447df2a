"""Record the results of pipelines on many datasets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from zlib import crc32

from pipeseer.execution.executor import Executor
from pipeseer.provenance.curves import load_curves, save_curve
from pipeseer.provenance.store import Store
from pipeseer.space.grammar.grammar import Grammar, GrammarError
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.registry import PRIMITIVE_VERSIONS
from pipeseer.training.benchmark_task import BenchmarkResult, BenchmarkTask
from pipeseer.training.collection_handler import CollectionJob
from pipeseer.training.external import EstimatorSampler, ExternalBenchmarkTask
from pipeseer.training.manifest import ManifestEntry, interleave_entries
from pipeseer.training.pool import pool_on, sample_pipelines
from pipeseer.training.predictions import PredictionFile


@dataclass(frozen=True)
class CollectionConfig:
    """The pipelines to record on each dataset.

    Attributes
    ----------
    pool : sequence of PipelineSpec
        Pipelines to run on every dataset.
    sample_count : int
        Number of further pipelines to draw from `grammar`, with a different seed for each dataset.
    grammar : Grammar
    row_limits : sequence of int
        Maximum numbers of training rows. All datasets run at one limit before the next starts.
    cpu_limit : float
        CPU seconds for one pipeline on all its folds.
    prediction_directory : Path, optional
        Where to save the full predictions.
    external_sample : (EstimatorSampler, int), optional
        A sampler of another system's estimators, and the number to draw.
    records_curves : bool
        Whether to store each run's learning curve too.
    validation_fold_count : int, optional
        The number of folds, out of 5, to validate on. By default it depends on the row count.
    """

    pool: Sequence[PipelineSpec] = ()
    sample_count: int = 0
    grammar: Grammar = field(default_factory=Grammar.default)
    row_limits: Sequence[int] = (5000,)
    cpu_limit: float = 20.0
    prediction_directory: Path | None = None
    external_sample: tuple[EstimatorSampler, int] | None = None
    records_curves: bool = False
    validation_fold_count: int | None = None


@dataclass
class CollectionSummary:
    """The new runs by status, and the number already stored, for one dataset at one size."""

    name: str
    row_count: int
    status_counts: Counter[str] = field(default_factory=Counter)
    cpu_seconds: float = 0.0
    existing_count: int = 0
    error_message: str = ""


def plan_collection(
    entries: Sequence[ManifestEntry], row_limits: Sequence[int]
) -> list[tuple[ManifestEntry, int]]:
    """Return the distinct pairs of a dataset and a training row count, in execution order."""
    ordered = interleave_entries(entries)
    pairs = ((entry, min(limit, entry.train_rows)) for limit in row_limits for entry in ordered)
    return list(dict.fromkeys(pairs))


def collect_runs(
    entries: Sequence[ManifestEntry],
    store: Store,
    config: CollectionConfig,
    executor: Executor[CollectionJob, str],
) -> Iterator[CollectionSummary]:
    """Store each run as it finishes, and yield a summary as each dataset finishes.

    Stored runs are not repeated, so a second call completes an interrupted one.
    """
    waiting = plan_collection(entries, config.row_limits)[::-1]
    running: dict[str, _RunRecorder] = {}
    events = SimpleQueue[tuple[_RunRecorder, BenchmarkResult | str]]()

    def submit_job(recorder: _RunRecorder, task: BenchmarkTask) -> None:
        running[recorder.table_id] = recorder
        job = CollectionJob(task, list(recorder.pending), config.cpu_limit, config.records_curves)
        future = executor.submit(job, lambda result: events.put((recorder, result)))
        future.add_done_callback(lambda done: events.put((recorder, done.result())))

    while waiting or running:
        if waiting and len(running) < max(1, executor.slot_count):
            entry, row_count = waiting.pop()
            summary = CollectionSummary(entry.name, row_count)
            try:
                task = _load_task(entry, row_count, config)
                grammar = _specialize_grammar(task, config)
            except Exception as error:  # One unusable dataset must not end the collection.
                yield replace(summary, error_message=str(error) or type(error).__name__)
                continue
            recorder = _RunRecorder(store, entry, task, grammar, config, summary)
            if recorder.pending and recorder.table_id not in running:
                submit_job(recorder, task)
            else:
                yield summary
            continue
        try:
            recorder, event = events.get(timeout=0.25)  # A cluster can gain slots meanwhile.
        except Empty:
            continue
        if isinstance(event, BenchmarkResult):
            recorder.record_result(event)
        else:
            yield running.pop(recorder.table_id).finish(event)


class _RunRecorder:
    """Tracks the `pending` pipelines of one dataset, and stores their results."""

    def __init__(
        self,
        store: Store,
        entry: ManifestEntry,
        task: BenchmarkTask,
        grammar: Grammar | None,
        config: CollectionConfig,
        summary: CollectionSummary,
    ) -> None:
        self._store, self._grammar, self._summary = store, grammar, summary
        self.table_id = store.add_table(task.profile, entry.name, entry.family)
        requested = pool_on(config.pool, task.profile)
        if grammar is not None and config.sample_count:
            seed = int(self.table_id, 16)
            requested += sample_pipelines(grammar, task.profile, config.sample_count, seed)
        if isinstance(task, ExternalBenchmarkTask):
            requested += task.estimators
        self._stored_statuses = statuses = {
            result.pipeline: result.status
            for result in store.results(self.table_id, PRIMITIVE_VERSIONS)
            if result.status != "timeout" or result.seconds >= config.cpu_limit
        }
        finished, self._prediction_file = set(statuses), None
        if config.prediction_directory is not None:
            path = config.prediction_directory / f"{entry.path.stem}-{summary.row_count}.npz"
            self._prediction_file = PredictionFile(path, self.table_id, entry.family, task)
            saved = self._prediction_file.list_pipelines()
            finished = {p for p in finished if statuses[p] != "ok" or str(p) in saved}
        if config.records_curves:
            curves = load_curves(store, self.table_id)
            finished = {p for p in finished if statuses[p] != "ok" or p in curves}
        self.pending = dict.fromkeys(pipeline for pipeline in requested if pipeline not in finished)
        summary.existing_count = len(finished.intersection(requested))

    def record_result(self, benchmark_result: BenchmarkResult) -> None:
        result = benchmark_result.result
        if result.pipeline not in self.pending:  # A job restarts if its Dask worker is lost.
            return
        del self.pending[result.pipeline]
        if self._prediction_file is not None:
            self._prediction_file.add_result(benchmark_result)
        if benchmark_result.curve is not None:
            save_curve(self._store, self.table_id, result.pipeline, benchmark_result.curve)
        if result.pipeline not in self._stored_statuses:
            derivation = None if self._grammar is None else self._grammar.derive(result.pipeline)
            result = replace(result, derivation=derivation or ())
            self._store.add(self.table_id, result, PRIMITIVE_VERSIONS)
        self._summary.status_counts[result.status] += 1
        self._summary.cpu_seconds += result.seconds

    def finish(self, error_message: str) -> CollectionSummary:
        if self._prediction_file is not None:
            self._prediction_file.merge_parts()
        return replace(self._summary, error_message=error_message)


def _load_task(entry: ManifestEntry, row_count: int, config: CollectionConfig) -> BenchmarkTask:
    task = BenchmarkTask.from_manifest_entry(entry, row_count, config.validation_fold_count)
    if config.external_sample is None:
        return task
    seed = crc32(f"{entry.name} {row_count}".encode())
    return ExternalBenchmarkTask.from_task(task, *config.external_sample, seed)


def _specialize_grammar(task: BenchmarkTask, config: CollectionConfig) -> Grammar | None:
    """Return None if the grammar has no pipeline for this dataset and is not sampled."""
    try:
        return config.grammar.for_table(task.profile.task, task.profile.block_names)
    except GrammarError:
        if config.sample_count:
            raise
        return None
