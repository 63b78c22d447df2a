"""A linear trend in the time column, which pipelines cannot extrapolate by themselves."""

from dataclasses import dataclass

import numpy as np

from pipeseer.data.blocks import Blocks
from pipeseer.evaluation.splitting import SplitPlan, subsample_indices
from pipeseer.tasks.objectives import Objective, SampleWeight, get_objective

MAX_TREND_ROWS, MAX_COVARIATES = 5000, 30
MAX_ERROR_RATIO = 0.9  # Extrapolation must reduce the squared error to this fraction.
MAX_LOSS_QUANTILE = 0.95  # Row losses are clipped here, so that outliers do not hide the gain.
REWEIGHTING_ITERATIONS = 20


@dataclass(frozen=True)
class Trend:
    """Learners train on the target minus `slope * (time - origin)`, which prediction adds back.

    Attributes
    ----------
    block_name, column_index : where the time column is among the features.
    origin : the latest training time, rounded. A row with a missing time gets no trend term.
    slopes : one for each split, fitted on its training rows.
    objective : the name of the objective that the slopes minimize.
    """

    block_name: str
    column_index: int
    origin: float
    slopes: tuple[float, ...]
    objective: str

    def predict(self, blocks: Blocks, folds: list[int]) -> np.ndarray:
        """Return the trend term of each row, averaged over the splits `folds`."""
        times = blocks[self.block_name][:, self.column_index].astype(float)
        return self.get_slope(folds) * np.nan_to_num(times - self.origin)

    def get_slope(self, folds: list[int]) -> float:
        return float(np.mean([self.slopes[fold] for fold in folds]))


def fit_trend(
    blocks: Blocks,
    y: np.ndarray,
    weight: SampleWeight,
    splits: SplitPlan,
    block_name: str,
    column_index: int,
    objective_name: str,
) -> Trend | None:
    """Return the trend if extrapolating it predicts the later rows better, and otherwise None.

    The slope is a regression coefficient beside the numeric columns, which may trend too. It is
    compared with the same model held at the last training time, which is what pipelines do.
    """
    times = blocks[block_name][:, column_index].astype(float)
    # Exports hold the origin, so it is rounded and not the time of any one row.
    earliest, latest = np.nanquantile(times[splits.train_indices[-1]], [0, 1])
    step = 2.0 ** np.frexp((latest - earliest) / 64)[1]
    origin = float(np.ceil(latest / step) * step)
    times = np.nan_to_num(times - origin)
    if not (span := np.ptp(times)):
        return None
    columns = np.arange(min(blocks["numbers"].shape[1], MAX_COVARIATES))
    columns = columns[columns != column_index] if block_name == "numbers" else columns

    def get_features(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([times[rows] / span, blocks["numbers"][np.ix_(rows, columns)]])

    objective, weight = get_objective(objective_name), np.ones(len(y)) if weight is None else weight
    slopes, errors = [], []
    for fold, train in enumerate(splits.train_indices):
        rows = subsample_indices(train, MAX_TREND_ROWS)
        features = np.ma.masked_invalid(get_features(rows))
        means, scales = features.mean(axis=0).filled(0), features.std(axis=0).filled(1)
        scales[scales == 0] = 1
        inputs = ((features - means) / scales).filled(0)
        intercept, coefficients = _fit_linear_model(inputs, y[rows], weight[rows], objective)
        coefficients /= scales
        slopes.append(float(coefficients[0] / span))
        if (validation := splits.get_validation_indices(fold)) is not None and len(validation):
            later = subsample_indices(validation, MAX_TREND_ROWS)
            predictions = intercept + np.nan_to_num(get_features(later) - means) @ coefficients
            held = predictions - slopes[-1] * (times[later] - times[train].max())
            losses = np.array(
                [objective.compute_row_losses(y[later], p) for p in (predictions, held)]
            )
            losses = np.minimum(losses, np.quantile(losses, MAX_LOSS_QUANTILE))
            mean_losses = np.average(losses, axis=1, weights=weight[later])
            errors.append(mean_losses ** (2 * objective.loss_exponent))
    trend = Trend(block_name, column_index, origin, tuple(slopes), objective_name)
    if not errors:  # An exported script has no validation set to repeat the test on.
        return trend
    with_trend, without_trend = np.transpose(errors)
    # Later folds count more, because their slopes are fitted on more rows.
    weights = np.arange(1, len(errors) + 1) ** 2
    is_better = weights @ with_trend < MAX_ERROR_RATIO * (weights @ without_trend)
    return trend if is_better and with_trend[-1] < without_trend[-1] else None


def _fit_linear_model(
    inputs: np.ndarray, y: np.ndarray, weight: np.ndarray, objective: Objective
) -> tuple[float, np.ndarray]:
    """Return the intercept and coefficients, by iteratively reweighted ridge regression."""
    factors, min_residual = np.ones(len(y)), 1e-3 * (np.abs(y - np.median(y)).mean() or 1)
    for _ in range(REWEIGHTING_ITERATIONS):
        row_weights = weight * factors / np.mean(weight * factors)
        input_means, mean = row_weights @ inputs / len(y), row_weights @ y / len(y)
        centered = inputs - input_means
        weighted = centered.T * row_weights
        gram = weighted @ centered + np.eye(inputs.shape[1])
        coefficients = np.linalg.solve(gram, weighted @ (y - mean))
        residuals = y - mean - centered @ coefficients
        residuals = np.copysign(np.maximum(np.abs(residuals), min_residual), residuals)
        previous = factors
        factors = objective.compute_row_losses(residuals, np.zeros(len(y))) / residuals**2
        if np.array_equal(factors, previous):
            break
    return mean - input_means @ coefficients, coefficients
