"""Predictions for rows in which some cells are replaced by those of other rows."""

import time
from collections.abc import Iterator

import numpy as np

from pipeseer.data.blocks import BLOCK_NAMES, Blocks, take_rows
from pipeseer.model.ensemble import WeightedEnsemble

MAX_BATCH_CELLS = 4_000_000
FIRST_BATCH_ROWS = 16


def get_column_positions(ensemble: WeightedEnsemble) -> np.ndarray:
    """Return the table position of each block column, in the order that column masks use."""
    schemas = (ensemble.encoder_.get_block_columns(name) for name in BLOCK_NAMES)
    return np.array([schema.position for block in schemas for schema in block], int)


def mix_blocks(base: Blocks, donor: Blocks, mask: np.ndarray) -> Blocks:
    """Return `base`, with the cells of `donor` where the `[rows, columns]` mask is set."""
    ends = np.cumsum([base[name].shape[1] for name in BLOCK_NAMES])
    masks = zip(BLOCK_NAMES, np.split(mask, ends[:-1], axis=1), strict=True)
    return {name: np.where(part, donor[name], base[name]) for name, part in masks}


def predict_by_fold(ensemble: WeightedEnsemble, blocks: Blocks, folds: np.ndarray) -> np.ndarray:
    """Predict each row with the models of its entry in `folds`."""
    shape = (len(folds), ensemble.class_count) if ensemble.is_classifier else len(folds)
    predictions = np.empty(shape)
    for fold in np.unique(folds).tolist():
        rows = np.flatnonzero(folds == fold)
        predictions[rows] = ensemble.predict_blocks(take_rows(blocks, rows), [fold])
    return predictions


def iter_batches(row_count: int, cells_per_row: int) -> Iterator[np.ndarray]:
    """Yield row indices in batches of at most `MAX_BATCH_CELLS` cells."""
    size = max(1, MAX_BATCH_CELLS // max(cells_per_row, 100))
    for start in range(0, row_count, size):
        yield np.arange(start, min(start + size, row_count))


def iter_timed_batches(row_count: int, cpu_seconds: float) -> Iterator[np.ndarray]:
    """Yield row indices in doubling batches, until the next would exceed `cpu_seconds`."""
    start_time, end, size = time.process_time(), 0, FIRST_BATCH_ROWS
    while end < row_count:
        size, batch_start_time = min(size, row_count - end), time.process_time()
        yield np.arange(end, end + size)
        now, end = time.process_time(), end + size
        next_size = min(end, row_count - end)
        if now - start_time + (now - batch_start_time) * next_size / size > cpu_seconds:
            return
        size = next_size
