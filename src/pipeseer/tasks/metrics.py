"""Score stored predictions: `[rows, classes]` probabilities, or `[rows]` values."""

import inspect
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from pipeseer.runtime.private_apis import count_samples, get_scorer_parts, update_scorer_kwargs
from pipeseer.tasks.metric_specs import (
    DEFAULT_METRICS,
    Domain,
    MetricSpec,
    Response,
    find_metric_spec,
    find_scorer_spec,
    get_metric_specs,
    get_objective_metric_name,
)
from pipeseer.tasks.objectives import (
    LOG_LOSS,
    SQUARED_ERROR,
    Objective,
    SampleWeight,
    get_objective,
)


def _check_row_count(predictions: np.ndarray, X: Any) -> np.ndarray:
    if not isinstance(X, dict) and (row_count := count_samples(X)) != len(predictions):
        raise ValueError(
            f"a scorer must predict on exactly the {len(predictions):,} rows that it is given, "
            f"but it asked for {row_count:,}"
        )
    return predictions.copy()


class _PrecomputedRegressor(RegressorMixin, BaseEstimator):
    """Presents stored predictions to a scorer."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def predict(self, X: Any) -> np.ndarray:
        return _check_row_count(self.values, X)


class _PrecomputedClassifier(ClassifierMixin, BaseEstimator):
    """Presents stored predictions to a scorer, and records whether it reads labels."""

    def __init__(self, probabilities: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> None:
        self.probabilities, self.labels, self.classes_ = probabilities, labels, classes
        self.labels_were_read = False

    def predict_proba(self, X: Any) -> np.ndarray:
        # Scorers require rows that sum to 1, which float32 misses. Rounding the sums keeps ties.
        sums = self.probabilities.sum(axis=1, keepdims=True, dtype=float).round(12)
        return _check_row_count(self.probabilities / sums, X)

    def predict(self, X: Any) -> np.ndarray:
        self.labels_were_read = True
        return _check_row_count(self.classes_[self.labels], X)


@dataclass(frozen=True)
class Metric:
    """A metric bound to one target.

    Attributes
    ----------
    classes, positive : the labels and the positive class's index, or None for regression.
    scorer : a user's scorer, or None if `name` is a registered metric.
    nan_on_error : whether an exception in the scorer gives NaN.
    objective_name : the objective that learners minimize, if it is not left to the metric.
    """

    name: str
    classes: np.ndarray | None = None
    positive: int | None = None
    scorer: Any = None
    nan_on_error: bool = False
    objective_name: str | None = None

    @cached_property
    def spec(self) -> MetricSpec:
        """A user's scorer is recognized by the function that it wraps, never by its name."""
        if self.scorer is None:
            return find_metric_spec(self.name) or get_metric_specs()[self.name]
        if self.classes is not None:
            return MetricSpec(self.name, Response.PROBABILITIES, LOG_LOSS, optimum=None)
        spec = MetricSpec(self.name, Response.VALUES, SQUARED_ERROR, optimum=None)
        if (wrapped := find_scorer_spec(self.scorer)) is None:
            return spec
        parts = get_scorer_parts(self.scorer)
        is_loss = parts is not None and parts.sign < 0 and wrapped.follows_objective
        # A deviance is undefined at 0, so scoring perfect predictions cannot find its optimum.
        spec = replace(spec, optimum=0.0, follows_objective=True) if is_loss else spec
        return replace(spec, objective=wrapped.objective, domain=wrapped.domain)

    @property
    def stored_name(self) -> str:
        """The name in provenance records, where a scorer must not pass for a default metric."""
        is_default_name = any(self.name in names for names in DEFAULT_METRICS.values())
        return f"own_{self.name}" if self.scorer is not None and is_default_name else self.name

    @property
    def sign(self) -> int:
        return self.spec.sign

    @property
    def optimum(self) -> float | None:
        return self.spec.optimum

    @property
    def objective(self) -> Objective:
        name = self.objective_name
        return self.spec.objective if name is None else get_objective(name)

    @property
    def follows_objective(self) -> bool:
        return self.spec.follows_objective and self.objective == self.spec.objective

    def get_min_prediction(self, y: np.ndarray) -> float | None:
        """Return the lower bound on predictions that keeps the metric defined, given targets."""
        if self.spec.domain is Domain.REAL:
            return None
        is_allowed = y.min() or self.spec.domain is Domain.NON_NEGATIVE
        return float(y.min() if is_allowed else 0.01 * y.mean())

    def __call__(
        self,
        y: np.ndarray,
        predictions: np.ndarray,
        weight: SampleWeight = None,
        X: Any = None,
        labels: np.ndarray | None = None,
    ) -> float:
        """Score `predictions` against `y`, which holds class indices or values.

        Only a user's scorer receives the raw rows `X`. `labels` are the predicted class indices,
        by default those of the largest probability.
        """
        return self._compute_score(y, predictions, weight, X, labels)[0]

    def needs_threshold(self, y: np.ndarray, predictions: np.ndarray, X: Any = None) -> bool:
        """Whether the score reads labels, and the most probable class may not be the best one."""
        if self.classes is None or self.scorer is None:
            return self.spec.response is Response.LABELS and self.spec.tunes_threshold
        return self._compute_score(y, predictions, None, X, None)[1]

    def _compute_score(
        self,
        y: np.ndarray,
        predictions: np.ndarray,
        weight: SampleWeight,
        X: Any,
        labels: np.ndarray | None,
    ) -> tuple[float, bool]:
        """Return the score, and whether a scorer read labels."""
        spec, is_named = self.spec, self.scorer is None
        if is_named and self.positive == 0:  # Named metrics take the second class as positive.
            y, predictions = 1 - y, predictions[:, ::-1]
            labels = None if labels is None else 1 - labels
        if spec.function is not None and spec.response is not Response.LABELS:
            return spec.function(y, predictions, weight), False
        estimator: Any = _PrecomputedRegressor(predictions)
        if self.classes is not None:
            labels = predictions.argmax(axis=1) if labels is None else labels
            if spec.function is not None:
                return spec.function(y, labels, weight), True
            class_count = len(self.classes)
            if spec.is_confusion_based:  # One weighted row for each cell of the matrix suffices.
                cells = np.bincount(y * class_count + labels, weight)
                y, labels = np.divmod(np.flatnonzero(cells), class_count)
                weight = cells[cells > 0]
            classes = np.arange(class_count) if is_named else self.classes
            estimator, y = _PrecomputedClassifier(predictions, labels, classes), classes[y]
        options = {} if weight is None else {"sample_weight": weight}
        X = np.empty((len(y), 0)) if is_named or X is None else X
        scorer = self._create_named_scorer() if is_named else self.scorer
        try:
            score = spec.sign * float(scorer(estimator, X, y, **options))
        except Exception:
            if not self.nan_on_error:
                raise
            score = np.nan
        return score, getattr(estimator, "labels_were_read", False)

    def _create_named_scorer(self) -> Any:
        scorer = get_scorer(self.spec.scorer_name or self.spec.name)  # A copy.
        parts = get_scorer_parts(scorer)
        parameters = inspect.signature(parts.function).parameters if parts else ()
        if "zero_division" in parameters:  # A weak pipeline may never predict some class.
            update_scorer_kwargs(scorer, zero_division=0)
        elif "labels" in parameters and self.classes is not None:  # The rows may lack a class.
            update_scorer_kwargs(scorer, labels=np.arange(len(self.classes)))
        return scorer


