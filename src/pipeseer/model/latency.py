"""Measure how long one row takes to predict."""

from sklearn.pipeline import Pipeline

from pipeseer.data.blocks import take_rows
from pipeseer.evaluation.context import EvaluationContext
from pipeseer.runtime.clock import measure_min_seconds
from pipeseer.space.applying import predict_pipeline


def measure_latency(context: EvaluationContext, models: list[Pipeline]) -> float:
    """Return the seconds in which one member's `models` predict one row."""
    predictors = [models[index] for index in context.splits.predictor_indices]
    row = take_rows(context.blocks, slice(1))
    return measure_min_seconds(
        lambda: [predict_pipeline(model, row, context.class_count, {}) for model in predictors]
    )
