"""Score out-of-fold predictions with the user's metric."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeseer.data.dataset import Dataset, take_raw_rows
from pipeseer.data.findings import DiagnosticCode, LeakWarning
from pipeseer.evaluation.context import EvaluationContext, create_evaluation_context
from pipeseer.evaluation.splitting import FoldSplitter
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.metrics import Metric, resolve_metric
from pipeseer.tasks.objectives import Objective

MIN_OVERLAP = 0.05  # The fraction of validation rows that may also be training rows.


@dataclass(frozen=True)
class ScoringContext:
    """An evaluation context, with the parts of a fit that never leave the caller's process.

    `X_valid` holds the raw validation rows if the metric is a user's scorer.
    """

    evaluation: EvaluationContext
    dataset: Dataset
    splitter: FoldSplitter
    metric: Metric
    X_valid: Any = None

    def score(self, predictions: np.ndarray, offsets: np.ndarray | None = None) -> float:
        """Score predictions for the validation rows at `offsets`, by default the first ones."""
        y, weight, X = self.evaluation.y_valid, self.evaluation.weight_valid, self.X_valid
        if offsets is not None or len(predictions) < len(y):
            offsets = np.arange(len(predictions)) if offsets is None else offsets
            y, weight = y[offsets], None if weight is None else weight[offsets]
            X = None if X is None else take_raw_rows(X, offsets)
        if (lower_bound := self.metric.get_min_prediction(self.evaluation.y)) is not None:
            predictions = np.maximum(predictions, lower_bound)
        return self.metric(y, predictions, weight, X)

    def with_objective(self, objective: Objective) -> ScoringContext:
        """Return the context of another regression objective, on the same rows and splits."""
        builder = replace(self.evaluation.builder, objective=objective.name)
        evaluation = replace(self.evaluation, builder=builder)
        metric = resolve_metric(None, None, None, objective.name)
        return replace(self, evaluation=evaluation, metric=metric, X_valid=None)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the rows and their folds. Model files store it for warm starts."""
        hashes, context = self.splitter.hashes_, self.evaluation
        digest = hashlib.blake2b(hashes[:: 1 + len(hashes) // 50_000].tobytes(), digest_size=16)
        for array in (hashes.sum(), context.splits.validation_indices, context.weight_valid):
            digest.update(b"" if array is None else array.tobytes())
        if self.dataset.parent is not None:  # The hashes then cover only part of the targets.
            digest.update(context.y.tobytes())
        texts = context.blocks["texts"][:: 1 + len(hashes) // 500]  # Hashes see only equality.
        digest.update("".join(texts.flat).encode(errors="replace"))
        return digest.hexdigest()


def create_scoring_context(
    dataset: Dataset,
    X: Any,
    splitter: FoldSplitter,
    metric: Metric,
    primitives: Mapping[str, PrimitiveSpec] = BUILTIN_PRIMITIVES,
) -> ScoringContext:
    """Split `dataset`, describe the splits in its findings, and check that `metric` can score."""
    context = create_evaluation_context(dataset, splitter, metric.objective, primitives, X)
    if (validation := dataset.validation) is None:
        _describe_splits(dataset, context, splitter)
    else:
        _describe_validation_set(dataset, splitter.hashes_)
    if context.trend is not None:
        text = "The target has a linear trend in the time column, which the model extrapolates."
        dataset.findings.add_note(DiagnosticCode.TREND, text)
    X_valid = None
    if metric.scorer is not None and validation is not None:
        X_valid = take_raw_rows(validation.X, validation.indices)
    elif metric.scorer is not None:
        X_valid = take_raw_rows(
            X, np.flatnonzero(dataset.row_mask)[context.splits.validation_indices]
        )
    scoring = ScoringContext(context, dataset, splitter, metric, X_valid)
    if not metric.follows_objective:
        _check_metric(scoring)
    return scoring


def _describe_splits(dataset: Dataset, context: EvaluationContext, splitter: FoldSplitter) -> None:
    validated_count = len(np.unique(context.splits.validation_indices))
    text = f"{len(context.splits.folds)}, which validate on {validated_count:,}"
    text += f" of {len(dataset.y):,} rows"
    if "time" in dataset.blocks:
        text += ", each later than its training rows; the model then trains on all rows"
    dataset.findings.folds = text + ("" if dataset.groups is None else "; no group is split")
    if splitter.duplicate_count_:
        handling = "They are validated like any other row."
        if splitter.groups_duplicates_:
            handling = "Chance does not explain them, so each stays in its original's fold."
        dataset.findings.add_note(
            DiagnosticCode.DUPLICATE_ROWS,
            f"{splitter.duplicate_count_:,} rows are duplicates. {handling}",
        )


def _describe_validation_set(dataset: Dataset, hashes: np.ndarray) -> None:
    train, validation = np.split(hashes, [-dataset.validation_row_count])
    dataset.findings.folds = f"a validation set of {len(validation):,} rows, never trained on"
    # Rows that repeat by chance do so within the training set too.
    counts = np.unique(train, return_counts=True)[1]
    chance, overlap = counts[counts > 1].sum() / len(train), np.isin(validation, train).mean()
    if overlap > MIN_OVERLAP + 2 * chance:
        text = (
            f"{overlap:.0%} of the validation rows are also training rows, so the score is too "
            "optimistic, and pipelines that memorize are favored."
        )
        dataset.findings.add_note(DiagnosticCode.DUPLICATE_ROWS, text, prominent=True)
        warnings.warn(text, LeakWarning, stacklevel=2)


def _check_metric(scoring: ScoringContext) -> None:
    """Reject a metric that cannot score this dataset, before any time is spent on training."""
    try:
        scoring.score(scoring.evaluation.predict_baseline())
    except Exception as error:
        metric, cause = scoring.metric, str(error)
        if isinstance(error, TypeError) and metric.scorer is not None:
            cause += ". It is called as scorer(model, X, y), with sample_weight= if there is one"
        raise ValueError(f"metric {metric.name!r} cannot score this table: {cause}") from error
