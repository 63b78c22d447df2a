"""Landmarking: evaluate a few fast pipelines, whose results characterize a dataset."""

import time
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from pipeseer.evaluation.context import Evaluation, EvaluationContext, Job
from pipeseer.evaluation.evaluator import Evaluator
from pipeseer.evaluation.splitting import Split, SplitPlan, subsample_indices
from pipeseer.prediction.context import count_columns
from pipeseer.provenance.records import Profile, Result, StopReason
from pipeseer.runtime.resources import resolve_n_jobs
from pipeseer.runtime.threads import create_thread_pool, limit_blas_threads
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.syntax import parse_pipeline

TRAINING_CELLS, TRAINING_ROW_RANGE = 1_000_000, (500, 16_000)
VALIDATION_ROWS, MAX_FOLDS = 2000, 5
MIN_MINORITY_ROWS = 30  # The validation set grows up to five times to include this many.
CPU_TIME_LIMIT = 1.5


class LandmarkerResult(NamedTuple):
    """A completed landmarker.

    Attributes
    ----------
    result : Result
        Has no scores. Its `seconds` are scaled to the full number of folds.
    predictions, validation_indices : ndarray
        The predictions, and their positions among the out-of-fold rows.
    seconds : float or None
        The estimated time on all rows and folds, if it can be extrapolated.
    """

    result: Result
    predictions: np.ndarray
    validation_indices: np.ndarray
    seconds: float | None


@cache
def load_landmarkers() -> list[PipelineSpec]:
    """Return a linear model, a booster, a forest, and kernel ridge with and without scaling."""
    text = files(__package__).joinpath("probes.txt").read_text(encoding="utf-8")
    return [parse_pipeline(line) for line in text.splitlines()]


def evaluate_landmarkers(context: EvaluationContext, profile: Profile) -> list[LandmarkerResult]:
    """Evaluate the landmarkers on a few folds, subsampling a large dataset."""
    max_rows = int(np.clip(TRAINING_CELLS / count_columns(profile), *TRAINING_ROW_RANGE))
    folds = _select_folds(context)
    is_subsampled = any(len(train) > max_rows for train, _ in folds)
    splits = [
        (
            _subsample_training_rows(context, train, max_rows),
            context.splits.validation_indices[indices],
        )
        for train, indices in folds
    ]
    evaluate = partial(_evaluate_landmarker, Evaluator(replace(context, splits=SplitPlan(splits))))
    with limit_blas_threads(), create_thread_pool(resolve_n_jobs(None)) as threads:
        evaluations = list(threads.map(evaluate, load_landmarkers()))

    if all(evaluation.predictions is None for evaluation in evaluations):
        raise ValueError(
            f"Every landmarking pipeline failed on this dataset: {evaluations[0].result.reason}"
        )
    indices = np.concatenate([indices for _, indices in folds])
    results = []
    for evaluation in evaluations:
        if evaluation.predictions is None:
            continue
        result = evaluation.result
        seconds = result.seconds * context.splits.model_count / len(splits)
        full_seconds: float | None
        full_seconds = result.seconds * _count_rows(context.splits) / _count_rows(SplitPlan(splits))
        if context.builder.primitives[result.pipeline.learner.name].row_limit_parameter:
            # Its cost is not proportional to the row count.
            full_seconds = None if is_subsampled else seconds
        if result.stop_reason is StopReason.TRUNCATED:
            full_seconds = None
        result = replace(result, seconds=seconds, rows=max_rows if is_subsampled else None)
        results.append(LandmarkerResult(result, evaluation.predictions, indices, full_seconds))
    return results


def _evaluate_landmarker(evaluator: Evaluator, pipeline: PipelineSpec) -> Evaluation:
    """Limit CPU time rather than wall time, so that machine load does not change the scores."""
    deadline = time.thread_time() + CPU_TIME_LIMIT
    job = Job(pipeline, ignore_deadline=pipeline == load_landmarkers()[0])  # The first must finish.
    return evaluator(job, lambda: time.thread_time() > deadline)


def _count_rows(splits: SplitPlan) -> int:
    return sum(map(len, splits.train_indices))


def _select_folds(context: EvaluationContext) -> list[Split]:
    """Return pairs of training row indices and positions among the out-of-fold rows."""
    row_count, train_sets = len(context.y), [train for train, _ in context.splits.folds]
    positions = np.split(
        np.arange(len(context.splits.validation_indices)), context.splits.fold_ends[:-1]
    )
    is_partition = all(
        len(train) + len(valid) == row_count for train, valid in context.splits.folds
    )
    if (
        is_partition
        and len(context.splits.validation_indices) <= row_count
        and len(positions) > 2 * MAX_FOLDS
    ):
        # Merge small folds, as in leave-one-out: a few of them would validate too few rows.
        positions = [np.concatenate(positions[start::MAX_FOLDS]) for start in range(MAX_FOLDS)]
        train_sets = [
            np.setdiff1d(np.arange(row_count), context.splits.validation_indices[p])
            for p in positions
        ]

    target_rows = VALIDATION_ROWS
    if context.class_count:
        minority_fraction = np.bincount(context.y).min() / row_count
        required_rows = MIN_MINORITY_ROWS / minority_fraction
        target_rows = int(np.clip(required_rows, target_rows, 5 * target_rows))
    sizes = np.array([len(train) for train in train_sets])
    folds, remaining_rows = [], target_rows
    for fold in np.argsort(abs(sizes - sizes.mean()), kind="stable")[:MAX_FOLDS]:  # Typical first.
        if remaining_rows > target_rows / 4:
            folds.append((train_sets[fold], subsample_indices(positions[fold], 2 * target_rows)))
            remaining_rows -= len(positions[fold])
    return folds


def _subsample_training_rows(
    context: EvaluationContext, train: np.ndarray, row_count: int
) -> np.ndarray:
    """Sample about `row_count` of the `train` indices, including every class."""
    sample = subsample_indices(train, row_count)
    if len(train) <= row_count or not context.class_count:
        return sample
    return np.union1d(sample, train[np.unique(context.y[train], return_index=True)[1]])
