"""Training objectives: the loss, gradient, link, baseline and ensemble aggregation of each.

Predictions are `[rows, classes]` probabilities for classification, and `[rows]` values otherwise.
Learners work on `outputs` and `targets` of shape `[rows, outputs]`, on the scale that
`Objective.compute_target_scale` gives.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, ClassVar

import numpy as np

SampleWeight = np.ndarray | None
SMOOTHING_WIDTH = 0.02  # Kinks in a loss are rounded off over this many standard deviations.
MIN_MEAN, MAX_LOG_MEAN = 1e-20, 15.0  # These keep a deviance finite in float32.


def softmax(scores: np.ndarray) -> np.ndarray:
    # Column-major order makes NumPy's reductions over a few classes many times faster.
    probabilities = np.array(scores, order="F")
    probabilities -= probabilities.max(axis=1, keepdims=True)
    np.exp(np.maximum(probabilities, -40, out=probabilities), out=probabilities)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


@dataclass(frozen=True)
class Objective:
    """A loss that learners minimize. The defaults are those of a regression with no link.

    Attributes
    ----------
    family : str
        The key in `OBJECTIVES`.
    title : str
        The name of `loss ** loss_exponent` in reports.
    loss_exponent : float
        The power of the mean loss that is proportional to the size of the errors.
    curvature : float
        The typical second derivative of the loss with respect to a learner's scores.
    has_log_link : bool
        Whether predictions are positive, and a learner's scores are their logarithms.
    relative_cost : float
        The time that computing the loss takes, relative to the task's default objective.
    """

    family: ClassVar[str]
    title: ClassVar[str]
    is_classification: ClassVar[bool] = False
    loss_exponent: ClassVar[float] = 1.0
    curvature: ClassVar[float] = 1.0
    has_log_link: ClassVar[bool] = False
    relative_cost: ClassVar[float] = 1.0

    @property
    def parameter(self) -> float | None:
        """The Tweedie power or the quantile level, if the family has one."""
        return next((float(getattr(self, field.name)) for field in fields(self)), None)

    @property
    def name(self) -> str:
        """The string that `get_objective` resolves to this objective."""
        return self.family if self.parameter is None else f"{self.family}({self.parameter})"

    def check_target(self, y: np.ndarray) -> None:
        """Raise `ValueError` if the loss is undefined for `y`."""

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def compute_loss(self, y: np.ndarray, predictions: np.ndarray, weight: SampleWeight) -> float:
        losses = self.compute_row_losses(y, predictions)
        if weight is None:
            return float(losses.sum(dtype=float) / len(y))
        return float(losses @ weight / weight.sum())

    def predict_baseline(self, y: np.ndarray, weight: SampleWeight, class_count: int = 0) -> Any:
        """Return the constant predictions with the lowest loss on `y`."""
        return np.full(len(y), np.average(y, weights=weight))

    def compute_offset(self, residuals: np.ndarray, weight: SampleWeight) -> float:
        """Return the shift that calibrates predictions, given their held-out `y - predictions`."""
        return 0.0

    def aggregate(self, weighted: Iterable[tuple[float, np.ndarray]]) -> np.ndarray:
        """Combine `(weight, predictions)` pairs, whose weights sum to 1."""
        total: Any = 0.0
        for weight, predictions in weighted:
            total = total + np.float64(weight) * self.to_additive(predictions)
        return self.from_additive(total)

    def to_additive(self, predictions: np.ndarray) -> np.ndarray:
        """Map predictions to the space in which an ensemble averages them."""
        return predictions

    def from_additive(self, values: np.ndarray) -> np.ndarray:
        return values

    def compute_target_scale(self, y: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        """Return the `center` and `scale` with which a learner sees `(y - center) / scale`."""
        center = float(np.average(y, weights=weight))
        return center, float(np.average((y - center) ** 2, weights=weight) ** 0.5) or 1.0

    def apply_link(self, outputs: np.ndarray) -> np.ndarray:
        """Map outputs, such as the mean targets, to a learner's unbounded scores."""
        return outputs

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def compute_gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the gradient of `compute_smooth_losses` with respect to the scores."""
        return outputs - targets

    def compute_smooth_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return a differentiable form of each row's loss, for gradient-based learners."""
        raise NotImplementedError


class LogLoss(Objective):
    family = "log_loss"
    title = "log loss"
    is_classification = True
    curvature = 0.1

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(predictions[np.arange(len(y)), y], 1e-15))

    def predict_baseline(self, y: np.ndarray, weight: SampleWeight, class_count: int = 0) -> Any:
        counts = np.bincount(y, weight, class_count)
        return np.broadcast_to(counts / counts.sum(), (len(y), class_count))

    def to_additive(self, predictions: np.ndarray) -> np.ndarray:
        # In a mean of probabilities, one unsure model blurs a class that the others rule out.
        return np.sqrt(predictions)

    def from_additive(self, values: np.ndarray) -> np.ndarray:
        return values**2 / (values**2).sum(axis=-1, keepdims=True)

    def apply_link(self, outputs: np.ndarray) -> np.ndarray:
        return np.log(outputs)

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores)

    def compute_smooth_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -np.log((outputs * targets).sum(axis=1))


class SquaredError(Objective):
    family = "squared_error"
    title = "RMSE"
    loss_exponent = 0.5

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.square(predictions - y)

    def compute_smooth_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (outputs - targets)[:, 0] ** 2 / 2


