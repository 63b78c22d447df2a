"""Score an ensemble on labeled rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeseer.data.blocks import count_rows
from pipeseer.data.dataset import take_raw_rows
from pipeseer.data.validation_set import encode_labeled_rows
from pipeseer.model.ensemble import WeightedEnsemble
from pipeseer.tasks.metric_specs import DEFAULT_METRICS, Response
from pipeseer.tasks.metrics import Metric
from pipeseer.tasks.target import TargetSpec


@dataclass(frozen=True)
class PredictedRows:
    """The targets and predictions of the rows at `indices` of the raw table `X`.

    `labels` holds a classifier's predicted class indices.
    """

    X: Any
    input_row_count: int
    indices: np.ndarray
    y: np.ndarray
    predictions: np.ndarray
    weight: np.ndarray | None
    labels: np.ndarray | None

    def take(self, offsets: np.ndarray) -> PredictedRows:
        return replace(
            self,
            indices=self.indices[offsets],
            y=self.y[offsets],
            predictions=self.predictions[offsets],
            weight=None if self.weight is None else self.weight[offsets],
            labels=None if self.labels is None else self.labels[offsets],
        )

    def score(self, metric: Metric) -> float:
        """Return the score in the metric's own sign."""
        spec = metric.spec
        if spec.response is Response.RANKING and spec.is_relative and not np.ptp(self.y):
            return np.nan  # There is no other class to rank these rows against.
        X = None if metric.scorer is None else take_raw_rows(self.X, self.indices)
        return metric(self.y, self.predictions, self.weight, X, self.labels)


def predict_labeled_rows(
    ensemble: WeightedEnsemble, X: Any, y: Any, sample_weight: Any
) -> PredictedRows:
    """Rows with a missing target or a weight of zero are left out."""
    rows = encode_labeled_rows(ensemble.encoder_, ensemble.classes_, X, y, sample_weight)
    predictions = ensemble.predict_blocks(rows.blocks)[rows.indices]
    labels = ensemble.select_classes(predictions) if ensemble.is_classifier else None
    row_count = count_rows(rows.blocks)
    return PredictedRows(X, row_count, rows.indices, rows.y, predictions, rows.weight, labels)


def list_reported_metrics(metric: Metric) -> list[Metric]:
    """Return `metric`, and the task's default metrics that have other names."""
    names = DEFAULT_METRICS[TargetSpec(metric.classes).task]
    others = (name for name in names if name != metric.name)
    return [metric, *(Metric(name, metric.classes, metric.positive) for name in others)]