def resolve_metric(
    metric: Any, classes: np.ndarray | None, positive: int | None, objective: str | None = None
) -> Metric:
    """Resolve the `metric` and `objective` parameters, each of which defaults to the other.

    Either is rejected if it does not suit the target.
    """
    if objective is None:
        return _resolve_metric_parameter(metric, classes, positive)
    resolved = get_objective(objective)
    if resolved.is_classification == (classes is None):
        task = "classification" if classes is None else "regression"
        raise ValueError(f"objective {objective!r} is for {task}, which this task is not")
    name = get_objective_metric_name(resolved)
    if metric is None or metric == name.partition("(")[0]:  # "pinball" takes the objective's level.
        metric = name
    bound = _resolve_metric_parameter(metric, classes, positive)
    return replace(bound, objective_name=resolved.name)


def _resolve_metric_parameter(
    metric: Any, classes: np.ndarray | None, positive: int | None
) -> Metric:
    if callable(metric):
        parts = get_scorer_parts(metric)
        function = parts.function if parts else metric
        if getattr(metric, "__module__", "").startswith("sklearn.metrics") and function is metric:
            raise ValueError(
                f"metric takes a name or a scorer, but got the function {metric.__name__}: "
                "wrap it in make_scorer"
            )
        prefix = "neg_" if parts and parts.sign < 0 else ""
        return Metric(prefix + getattr(function, "__name__", "score"), classes, positive, metric)
    defaults = DEFAULT_METRICS["regression" if classes is None else "binary"]
    name, specs = metric or defaults[0], get_metric_specs()
    if (spec := find_metric_spec(str(name))) is None:
        if name in get_scorer_names():
            raise ValueError(f"metric {name!r} is for several labels a row, and a row has one")
        similar = " or ".join(map(repr, get_close_matches(str(name).lower(), specs, 2)))
        hint = f"did you mean {similar}?" if similar else f"try one of {', '.join(defaults)}"
        raise ValueError(f"metric {name!r} is not known; {hint}")
    if spec.objective.is_classification == (classes is None):
        task = "classification" if classes is None else "regression"
        raise ValueError(f"metric {name!r} is for {task}, which this task is not")
    if classes is not None and len(classes) > 2 and spec.is_binary_only:
        hint = f"; use '{name}_macro'" if f"{name}_macro" in specs else ""
        raise ValueError(f"metric {name!r} is for two classes, not {len(classes)}{hint}")
    return Metric(name, classes, positive)
