"""The records as flat rows, the form in which a store and its exports hold them."""

import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from functools import lru_cache, partial
from hashlib import blake2b
from math import nan
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from pipeseer.data.blocks import Task
from pipeseer.provenance.records import PROTOCOL_VERSION, Profile, Result, Status, StopReason
from pipeseer.space.pipeline import Move
from pipeseer.space.renamed_hyperparameters import rename_hyperparameters
from pipeseer.space.syntax import parse_pipeline

SKETCH_DTYPE = np.dtype("<f4")

# These strings identify a stop reason in stores and in model format 1. Never change them.
_STOP_REASON_IDS: dict[str, str] = {
    StopReason.TRUNCATED: "stopped by the clock, and kept as far as it got",
    StopReason.PAUSED: "paused",
    StopReason.PRUNED: "stopped early, far behind the best",
    StopReason.TIMEOUT: "the time was up",
}
_STOP_REASONS = {identifier: reason for reason, identifier in _STOP_REASON_IDS.items()}
_STATUSES = get_args(Status)

# A store may mix former and current hyperparameter names, so they are migrated on every read.
_migrate_pipeline = lru_cache(maxsize=16384)(rename_hyperparameters)
_migrate_production = lru_cache(maxsize=4096)(partial(rename_hyperparameters, sort=False))
_parse_pipeline = lru_cache(maxsize=4096)(parse_pipeline)


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=lambda number: number.item())


def compute_digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=8).digest()


class TableRow(NamedTuple):
    """A dataset. Its id is a hash of the other fields, so it is the same in every store."""

    table_id: str
    name: str | None
    family: str | None
    task: Task
    statistics: str

    @staticmethod
    def from_profile(profile: Profile, name: str | None, family: str | None) -> TableRow:
        statistics = to_json({key: float(n) for key, n in sorted(profile.statistics.items())})
        fields = (name, family, profile.task, statistics)
        return TableRow(compute_digest(to_json(fields)).hex(), *fields)

    def to_profile(self) -> Profile:
        if compute_digest(to_json(self[1:])).hex() != self.table_id:
            raise ValueError(f"the table {self.table_id!r} does not match its checksum")
        return Profile(self.task, json.loads(self.statistics))

    @property
    def family_key(self) -> str:
        """Equal for all datasets with the same data, so that they are held out together."""
        return self.family or self.name or self.table_id


class RunRow(NamedTuple):
    """A run. It keeps its id in other stores, so that merging never duplicates it.

    The fields from `scores` to `versions`, except `protocol`, are JSON.
    """

    run_id: int
    table_id: str
    pipeline: str
    status: Status
    reason: str = ""
    loss: float | None = None
    seconds: float | None = None
    stages: int | None = None
    rows: int | None = None
    scores: str = "{}"
    test_scores: str = "{}"
    fold_losses: str = "[]"
    fold_seconds: str = "[]"
    derivation: str = "[]"
    protocol: int = PROTOCOL_VERSION
    versions: str = "{}"
    sketch: bytes | None = None
    test_sketch: bytes | None = None

    @staticmethod
    def from_result(table_id: str, result: Result, versions: Mapping[str, int]) -> RunRow:
        names = sorted({step.name for step in result.pipeline.steps()})
        return RunRow(
            run_id=secrets.randbits(63),
            table_id=table_id,
            pipeline=str(result.pipeline),
            status=result.status,
            reason=_encode_reason(result.reason),
            loss=None if result.loss is None else float(result.loss),
            seconds=float(result.seconds),
            stages=None if result.stages is None else int(result.stages),
            rows=None if result.rows is None else int(result.rows),
            scores=to_json(result.scores),
            test_scores=to_json(result.test_scores),
            fold_losses=to_json(result.fold_losses),
            fold_seconds=to_json(result.fold_seconds),
            derivation=to_json([astuple(move) for move in result.derivation]),
            versions=to_json({name: versions[name] for name in names if name in versions}),
            sketch=_encode_sketch(result.sketch),
            test_sketch=_encode_sketch(result.test_sketch),
        )

    @staticmethod
    def from_stored_values(values: Iterable[Any]) -> RunRow:
        """Build a row from a file's values, with current hyperparameter names in `pipeline`."""
        run_id, table_id, pipeline, status, *other_values = values
        if status not in _STATUSES:
            raise ValueError(f"the run {run_id} has the invalid status {status!r}")
        return RunRow(run_id, table_id, _migrate_pipeline(pipeline), status, *other_values)

    def is_current(self, versions: Mapping[str, int]) -> bool:
        """Whether the run used the current protocol and these versions of the primitives."""
        recorded = json.loads(self.versions).items()
        return self.protocol == PROTOCOL_VERSION and all(versions.get(n) == v for n, v in recorded)

    def to_result(self) -> Result:
        moves = json.loads(self.derivation)
        return Result(
            pipeline=_parse_pipeline(self.pipeline),
            status=self.status,
            reason=decode_reason(self.reason),
            scores=json.loads(self.scores),
            loss=self.loss,
            fold_losses=tuple(json.loads(self.fold_losses)),
            fold_seconds=tuple(json.loads(self.fold_seconds)),
            seconds=nan if self.seconds is None else self.seconds,
            stages=self.stages,
            rows=self.rows,
            derivation=tuple(Move(_migrate_production(name), *rest) for name, *rest in moves),
            test_scores=json.loads(self.test_scores),
            sketch=decode_sketch(self.sketch),
            test_sketch=decode_sketch(self.test_sketch),
        )


