"""A store as one compact Parquet file: a row for each table, each run and each attachment.

Scores and times keep seven significant digits. A sketch is stored as its difference from the sketch
of the dataset's best run, quantized to int8. The distances between good pipelines, which are small
relative to the sketches, therefore stay precise.
"""

import json
from collections.abc import Collection, Sequence
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeseer.provenance.database import (
    SCHEMA_VERSION,
    StoreError,
    check_version,
    report_corruption,
)
from pipeseer.provenance.rows import SKETCH_DTYPE, AttachmentRow, Rows, RunRow, TableRow, to_json
from pipeseer.runtime.atomic_write import open_atomic

_VERSION_KEY = b"pipeseer_store"
_SKETCH_FIELDS = ("sketch", "test_sketch")
_ROUNDED_FIELDS = ("scores", "test_scores", "fold_losses", "fold_seconds", "derivation")
_COLUMN_TYPES = {
    **dict.fromkeys((*TableRow._fields, *RunRow._fields), pa.string()),
    **dict.fromkeys(("run_id", "stages", "rows", "protocol"), pa.int64()),
    **dict.fromkeys(("loss", "seconds", *(f"{s}_scale" for s in _SKETCH_FIELDS)), pa.float64()),
    **dict.fromkeys((*_SKETCH_FIELDS, *(f"{s}_centre" for s in _SKETCH_FIELDS)), pa.binary()),
}
_ATTACHMENT_TYPES = {"attachment": pa.string(), "written": pa.int64(), "content": pa.binary()}
_SCHEMA = pa.schema(_COLUMN_TYPES | _ATTACHMENT_TYPES, metadata={_VERSION_KEY: str(SCHEMA_VERSION)})
_SCHEMAS = {1: pa.schema(_COLUMN_TYPES), 2: _SCHEMA}


def write_archive(path: Path, rows: Rows) -> None:
    """Write `rows`, and replace `path` atomically."""
    records = [run._asdict() for run in rows.runs]
    for record in records:
        for field in _ROUNDED_FIELDS:
            record[field] = to_json(json.loads(record[field], parse_float=_round_number))
    for field in _SKETCH_FIELDS:
        _quantize_sketches(records, field)
    tables = [table._asdict() for table in rows.tables]
    attachments = [attachment._asdict() for attachment in rows.attachments]
    content = pa.Table.from_pylist([*tables, *records, *attachments], _SCHEMA)
    try:
        with open_atomic(path) as file:
            pq.write_table(
                content, file, compression="zstd", compression_level=12, write_page_checksum=True
            )
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror or error}") from error


def read_parquet(path: Path) -> pa.Table:
    if not path.is_file():
        raise StoreError(f"there is no file {path}")
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read()
    except (OSError, pa.ArrowException) as error:
        raise StoreError(f"cannot read {path} as Parquet: {error}") from error


def read_archive(path: Path, table_ids: Collection[str] | None = None) -> Rows:
    """Read the rows of an export. `table_ids`, if given, selects the runs."""
    content = read_parquet(path)
    version = (content.schema.metadata or {}).get(_VERSION_KEY, b"")
    if version.isdigit():
        check_version(path, int(version))
    if not version.isdigit() or not content.schema.equals(_SCHEMAS[int(version)]):
        raise StoreError(f"{path} is not a file that `pipeseer store export` wrote")
    if table_ids is not None:
        is_selected = pc.is_in(content["table_id"], pa.array(list(table_ids), pa.string()))
        content = content.filter(pc.or_(content["run_id"].is_null(), is_selected))
    with report_corruption(path):
        return _decode_records(content)


def _decode_records(content: pa.Table) -> Rows:
    tables, runs, attachments = [], [], []
    for record in content.to_pylist():
        if record.get("attachment") is not None:
            attachments.append(AttachmentRow(*(record[field] for field in AttachmentRow._fields)))
        elif record["run_id"] is None:
            tables.append(TableRow(*(record[field] for field in TableRow._fields)))
        else:
            record |= {field: _dequantize_sketch(record, field) for field in _SKETCH_FIELDS}
            runs.append(RunRow.from_stored_values(record[field] for field in RunRow._fields))
    return Rows(tables, runs, attachments)


def _round_number(number: str) -> float:
    return float(f"{float(number):.7g}")


def _quantize_sketches(records: Sequence[dict[str, Any]], field: str) -> None:
    centers: dict[tuple[str, int], np.ndarray] = {}
    sketched = (record for record in records if record[field] is not None)
    for record in sorted(sketched, key=_get_sort_key):
        sketch = np.frombuffer(record[field], SKETCH_DTYPE)
        finite = np.where(np.isfinite(sketch), sketch, 0).astype(SKETCH_DTYPE)
        center = centers.setdefault((record["table_id"], len(sketch)), finite)
        difference = finite.astype(np.float64) - center
        scale = float(np.abs(difference).max(initial=0)) / 127
        record[field] = np.rint(difference / (scale or 1)).astype(np.int8).tobytes()
        record[f"{field}_centre"] = center.tobytes()
        record[f"{field}_scale"] = scale if np.isfinite(sketch).all() else np.nan


def _get_sort_key(record: dict[str, Any]) -> tuple[bool, float]:
    return record["status"] != "ok", inf if record["loss"] is None else record["loss"]


def _dequantize_sketch(record: dict[str, Any], field: str) -> bytes | None:
    if record[field] is None:
        return None
    difference = np.frombuffer(record[field], np.int8) * record[f"{field}_scale"]
    center = np.frombuffer(record[f"{field}_centre"], SKETCH_DTYPE)
    return (center + difference).astype(SKETCH_DTYPE).tobytes()
