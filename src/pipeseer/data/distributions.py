"""Per-column aggregates of the training data, against which new rows are checked for drift."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, Blocks, map_column_chunks
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.table import limit_sample_size, sample_evenly

DECILE_LEVELS = np.arange(1, 10) / 10
MISSING_BIN = 2 * len(DECILE_LEVELS) + 1
MAX_HISTOGRAM_CELLS = 200_000
MIN_MAGNITUDE_ROWS, MAX_MAGNITUDE_COLUMNS = 20, 1000
MIN_UNIT_FACTOR = 8  # Below 10, so that sampling noise does not hide a factor of 10.


@dataclass(frozen=True)
class ColumnDistributions:
    """Histograms of all columns, and the magnitudes of the numeric ones.

    Attributes
    ----------
    edges : ndarray of shape (9, columns)
        The deciles of numbers, dates and text lengths, or the codes of the most frequent
        categories. Columns are in the order of their blocks.
    counts : ndarray of shape (20, columns)
        The rows below, at and above each edge, then those with a missing or unseen value. A bin
        at each edge keeps heavily tied columns informative.
    magnitudes : ndarray of shape (5, numeric columns)
        The lower limit, first decile, median, last decile and upper limit of the nonzero absolute
        values. The limits lie far outside the training range. NaN if there are too few values.
    offset, scale : ndarray of shape (numeric columns,)
        The block holds `(value - offset) * scale`. `edges` and `magnitudes` refer to the values.
    """

    edges: np.ndarray
    counts: np.ndarray
    magnitudes: np.ndarray
    offset: np.ndarray
    scale: np.ndarray

    @classmethod
    def from_blocks(cls, blocks: Blocks, numeric_schemas: list[ColumnSchema]) -> Self:
        offset = np.array([schema.offset for schema in numeric_schemas], float)
        scale = np.array([schema.scale for schema in numeric_schemas], float)
        values = sample_column_values(blocks, offset, scale, MAX_HISTOGRAM_CELLS)
        edges = map_column_chunks(
            lambda part: compute_column_quantiles(part, DECILE_LEVELS), values
        )
        categories = len(offset) + np.arange(blocks["categories"].shape[1])
        edges[:, categories] = FIRST_CATEGORY_CODE + np.arange(len(edges))[:, None]

        # Among very many columns, some would appear to be on another scale by chance.
        absolute = np.abs(
            values[: None if len(offset) <= MAX_MAGNITUDE_COLUMNS else 1, : len(offset)]
        )
        absolute[absolute == 0] = np.nan
        magnitudes = compute_column_quantiles(absolute, np.array([0, 0.1, 0.5, 0.9, 1]))
        magnitudes[:, np.isfinite(absolute).sum(axis=0) < MIN_MAGNITUDE_ROWS] = np.nan
        # The longer a tail is, the further a new value may exceed it by chance.
        with np.errstate(over="ignore"):
            magnitudes[0] /= np.maximum(3, magnitudes[2] / magnitudes[0])
            magnitudes[4] *= np.maximum(3, np.sqrt(magnitudes[4] / magnitudes[2]))
        return cls(
            edges, map_column_chunks(count_bin_rows, values, edges), magnitudes, offset, scale
        )

    def find_unit_errors(self, numbers: np.ndarray) -> dict[int, float]:
        """Find the columns of a numeric block that are on another scale than in training.

        Returns
        -------
        factors : dict of int to float
            By column index, the median magnitude of the suspect values over that of training.
        """
        max_rows = min(500, 20 + MAX_HISTOGRAM_CELLS // max(numbers.shape[1], 1))
        if len(numbers) > max_rows:
            numbers = numbers[sample_evenly(len(numbers), max_rows)]
        absolute = np.abs(numbers[:, : len(self.offset)] / self.scale + self.offset)
        absolute[absolute == 0] = np.nan
        lower, first_decile, median, last_decile, upper = self.magnitudes
        is_extreme = (absolute < lower) | (absolute > upper)
        if len(numbers) < 5 and not is_extreme.any():
            return {}
        row_counts = np.count_nonzero(absolute > 0, axis=0)
        factors: dict[int, float] = {}
        for index in np.flatnonzero(is_extreme.sum(axis=0) > row_counts / 10):
            factors[int(index)] = np.median(absolute[is_extreme[:, index], index]) / median[index]
        # In a skewed column, rescaled values can stay within range but crowd into one tail.
        tail_counts = np.maximum((absolute < first_decile).sum(0), (absolute > last_decile).sum(0))
        for index in np.flatnonzero(tail_counts > row_counts / 2):
            is_crowded = bdtrc(tail_counts[index] - 1, row_counts[index], 0.1) < 1e-6
            factor = np.nanmedian(absolute[:, index]) / median[index]
            if is_crowded and not 1 / MIN_UNIT_FACTOR < factor < MIN_UNIT_FACTOR:
                factors[int(index)] = factor
        return factors


def sample_column_values(
    blocks: Blocks, offset: np.ndarray, scale: np.ndarray, max_cells: int
) -> np.ndarray:
    """Return evenly spaced rows as one float matrix, with NaN for a missing or unseen value."""
    column_count = sum(block.shape[1] for block in blocks.values())
    rows = sample_evenly(
        len(blocks["numbers"]),
        max(limit_sample_size(64, column_count), max_cells // max(column_count, 20)),
    )
    codes = blocks["categories"][rows]
    lengths = np.frompyfunc(len, 1, 1)(blocks["texts"][rows]).astype(float)
    return np.hstack(
        [
            blocks["numbers"][rows, : len(offset)] / scale + offset,
            np.where(codes < FIRST_CATEGORY_CODE, np.nan, codes),
            blocks["dates"][rows],
            np.where(lengths == 0, np.nan, lengths),
        ]
    )


def compute_column_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Average the two values around each quantile. `np.nanquantile` loops over the columns."""
    ordered, counts = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)
    positions = levels[:, None] * np.maximum(counts - 1, 0)
    below, above = (
        np.take_along_axis(ordered, f(positions).astype(int), 0) for f in (np.floor, np.ceil)
    )
    return below / 2 + above / 2


def count_bin_rows(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.zeros(values.shape, np.int8)
    for edge in edges:
        bins += values > edge
        bins += values >= edge
    bins[np.isnan(values)] = MISSING_BIN
    column_count = values.shape[1]
    cells = bins.astype(np.intp) * column_count + np.arange(column_count)
    counts = np.bincount(cells.ravel(), minlength=(MISSING_BIN + 1) * column_count)
    return counts.reshape(MISSING_BIN + 1, column_count).astype(np.int32)
