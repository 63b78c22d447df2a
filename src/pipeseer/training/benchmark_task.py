"""A dataset split into folds and test rows, and the measurement of one pipeline on it."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, MISSING_CODE, Blocks
from pipeseer.data.dataset import Dataset, build_dataset
from pipeseer.data.labels import lookup_class_codes, to_label_array
from pipeseer.data.target import parse_numeric_target
from pipeseer.evaluation.context import (
    Evaluation,
    EvaluationContext,
    Job,
    create_evaluation_context,
)
from pipeseer.evaluation.evaluator import Evaluator
from pipeseer.evaluation.splitting import FoldSplitter, subsample_indices
from pipeseer.execution.evaluation_handler import import_dependencies
from pipeseer.prediction.meta_features import add_validation_statistics, profile_dataset
from pipeseer.provenance.curves import LearningCurve
from pipeseer.provenance.records import Profile, Result, StopReason
from pipeseer.provenance.sketch import compute_residuals, compute_sketch, sketch_residuals
from pipeseer.search.slicing.state import SLICE_GROWTH
from pipeseer.space.applying import predict_pipeline
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.tasks.metric_specs import DEFAULT_METRICS
from pipeseer.tasks.metrics import Metric, resolve_metric
from pipeseer.training.manifest import ManifestEntry

SEED = 0
FOLD_COUNT = 5
MAX_FIVE_FOLD_ROWS, MAX_THREE_FOLD_ROWS = 1200, 6000  # Larger datasets validate on one fold.
MAX_TEST_ROWS = 2000
FIRST_SLICE_SECONDS = 0.03
TIMEOUT_FACTOR = 1.25  # Training is terminated at this multiple of the CPU limit.


@dataclass(frozen=True)
class BenchmarkResult:
    """A result and, if its status is `ok`, its out-of-fold and test predictions."""

    result: Result
    valid_predictions: np.ndarray | None = None
    test_predictions: np.ndarray | None = None
    curve: LearningCurve | None = None


@dataclass(frozen=True)
class BenchmarkTask:
    """A dataset's folds, and test rows that are used for neither training nor early stopping."""

    profile: Profile
    context: EvaluationContext
    test_blocks: Blocks
    y_test: np.ndarray

    @classmethod
    def from_manifest_entry(
        cls, entry: ManifestEntry, row_count: int, validation_fold_count: int | None = None
    ) -> Self:
        """Load a dataset, and sample at most `row_count` of its training rows."""
        X = pd.read_parquet(entry.path)
        if "target" not in X:
            raise ValueError(f"{entry.path.name} has no column named 'target'")
        if entry.train_rows >= len(X):
            raise ValueError(
                f"train_rows={entry.train_rows} leaves no test rows: it must be less than the "
                f"{len(X):,} rows of {entry.path.name}"
            )
        y = X.pop("target")
        train = subsample_indices(np.arange(entry.train_rows), row_count)
        test = subsample_indices(np.arange(entry.train_rows, len(X)), MAX_TEST_ROWS)
        with warnings.catch_warnings(action="ignore"):
            dataset = build_dataset(
                X.iloc[train], y.iloc[train], classify=entry.task != "regression"
            )
            test_blocks, y_test = _encode_test_rows(dataset, X.iloc[test], y.iloc[test])

        validation_fold_count = validation_fold_count or _count_validation_folds(len(dataset.y))
        splitter = FoldSplitter(FOLD_COUNT, validation_fold_count, seed=SEED)
        objective = resolve_metric(None, dataset.classes, dataset.positive_index).objective
        context = create_evaluation_context(dataset, splitter, objective)
        profile = profile_dataset(dataset)
        profile = add_validation_statistics(profile, context, test_rows=len(y_test))
        return cls(profile, context, test_blocks, y_test)

    def import_dependencies(self, pipeline: PipelineSpec) -> None:
        import_dependencies(self.context.builder, pipeline)

    def evaluate_pipeline(self, pipeline: PipelineSpec, cpu_limit: float) -> Evaluation:
        """Cross-validate with an empty feature cache, so that the cost includes every step."""
        return Evaluator(self.context)(Job(pipeline), _create_cpu_timer(cpu_limit))

    def record_curve(
        self, pipeline: PipelineSpec, cpu_limit: float
    ) -> tuple[Evaluation, LearningCurve | None]:
        """Like `evaluate_pipeline`, in growing time slices. Test predictions are not timed."""
        evaluator, memo = Evaluator(self.context), dict[int, Any]()
        results, sketches = list[Result](), list[list[np.ndarray]]()
        while not results or results[-1].stop_reason is StopReason.PAUSED:
            seconds = results[-1].seconds if results else 0.0
            if seconds >= cpu_limit / SLICE_GROWTH**0.5:
                break
            job = Job(pipeline, pause_seconds=max(FIRST_SLICE_SECONDS, SLICE_GROWTH * seconds))
            evaluation = evaluator(job, _create_cpu_timer(cpu_limit - seconds))
            if (valid := evaluation.predictions) is None:
                return evaluation, None
            if results and evaluation.result.stages == results[-1].stages:
                sketches.append(sketches[-1])
            else:
                test = self._predict_test_rows(evaluation, memo)
                pairs = (self.context.y_valid, valid), (self.y_test, test)
                sketches.append([sketch_residuals(*pair) for pair in pairs])
            results.append(evaluation.result)
        evaluator.close()
        if results[-1].is_unconverged:
            truncated = replace(results[-1], reason=StopReason.TRUNCATED)
            evaluation = replace(evaluation, result=truncated)
        times, iterations = zip(*((r.seconds, r.stages or 0) for r in results), strict=True)
        return evaluation, LearningCurve(*map(np.array, (times, iterations, sketches)))

    def _predict_test_rows(self, evaluation: Evaluation, memo: dict[int, Any]) -> np.ndarray:
        """Return the mean over the fold models. `memo` keeps the features between calls."""
        blocks, class_count = self.test_blocks, self.context.class_count
        outputs = [predict_pipeline(m, blocks, class_count, memo) for m in evaluation.models]
        return np.mean(outputs, axis=0, dtype=float)

    def score_evaluation(self, evaluation: Evaluation) -> BenchmarkResult:
        """Add scores and sketches."""
        result, valid = evaluation.result, evaluation.predictions
        if valid is None:
            return BenchmarkResult(result)
        test = self._predict_test_rows(evaluation, {})
        if not np.isfinite(test).all():
            raise ValueError("the test predictions contain NaN or infinity")
        scores, valid_sketch = self._score_predictions(self.context.y_valid, valid)
        test_scores, test_sketch = self._score_predictions(self.y_test, test)
        result = replace(result, scores=scores, sketch=valid_sketch)
        result = replace(result, test_scores=test_scores, test_sketch=test_sketch)
        return BenchmarkResult(result, valid, test)

    def _score_predictions(
        self, y: np.ndarray, predictions: np.ndarray
    ) -> tuple[dict[str, float], np.ndarray]:
        classes = np.arange(self.context.class_count) if self.context.class_count else None
        names = DEFAULT_METRICS[self.profile.task]
        scores = {name: Metric(name, classes)(y, predictions) for name in names}
        errors = compute_residuals(y, predictions)
        if classes is not None:
            scores["brier"] = float(errors @ errors)
        return scores, compute_sketch(errors)


