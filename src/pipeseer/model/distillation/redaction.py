"""Remove from fitted steps every feature value that fewer than `MIN_SHARED_ROWS` rows share.

Quantiles such as medians and knots are values of single training rows. Each is moved to the
nearest value of a synthetic row, which is either frequent or drawn from a range.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, UNSEEN_CODE, Blocks
from pipeseer.data.categories import MIN_SHARED_ROWS, lookup_category_codes, normalize_label
from pipeseer.data.distributions import MISSING_BIN
from pipeseer.data.encoder import TableEncoder
from pipeseer.model.feature_distribution import FeatureDistribution
from pipeseer.model.inference import InferencePlan, apply_transformer
from pipeseer.space.applying import concatenate_columns
from pipeseer.space.primitives import categorical, numeric
from pipeseer.space.primitives.date_parts import DateParts
from pipeseer.space.primitives.forest import Forest
from pipeseer.space.primitives.iterative import as_dense
from pipeseer.space.primitives.lightgbm import LightGBM
from pipeseer.space.primitives.linear import Linear
from pipeseer.space.primitives.log_target import unwrap_estimator
from pipeseer.space.primitives.mlp import MLP
from pipeseer.space.primitives.monotonic import ColumnMasker, MonotonicFeatures
from pipeseer.space.primitives.ngrams import NGramVectorizer
from pipeseer.space.primitives.pairs import ArithmeticFeatures, UnivariateSelector
from pipeseer.space.primitives.random_features import RandomFormulas
from pipeseer.space.primitives.selectors import ColumnSelector


def _snap(values: Any, column: np.ndarray) -> np.ndarray:
    """Move each of `values` to the nearest value in `column`."""
    values, grid = np.asarray(values), np.unique(column[~np.isnan(column)])
    if not len(grid):
        return np.zeros_like(values)
    return grid[(grid[:-1] / 2 + grid[1:] / 2).searchsorted(values)].astype(values.dtype)


def _snap_columns(values: np.ndarray, X: np.ndarray) -> np.ndarray:
    return np.array([_snap(value, column) for value, column in zip(values, X.T, strict=True)])


def _round_outward(values: np.ndarray, scale: np.ndarray, direction: Any) -> np.ndarray:
    """Round up or down, by `direction`, to a multiple of a power of two near `scale`."""
    step = 2.0 ** np.frexp(np.nan_to_num(scale, posinf=0))[1]
    return (direction * np.ceil(direction * values / step) * step).astype(values.dtype)


def _redact_imputer(step: numeric.MedianImputer, X: np.ndarray) -> None:
    step.medians_ = _snap_columns(step.medians_, as_dense(X))


def _redact_standard_scaler(step: numeric.ClippedStandardScaler, X: np.ndarray) -> None:
    step.limit_ = _round_outward(step.limit_, step.limit_ / 4, 1)  # It encodes the largest value.


def _redact_arcsinh_scaler(step: numeric.ArcsinhScaler, X: np.ndarray) -> None:
    step.center_ = _snap_columns(step.center_, X)
    # The scale of a nearly constant column is its range, which encodes its largest value.
    low, high = numeric.compute_quantiles(X, [0.15, 0.85])
    is_range = (low == high) & (step.factor_ > 0)
    factors = step.factor_[is_range]
    extent = np.nan_to_num(np.fmax.reduce(X) - np.fmin.reduce(X))[is_range]
    step.factor_[is_range] = np.where(
        np.isclose(extent * factors, 1), factors, _round_outward(factors, factors / 16, -1)
    )


def _redact_normalizer(step: numeric.QuantileNormalizer, X: np.ndarray) -> None:
    for index, (knots, scores) in enumerate(zip(step.knots_, step.normal_scores_, strict=True)):
        snapped = step.knots_[index] = np.unique(_snap(knots, X[:, index]))
        step.normal_scores_[index] = np.interp(snapped, knots, scores)


def _redact_splines(step: numeric.LinearSplines | MonotonicFeatures, X: np.ndarray) -> None:
    for index in np.flatnonzero(step.factor_):
        edges = step.center_[index] + np.array([-0.5, 0.5]) / step.factor_[index]
        low, high = _snap(edges, X[:, step.source_[index]])
        step.center_[index] = (low + high) / 2
        step.factor_[index] = 1 / (high - low) if high - low > 1e-30 else 0
    is_constant = step.factor_ == 0
    step.center_[is_constant] = 0


def _redact_binner(step: numeric.QuantileBinner, X: np.ndarray) -> None:
    step.edges_ = [_snap(edges, column) for edges, column in zip(step.edges_, X.T, strict=True)]


def _redact_categorizer(step: numeric.IntegerCategorizer, X: np.ndarray) -> None:
    """Merge each run of rare values into one bin, between the frequent values around it."""
    for index, edges in enumerate(step.edges_):
        if step.frequent_values_ is None:  # Format 1. In synthetic rows, only these values repeat.
            values, counts = np.unique(X[:, step.columns_[index]], return_counts=True)
            frequent = values[(counts > 1) & ~np.isnan(values)].astype(edges.dtype)
        else:
            frequent = step.frequent_values_[index]
        bounds = np.concatenate([[-np.inf], frequent, [np.inf]], dtype=edges.dtype)
        run_indices = bounds.searchsorted(edges)
        starts_run = (np.r_[-np.inf, edges[:-1]] <= bounds[run_indices - 1]) & (run_indices > 1)
        is_rare = bounds[run_indices] != edges
        after_previous = np.nextafter(bounds[run_indices - 1], np.inf)
        step.edges_[index] = np.where(starts_run & is_rare, after_previous, bounds[run_indices])


def _redact_date_parts(step: DateParts, X: np.ndarray) -> None:
    step.start_ = _snap_columns(step.start_, X)


# A transformer that is not listed is assumed to store training rows. None means that it stores no
# feature value. The vectorizer is only fitted here on texts without rare words.
_REDACTORS: dict[type, Callable[[Any, np.ndarray], None] | None] = {
    numeric.ArcsinhScaler: _redact_arcsinh_scaler,
    numeric.ClippedStandardScaler: _redact_standard_scaler,
    numeric.IntegerCategorizer: _redact_categorizer,
    numeric.LinearSplines: _redact_splines,
    numeric.MedianImputer: _redact_imputer,
    numeric.QuantileBinner: _redact_binner,
    numeric.QuantileNormalizer: _redact_normalizer,
    categorical.CategoryCrosses: None,
    categorical.FrequencyEncoder: None,
    categorical.OutOfFoldTargetEncoder: None,
    categorical.TopOneHotEncoder: None,
    ArithmeticFeatures: None,
    ColumnSelector: None,
    DateParts: _redact_date_parts,
    ColumnMasker: None,
    MonotonicFeatures: _redact_splines,
    NGramVectorizer: None,
    RandomFormulas: None,
    UnivariateSelector: None,
}


def stores_training_rows(pipeline: Pipeline) -> bool:
    """Return True unless every step is known to hold only aggregates once it is redacted."""
    learner = unwrap_estimator(pipeline[-1])
    # Rows can be reconstructed from the intersections of a forest's small leaves.
    has_large_leaves = isinstance(learner, Forest) and learner.min_samples_leaf >= MIN_SHARED_ROWS
    nodes = InferencePlan([(1.0, pipeline)]).nodes
    step_types = {type(node.transformer) for node in nodes if node.transformer is not None}
    is_aggregate = has_large_leaves or type(learner) in (LightGBM, Linear, MLP)
    return not (is_aggregate and step_types <= _REDACTORS.keys())


def redact_pipelines(pipelines: list[Pipeline], synthetic: Blocks) -> list[Pipeline]:
    """Return redacted copies, which share the original learners."""

    def redact_step(step: Any, X: Any) -> Any:
        if redact := _REDACTORS[type(step)]:
            redact(step, X)
        return apply_transformer(step, X)

    copies = copy.deepcopy(pipelines, {id(pipeline[-1]): pipeline[-1] for pipeline in pipelines})
    plan = InferencePlan((1.0, pipeline) for pipeline in copies)
    with np.errstate(over="ignore"):
        for _ in plan.iter_features(synthetic, redact_step, concatenate_columns):
            pass
    return copies


def redact_encoder(encoder: TableEncoder, distribution: FeatureDistribution) -> TableEncoder:
    """Return a copy to which rare categories are unseen, and whose value ranges are rounded."""
    redacted = copy.deepcopy(encoder)
    # Format 1 has no category counts. Categories are in order of frequency, so the distribution's
    # largest code is a lower bound.
    max_codes = distribution.histograms["categories"].max(axis=(0, 1), initial=0)
    for index, categories in enumerate(redacted.categories_):
        count = max(
            encoder.frequent_category_counts_[index], max_codes[index] - FIRST_CATEGORY_CODE + 1
        )
        if count < len(categories):
            del categories[count:]
            _count_as_unseen(redacted, index, distribution.get_marginal("categories", index))
        aliases = encoder.category_aliases_[index]
        codes = lookup_category_codes(list(map(normalize_label, aliases)), categories)
        redacted.category_aliases_[index] = [
            a for a, code in zip(aliases, codes, strict=True) if code != UNSEEN_CODE
        ]
    directions = np.array([[-1], [1]])
    for name in ("clip_values_", "sentinel_limits_"):
        low, high = limits = getattr(encoder, name)
        # Each limit is rounded on its own scale, so that one near zero stays near zero.
        scale = np.minimum(high - low, np.abs(limits)) / 4
        setattr(redacted, name, _round_outward(limits, scale, directions))
    return redacted


def _count_as_unseen(encoder: TableEncoder, index: int, codes: np.ndarray) -> None:
    """Update the drift statistics of a categorical column whose rare categories were removed."""
    rates = encoder.missing_rates_["categories"]
    rates[index] = max(rates[index], np.mean(codes < FIRST_CATEGORY_CODE))
    counts = encoder.distributions_.counts[:, len(encoder.distributions_.offset) + index]
    total = counts.sum()
    known = np.minimum(counts[:MISSING_BIN].cumsum(), round((1 - min(rates[index], 1)) * total))
    counts[:] = np.diff(known, prepend=0, append=total)  # The last bins hold the rarest categories.


def mask_rare_categories(blocks: Blocks, encoder: TableEncoder) -> Blocks:
    """Recode `blocks` as the redacted `encoder` would have encoded them."""
    limits = FIRST_CATEGORY_CODE + np.array(list(map(len, encoder.categories_)), np.int32)
    codes = blocks["categories"]
    return blocks | {"categories": np.where(codes < limits, codes, UNSEEN_CODE)}
