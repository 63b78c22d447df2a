"""The registry of named metrics. Adding a metric takes one entry in `_SPECS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, get_scorer, get_scorer_names

from pipeseer.runtime.private_apis import ScorerParts, get_scorer_parts
from pipeseer.tasks.objectives import (
    ABSOLUTE_ERROR,
    LOG_LOSS,
    SQUARED_ERROR,
    AbsoluteError,
    Gamma,
    LogLoss,
    Objective,
    Poisson,
    Quantile,
    SampleWeight,
    SquaredError,
    Tweedie,
    split_parameter,
)
from pipeseer.tasks.target import Task

DEFAULT_METRICS: dict[Task, tuple[str, ...]] = {
    "binary": ("log_loss", "roc_auc", "accuracy"),
    "multiclass": ("log_loss", "accuracy"),
    "regression": ("rmse", "mae", "r2"),
}
"""The metrics that are always reported. The first is the default of the `metric` parameter."""


class Response(Enum):
    """The part of a prediction that a metric reads."""

    VALUES = auto()
    PROBABILITIES = auto()
    RANKING = auto()
    LABELS = auto()


class Domain(Enum):
    """The predictions for which a regression metric is defined."""

    REAL = auto()
    NON_NEGATIVE = auto()
    POSITIVE = auto()


@dataclass(frozen=True)
class MetricSpec:
    """Everything that depends on which metric is used.

    Attributes
    ----------
    objective : the objective that learners minimize for this metric.
    follows_objective : whether a lower objective always means a better score.
    sign : 1 if higher is better, and -1 if lower is better.
    optimum : the score of perfect predictions, or None if it is unbounded.
    function : computes the score from `(y, response, weight)`. It replaces scikit-learn's scorer
        where input validation would cost more than the arithmetic, or a class may be absent.
    scorer_name : scikit-learn's scorer, if its name differs. Its score is multiplied by `sign`.
    is_squared : whether the score is quadratic in the errors.
    is_relative : whether the score compares with the other rows, so that it is undefined on a
        constant target.
    can_be_negative : whether a score whose optimum is 1 can be below 0.
    accepts_margins : whether decision function values can replace probabilities.
    is_confusion_based : whether the score is a function of the confusion matrix.
    averages_classes : whether the score is an average of a binary metric over all classes.
    tunes_threshold : False for a metric of labels whose best label is the most probable class.
    """

    name: str
    response: Response
    objective: Objective = LOG_LOSS
    follows_objective: bool = False
    sign: int = 1
    optimum: float | None = 1.0
    title: str = ""
    aliases: tuple[str, ...] = ()
    function: Callable[[np.ndarray, np.ndarray, SampleWeight], float] | None = None
    scorer_name: str = ""
    domain: Domain = Domain.REAL
    is_squared: bool = False
    is_relative: bool = False
    can_be_negative: bool = False
    is_binary_only: bool = False
    accepts_margins: bool = False
    is_confusion_based: bool = False
    averages_classes: bool = False
    tunes_threshold: bool = True


def _compute_auc(is_positive: np.ndarray, scores: np.ndarray, sample_weight: SampleWeight) -> float:
    """Return the area under the ROC curve, or 0.5 if the rows hold one class."""
    ranks = np.unique(scores, return_inverse=True)[1]
    weight = 1 if sample_weight is None else sample_weight
    positives = np.bincount(ranks, is_positive * weight)
    negatives = np.bincount(ranks, ~is_positive * weight)
    pair_count = positives.sum() * negatives.sum()
    return positives @ (np.cumsum(negatives) - negatives / 2) / pair_count if pair_count else 0.5


def _score_one_vs_rest(
    function: Callable[..., float],
    y: np.ndarray,
    probabilities: np.ndarray,
    weight: SampleWeight,
    weight_by_support: bool = False,
) -> float:
    """Score the second of two classes, or average over the classes that occur in `y`."""
    if probabilities.shape[1] == 2:
        return float(function(y == 1, probabilities[:, 1], sample_weight=weight))
    support = np.bincount(y, weight)
    present = np.flatnonzero(support)
    scores = [function(y == k, probabilities[:, k], sample_weight=weight) for k in present]
    return float(np.average(scores, weights=support[present] if weight_by_support else None))


def _compute_accuracy(y: np.ndarray, labels: np.ndarray, weight: SampleWeight) -> float:
    return float(np.average(labels == y, weights=weight))


def _compute_balanced_accuracy(y: np.ndarray, labels: np.ndarray, weight: SampleWeight) -> float:
    support = np.bincount(y, weight)
    correct = np.bincount(y, (labels == y) * (1 if weight is None else weight))
    return float(np.mean(correct[support > 0] / support[support > 0]))


def _compute_rmse(y: np.ndarray, values: np.ndarray, weight: SampleWeight) -> float:
    return SQUARED_ERROR.compute_loss(y, values, weight) ** 0.5


def _compute_r2(y: np.ndarray, values: np.ndarray, weight: SampleWeight) -> float:
    error = SQUARED_ERROR.compute_loss(y, values, weight)
    variance = SQUARED_ERROR.compute_loss(y, SQUARED_ERROR.predict_baseline(y, weight), weight)
    return 1 - error / variance if variance else float(error == 0)


_probabilities = partial(MetricSpec, response=Response.PROBABILITIES)
_ranking = partial(MetricSpec, response=Response.RANKING, is_relative=True)
_labels = partial(MetricSpec, response=Response.LABELS)
_confusion = partial(_labels, is_confusion_based=True)
_values = partial(MetricSpec, response=Response.VALUES, objective=SQUARED_ERROR, optimum=0.0)
_absolute = partial(_values, objective=ABSOLUTE_ERROR, is_squared=False)
_deviance = partial(_values, domain=Domain.POSITIVE, is_squared=True, follows_objective=True)
_auc = partial(_score_one_vs_rest, _compute_auc)
_LOSS: dict[str, Any] = {"sign": -1, "optimum": 0.0, "follows_objective": True}
_CONFUSION_TITLES = {"f1": "F1", "precision": "", "recall": "", "jaccard": ""}

_SPECS = [
    _probabilities(
        "log_loss",
        title="log loss",
        scorer_name="neg_log_loss",
        function=LOG_LOSS.compute_loss,
        **_LOSS,
    ),
    _probabilities("neg_log_loss", optimum=0.0, follows_objective=True),
    _probabilities("neg_brier_score", optimum=0.0),
    _probabilities("d2_brier_score", is_relative=True, can_be_negative=True),
    _probabilities("d2_log_loss_score", is_relative=True, can_be_negative=True),
    _ranking("roc_auc", title="ROC AUC", aliases=("auc",), function=_auc, accepts_margins=True),
    _ranking("roc_auc_ovr", function=_auc, accepts_margins=True),
    _ranking(
        "roc_auc_ovr_weighted", function=partial(_auc, weight_by_support=True), accepts_margins=True
    ),
    _ranking("roc_auc_ovo"),
    _ranking("roc_auc_ovo_weighted"),
    _ranking(
        "average_precision",
        aliases=("pr_auc",),
        function=partial(_score_one_vs_rest, average_precision_score),
        accepts_margins=True,
    ),
    _ranking("top_k_accuracy", is_relative=False),
    _labels("accuracy", function=_compute_accuracy, tunes_threshold=False),
    _labels("balanced_accuracy", function=_compute_balanced_accuracy),
    _labels("positive_likelihood_ratio", optimum=None, is_binary_only=True),
    _labels("neg_negative_likelihood_ratio", optimum=0.0, is_binary_only=True),
    _confusion("matthews_corrcoef", aliases=("mcc",), can_be_negative=True),
    _labels("adjusted_mutual_info_score", can_be_negative=True),
    _labels("adjusted_rand_score", can_be_negative=True),
    *(
        _confusion(name, title=text, is_binary_only=True)
        for name, text in _CONFUSION_TITLES.items()
    ),
    *(
        _confusion(f"{name}_{average}", averages_classes=True)
        for name in _CONFUSION_TITLES
        for average in ("macro", "micro", "weighted")
    ),
    _values("rmse", title="RMSE", function=_compute_rmse, **_LOSS),
    _values(
        "r2",
        title="R²",
        function=_compute_r2,
        optimum=1.0,
        follows_objective=True,
        is_squared=True,
        is_relative=True,
        can_be_negative=True,
    ),
    _values(
        "explained_variance", optimum=1.0, is_squared=True, is_relative=True, can_be_negative=True
    ),
    _values("neg_max_error"),
    _values("neg_mean_squared_error", follows_objective=True, is_squared=True),
    _values("neg_root_mean_squared_error", follows_objective=True),
    _values("neg_mean_squared_log_error", domain=Domain.NON_NEGATIVE, is_squared=True),
    _values("neg_root_mean_squared_log_error", domain=Domain.NON_NEGATIVE),
    _deviance("neg_mean_poisson_deviance", objective=Poisson()),
    _deviance("neg_mean_gamma_deviance", objective=Gamma()),
    _absolute("mae", title="MAE", function=ABSOLUTE_ERROR.compute_loss, **_LOSS),
    _absolute("neg_mean_absolute_error", follows_objective=True),
    _absolute("neg_mean_absolute_percentage_error"),
    _absolute("neg_median_absolute_error"),
    _absolute("d2_absolute_error_score", optimum=1.0, is_relative=True, can_be_negative=True),
]
# The short names of losses, which are positive, with the scorers that give their negatives.
_LOSS_NAMES = {
    "brier": ("neg_brier_score", "Brier score"),
    "mse": ("neg_mean_squared_error", "MSE"),
    "mape": ("neg_mean_absolute_percentage_error", "MAPE"),
    "rmsle": ("neg_root_mean_squared_log_error", "RMSLE"),
    "poisson": ("neg_mean_poisson_deviance", "Poisson deviance"),
    "gamma": ("neg_mean_gamma_deviance", "gamma deviance"),
}
# The metric that each objective minimizes. One with a parameter takes it in parentheses.
_OBJECTIVE_METRICS: dict[type[Objective], str] = {
    LogLoss: "log_loss",
    SquaredError: "rmse",
    AbsoluteError: "mae",
    Poisson: "poisson",
    Gamma: "gamma",
    Tweedie: "tweedie",
    Quantile: "pinball",
}
_PARAMETERIZED_METRICS: dict[str, Callable[..., Objective]] = {
    _OBJECTIVE_METRICS[cls]: cls for cls in (Tweedie, Quantile)
}


def get_objective_metric_name(objective: Objective) -> str:
    """Return the name of the metric that `objective` minimizes."""
    stem = _OBJECTIVE_METRICS[type(objective)]
    return stem if objective.parameter is None else f"{stem}({objective.parameter})"


def _compute_tweedie_deviance(
    y: np.ndarray, values: np.ndarray, weight: SampleWeight, power: float
) -> float:
    from sklearn.metrics import mean_tweedie_deviance

    return float(mean_tweedie_deviance(y, values, sample_weight=weight, power=power))


def _create_parameterized_spec(name: str, objective: Objective) -> MetricSpec:
    if isinstance(objective, Tweedie):
        function = partial(_compute_tweedie_deviance, power=objective.power)
        title = f"Tweedie deviance (power {objective.power:g})"
        return _deviance(name, objective=objective, title=title, function=function, sign=-1)
    title = f"pinball loss (quantile {objective.parameter:g})"
    return _values(name, objective=objective, title=title, function=objective.compute_loss, **_LOSS)


@cache
def get_metric_specs() -> dict[str, MetricSpec]:
    """Return the specs by name and alias. scikit-learn's unlisted scorers all read labels."""
    specs = {name: _labels(name) for name in get_scorer_names() if not name.endswith("_samples")}
    specs |= {name: spec for spec in _SPECS for name in (spec.name, *spec.aliases)}
    for name, (scorer, title) in _LOSS_NAMES.items():
        specs[name] = replace(specs[scorer], name=name, title=title, sign=-1, scorer_name=scorer)
    for name, cls in _PARAMETERIZED_METRICS.items():
        specs[name] = _create_parameterized_spec(name, cls())
    return specs


