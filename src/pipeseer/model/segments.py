"""Scores for each segment of the rows, with confidence intervals, and fairness gaps."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pipeseer.data.dataset import check_alignment
from pipeseer.data.labels import encode_groups, encode_labels, to_label_array
from pipeseer.model.scoring import PredictedRows
from pipeseer.tasks.metrics import Metric

ALPHA = 0.05
RESAMPLE_COUNT, MAX_RESAMPLE_ROWS = 200, 20_000
MAX_SEGMENTS = 100
MISSING_SEGMENT = "(missing)"
# Each gap is the largest difference between two segments in any of its rates.
GAP_RATES = {
    "demographic_parity_difference": ["selection_rate"],
    "equal_opportunity_difference": ["true_positive_rate"],
    "equalized_odds_difference": ["true_positive_rate", "false_positive_rate"],
    "predictive_parity_difference": ["positive_predictive_value"],
}
ESTIMATE_COLUMNS = ["value", "lower", "upper"]


@dataclass(frozen=True, repr=False)
class SegmentScores:
    """The result of `evaluate(X, y, by=...)`. Print it. Intervals have 95% confidence.

    Attributes
    ----------
    scores : DataFrame
        Indexed by `segment` and `metric`, with the columns `rows`, `value`, `lower` and `upper`.
        For two classes, the metrics include the selection rate and the error rates.
    gaps : DataFrame
        Indexed by `gap`, with the columns `value`, `lower` and `upper`. Empty for regression.
    """

    scores: pd.DataFrame
    gaps: pd.DataFrame

    def __repr__(self) -> str:
        tables = (table for table in (self.scores, self.gaps) if len(table))
        return "\n\n".join(table.to_string(float_format="{:.4g}".format) for table in tables)


class _Rates(NamedTuple):
    """Proportions and their effective sample sizes, of shape (classes, segments)."""

    values: np.ndarray
    sizes: np.ndarray

    def compute_bounds(self, alpha: float) -> np.ndarray:
        """Return the values and their Wilson score intervals, along a new first axis."""
        values, shrinkage = self.values, ndtri(1 - alpha / 2) ** 2 / self.sizes
        margin = np.sqrt(shrinkage * values * (1 - values) + shrinkage**2 / 4)
        bounds = (values + shrinkage / 2 + np.array([-margin, margin])) / (1 + shrinkage)
        return np.array([values, *bounds.clip(0, 1)])


def score_segments(rows: PredictedRows, metrics: Sequence[Metric], by: Any) -> SegmentScores:
    """`by` is the name of a column of the raw table, or a value for each of its rows."""
    names, codes = _encode_segments(rows, by)
    metric, rates, gaps = metrics[0], {}, {}
    if metric.classes is not None:
        is_binary = metric.positive is not None
        classes = [metric.positive] if is_binary else np.unique(rows.y).tolist()
        all_rates = _compute_rates(rows, codes, classes)
        gaps = _compute_gaps(all_rates)
        if is_binary:
            rates = {name: rate.compute_bounds(ALPHA)[:, 0] for name, rate in all_rates.items()}
    records = []
    for code, segment in enumerate(names):
        subset = rows.take(np.flatnonzero(codes == code))
        estimates = {item.name: _bootstrap_score(subset, item) for item in metrics}
        estimates |= {name: tuple(bounds[:, code]) for name, bounds in rates.items()}
        records += [(segment, name, len(subset.y), *values) for name, values in estimates.items()]
    scores = pd.DataFrame(records, columns=["segment", "metric", "rows", *ESTIMATE_COLUMNS])
    return SegmentScores(
        scores.set_index(["segment", "metric"]),
        pd.DataFrame(list(gaps.values()), pd.Index(gaps, name="gap"), ESTIMATE_COLUMNS, float),
    )


def _encode_segments(rows: PredictedRows, by: Any) -> tuple[list[Any], np.ndarray]:
    """Return the sorted segments, and each usable row's index among them."""
    if not pd.api.types.is_list_like(by) and not hasattr(by, "__arrow_c_stream__"):
        name = by
        try:
            by = rows.X[:, name] if isinstance(rows.X, np.ndarray) else rows.X[name]
        except Exception:  # Each table library has its own exception type.
            raise ValueError(
                f"by={name!r} is not a column of X. Pass a column name, or a value for each row."
            ) from None
    values = to_label_array(by)
    check_alignment(rows.X, by, values, "by", rows.input_row_count)
    values = values[rows.indices]
    codes, missing_count = encode_groups(values)
    is_present = codes < codes.max() + (not missing_count)
    labels, label_codes = encode_labels(values, is_present)
    if len(labels) > MAX_SEGMENTS:
        raise ValueError(
            f"by has {len(labels):,} distinct values, and the limit is {MAX_SEGMENTS}. Bin a "
            "numeric column first, for example with pandas.qcut."
        )
    codes[is_present], codes[~is_present] = label_codes, len(labels)
    return [*pd.Index(labels), *[MISSING_SEGMENT] * bool(missing_count)], codes


