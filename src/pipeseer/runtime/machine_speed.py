"""Measure this machine's speed, relative to the one that the cost formulas were fitted on."""

from functools import cache

import numpy as np

from pipeseer.runtime.clock import measure_min_seconds

# The workload's time on a machine where learners took 4.2 times their estimates, divided by 4.2.
REFERENCE_SECONDS = 4.3e-4
SLOWDOWN_RANGE = (0.7, 8.0)


@cache
def measure_slowdown() -> float:
    """Time a millisecond of training's typical operations, once, so that all fits agree on it."""
    values = np.random.default_rng(0).random((48, 48), np.float32)
    flat = values.ravel()
    edges = np.sort(flat[:255])

    def run_workload() -> None:
        for _ in range(3):
            edges.searchsorted(flat)  # Unpredictable branches, as in a decision tree.
            for _ in range(8):
                np.exp(-(values @ values) * 0.01).sum(axis=0)

    return float(np.clip(measure_min_seconds(run_workload) / REFERENCE_SECONDS, *SLOWDOWN_RANGE))
