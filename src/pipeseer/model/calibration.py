"""Fit a classifier's temperature and decision threshold on out-of-fold probabilities."""

from typing import Any

import numpy as np

from pipeseer.data.dataset import take_raw_rows
from pipeseer.tasks.metrics import Metric
from pipeseer.tasks.objectives import SampleWeight, softmax

TEMPERATURE_PENALTY = 10.0


def fit_inverse_temperature(
    probabilities: np.ndarray, y: np.ndarray, weight: SampleWeight, smoothing: float
) -> float:
    """Fit the exponent that minimizes log loss, with an L2 penalty toward 1.

    `smoothing` is added to `probabilities` before the logarithm.
    """
    rows = slice(None, None, 1 + probabilities.size // 100_000)
    logits, y = np.asfortranarray(np.log(probabilities[rows] + smoothing)), y[rows]
    weight = np.ones(len(y)) if weight is None else weight[rows] / weight[rows].mean()
    observed, exponent = logits[np.arange(len(y)), y], 1.0
    for _ in range(5):  # Newton steps.
        calibrated = softmax(exponent * logits)
        expected = (calibrated * logits).sum(axis=1)
        variance = (calibrated * logits * logits).sum(axis=1) - expected**2
        gradient = (expected - observed) @ weight + TEMPERATURE_PENALTY * (exponent - 1)
        exponent -= float(
            np.clip(gradient / (variance @ weight + TEMPERATURE_PENALTY), -0.25, 0.25)
        )
    return max(exponent, 0.0)  # A negative exponent would reverse the order of the predictions.


def split_stratified_halves(y: np.ndarray) -> list[np.ndarray]:
    """Return two sets of row indices with about the same distribution of `y`."""
    order = np.argsort(y, kind="stable")
    return [np.sort(order[::2]), np.sort(order[1::2] if len(y) > 1 else order)]


def fit_decision_weights(
    metric: Metric, probabilities: np.ndarray, y: np.ndarray, weight: SampleWeight, X: Any
) -> tuple[np.ndarray, float]:
    """Return the factors on the probabilities that give the best labels, and their score.

    With two classes the factors express a threshold. With more, they offset class imbalance. The
    score is cross-fitted: each half of the rows uses the factors that are best on the other half.
    """
    class_count = probabilities.shape[1]
    prior = np.bincount(y, None if weight is None else weight / weight.mean(), class_count) + 0.5
    prior /= prior.sum()
    if class_count == 2:
        logits = np.log(prior[1] / prior[0]), 0.0
        margin = 1.5 if metric.scorer is None else 4  # A scorer's costs may be very asymmetric.
        thresholds = 1 / (1 + np.exp(-np.linspace(min(logits) - margin, max(logits) + margin, 17)))
        options = np.column_stack([thresholds, 1 - thresholds])
    else:
        options = prior ** -np.linspace(0, 1, 5)[:, None]
    decisions = [(probabilities * option).argmax(axis=1) for option in options]

    def score_options(rows: np.ndarray) -> list[float]:
        subset = y[rows], probabilities[rows], None if weight is None else weight[rows]
        raw_rows = None if X is None else take_raw_rows(X, rows)
        return [metric.sign * metric(*subset, raw_rows, labels[rows]) for labels in decisions]

    def select_option(scores: np.ndarray) -> int:
        """Scores are smoothed over neighboring options, because one row can create a peak."""
        padded = np.pad(np.where(np.isnan(scores), -np.inf, scores), 1, mode="edge")
        smoothed = np.convolve(padded, [1, 2, 1], "valid")
        tied = np.flatnonzero(smoothed == smoothed.max())
        return int(tied[len(tied) // 2 if class_count == 2 else 0])

    halves = split_stratified_halves(y)
    scores = np.array([score_options(rows) for rows in halves])
    labels = np.empty(len(y), int)
    for rows, other_scores in zip(halves, scores[::-1], strict=True):
        labels[rows] = decisions[select_option(other_scores)][rows]
    return options[select_option(scores.mean(axis=0))], metric(y, probabilities, weight, X, labels)
