"""Compute a dataset's `Profile`: inexpensive meta-features for score and cost prediction."""

from typing import Any
from zlib import crc32

import numpy as np

from pipeseer.data.blocks import BLOCK_NAMES, SparseBlock
from pipeseer.data.dataset import Dataset
from pipeseer.evaluation.context import EvaluationContext
from pipeseer.prediction.normalization import get_profile_objective
from pipeseer.provenance.records import Profile
from pipeseer.space.primitives.numeric import count_integer_categories

SAMPLE_ROWS, SAMPLE_COLUMNS = 1000, 60


def profile_dataset(dataset: Dataset) -> Profile:
    """Compute the profile. Stores hash its keys and values into the dataset's id."""
    blocks, y = dataset.blocks, dataset.y
    sample = slice(None, None, 1 + len(y) // 2000)
    cardinalities = np.array([len(categories) for categories in dataset.encoder.categories_])
    character_count = sum(min(len(text), 2000) for text in blocks["texts"][sample].flat)
    statistics: dict[str, Any] = {
        column_type: float(blocks[column_type].shape[1]) for column_type in BLOCK_NAMES
    } | {
        "rows": len(y),
        "classes": 0 if dataset.classes is None else len(dataset.classes),
        "levels": np.minimum(cardinalities, 24).sum(),
        "repeating": np.count_nonzero(
            count_integer_categories(blocks["numbers"], max_columns=1000)
        ),
        "most_levels": cardinalities.max(initial=0),
        "text_length": character_count / len(y[sample]),
    }
    if isinstance(blocks["numbers"], SparseBlock):
        statistics["row_nonzeros"] = round(blocks["numbers"].matrix.nnz / len(y), 2)
    if dataset.classes is None:
        centered = y[sample] - y[sample].mean()
        statistics["skew"] = ((centered / (centered.std() or 1)) ** 3).mean()
    else:
        statistics["rarest_class"] = np.bincount(y).min()
    # Rounding makes these reproducible across machines; adding 0.0 normalizes -0.0.
    rounded = {
        name: round(float(value), 2) + 0.0
        for name, value in _compute_distribution_statistics(dataset).items()
    }
    return Profile(dataset.task, {name: float(n) for name, n in statistics.items()} | rounded)


def add_validation_statistics(
    profile: Profile, context: EvaluationContext, **extra: float
) -> Profile:
    """Add the statistics of the validation protocol, on which losses and costs depend."""
    statistics = {
        "folds": context.splits.model_count,
        "fold_rows": context.splits.max_train_size,
        "validation_rows": len(context.splits.validation_indices),
        "constant_loss": float(f"{context.baseline_loss:.6g}"),
        **extra,
    }
    if context.objective != get_profile_objective(profile):
        statistics[context.objective.family] = context.objective.parameter or 1
    if signs := context.builder.monotonic_signs:
        statistics["monotonic"] = crc32(repr(signs).encode())
    added = {name: float(value) for name, value in statistics.items()}
    return Profile(profile.task, profile.statistics | added)


def _compute_distribution_statistics(dataset: Dataset) -> dict[str, float]:
    """Describe the target, the numeric columns and their correlations. Scales are in log10."""
    rows = slice(None, None, -(-len(dataset.y) // SAMPLE_ROWS))
    numeric, y = dataset.blocks["numbers"], dataset.y[rows]
    if dataset.classes is None:
        target_std = y.std() or 1
        statistics = {
            "target_scale": np.log10(target_std),
            "target_offset": np.log10(1 + abs(y.mean()) / target_std),
            "target_ties": 1 - len(np.unique(y)) / len(y),
        }
    else:
        y = y == np.bincount(y).argmax()
        statistics = {"commonest_class": y.mean()}

    X = numeric[rows, :: 1 + numeric.shape[1] // SAMPLE_COLUMNS].astype(float)
    is_missing = np.isnan(X)
    means = np.nansum(X, axis=0) / np.maximum((~is_missing).sum(axis=0), 1)
    centered = np.where(is_missing, 0, X - means)
    stds = centered.std(axis=0)
    if not (has_variance := stds > 1e-20).any():
        return statistics
    means, stds = means[has_variance], stds[has_variance]
    z_scores, log_stds = centered[:, has_variance] / stds, np.log10(stds)
    sorted_values = np.sort(X, axis=0)
    distinct_counts = 1 + (sorted_values[1:] > sorted_values[:-1]).sum(axis=0)
    target_r2 = (z_scores.T @ (y - y.mean()) / len(y) / (y.std() or 1)) ** 2
    feature_r2 = ((z_scores.T @ z_scores / len(y)) ** 2).sum(axis=0) - 1
    return statistics | {
        "blanks": np.sqrt(is_missing.mean()),
        "negative": (sorted_values[0] < 0).mean(),
        "two_valued": (distinct_counts <= 2).mean(),
        "distinct": np.log10(distinct_counts).mean(),
        "scale": log_stds.max(),
        "scale_spread": log_stds.std(),
        "offset": np.log10(1 + abs(means) / stds).max(),
        "tails": np.log10(np.square(z_scores * z_scores).mean(axis=0)).mean(),
        "collinearity": np.log10(1 + feature_r2.mean()),
        "signal": np.sqrt(target_r2.max()),
        "signal_spread": target_r2.mean() / (target_r2.max() or 1),
    }
