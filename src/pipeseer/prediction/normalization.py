"""Map the scores of any metric to a common scale.

A normalized loss is the logarithm of a pipeline's loss relative to that of a constant baseline. It
is about 0 for an uninformative pipeline, and lower is better.
"""

from dataclasses import dataclass, replace
from math import isfinite, sqrt
from typing import Any, Literal, get_args

import numpy as np

from pipeseer.evaluation.context import EvaluationContext
from pipeseer.provenance.records import Profile
from pipeseer.tasks.metric_specs import Response, get_objective_metric_name
from pipeseer.tasks.metrics import Metric
from pipeseer.tasks.objectives import (
    LOG_LOSS,
    OBJECTIVES,
    SQUARED_ERROR,
    Objective,
    get_objective,
)

MetricType = Literal["probabilities", "ranking", "labels", "squares", "distances"]
"""What a metric evaluates. The surrogate treats all metrics of one type alike."""

METRIC_TYPES: tuple[MetricType, ...] = get_args(MetricType)
LOSS_RATIO_OFFSET, MAX_LOSS_RATIO = 0.01, 3.0  # These bound the normalized loss.
_CLASSIFICATION_METRIC_TYPES: dict[Response, MetricType] = {
    Response.PROBABILITIES: "probabilities",
    Response.RANKING: "ranking",
    Response.LABELS: "labels",
}


def compute_transform_scale(best_loss: Any) -> Any:
    """Return the distance from `best_loss` where `transform_loss` changes from linear to log."""
    return 0.015 + 0.08 * abs(best_loss)


def transform_loss(loss: Any, best_loss: Any) -> Any:
    """Map a normalized loss to the network's target: an arcsinh distance from `best_loss`."""
    return np.arcsinh((loss - best_loss) / compute_transform_scale(best_loss))


def inverse_transform_loss(transformed: Any, best_loss: Any) -> Any:
    return best_loss + compute_transform_scale(best_loss) * np.sinh(transformed)


@dataclass(frozen=True)
class ScoreNormalizer:
    """Convert between one metric's scores on one dataset and normalized losses.

    Attributes
    ----------
    optimum, baseline : float
        The scores of perfect predictions and of a constant prediction.
    exponent : float
        0.5 for a squared error, which then normalizes like its square root.
    """

    metric_type: MetricType
    optimum: float
    baseline: float
    exponent: float = 1.0

    def normalize_score(self, score: Any) -> Any:
        ratio = np.maximum((np.asarray(score, float) - self.optimum) / self._span, 0)
        return np.log(np.minimum(ratio**self.exponent, MAX_LOSS_RATIO) + LOSS_RATIO_OFFSET)

    def denormalize_loss(self, loss: Any) -> Any:
        ratio = np.clip(np.exp(np.minimum(loss, 9.0)) - LOSS_RATIO_OFFSET, 0, MAX_LOSS_RATIO)
        score = self.optimum + ratio ** (1 / self.exponent) * self._span
        is_in_unit_interval = (
            self.optimum == 1 and self.baseline >= 0 and self.metric_type in ("ranking", "labels")
        )
        return np.maximum(score, 0) if is_in_unit_interval else score

    def is_valid_score(self, score: Any) -> Any:
        """Return False beyond the optimum: such a score is from another metric of the same name."""
        return (score - self.optimum) / self._span > -1e-6

    @property
    def _span(self) -> float:
        return self.baseline - self.optimum or 1e-9

    @staticmethod
    def from_objective(context: EvaluationContext) -> ScoreNormalizer:
        """Create the normalizer of `Result.loss`."""
        return _create_loss_normalizer(context.objective, context.baseline_loss)

    @staticmethod
    def from_metric(
        metric: Metric, context: EvaluationContext, X_valid: Any = None
    ) -> ScoreNormalizer:
        """Infer a custom scorer's properties by scoring synthetic predictions."""
        synthetic = _SyntheticPredictions(replace(metric, nan_on_error=True), context, X_valid)
        optimum, baseline = synthetic.score_optimum_and_baseline()
        spec, is_custom = metric.spec, metric.scorer is not None
        if context.class_count:
            response = synthetic.infer_response(optimum) if is_custom else spec.response
            return ScoreNormalizer(_CLASSIFICATION_METRIC_TYPES[response], optimum, baseline)
        if spec.objective.loss_exponent == 1:
            return ScoreNormalizer("distances", optimum, baseline)
        is_squared = spec.is_squared
        if is_custom:  # Halving the errors halves a root error, and quarters a squared one.
            ratio = (synthetic.score_halved_errors() - optimum) / (baseline - optimum)
            is_squared = not ratio > 0.375  # Also True for NaN.
        return ScoreNormalizer("squares", optimum, baseline, 0.5 if is_squared else 1.0)

    @staticmethod
    def from_stored_metric(name: str, profile: Profile) -> ScoreNormalizer | None:
        """Create the normalizer of stored scores, or None if `profile` implies no baseline."""
        statistics = profile.statistics
        if name.startswith("d3m_"):  # In [0, 1], with an unknown baseline.
            return ScoreNormalizer("squares" if profile.task == "regression" else "labels", 1, 0)
        normalizers = dict.fromkeys(("roc_auc", "roc_auc_ovr"), ScoreNormalizer("ranking", 1, 0.5))
        if statistics.keys() >= {"commonest_class", "rarest_class", "rows"}:
            minority_fraction = statistics["rarest_class"] / statistics["rows"]
            baseline = min(statistics["commonest_class"], 1 - minority_fraction)
            normalizers["accuracy"] = ScoreNormalizer("labels", 1, baseline)
        if (baseline_loss := statistics.get("constant_loss")) is not None:
            objective = get_profile_objective(profile)
            normalizers["loss"] = _create_loss_normalizer(objective, baseline_loss)
            if objective == SQUARED_ERROR:
                normalizers["rmse"] = ScoreNormalizer("squares", 0, sqrt(baseline_loss))
                normalizers["mae"] = ScoreNormalizer("distances", 0, 0.75 * sqrt(baseline_loss))
            else:  # The objective's metric is its mean loss.
                normalizers[get_objective_metric_name(objective)] = normalizers["loss"]
        return normalizers.get(name)


