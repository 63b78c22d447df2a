"""Missing-value codes: numbers such as -9999 that stand in for a missing measurement."""

import numpy as np

NINES = [10**digits - 1 for digits in range(3, 11)]
SENTINEL_VALUES = np.unique(
    [sign * (nines - step) for nines in NINES[:4] for step in (0, 1, 2) for sign in (1, -1)]
    + [sign * (nines + tail) for nines in NINES for tail in (0, 0.9, 0.99) for sign in (1, -1)]
    + [99, -99, -99.9, -99.99, -9, -200, -999.25, -777, -888, -7777, -8888]
    + [32767, -32767, -32768, 65535, 2**31 - 1, -(2**31)]
    + [9.96921e36, -3.4028235e38]  # The fill values of netCDF and GDAL.
)
SENTINELS_FLOAT32 = SENTINEL_VALUES.astype(np.float32)
MAX_CERTAIN_SENTINEL = -997  # Codes above this, such as -200 or 999, are more often real values.
MIN_MEASURED_VALUES = 5  # Fewer distinct values do not establish a range.


def is_sentinel_value(values: np.ndarray) -> np.ndarray:
    """Compare in float32, because a code such as -999.9 may have been stored in either width."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32, copy=False), SENTINELS_FLOAT32)


def is_certain_sentinel(values: np.ndarray) -> np.ndarray:
    return (values <= MAX_CERTAIN_SENTINEL) & is_sentinel_value(values)


def compute_sentinel_limits(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the limits beyond which a sentinel value is no measurement from `low` to `high`."""
    span = np.where(high > low, high - low, np.abs(high))
    lower = np.maximum(low - span, np.minimum(low, MAX_CERTAIN_SENTINEL + 1))
    lower = np.where(low >= 0, np.maximum(-span, -98), lower)
    return np.array([lower, np.maximum(high + 3 * span, 2 * high)])


def find_sentinels(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return the mask of the missing-value codes in `values`, given the limits of its columns."""
    mask = (values < limits[0]) | (values > limits[1])
    if mask.any():
        mask[mask] = is_sentinel_value(values[mask])
    return mask


def infer_sentinel_limits(values: np.ndarray) -> np.ndarray | None:
    """Return the limits of a training column, or None if it holds no missing-value code."""
    is_candidate = is_sentinel_value(values)
    measured = values[~is_candidate & np.isfinite(values)] if is_candidate.any() else values[:0]
    min_count = 2 if is_certain_sentinel(values[is_candidate]).all() else MIN_MEASURED_VALUES
    if len(np.unique(measured[:: 1 + len(measured) // 10_000])) < min_count:
        return None
    low, high = np.array([measured.min(), measured.max()], float)
    limits = compute_sentinel_limits(low, high)
    sentinels = values[find_sentinels(values, limits)]
    # A single moderate value may be the tail of a skewed distribution.
    is_tail = len(sentinels) == 1 and -99 < sentinels[0] < 10 * abs(high)
    return limits if len(sentinels) and not is_tail else None
