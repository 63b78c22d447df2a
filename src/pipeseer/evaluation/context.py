"""The inputs and outputs of an evaluation. All of them can be sent to another process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from pipeseer.data.blocks import Blocks, take_rows
from pipeseer.data.dataset import Dataset
from pipeseer.evaluation.splitting import FoldSplitter, SplitPlan
from pipeseer.evaluation.trend import Trend, fit_trend
from pipeseer.provenance.records import Result, Status
from pipeseer.space.applying import predict_pipeline
from pipeseer.space.builder import PipelineBuilder
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.objectives import Objective, get_objective
from pipeseer.tasks.target import TargetSpec


def format_exception(error: BaseException) -> str:
    """Format an exception as one line for the leaderboard."""
    first_line = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line}"


@dataclass(frozen=True)
class EvaluationContext:
    """An encoded dataset with its splits, on which any pipeline can be evaluated.

    Learners are trained without `trend`, and all predictions include it.
    """

    blocks: Blocks
    y: np.ndarray
    weight: np.ndarray | None
    target: TargetSpec
    splits: SplitPlan
    builder: PipelineBuilder
    trend: Trend | None = None

    @property
    def objective(self) -> Objective:
        return get_objective(self.builder.objective)

    @property
    def class_count(self) -> int:
        return self.target.class_count

    @cached_property
    def y_valid(self) -> np.ndarray:
        return self.y[self.splits.validation_indices]

    @cached_property
    def weight_valid(self) -> np.ndarray | None:
        return None if self.weight is None else self.weight[self.splits.validation_indices]

    @cached_property
    def baseline_loss(self) -> float:
        return self.compute_loss(self.predict_baseline())

    def get_targets(self, fold: int) -> np.ndarray:
        """Return the target of every row, as the learners of one split see it."""
        return self.y if self.trend is None else self.y - self.trend.predict(self.blocks, [fold])

    def add_trend(self, predictions: np.ndarray) -> np.ndarray:
        """Convert learners' outputs for the first validation rows to predictions."""
        return (
            predictions
            if self.trend is None
            else predictions + self._trend_terms[: len(predictions)]
        )

    @cached_property
    def _trend_terms(self) -> np.ndarray:
        folds = enumerate(self.splits.folds)
        return np.concatenate([(self.y - self.get_targets(i))[rows] for i, (_, rows) in folds])

    def predict_baseline(self) -> np.ndarray:
        """Return the best constant predictions for the validation rows."""
        return self.objective.predict_baseline(self.y_valid, self.weight_valid, self.class_count)

    def predict_out_of_fold(self, models: list[Pipeline]) -> np.ndarray:
        """Predict each fold's validation rows with that fold's model."""
        fold_predictions = [
            predict_pipeline(model, take_rows(self.blocks, validation), self.class_count, {})
            for model, (_, validation) in zip(models, self.splits.folds, strict=False)
        ]
        return self.add_trend(np.concatenate(fold_predictions))

    def compute_loss(self, predictions: np.ndarray, start: int = 0) -> float:
        """Return the objective on `len(predictions)` validation rows, from offset `start`."""
        span = slice(start, start + len(predictions))
        weight = None if self.weight_valid is None else self.weight_valid[span]
        return self.objective.compute_loss(self.y_valid[span], predictions, weight)

    def compute_fold_losses(self, predictions: np.ndarray) -> tuple[float, ...]:
        """Return the objective on each fold that `predictions` cover."""
        ends = [end for end in self.splits.fold_ends if end <= len(predictions)]
        spans = zip([0, *ends], ends, strict=False)
        return tuple(self.compute_loss(predictions[start:end], start) for start, end in spans)

    def in_thread(self, pipeline: PipelineSpec) -> bool:
        return all(self.builder.primitives[step.name].in_thread for step in pipeline.steps())


def create_evaluation_context(
    dataset: Dataset,
    splitter: FoldSplitter,
    objective: Objective,
    primitives: Mapping[str, PrimitiveSpec] = BUILTIN_PRIMITIVES,
    X: Any = None,
) -> EvaluationContext:
    """Split `dataset`. Learners take the splitter's seed, and a custom splitter the raw `X`."""
    objective.check_target(dataset.y)
    splitter.has_validation_set = dataset.validation is not None
    source = dataset.parent or dataset
    splits = splitter.split(source.blocks, source.y, source.groups, source.row_mask, X)
    if source is not dataset:
        splits = splits.restrict(dataset.row_mask[source.row_mask], dataset.y)
    builder = PipelineBuilder(
        {**BUILTIN_PRIMITIVES, **primitives}, objective.name, splitter.seed, dataset.monotonic_signs
    )
    target = TargetSpec(dataset.classes, dataset.positive_index)
    is_additive = not (objective.is_classification or objective.has_log_link)
    trend = _find_trend(dataset, splits, objective) if is_additive else None
    data = dataset.blocks, dataset.y, dataset.weight
    return EvaluationContext(*data, target, splits, builder, trend)


def _find_trend(dataset: Dataset, splits: SplitPlan, objective: Objective) -> Trend | None:
    """A trend needs a time column that is also a feature, since prediction reads only those."""
    if (time_schema := dataset.encoder.time_schema) is None:
        return None
    for block_name in ("dates", "numbers"):
        positions = [schema.position for schema in dataset.encoder.get_block_columns(block_name)]
        if time_schema.position in positions:
            index = positions.index(time_schema.position)
            if block_name == "numbers" and index in dict(dataset.monotonic_signs):
                return None  # Its slope could have the other sign.
            data = dataset.blocks, dataset.y, dataset.weight
            return fit_trend(*data, splits, block_name, index, objective.name)
    return None


@dataclass(frozen=True)
class Job:
    """One pipeline to evaluate.

    Attributes
    ----------
    timeout : in seconds. An iterative learner then keeps its best iteration, and any other fails.
    rows : the size of the sample on which each fold trains, or None for all rows.
    incumbent : the best result so far, against which a clear loser is pruned.
    min_improvement_rate : an iterative learner stops when a second of training reduces its loss
        by less than this fraction.
    ignore_deadline : finish one iteration however late, because no model exists yet.
    baseline_fold_count : train on this many folds, with no early stopping.
    pause_seconds : pause an iterative learner after the stage that brings its total CPU time to
        this value. The next job of the same pipeline and rows on the same `Evaluator` resumes it.
    """

    pipeline: PipelineSpec
    timeout: float = inf
    rows: int | None = None
    incumbent: Result | None = None
    min_improvement_rate: float = 0.0
    ignore_deadline: bool = False
    baseline_fold_count: int | None = None
    pause_seconds: float = inf


@dataclass(frozen=True)
class Evaluation:
    """A result and, if its status is `ok`, its out-of-fold predictions and fitted models.

    `cross_fitted` holds the predictions of `CrossFittedEarlyStopping`, where it applies.
    """

    result: Result
    predictions: np.ndarray | None = None
    models: list[Pipeline] = field(default_factory=list)
    cross_fitted: np.ndarray | None = None

    @classmethod
    def unfinished(cls, job: Job, status: Status, reason: str, seconds: float = 0) -> Evaluation:
        return cls(Result(job.pipeline, status, reason, seconds=seconds, rows=job.rows))
