"""Measure short durations on systems whose CPU clock is coarse."""

import time
from collections.abc import Callable
from functools import cache

MAX_TICK_SECONDS = 1e-4
REPETITIONS = 3


def measure_min_seconds(function: Callable[[], object]) -> float:
    """Return the shortest duration of several calls to `function`.

    Uses the thread's CPU time, which other processes do not inflate. Where that clock is too coarse
    (it advances every 15.6 ms on Windows), uses wall-clock time.
    """
    clock = time.thread_time if _measure_cpu_tick() <= MAX_TICK_SECONDS else time.perf_counter
    durations = []
    for _ in range(REPETITIONS):
        start = clock()
        function()
        durations.append(clock() - start)
    return min(durations)


@cache
def _measure_cpu_tick() -> float:
    """`time.get_clock_info` reports the unit of the clock, not the interval between updates."""
    ticks = []
    for _ in range(REPETITIONS):
        start = time.thread_time()
        while (now := time.thread_time()) == start:
            pass
        ticks.append(now - start)
    return min(ticks)
