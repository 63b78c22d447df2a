"""Aggregates of the training features, from which synthetic rows can be sampled.

Rows are partitioned into groups of similar rows, and only each group's histogram of each column is
kept. A value that fewer than `MIN_SHARED_ROWS` rows share appears in no histogram.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from pipeseer.data.blocks import BLOCK_NAMES, UNSEEN_CODE, Blocks
from pipeseer.data.categories import MIN_SHARED_ROWS

ORDERED_BLOCKS = ("numbers", "categories", "dates")
GROUP_SIZE = 10
MAX_BINS = 64
MAX_GROUPING_COLUMNS = 200
MAX_WORDS_PER_TEXT = 200


@dataclass(frozen=True, eq=False)
class FeatureDistribution:
    """A mixture of groups, within each of which the columns are independent.

    Attributes
    ----------
    histograms : dict of ndarray of shape (n_groups, group_size, n_columns)
        For each block, each group's values of each column, sorted, so that no two columns can be
        matched to one row. A rare number or date is replaced by the mean of its quantile bin, and a
        rare category by `UNSEEN_CODE`. Texts are bags of the group's frequent words.
    half_widths : dict of ndarray
        For numbers and dates, the half-width of each value's bin, or 0 for a frequent value.
    group_weights : ndarray of shape (n_groups,)
        The mixture weights.
    """

    histograms: Blocks
    half_widths: Blocks
    group_weights: np.ndarray

    def _sample_groups(self, row_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw group indices by systematic sampling, in random order."""
        quantiles = (np.arange(row_count) + rng.random()) / row_count
        return rng.permutation(np.cumsum(self.group_weights)[:-1].searchsorted(quantiles))

    def sample(self, row_count: int, rng: np.random.Generator) -> Blocks:
        """Draw synthetic rows, each from one group."""
        groups, blocks = self._sample_groups(row_count, rng)[:, None], {}
        for name, histogram in self.histograms.items():
            _, group_size, column_count = histogram.shape
            shape = row_count, column_count
            cells = groups, rng.integers(group_size, size=shape), np.arange(column_count)
            blocks[name] = histogram[cells]
            if name in self.half_widths:
                noise = 2 * rng.random(shape, np.float32) - 1
                blocks[name] += self.half_widths[name][cells] * noise
        return blocks

    def sample_stratified(self, row_count: int, rng: np.random.Generator) -> Blocks:
        """Draw a few rows, and move each column's values to evenly spaced quantiles."""
        blocks = self.sample(row_count, rng)
        cell_weights = np.repeat(self.group_weights, self.histograms["numbers"].shape[1])
        quantiles = (np.arange(row_count) + 0.5) / row_count
        for name in ORDERED_BLOCKS:
            if not blocks[name].size:
                continue
            values = self.histograms[name].reshape(len(cell_weights), -1)
            order = values.argsort(axis=0)
            cumulative = np.cumsum(cell_weights[order], axis=0) / cell_weights.sum()
            ranks = np.array([(cumulative[:-1] < quantile).sum(axis=0) for quantile in quantiles])
            strata = np.take_along_axis(values, np.take_along_axis(order, ranks, 0), 0)
            np.put_along_axis(blocks[name], blocks[name].argsort(axis=0), strata, axis=0)
        return blocks

    def get_marginal(self, block_name: str, column_index: int) -> np.ndarray:
        """Return one column's values in all groups."""
        return self.histograms[block_name][:, :, column_index].ravel()


def fit_feature_distribution(
    blocks: Blocks, predictions: np.ndarray, weight: np.ndarray
) -> FeatureDistribution:
    """Aggregate encoded rows. `predictions` makes the groups homogeneous in what the model uses."""
    groups = group_similar_rows(blocks, predictions)
    histograms, half_widths = {}, {}
    for name in BLOCK_NAMES:
        block = blocks[name]
        if name == "texts":
            histograms[name] = _aggregate_texts(block, groups)
        elif name == "categories":
            is_rare = _count_equal_values(block) < MIN_SHARED_ROWS
            codes = np.where(is_rare, UNSEEN_CODE, block)
            histograms[name] = np.sort(codes[groups], axis=1)
        else:
            centers, widths = (array[groups] for array in _bin_rare_values(block))
            order = centers.argsort(axis=1)
            histograms[name] = np.take_along_axis(centers, order, axis=1)
            half_widths[name] = np.take_along_axis(widths, order, axis=1)
    group_weights = weight[groups].sum(axis=1, dtype=float)
    return FeatureDistribution(histograms, half_widths, group_weights / group_weights.sum())


