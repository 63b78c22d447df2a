from types import SimpleNamespace

import numpy as np
import pytest

from pipeseer import AutoRegressor
from pipeseer.execution import factory
from pipeseer.runtime import resources
from pipeseer.runtime.resources import parse_bytes, resolve_memory_limit, resolve_n_jobs

GB = 10**9


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Simulate a machine with 16 cores and 100 GB, and the cgroup files that a test gives."""
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GB))

    def write_cgroups(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write_cgroups


@pytest.mark.usefixtures("write_cgroups")
def test_whole_machine_is_available_without_cgroups():
    assert [resolve_n_jobs(n) for n in (None, -1, -2, -99, 3, 40)] == [16, 16, 15, 1, 3, 40]
    assert resolve_memory_limit(None) == 80 * GB


def test_cgroup_v2_uses_the_lowest_limit_of_all_ancestors(write_cgroups):
    files = {
        "pod/app/memory.max": "max",
        "pod/app/memory.current": GB,
        "pod/memory.max": 8 * GB,
        "pod/memory.current": 3 * GB,
    }
    write_cgroups("0::/pod/app", files)
    assert resolve_memory_limit(None) == 4 * GB


@pytest.mark.parametrize(("maximum", "high"), [("max", 6 * GB), (9 * GB, 6 * GB), (6 * GB, "max")])
def test_cgroup_v2_uses_the_lower_of_memory_max_and_memory_high(write_cgroups, maximum, high):
    write_cgroups("0::/", {"memory.max": maximum, "memory.high": high, "memory.current": GB})
    assert resolve_memory_limit(None) == 4 * GB


def test_reclaimable_cache_is_available_but_shared_memory_is_not(write_cgroups):
    stats = {"anon": 2, "shmem": 1, "file": 5, "active_file": 3, "inactive_file": 1}
    stats |= {"slab_reclaimable": 1}
    text = "\n".join(f"{key} {size * GB}" for key, size in stats.items())
    write_cgroups("0::/", {"memory.max": 8 * GB, "memory.current": 8 * GB, "memory.stat": text})
    assert resolve_memory_limit(None) == 4 * GB


def test_cgroup_v1_mounted_as_the_container_root(write_cgroups):
    stats = f"inactive_file 1\ntotal_inactive_file {GB // 4}\ntotal_active_file {GB // 4}"
    files = {
        "memory/memory.limit_in_bytes": 3 * GB,
        "memory/memory.usage_in_bytes": GB,
        "memory/memory.stat": stats,
    }
    write_cgroups("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/", files)
    assert resolve_memory_limit(None) == 2 * GB
    assert (resolve_memory_limit("500MB"), resolve_memory_limit("1TB")) == (GB // 2, 2 * GB)


def test_cgroup_v1_without_a_limit(write_cgroups):
    files = {
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/memory.usage_in_bytes": GB,
    }
    write_cgroups("4:memory:/\n1:cpu:/", files)
    assert resolve_memory_limit(None) == 80 * GB


def test_fit_respects_the_cpu_count_and_the_memory_limit(monkeypatch):
    def record_limits(handler, *limits):
        recorded_limits.append(limits)
        return executor_class(handler, *limits)

    recorded_limits, executor_class = [], factory.LocalExecutor
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    monkeypatch.setattr(factory, "LocalExecutor", record_limits)
    X = np.random.default_rng(0).normal(size=(1500, 3))
    include = ["linear", "kernel_ridge"]
    model = AutoRegressor(None, max_evaluations=2, cv=3, include=include, memory_limit="5MB")
    leaderboard = model.set_params(random_state=0).fit(X, X[:, 0] * X[:, 1]).leaderboard_
    assert recorded_limits == [(3, 5_000_000)]
    kernel_rows = leaderboard[leaderboard["pipeline"].str.contains("kernel_ridge")]
    assert set(kernel_rows["status"]) == {"skipped"}
    assert kernel_rows["reason"].str.contains(r"\b5 MB").all()


@pytest.mark.parametrize(
    ("size", "expected_bytes"),
    [
        ("4GB", 4e9),
        (" 1.5 g ", 1.5e9),
        ("512MiB", 2**29),
        ("2Gi", 2**31),
        ("3000000", 3e6),
        (2e9, 2e9),
    ],
)
def test_parse_bytes(size, expected_bytes):
    assert parse_bytes(size) == expected_bytes


@pytest.mark.parametrize("size", ["", "lots", "4 GBs", "-4GB", "1,5GB", "50%", "4", 4, np.nan])
def test_invalid_memory_limit_is_rejected(size):
    with pytest.raises(ValueError, match="memory_limit must be a number of bytes or a size such"):
        resolve_memory_limit(size)
