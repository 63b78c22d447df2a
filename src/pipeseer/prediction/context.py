"""Encode a dataset's meta-features, its metric and the search progress as surrogate inputs."""

from collections import defaultdict
from math import log

import numpy as np

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.prediction.normalization import (
    METRIC_TYPES,
    ScoreNormalizer,
    compute_transform_scale,
    transform_loss,
)
from pipeseer.provenance.records import Profile

# Trained weights depend on the order of these statistics.
_COUNTS = (
    *("rows", *BLOCK_NAMES, "classes", "levels", "repeating", "most_levels", "text_length"),
    *("rarest_class", "validation_rows"),
)
_MEASURES = (
    *("commonest_class", "target_scale", "target_offset", "target_ties", "blanks", "negative"),
    *("two_valued", "distinct", "scale", "scale_spread", "offset", "tails", "collinearity"),
    *("signal", "signal_spread"),
)


def count_columns(profile: Profile) -> float:
    return max(1.0, sum(profile.statistics.get(column_type, 0) for column_type in BLOCK_NAMES))


def compute_meta_features(profile: Profile) -> np.ndarray:
    """Return the meta-feature vector, with log-transformed counts and NaN for missing entries."""
    statistics = defaultdict(lambda: np.nan, profile.statistics)
    column_count = count_columns(profile)
    return np.array(
        [
            *np.log1p(np.maximum([statistics[name] for name in _COUNTS], 0)),
            *(statistics[name] for name in _MEASURES),
            np.arcsinh(statistics["skew"]),
            log(column_count),
            statistics["categories"] / column_count,
            statistics["repeating"] / column_count,
            statistics["blanks"] > 0,
            profile.task == "binary",
            profile.task == "regression",
        ]
    )


def build_context_vector(
    meta_features: np.ndarray, normalizer: ScoreNormalizer, best_loss: float, score_count: int
) -> np.ndarray:
    """Concatenate meta-features, metric type and progress. `best_loss` is a normalized loss."""
    one_hot = [2.0 * (metric_type == normalizer.metric_type) for metric_type in METRIC_TYPES]
    progress = [best_loss, log(compute_transform_scale(best_loss)) + 2.5, np.log1p(score_count) - 2]
    return np.append(meta_features, [*one_hot, *progress])


def compute_size_features(profile: Profile, best_loss: float) -> list[float]:
    """Return the baseline's transformed loss, and the log row, column and class counts."""
    row_count = profile.statistics.get("fold_rows") or profile.statistics.get("rows") or 1000
    class_count = max(2, profile.statistics.get("classes", 0))
    counts = [max(row_count, 1) / 1000, count_columns(profile) / 20, class_count / 2]
    return [transform_loss(0, best_loss), *map(log, counts)]
