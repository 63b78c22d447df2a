"""Resolve the number of cores and the amount of memory that a fit may use."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import joblib
import psutil

USABLE_MEMORY_FRACTION = 0.8  # The remainder covers ensemble selection and estimation errors.
MIN_MEMORY_LIMIT = 1e6
CGROUP_MEMBERSHIPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

_BYTES_PER_UNIT = {"": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("i", 1024))
}


class _CgroupLayout(NamedTuple):
    limit_files: tuple[str, ...]
    usage_file: str
    reclaimable_keys: tuple[str, ...]  # In memory.stat. They exclude shared memory and tmpfs.


_CGROUP_LAYOUTS = (
    _CgroupLayout(  # Version 2. Above memory.high, the kernel throttles the process.
        ("memory.max", "memory.high"),
        "memory.current",
        ("active_file", "inactive_file", "slab_reclaimable"),
    ),
    _CgroupLayout(  # Version 1.
        ("memory.limit_in_bytes",),
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Return the number of cores to use: None and -1 mean all, and -2 all but one."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, joblib.cpu_count() + 1 + (n_jobs or -1))


def resolve_memory_limit(memory_limit: float | str | None) -> int:
    """Return the bytes that running evaluations may use together."""
    requested_bytes = inf if memory_limit is None else parse_bytes(memory_limit)
    available_bytes = min([psutil.virtual_memory().available, *_iterate_cgroup_headroom()])
    return int(min(requested_bytes, USABLE_MEMORY_FRACTION * available_bytes))


def parse_bytes(size: float | str) -> float:
    if isinstance(size, str):
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([kmgt]i?|)b?", size.strip().lower())
        byte_count = float(match[1]) * _BYTES_PER_UNIT[match[2]] if match else 0
    else:
        byte_count = size
    if not byte_count >= MIN_MEMORY_LIMIT:  # A value such as 4 is probably missing its unit.
        raise ValueError(
            "memory_limit must be a number of bytes or a size such as '4GB' or '512MiB', "
            f"and at least 1 MB. Got {size!r}."
        )
    return byte_count


def _iterate_cgroup_headroom() -> Iterator[int]:
    """Yield the bytes that can still be allocated under each memory limit of this process."""
    for directory in _iterate_memory_cgroups():
        for layout in _CGROUP_LAYOUTS:
            values = (_read_text(directory / name).strip() for name in layout.limit_files)
            limits = [int(value) for value in values if value.isdigit()]  # "max" is no limit.
            if limits and (usage := _read_text(directory / layout.usage_file)):
                stats = dict(map(str.split, _read_text(directory / "memory.stat").splitlines()))
                reclaimable = sum(int(stats.get(key, 0)) for key in layout.reclaimable_keys)
                yield max(0, min(limits) - max(0, int(usage) - reclaimable))


def _iterate_memory_cgroups() -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its ancestors.

    In a container whose own cgroup is mounted as the root, only the last one exists.
    """
    for line in _read_text(CGROUP_MEMBERSHIPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            root = CGROUP_ROOT / "memory" if controllers else CGROUP_ROOT
            cgroup = PurePosixPath(name.lstrip("/"))
            yield from (root / path for path in (cgroup, *cgroup.parents))


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