def group_similar_rows(blocks: Blocks, predictions: np.ndarray) -> np.ndarray:
    """Return `[groups, group size]` row indices. Rows beyond the last full group are left out."""
    values = np.hstack([blocks[name][:, :MAX_GROUPING_COLUMNS] for name in ORDERED_BLOCKS])
    ranks = np.add(*_find_rank_ranges(values)) / (2 * len(values))
    outputs = predictions.reshape(len(values), -1).astype(float)
    descriptors = np.hstack([ranks, 3 * outputs / (np.ptp(outputs) or 1)])
    size = min(GROUP_SIZE, len(values))
    return np.array(_partition_rows(descriptors, np.arange(len(values) // size * size), size))


def match_similar_predictions(
    predictions: np.ndarray, candidates: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each of `predictions`, draw the index of one of the nearest `candidates`."""

    def compute_keys(values: np.ndarray) -> np.ndarray:
        return values if values.ndim == 1 else 2 * values.argmax(axis=1) + values.max(axis=1)

    candidate_keys, keys = compute_keys(candidates), compute_keys(predictions)
    order = candidate_keys.argsort(stable=True)
    low, high = (candidate_keys[order].searchsorted(keys, side) for side in ("left", "right"))
    return order[rng.integers(low - 2, high + 2).clip(0, len(order) - 1)]


def _partition_rows(descriptors: np.ndarray, rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Bisect `rows` along their first principal component, down to groups of `size`."""
    if len(rows) == size:
        return [rows]
    centered = descriptors[rows] - descriptors[rows].mean(axis=0)
    scores = centered[:, np.square(centered).sum(axis=0).argmax()]
    for _ in range(4):  # Power iteration.
        scores = centered @ (scores @ centered) / (np.abs(scores).max() or 1)
    halves = np.split(rows[scores.argsort(kind="stable")], [len(rows) // size // 2 * size])
    return [group for half in halves for group in _partition_rows(descriptors, half, size)]


def _find_rank_ranges(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, return the lowest and highest rank of its value in its column."""
    from scipy.stats import rankdata

    if not block.size:
        return np.zeros(block.shape, int), np.zeros(block.shape, int)
    values = np.nan_to_num(block, nan=-np.inf)
    return rankdata(values, "min", axis=0), rankdata(values, "max", axis=0)


def _count_equal_values(block: np.ndarray) -> np.ndarray:
    low, high = _find_rank_ranges(block)
    return high - low + 1


def _bin_rare_values(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `block` with each rare value replaced by its bin's mean, and the bins' half-widths."""
    counts = _count_equal_values(block)
    is_rare = (counts < MIN_SHARED_ROWS) & ~np.isnan(block)
    rare_counts = is_rare.sum(axis=0)
    bin_counts = np.minimum(rare_counts // MIN_SHARED_ROWS, MAX_BINS)
    # Where a column has too few rare values to fill a bin, its mode replaces them.
    modes = np.take_along_axis(np.where(is_rare, np.nan, block), counts.argmax(axis=0)[None], 0)
    centers, half_widths = np.where(is_rare, modes, block), np.zeros(block.shape, np.float32)
    is_binned = is_rare & (bin_counts > 0)
    ranks = np.where(is_binned, block, np.nan).argsort(axis=0).argsort(axis=0)[is_binned]
    columns, values = np.nonzero(is_binned)[1], block[is_binned].astype(float)
    first_bins = np.cumsum(bin_counts) - bin_counts
    bins = first_bins[columns] + ranks * bin_counts[columns] // rare_counts[columns]
    sizes = np.bincount(bins)
    means = np.bincount(bins, values) / sizes
    widths = np.sqrt(3 * np.bincount(bins, np.square(values - means[bins])) / sizes)
    # A bin with an outlier must not extend beyond the mean of the next bin towards the center.
    gaps = np.diff(means, prepend=0, append=0)
    gaps[first_bins], gaps[-1] = np.nan, np.nan
    left_gaps, right_gaps = gaps[:-1], gaps[1:]
    larger_gaps = np.fmax(left_gaps, right_gaps)
    widths = np.fmin(widths, larger_gaps)
    centers[is_binned], half_widths[is_binned] = means[bins], widths[bins]
    return centers, half_widths


def split_frequent_words(texts: np.ndarray) -> list[list[str]]:
    """Split each text into lowercase words, without those that occur in few of `texts`."""
    limit = MAX_WORDS_PER_TEXT
    words = [text.lower().split(maxsplit=limit)[:limit] for text in texts]
    counts = Counter(word for row in words for word in set(row))
    return [[word for word in row if counts[word] >= MIN_SHARED_ROWS] for row in words]


def _aggregate_texts(texts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pool each group's frequent words in sorted order, and distribute them over its cells."""
    histograms = np.empty((*groups.shape, texts.shape[1]), object)
    for index, column in enumerate(texts.T):
        words = split_frequent_words(column)
        for histogram, group in zip(histograms, groups, strict=True):
            pool = sorted(word for row in group for word in words[row])
            filled_count = sum(bool(words[row]) for row in group)
            cells = [" ".join(pool[start::filled_count]) for start in range(filled_count)]
            histogram[:, index] = cells + [""] * (len(group) - filled_count)
    return histograms