def _bootstrap_score(rows: PredictedRows, metric: Metric) -> tuple[float, ...]:
    """Return the score and its percentile interval, which is NaN if no resample differs.

    A large segment is resampled with fewer rows, and the deviations are scaled to its size.
    """
    if metric.spec.is_relative and not np.ptp(rows.y):
        return np.nan, np.nan, np.nan
    score, row_count, rng = rows.score(metric), len(rows.y), np.random.default_rng(0)
    size, metric = min(row_count, MAX_RESAMPLE_ROWS), replace(metric, nan_on_error=True)
    with warnings.catch_warnings(action="ignore"):  # A resample may lack a class.
        resamples = (rows.take(rng.integers(row_count, size=size)) for _ in range(RESAMPLE_COUNT))
        offsets = np.array([resample.score(metric) for resample in resamples]) - score
    offsets = offsets[np.isfinite(offsets)] * np.sqrt(size / row_count)
    if len(offsets) < RESAMPLE_COUNT / 2 or not np.ptp(offsets):
        return score, np.nan, np.nan
    low, high = np.quantile(offsets, [ALPHA / 2, 1 - ALPHA / 2], method="weibull")
    return score, score + min(low, 0), score + max(high, 0)


@np.errstate(invalid="ignore")  # A rate with no row in its denominator is NaN.
def _compute_rates(rows: PredictedRows, codes: np.ndarray, classes: list) -> dict[str, _Rates]:
    weight = np.ones(len(codes)) if rows.weight is None else rows.weight / rows.weight.max()
    column = np.array(classes)[:, None]
    actual: np.ndarray = rows.y == column
    predicted: np.ndarray = np.asarray(rows.labels == column)

    def sum_segments(masks: np.ndarray, power: int = 1) -> np.ndarray:
        return np.array([np.bincount(codes, mask * weight**power) for mask in masks])

    def compute_rate(events: np.ndarray, conditions: np.ndarray) -> _Rates:
        totals = sum_segments(conditions)
        sizes = totals**2 / sum_segments(conditions, 2)
        return _Rates((sum_segments(events & conditions) / totals).clip(0, 1), sizes)

    return {
        "base_rate": compute_rate(actual, np.ones_like(actual)),
        "selection_rate": compute_rate(predicted, np.ones_like(actual)),
        "true_positive_rate": compute_rate(predicted, actual),
        "false_positive_rate": compute_rate(predicted, ~actual),
        "positive_predictive_value": compute_rate(actual, predicted),
    }


def _compute_gaps(rates: dict[str, _Rates]) -> dict[str, np.ndarray]:
    """With more than two classes, a gap is that of the worst class, one against the rest."""

    def compute_joint_bounds(names: list[str]) -> np.ndarray:
        """Apply the Bonferroni correction, for all pairs of segments in all the rates."""
        class_count, count = rates[names[0]].values.shape
        alpha = ALPHA / max(1, len(names) * class_count * count * (count - 1) / 2)
        return np.concatenate([rates[name].compute_bounds(alpha) for name in names], axis=1)

    selection = compute_joint_bounds(["selection_rate"])
    is_selected = selection[0].any(axis=1)  # A class that is never predicted has no ratio.
    log_gap = _find_largest_difference(np.log(selection[:, is_selected].clip(1e-15)))
    return {
        "demographic_parity_ratio": np.exp(-log_gap[[0, 2, 1]]).round(12),
        **{
            gap: _find_largest_difference(compute_joint_bounds(names))
            for gap, names in GAP_RATES.items()
        },
    }


def _find_largest_difference(bounds: np.ndarray) -> np.ndarray:
    """Return it with its bounds, from Newcombe's interval for each ordered pair of segments."""
    value, lower, upper = bounds
    first, second = np.nonzero(~np.eye(value.shape[1], dtype=bool))
    difference, below, above = value[:, first] - value[:, second], value - lower, upper - value
    pairs = np.array(
        [
            difference,
            np.maximum(difference - np.hypot(below[:, first], above[:, second]), 0),
            difference + np.hypot(above[:, first], below[:, second]),
        ]
    )
    return np.fmax.reduce(pairs, axis=(1, 2), initial=np.nan)