def _create_cpu_timer(seconds: float) -> Callable[[], bool]:
    """Return a function that tells whether this thread has since used `seconds` of CPU time."""
    start = time.thread_time()
    return lambda: time.thread_time() - start > seconds * 1.001


def _count_validation_folds(row_count: int) -> int:
    if row_count <= MAX_FIVE_FOLD_ROWS:
        return FOLD_COUNT
    return 3 if row_count <= MAX_THREE_FOLD_ROWS else 1


def _encode_test_rows(dataset: Dataset, X: pd.DataFrame, y: pd.Series) -> tuple[Blocks, np.ndarray]:
    """Encode rows like `dataset`, dropping those with a missing target or an unseen class."""
    if dataset.classes is None:
        targets = parse_numeric_target(y, dataset.encoder.target_schema)
        is_valid = np.isfinite(targets)
    else:
        row_codes, labels = pd.factorize(to_label_array(y))
        codes = np.append(lookup_class_codes(labels, dataset.classes), MISSING_CODE)
        targets = codes[row_codes].astype(int) - FIRST_CATEGORY_CODE
        is_valid = targets >= 0
    if not is_valid.any():
        raise ValueError("every test row has a missing target or a class absent from training")
    return dataset.encoder.transform(X[is_valid]), targets[is_valid]
