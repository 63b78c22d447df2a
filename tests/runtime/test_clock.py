import time

import numpy as np
import pytest

from pipeseer import AutoRegressor
from pipeseer.runtime import clock


@pytest.fixture(autouse=True)
def clear_tick_cache():
    clock._measure_cpu_tick.cache_clear()
    yield
    clock._measure_cpu_tick.cache_clear()


class SimulatedClock:
    """Advances by 1 microsecond per reading. The CPU clock is rounded down to `tick` seconds."""

    def __init__(self, tick):
        self.tick, self.cpu_seconds, self.idle_seconds = tick, 0.0, 0.0

    def thread_time(self):
        self.cpu_seconds += 1e-6
        return self.cpu_seconds // self.tick * self.tick

    def perf_counter(self):
        return self.cpu_seconds + self.idle_seconds

    def run(self, cpu_seconds, idle_seconds=0):
        self.cpu_seconds += cpu_seconds
        self.idle_seconds += idle_seconds


@pytest.mark.parametrize("seconds", [0.002, 0.03])
def test_duration_is_accurate_with_a_coarse_cpu_clock(monkeypatch, seconds):
    simulated = SimulatedClock(tick=1 / 64)
    monkeypatch.setattr(clock, "time", simulated)
    assert clock.measure_min_seconds(lambda: simulated.run(seconds)) == pytest.approx(seconds)


def test_idle_time_is_excluded_with_a_fine_cpu_clock(monkeypatch):
    simulated = SimulatedClock(tick=1e-9)
    monkeypatch.setattr(clock, "time", simulated)
    duration = clock.measure_min_seconds(lambda: simulated.run(0.002, idle_seconds=1))
    assert duration == pytest.approx(0.002, rel=0.01)


def test_real_clock_measures_a_positive_duration():
    start = time.perf_counter()
    duration = clock.measure_min_seconds(lambda: sum(range(10_000)))
    assert 0 < duration < time.perf_counter() - start


def test_max_latency_is_enforced_with_a_coarse_cpu_clock(monkeypatch):
    thread_time = time.thread_time
    monkeypatch.setattr(time, "thread_time", lambda: thread_time() // (1 / 64) / 64)
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = AutoRegressor(None, max_evaluations=2, cv=2, max_latency=1e-6, random_state=0)
    with pytest.raises(RuntimeError, match="max_latency"):
        model.fit(X, X.sum(axis=1))
