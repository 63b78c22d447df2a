"""Offsets and scales for columns that would lose precision or underflow in float32."""

import numpy as np


def find_adjustments(sorted_sample: np.ndarray) -> dict[int, tuple[float, float]]:
    """Map each column that needs one to its offset and scale.

    `sorted_sample` has shape (columns, rows). Quantiles decide, so outliers have no effect.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        center = get_sorted_quantile(sorted_sample, 0.5)
        distance = np.abs(sorted_sample - center[:, None])
        distance[(distance == 0) | np.isinf(distance)] = np.nan
        distance.sort(axis=1)
        spread = get_sorted_quantile(distance, 0.25)
        # float32 has 24 bits: reserve 12 for differences, and keep integers distinct.
        needs_offset = np.abs(center) > spread * np.where(np.abs(center) >= 2**24, 2**6, 2**12)
        nonzero_center = np.where(center, np.abs(center), np.nan)
        magnitude = np.where(needs_offset, spread, np.fmin(spread, nonzero_center))
        needs_scale = ((magnitude > 1e12) | (spread < 1e-6)) & np.isfinite(magnitude)
        needs_scale &= ~(get_sorted_quantile(distance, 0.95) > 1e-4) | (magnitude > 1e12)
    adjustments = {}
    for index in np.flatnonzero(needs_offset | needs_scale).tolist():
        # Scaling by a power of two is exact.
        exponent = max(int(np.frexp(spread[index])[1]), -1000) if needs_scale[index] else 0
        # The median is a cell value, so the offset is rounded to the order of the spread.
        step = 2.0 ** int(np.frexp(spread[index])[1])
        offset = round(center[index] / step) * step if needs_offset[index] else 0.0
        adjustments[index] = offset, 2.0**-exponent
    return adjustments


def get_sorted_quantile(sorted_rows: np.ndarray, quantile: float) -> np.ndarray:
    """Return a quantile of each row of an array that is sorted with NaN last."""
    counts = sorted_rows.shape[1] - np.isnan(sorted_rows).sum(axis=1)
    indices = ((counts - 1).clip(0) * quantile).astype(np.intp)
    return sorted_rows[np.arange(len(sorted_rows)), indices]
