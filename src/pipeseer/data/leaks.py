"""Detect target leakage.

Sort the rows by one column. If adjacent rows then nearly always agree on the target, that column
alone predicts it, whatever the form of the dependence.
"""

import numpy as np
import pandas as pd

from pipeseer.data.blocks import Blocks
from pipeseer.data.table import limit_sample_size, sample_evenly

MIN_LEAKAGE_ROWS, SCREENING_ROWS, CONFIRMATION_ROWS = 30, 128, 2000
# Thresholds on the disagreement of adjacent rows, relative to that of two random rows.
CLASSIFICATION_THRESHOLD, REGRESSION_THRESHOLD = 0.045, 0.002
SCREENING_THRESHOLD, GROUP_THRESHOLD = 0.4, 0.8
MIN_GROUP_COUNT, MAX_GROUP_ROWS = 20, 100_000


def find_leaks(blocks: Blocks, y: np.ndarray, is_classification: bool) -> list[tuple[str, int]]:
    """Return the block name and index of each column that alone nearly determines `y`."""
    rows = sample_stratified(y, is_classification, CONFIRMATION_ROWS)
    target = y[rows] if is_classification else pd.Series(y[rows]).rank().to_numpy()
    majority_count = np.unique(target, return_counts=True)[1].max()
    if len(rows) < MIN_LEAKAGE_ROWS or len(rows) - majority_count < 10:
        return []
    screening_size = limit_sample_size(SCREENING_ROWS, blocks["numbers"].shape[1])
    screening = sample_stratified(target, is_classification, screening_size)
    threshold = CLASSIFICATION_THRESHOLD if is_classification else REGRESSION_THRESHOLD
    leaks = []
    for name in ("numbers", "dates"):
        if blocks[name].shape[1]:
            sample = blocks[name][rows[screening]]
            estimates = compute_sorted_disagreement(sample, target[screening], is_classification)
            candidate_count = min(np.count_nonzero(estimates < SCREENING_THRESHOLD), 100)
            candidates = np.argsort(estimates)[:candidate_count]
            if len(candidates):
                sample = blocks[name][np.ix_(rows, candidates)]
                exact = compute_sorted_disagreement(sample, target, is_classification)
                leaks += [(name, index) for index in sorted(candidates[exact < threshold].tolist())]
    for name, codes in (
        ("categories", blocks["categories"][rows]),
        ("texts", (blocks["texts"][rows] == "").astype(np.int32)),
    ):
        disagreement = compute_group_disagreement(codes, target, is_classification)
        leaks += [(name, index) for index in np.flatnonzero(disagreement < threshold).tolist()]
    return leaks


def has_group_leakage(ids: np.ndarray, y: np.ndarray, is_classification: bool) -> bool:
    """Return whether rows that share one of many `ids` have similar targets. NaN is no id."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(ids[:MAX_GROUP_ROWS])))
    group_count = len(np.unique(ids[rows]))
    repeat_count = len(rows) - group_count
    if group_count < MIN_GROUP_COUNT or repeat_count < 2 * MIN_LEAKAGE_ROWS or np.ptp(y[rows]) == 0:
        return False
    target = y[rows] if is_classification else pd.Series(y[rows]).rank().to_numpy()
    disagreement = compute_group_disagreement(ids[rows, None], target, is_classification, 0)
    return bool(disagreement[0] < GROUP_THRESHOLD)


def sample_stratified(y: np.ndarray, is_classification: bool, max_count: int) -> np.ndarray:
    """Return a class-balanced sample, shuffled so that the row order breaks no ties."""
    pool_size = 20 * max_count if is_classification else max_count
    rows = np.random.default_rng(0).permutation(sample_evenly(len(y), pool_size))
    if is_classification and len(rows) > max_count:
        counts = np.bincount(y[rows])
        by_class = np.argsort(y[rows].astype(np.int16), kind="stable")
        rank_in_class = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        quota = max(max_count // np.count_nonzero(counts), 4)
        is_selected = rank_in_class < quota
        selected = by_class[is_selected]
        selected = np.sort(selected)
        rows = rows[selected]
    return rows


def compute_chance_disagreement(target: np.ndarray, is_classification: bool) -> float:
    if is_classification:
        return max(float(1 - ((np.bincount(target) / len(target)) ** 2).sum()), 1e-12)
    return max(float(2 * target.var()), 1e-12)


def compute_sorted_disagreement(
    block: np.ndarray, target: np.ndarray, is_classification: bool
) -> np.ndarray:
    steps = np.diff(target[np.argsort(np.ascontiguousarray(block.T), axis=1)], axis=1)
    if is_classification:  # Even a perfect column has one transition between each two classes.
        minimum = np.count_nonzero(np.bincount(target)) - 1
        if len(target) < 3 * minimum:
            return np.ones(len(steps))
        excess = (np.count_nonzero(steps, axis=1) - minimum) / max(steps.shape[1] - minimum, 1)
    else:
        excess = (steps**2).mean(axis=1) - (np.diff(np.sort(target)) ** 2).mean()
    return excess / compute_chance_disagreement(target, is_classification)


def compute_group_disagreement(
    codes: np.ndarray, target: np.ndarray, is_classification: bool, min_paired_fraction: float = 0.8
) -> np.ndarray:
    """Compare only rows with equal `codes`. A column with too few such pairs scores 1."""
    codes = np.ascontiguousarray(codes.T)
    order = np.argsort(codes, axis=1)
    is_pair = np.diff(np.take_along_axis(codes, order, axis=1), axis=1) == 0
    steps = np.diff(target[order], axis=1) * is_pair
    totals = np.count_nonzero(steps, axis=1) if is_classification else (steps**2).sum(axis=1)
    pair_counts = is_pair.sum(axis=1)
    ratios = totals / pair_counts.clip(1) / compute_chance_disagreement(target, is_classification)
    return np.where(pair_counts < min_paired_fraction * len(target), 1.0, ratios)
