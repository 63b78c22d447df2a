"""Convert a dataset to the numeric matrix that DDNet and the meta-feature extractor read."""

import numpy as np

from pipeseer.data.blocks import Blocks


def build_ordinal_matrix(blocks: Blocks, rows: np.ndarray) -> np.ndarray:
    """Stack numbers, dates and category codes, with mean imputation. Text is excluded."""
    X = np.hstack([blocks[name][rows] for name in ("numbers", "dates", "categories")], dtype=float)
    is_missing = np.isnan(X)
    means = np.nansum(X, axis=0) / np.maximum((~is_missing).sum(axis=0), 1)
    return np.where(is_missing, means, X) if X.shape[1] else np.zeros((len(rows), 1))


def standardize_columns(
    values: np.ndarray, reference: np.ndarray, min_std: float = 1e-30
) -> np.ndarray:
    """Return z-scores with respect to `reference`, or 0 where its column is constant."""
    std = np.where(np.ptp(reference, axis=0) > 0, reference.std(axis=0).clip(min_std), np.inf)
    return (values - reference.mean(axis=0)) / std
