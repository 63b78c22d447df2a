"""Find duplicate rows, and decide which of them cross-validation must keep together."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from pipeseer.data.blocks import BLOCK_NAMES, Blocks, SparseBlock, take_rows

MIN_DUPLICATE_FRACTION = 0.01  # Fewer duplicates than this do not move a score.
MIN_EXCESS_RATIO = 4.0  # Of the observed duplicate pairs to those that chance explains.
MAX_COPIES = 10  # A row that is more frequent is a mode of the data, and recurs among new rows.
MIN_SPARSE_VALUES = 5  # Sparse rows with fewer values can be equal by chance.
MAX_SAMPLE_ROWS, MAX_TESTED_COLUMNS = 30_000, 24


def hash_rows(blocks: Blocks, y: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row and its target."""
    rng, hashes = np.random.default_rng(0), np.zeros(len(y), np.uint64)
    for block in _get_numeric_blocks(blocks, y):
        if isinstance(block, SparseBlock):
            words = block.with_data(block.matrix.data.view(np.uint32).astype(np.uint64)).matrix
            hashes += words @ rng.integers(2**63, size=block.shape[1], dtype="u8")
        else:
            words = np.ascontiguousarray(block).view(np.uint32)
            multipliers = rng.integers(2**63, size=words.shape[1], dtype="u8")
            hashes += np.einsum("ij,j->i", words, multipliers)
    return hashes


def group_unexplained_duplicates(
    blocks: Blocks, y: np.ndarray, row_codes: np.ndarray
) -> np.ndarray | None:
    """Return group codes that keep copies together, or None if chance explains the duplicates.

    `row_codes` are equal for equal rows. Natural duplicates also occur among new rows, so they are
    validated like any row.
    """
    counts = np.bincount(row_codes)
    is_repeated_table = len(counts) > 20 and np.ptp(counts) == 0
    if _is_lookup_table(blocks) and not is_repeated_table:
        return None
    is_common = counts[row_codes] > MAX_COPIES
    if (counts[counts <= MAX_COPIES] - 1).sum() < max(5, MIN_DUPLICATE_FRACTION * len(y)):
        return row_codes if is_repeated_table else None
    if isinstance(numbers := blocks["numbers"], SparseBlock):
        is_common |= np.diff(numbers.matrix.indptr) < MIN_SPARSE_VALUES
    elif not _exceeds_chance(blocks, y, row_codes, np.flatnonzero(~is_common)):
        return None
    return pd.factorize(np.where(is_common, len(y) + np.arange(len(y)), row_codes))[0]


def merge_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the finest grouping that splits no group of `first` or `second`."""
    size = first.max() + second.max() + 2
    edges = coo_array((np.ones(len(first)), (first, second + first.max() + 1)), (size, size))
    return csgraph.connected_components(edges, directed=False)[1][first]


def _get_numeric_blocks(blocks: Blocks, y: np.ndarray) -> list[np.ndarray]:
    texts = [pd.factorize(column)[0][:, None] for column in blocks["texts"].T]
    arrays = blocks["numbers"], blocks["categories"], blocks["dates"], y[:, None], *texts
    return [array for array in arrays if array.shape[1]]


def _is_lookup_table(blocks: Blocks) -> bool:
    """Whether the only feature is discrete. Its rows repeat, and have no near-duplicates."""
    if sum(blocks[name].shape[1] for name in BLOCK_NAMES) > 1 or blocks["texts"].shape[1]:
        return False
    numbers = np.asarray(blocks["numbers"])
    return not (numbers > np.floor(numbers)).any()


def is_oversampled(y: np.ndarray, row_codes: np.ndarray) -> bool:
    """Whether one class has a much larger fraction of duplicates than the largest class."""
    if y.dtype.kind != "i":
        return False
    distinct = np.bincount(y[np.unique(row_codes, return_index=True)[1]])
    added = np.bincount(y) - distinct
    fraction = added / np.maximum(distinct + added, 1)
    return bool(((added >= 5) & (fraction > max(0.15, 4 * fraction[distinct.argmax()]))).any())


def _exceeds_chance(blocks: Blocks, y: np.ndarray, row_codes: np.ndarray, rows: np.ndarray) -> bool:
    """Compare the pairs of equal `rows` with the pairs that differ in exactly one column.

    If rows repeat by chance, so do near-duplicates: where two rows agree in a column with the odds
    `q`, there are `q` equal pairs for each pair that differs only there. Copies have no such pairs.
    """
    if len(rows) > MAX_SAMPLE_ROWS:
        rows = np.random.default_rng(0).choice(rows, MAX_SAMPLE_ROWS, replace=False)
    sample, codes = take_rows(blocks, rows), pd.factorize(row_codes[rows])[0]
    equal_count = _count_pairs(codes)
    unequal_count = max(len(rows) * (len(rows) - 1) / 2 - equal_count, 1)
    hashes = hash_rows(sample, y[rows])
    # The hash is linear in each 32-bit word, so one column's term can be subtracted from it.
    rng, expected_count = np.random.default_rng(0), 0.0
    for block in _get_numeric_blocks(sample, y[rows]):
        words = np.ascontiguousarray(block).view(np.uint32).reshape(*block.shape, -1)
        multipliers = rng.integers(2**63, size=words[0].size, dtype="u8").reshape(words[0].shape)
        for index in range(0, block.shape[1], -(-block.shape[1] // MAX_TESTED_COLUMNS)):
            terms = words[:, index] @ multipliers[index]
            agreement = (_count_pairs(pd.factorize(terms)[0]) - equal_count) / unequal_count
            near_count = _count_pairs(pd.factorize(hashes - terms)[0]) - equal_count
            odds = min(agreement / max(1 - agreement, 1e-9), 10)
            expected_count = max(expected_count, near_count * odds)
    return equal_count > MIN_EXCESS_RATIO * expected_count


def _count_pairs(codes: np.ndarray) -> float:
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / 2)