def find_metric_spec(name: str) -> MetricSpec | None:
    """Return the spec of a name, which may have a parameter, as "pinball(0.9)" does."""
    stem, arguments = split_parameter(name)
    if arguments and stem in _PARAMETERIZED_METRICS:
        return _create_parameterized_spec(name, _PARAMETERIZED_METRICS[stem](*arguments))
    return get_metric_specs().get(name)


def _find_parameterized_scorer_spec(parts: ScorerParts) -> MetricSpec | None:
    from sklearn import metrics

    if parts.function in (metrics.mean_pinball_loss, metrics.d2_pinball_score):
        return find_metric_spec(f"pinball({float(parts.kwargs.get('alpha', 0.5))})")
    if parts.function not in (metrics.mean_tweedie_deviance, metrics.d2_tweedie_score):
        return None
    power = float(parts.kwargs.get("power", 0))
    if 1 < power < 2:
        return find_metric_spec(f"tweedie({power})")
    spec = get_metric_specs()["gamma" if power >= 2 else "poisson" if power >= 1 else "mse"]
    # No objective has a power outside 0 to 2, so the nearest one is used.
    is_exact = power in (0, 1, 2)
    return spec if is_exact else replace(spec, domain=Domain.POSITIVE, follows_objective=False)


def find_scorer_spec(scorer: Any) -> MetricSpec | None:
    """Return the spec of the scikit-learn regression function that a user's scorer wraps."""
    if (parts := get_scorer_parts(scorer)) is None:
        return None
    if spec := _find_parameterized_scorer_spec(parts):
        return spec
    for name in get_scorer_names():
        spec, named = get_metric_specs().get(name), get_scorer_parts(get_scorer(name))
        if spec and spec.response is Response.VALUES and named and named.function is parts.function:
            return spec
    return None


def get_metric_title(name: str) -> str:
    spec = find_metric_spec(name)
    return spec.title if spec and spec.title else name