class AbsoluteError(Objective):
    family = "absolute_error"
    title = "MAE"

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.abs(predictions - y)

    def predict_baseline(self, y: np.ndarray, weight: SampleWeight, class_count: int = 0) -> Any:
        return np.full(len(y), np.quantile(y, 0.5, weights=weight, method="inverted_cdf"))

    def compute_gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        errors = outputs - targets
        return errors / np.hypot(errors, SMOOTHING_WIDTH)

    def compute_smooth_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.hypot((outputs - targets)[:, 0], SMOOTHING_WIDTH)


@dataclass(frozen=True)
class Quantile(Objective):
    """The pinball loss, which is lowest at the `level` quantile."""

    level: float = 0.5
    family = "quantile"
    title = "pinball loss"
    relative_cost = 2.0

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise ValueError(f"A quantile level must lie between 0 and 1; got {self.level}.")

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        errors = y - predictions
        return np.maximum(self.level * errors, (self.level - 1) * errors)

    def predict_baseline(self, y: np.ndarray, weight: SampleWeight, class_count: int = 0) -> Any:
        return np.full(len(y), self.compute_offset(y, weight))

    def compute_offset(self, residuals: np.ndarray, weight: SampleWeight) -> float:
        return float(np.quantile(residuals, self.level, weights=weight, method="inverted_cdf"))

    def compute_target_scale(self, y: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        # With a heavy tail, the standard deviation would make the smoothing too wide.
        center = self.compute_offset(y, weight)
        return center, float(np.average(np.abs(y - center), weights=weight)) or 1.0

    def compute_gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return ABSOLUTE_ERROR.compute_gradient(outputs, targets) + (1 - 2 * self.level)

    def compute_smooth_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        tilt = (1 - 2 * self.level) * (outputs - targets)[:, 0]
        return ABSOLUTE_ERROR.compute_smooth_losses(outputs, targets) + tilt


class Deviance(Objective):
    """The deviance of a target whose variance is proportional to `mean ** power`."""

    power: float
    has_log_link = True
    loss_exponent = 0.5
    relative_cost = 4.0

    def check_target(self, y: np.ndarray) -> None:
        if y.min() < 0 or not y.any():
            raise ValueError(
                f"The {self.name} deviance needs non-negative targets, at least one of them "
                f"positive; the smallest is {y.min():g}."
            )

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return 2 * self._compute_half_deviance(y, np.maximum(predictions, MIN_MEAN))

    def _compute_half_deviance(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def compute_target_scale(self, y: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        return 0.0, float(np.average(y, weights=weight)) or 1.0

    def apply_link(self, outputs: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(outputs, MIN_MEAN))

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(scores, -MAX_LOG_MEAN, MAX_LOG_MEAN))

    def compute_gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (outputs - targets) * outputs ** (1 - self.power)

    def compute_smooth_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._compute_half_deviance(targets, outputs)[:, 0]


class Poisson(Deviance):
    family = "poisson"
    title = "root mean Poisson deviance"
    power = 1.0

    def _compute_half_deviance(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        return y * np.log(np.maximum(y, MIN_MEAN) / means) + (means - y)


class Gamma(Deviance):
    family = "gamma"
    title = "root mean gamma deviance"
    power = 2.0

    def check_target(self, y: np.ndarray) -> None:
        if y.min() <= 0:
            hint = " For targets that can be 0, use 'tweedie'." if y.min() == 0 else ""
            raise ValueError(
                f"The gamma deviance needs positive targets; the smallest is {y.min():g}.{hint}"
            )

    def _compute_half_deviance(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        ratios = y / means
        return ratios - 1 - np.log(ratios)


@dataclass(frozen=True)
class Tweedie(Deviance):
    power: float = 1.5
    family = "tweedie"
    title = "root mean Tweedie deviance"

    def __post_init__(self) -> None:
        if not 1 < self.power < 2:
            raise ValueError(
                f"A Tweedie power must lie between 1 and 2; got {self.power}. For 1 use "
                "'poisson', and for 2 use 'gamma'."
            )

    def _compute_half_deviance(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        low, high = 1 - self.power, 2 - self.power
        powers = np.exp(low * np.log(means))  # Several times faster than `means**low`.
        return powers * (means / high - y / low) + y**high / (low * high)


LOG_LOSS, SQUARED_ERROR, ABSOLUTE_ERROR = LogLoss(), SquaredError(), AbsoluteError()
OBJECTIVES: dict[str, type[Objective]] = {
    cls.family: cls
    for cls in (LogLoss, SquaredError, AbsoluteError, Poisson, Gamma, Tweedie, Quantile)
}
DEVIANCE_FAMILIES = frozenset(name for name, cls in OBJECTIVES.items() if cls.has_log_link)


def split_parameter(name: str) -> tuple[str, tuple[float, ...]]:
    """Split a name such as "tweedie(1.3)" into its stem and at most one argument."""
    match = re.fullmatch(r"(\w+)\( *(-?\d*\.?\d+(?:e-?\d+)?) *\)", name)
    return (match[1], (float(match[2]),)) if match else (name, ())


@cache
def get_objective(name: str) -> Objective:
    """Resolve `Objective.name`, the form in which estimators and model files hold an objective."""
    family, arguments = split_parameter(name)
    if family not in OBJECTIVES or len(arguments) > len(fields(OBJECTIVES[family])):
        names = ", ".join(cls().name for cls in OBJECTIVES.values())
        raise ValueError(
            f"objective must be one of {names}; got {name!r}. The numbers are examples."
        )
    return OBJECTIVES[family](*arguments)