class AttachmentRow(NamedTuple):
    """One version of an attachment. `written` is in nanoseconds since the Unix epoch."""

    attachment: str
    written: int
    content: bytes


class Rows(NamedTuple):
    """All or part of a store."""

    tables: Sequence[TableRow] = ()
    runs: Sequence[RunRow] = ()
    attachments: Sequence[AttachmentRow] = ()

    def validate_values(self) -> None:
        """Decode every row, so that damage is reported before it is copied or used."""
        for table in self.tables:
            table.to_profile()
        for run in self.runs:
            run.to_result()
            json.loads(run.versions)


def build_runs_frame(runs: Sequence[RunRow]) -> pd.DataFrame:
    """Return a row per run, with a column per metric."""
    frame = pd.DataFrame(runs, columns=RunRow._fields).drop(columns="derivation")

    def parse_field(field: str) -> list[Any]:  # One long document parses faster than many short.
        return json.loads(f"[{','.join(getattr(run, field) for run in runs)}]")

    frame["reason"] = pd.Series([str(decode_reason(run.reason)) for run in runs], dtype=str)
    for field in ("fold_losses", "fold_seconds", "versions"):
        frame[field] = pd.Series(parse_field(field), dtype=object)
    for field in ("sketch", "test_sketch"):
        frame[field] = pd.Series([decode_sketch(getattr(run, field)) for run in runs], dtype=object)
    for field, prefix in (("scores", "score_"), ("test_scores", "test_score_")):
        frame = frame.drop(columns=field).join(pd.DataFrame(parse_field(field)).add_prefix(prefix))
    return frame.astype({"loss": float, "seconds": float, "stages": "Int64", "rows": "Int64"})


def decode_reason(text: str) -> StopReason | str:
    return _STOP_REASONS.get(text, text)


def decode_sketch(sketch: bytes | None) -> np.ndarray | None:
    return None if sketch is None else np.frombuffer(sketch, SKETCH_DTYPE).copy()


def _encode_reason(reason: StopReason | str) -> str:
    """An error message may quote cell values, so it is cut at the first bracket or quoted value."""
    text = _STOP_REASON_IDS.get(reason) or re.split(r"[\[{]|: ['\"]", reason)[0].strip()
    return text.encode(errors="backslashreplace").decode()


def _encode_sketch(sketch: np.ndarray | None) -> bytes | None:
    if sketch is None:
        return None
    if sketch.ndim != 1:
        raise ValueError(f"sketch must be one-dimensional, got shape {sketch.shape}")
    return sketch.astype(SKETCH_DTYPE).tobytes()
