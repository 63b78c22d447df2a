"""Read, filter and order the datasets that a directory's `manifest.csv` lists."""

import csv
import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

_REQUIRED_COLUMNS = ("name", "role", "task", "train_rows")
_TASKS = ("binary", "multiclass", "regression")


@dataclass(frozen=True)
class ManifestEntry:
    """A Parquet file with a `target` column. Rows after the first `train_rows` are test rows."""

    path: Path
    name: str
    role: str
    task: str
    train_rows: int
    family: str
    suites: frozenset[str]


def read_manifest(directory: Path) -> list[ManifestEntry]:
    path = directory / "manifest.csv"
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="", skipinitialspace=True)
            header = reader.fieldnames or ()
            if missing := [name for name in _REQUIRED_COLUMNS if name not in header]:
                raise ValueError(f"{path} has no comma-separated column {missing[0]!r}")
            rows = ({name: cell.strip() for name, cell in row.items() if name} for row in reader)
            entries = [
                _parse_entry(directory, row, f"{path}, line {reader.line_num}")
                for row in rows
                if any(row.values())
            ]
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise ValueError(f"{path} lists the table {name!r} {count} times")
    return entries


def select_entries(
    entries: Sequence[ManifestEntry], role: str, names: Collection[str], suites: Collection[str]
) -> list[ManifestEntry]:
    """Return the entries of `role`, restricted to `names` and `suites` unless they are empty."""
    roles = {entry.name: entry.role for entry in entries}
    for name in names:
        if name not in roles:
            raise ValueError(f"the manifest has no table {name!r}")
        if roles[name] != role:
            raise ValueError(f"the table {name!r} has the role {roles[name]!r}, not {role!r}")
    selected = [
        entry
        for entry in entries
        if entry.role == role
        and (not names or entry.name in names)
        and (not suites or entry.suites.intersection(suites))
    ]
    if not selected:
        suite_clause = f" and the suite {' or '.join(suites)}" if suites else ""
        raise ValueError(f"the manifest has no table with the role {role!r}{suite_clause}")
    return selected


def interleave_entries(entries: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    """Order the entries so that every prefix is a stratified sample.

    Families are visited round-robin. Within a round, tasks keep their proportions, and each task
    starts with its datasets from benchmark suites.
    """
    shuffled = sorted(entries, key=lambda entry: entry.name)
    random.Random(0).shuffle(shuffled)
    family_counts: Counter[str] = Counter()
    strata: dict[tuple[int, str], list[ManifestEntry]] = {}
    for entry in sorted(shuffled, key=lambda entry: not entry.suites):
        strata.setdefault((family_counts[entry.family], entry.task), []).append(entry)
        family_counts[entry.family] += 1
    sort_keys = {
        entry: (round_index, index / len(stratum), task)
        for (round_index, task), stratum in strata.items()
        for index, entry in enumerate(stratum)
    }
    return sorted(sort_keys, key=sort_keys.__getitem__)


def _parse_entry(directory: Path, row: dict[str, str], location: str) -> ManifestEntry:
    name, task, train_rows = row["name"], row["task"], row["train_rows"]
    if task not in _TASKS:
        raise ValueError(f"{location}: task is {task!r}, but must be one of {', '.join(_TASKS)}")
    if not train_rows.isdecimal():
        raise ValueError(f"{location}: train_rows is {train_rows!r}, but must be an integer")
    suites = frozenset(row.get("suite", "").translate(str.maketrans(",;|+", "    ")).split())
    path, family = directory / f"{name}.parquet", row.get("family") or name
    return ManifestEntry(path, name, row["role"], task, int(train_rows), family, suites)