def get_profile_objective(profile: Profile) -> Objective:
    """Return the objective of a profile's losses.

    For any but the task's default, a statistic named after its family holds its parameter, or 1.
    """
    for family, cls in OBJECTIVES.items():
        if value := profile.statistics.get(family):
            return get_objective(family if cls().parameter is None else f"{family}({value})")
    return SQUARED_ERROR if profile.task == "regression" else LOG_LOSS


def _create_loss_normalizer(objective: Objective, baseline: float) -> ScoreNormalizer:
    if objective.is_classification:
        return ScoreNormalizer("probabilities", 0, baseline)
    exponent = objective.loss_exponent
    return ScoreNormalizer("distances" if exponent == 1 else "squares", 0, baseline, exponent)


@dataclass(frozen=True)
class _SyntheticPredictions:
    """Score synthetic predictions of the validation rows. An undefined score is NaN."""

    metric: Metric
    context: EvaluationContext
    X_valid: Any

    def score_optimum_and_baseline(self) -> tuple[float, float]:
        """Return two finite, distinct scores: of perfect and of uninformative predictions."""
        optimum = self.metric.optimum
        if optimum is None:  # A ratio metric may be undefined for perfect predictions.
            targets = (self.context.y_valid, self._perturb_targets())
            scores = [self._score(self._make_one_hot(y)) for y in targets]
            optimum = max(filter(isfinite, scores), default=1.0)
        # A constant prediction has perfect recall and an undefined correlation.
        for predict in (self._make_baseline, lambda: self._make_one_hot(self._shuffle_targets())):
            if isfinite(baseline := self._score(predict())) and baseline != optimum:
                return optimum, baseline
        return optimum, optimum - self.metric.sign

    def infer_response(self, optimum: float) -> Response:
        """Infer whether a classification scorer reads labels, ranks or probabilities."""
        y, class_count = self.context.y_valid, self.context.class_count
        if self.metric.needs_threshold(y, self._make_baseline(), self.X_valid):
            return Response.LABELS
        # Perfectly ranked but nearly uniform probabilities are optimal only for a ranking metric.
        score = self._score(0.1 * self._make_one_hot(y) + 0.9 / class_count)
        return Response.RANKING if np.isclose(score, optimum) else Response.PROBABILITIES

    def score_halved_errors(self) -> float:
        errors = self._shuffle_targets() - self._make_baseline()
        return self._score(self.context.y_valid + errors / 2)

    def _score(self, predictions: np.ndarray) -> float:
        context = self.context
        return float(self.metric(context.y_valid, predictions, context.weight_valid, self.X_valid))

    def _make_baseline(self) -> np.ndarray:
        y, weight = self.context.y_valid, self.context.weight_valid
        return self.metric.spec.objective.predict_baseline(y, weight, self.context.class_count)

    def _make_one_hot(self, y: np.ndarray) -> np.ndarray:
        """Encode class labels as probabilities. Regression targets are returned unchanged."""
        class_count = self.context.class_count
        return (np.eye(class_count, dtype=np.float32) + 1e-7)[y] if class_count else y

    def _shuffle_targets(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(self.context.y_valid)

    def _perturb_targets(self) -> np.ndarray:
        y, class_count = self.context.y_valid, self.context.class_count
        if not class_count:
            return y + 0.01 * (self._shuffle_targets() - y)
        labels, first_indices = y.copy(), np.unique(y, return_index=True)[1]
        labels[first_indices] = (y[first_indices] + 1) % class_count
        return labels
