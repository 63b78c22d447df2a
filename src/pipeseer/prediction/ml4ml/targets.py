"""Transform scores into P3M's regression targets, which are comparable across datasets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeseer.tasks.metric_specs import get_metric_specs
from pipeseer.tasks.metrics import Metric

# By metric name: (loss name, sign, power), where the score is `sign * loss ** power`.
_LOSSES = {
    "log_loss": ("log_loss", 1, 1),
    "neg_log_loss": ("log_loss", -1, 1),
    "rmse": ("rmse", 1, 1),
    "neg_root_mean_squared_error": ("rmse", -1, 1),
    "neg_mean_squared_error": ("rmse", -1, 2),
    "mse": ("rmse", 1, 2),
    "mae": ("mae", 1, 1),
    "neg_mean_absolute_error": ("mae", -1, 1),
}
_RATIO_BOUNDS = (1e-3, 20.0)  # One perfect or diverged run must not dominate the training loss.
_MIN_BASELINE_LOSS = 1e-300


def compute_baseline_losses(y: np.ndarray) -> dict[str, float]:
    """Return the loss of the best constant prediction, by metric name."""
    classes = np.arange(y.max() + 1) if y.dtype.kind == "i" else None
    names, count = (["rmse", "mae"], 0) if classes is None else (["log_loss"], len(classes))
    metrics = (Metric(name, classes) for name in names)
    return {m.name: m(y, m.spec.objective.predict_baseline(y, None, count)) for m in metrics}


def can_predict(metric: str) -> bool:
    spec = get_metric_specs().get(metric)
    return metric in _LOSSES or (spec is not None and spec.optimum == 1)


@dataclass(frozen=True)
class ScoreTransform:
    """Converts between the scores of `metric` and P3M's targets.

    For a metric whose optimum is 1, such as accuracy or R², the target is the score, clipped at -1.
    For a loss, it is the logarithm of the ratio to the baseline loss.
    """

    metric: str

    def __post_init__(self) -> None:
        if not can_predict(self.metric):
            raise ValueError(
                f"ML4ML cannot predict {self.metric!r}. metric must be log_loss, rmse, mae, or a "
                "scikit-learn score whose optimum is 1, such as accuracy, roc_auc or r2."
            )

    @classmethod
    def from_metric(cls, metric: Metric) -> Self:
        if metric.scorer is not None:
            raise ValueError(
                f"ML4ML cannot predict the custom scorer {metric.name!r}, because no recorded run "
                "has its scores. metric must be the name of a metric."
            )
        return cls(metric.name)

    @property
    def is_loss(self) -> bool:
        return self.metric in _LOSSES

    @property
    def name(self) -> str:
        """The canonical name, which all variants of a loss share."""
        return _LOSSES[self.metric][0] if self.is_loss else self.metric

    def encode(self, scores: Mapping[str, float], baseline_losses: Mapping[str, float]) -> float:
        """Return a run's target from its `scores`, or NaN if they have no variant of the metric."""
        if not self.is_loss:
            return float(np.maximum(scores.get(self.metric, np.nan), -1))
        for variant, (name, sign, power) in _LOSSES.items():
            if name == self.name and variant in scores:
                loss = max(sign * scores[variant], 0) ** (1 / power)
                ratio = loss / max(baseline_losses[name], _MIN_BASELINE_LOSS)
                return float(np.log(np.clip(ratio, *_RATIO_BOUNDS)))
        return np.nan

    def decode(self, targets: np.ndarray, baseline_losses: Mapping[str, float]) -> np.ndarray:
        """Return the scores that correspond to `targets`, clipped to the metric's range."""
        if not self.is_loss:
            return targets.clip(-1 if get_metric_specs()[self.metric].can_be_negative else 0, 1)
        name, sign, power = _LOSSES[self.metric]
        ratios = np.exp(targets.clip(*np.log(_RATIO_BOUNDS)))
        return sign * (ratios * baseline_losses[name]) ** power

    def propagate_errors(self, scores: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Convert `errors` of the targets to errors of `scores`, to first order."""
        return abs(scores) * errors * _LOSSES[self.metric][2] if self.is_loss else errors
