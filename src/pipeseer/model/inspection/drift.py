"""Data drift: how far each column of new rows is from its training distribution."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, rel_entr

from pipeseer.data.blocks import BLOCK_NAMES, count_rows
from pipeseer.data.distributions import (
    MISSING_BIN,
    compute_column_quantiles,
    count_bin_rows,
    sample_column_values,
)
from pipeseer.data.encoder import TableEncoder
from pipeseer.data.findings import DriftWarning

MIN_PSI = 0.1  # The conventional limit of a stable population.
FALSE_ALARM_RATE = 0.01  # Per call, over all columns.
MAX_CELLS = 2_000_000


def measure_drift(encoder: TableEncoder, X: Any, importances: Mapping[str, float]) -> pd.DataFrame:
    """Compare `X` with the encoder's training data. See `AutoEstimator.check_drift`."""
    with warnings.catch_warnings(action="ignore", category=DriftWarning):
        blocks = encoder.transform(X)
    if not count_rows(blocks):
        raise ValueError("X has 0 rows, but check_drift needs at least 1.")
    reference = encoder.distributions_
    schemas = [schema for name in BLOCK_NAMES for schema in encoder.get_block_columns(name)]
    is_numeric = np.arange(len(schemas)) < len(reference.offset)
    values = sample_column_values(blocks, reference.offset, reference.scale, MAX_CELLS)
    expected, actual = _get_expected_counts(encoder), count_bin_rows(values, reference.edges)
    psi, p_values = _compare_histograms(expected, actual)

    weights = np.array([max(importances[schema.name], 0) for schema in schemas], float)
    weights = weights / weights.sum() if weights.any() else np.ones(len(schemas)) / len(schemas)
    factors = np.full(len(schemas), np.nan)
    for index, factor in reference.find_unit_errors(blocks["numbers"]).items():
        factors[index] = factor
    is_shifted = (psi >= MIN_PSI) & (p_values * len(schemas) < FALSE_ALARM_RATE)
    medians = compute_column_quantiles(values, np.array([0.5]))[0]
    frame = pd.DataFrame(
        {
            "type": [schema.column_type for schema in schemas],
            "drifted": is_shifted | ~np.isnan(factors),
            "psi": psi,
            "p_value": p_values,
            "importance": weights,
            "weighted_psi": weights * psi,
            "scale_factor": factors,
            "training_median": np.where(is_numeric, reference.edges[4], np.nan),
            "median": np.where(is_numeric, medians, np.nan),
            "training_missing_rate": expected[MISSING_BIN] / expected.sum(axis=0),
            "missing_rate": actual[MISSING_BIN] / len(values),
        },
        pd.Index([schema.name for schema in schemas], name="column"),
    )
    return frame.sort_values(["weighted_psi", "psi"], ascending=False)


def _get_expected_counts(encoder: TableEncoder) -> np.ndarray:
    """Return the training counts, with the rare categories that new rows will lack as unseen."""
    counts = encoder.distributions_.counts.astype(float)
    rates = encoder.missing_rates_["categories"]
    for index, rate in enumerate(rates, len(encoder.distributions_.offset)):
        known, total = counts[:MISSING_BIN, index], counts[:, index].sum()
        if len(encoder.categories_[index - len(encoder.distributions_.offset)]) > total / 20:
            known[:] = np.diff(np.minimum(known.cumsum(), max(1 - rate, 0) * total), prepend=0)
            counts[MISSING_BIN, index] = total - known.sum()
    return counts


def _compare_histograms(expected: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's population stability index, and the p-value of a two-sample G-test."""
    pooled = (expected + actual) / (expected + actual).sum(axis=0)
    statistic = 2 * sum(rel_entr(c, pooled * c.sum(axis=0)).sum(axis=0) for c in (expected, actual))
    degrees_of_freedom = np.maximum(np.count_nonzero(pooled, axis=0) - 1, 1)
    # Five pseudo-rows of the pooled distribution keep the logarithm of an empty bin finite.
    p, q = ((counts + 5 * pooled) / (counts.sum(axis=0) + 5) for counts in (expected, actual))
    psi = (rel_entr(p, q) + rel_entr(q, p)).sum(axis=0)
    return psi, chdtrc(degrees_of_freedom, np.maximum(statistic, 0))
