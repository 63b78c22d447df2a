"""Build the encoded dataset that pipelines train on."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, Blocks, MonotonicSigns, Task, take_rows
from pipeseer.data.columns import StringColumn, TimestampColumn, to_column_data
from pipeseer.data.encoder import TableEncoder
from pipeseer.data.findings import DataDiagnostics, DiagnosticCode, LeakWarning, format_names
from pipeseer.data.identifiers import has_identifier_name
from pipeseer.data.labels import encode_groups, get_labeled_mask, to_label_array
from pipeseer.data.leaks import find_leaks, has_group_leakage
from pipeseer.data.limits import check_shape
from pipeseer.data.multi_target import combine_targets, name_target_in_errors
from pipeseer.data.parsing.number_inference import parse_number_column
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.table import Table
from pipeseer.data.target import (
    check_target,
    encode_classes,
    find_positive_index,
    fit_numeric_target,
    get_decimal_hint,
    get_target_name,
    parse_numeric_target,
)
from pipeseer.data.type_inference import NUMERIC_TYPES, SchemaInference
from pipeseer.runtime.private_apis import safe_indexing
from pipeseer.tasks.target import TargetSpec


@dataclass(frozen=True)
class ValidationSet:
    """The raw table `X_val`, and the indices of its rows that validate."""

    X: Any
    indices: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """The encoded rows that have a target and a positive weight."""

    blocks: Blocks  # With a time column, also "time": float64 of shape (rows, 1).
    y: np.ndarray  # int32 indices into `classes`, or float64.
    task: Task
    classes: np.ndarray | None
    positive_index: int | None  # An index into `classes`, for a binary task.
    weight: np.ndarray | None  # Positive float64.
    groups: np.ndarray | None  # int32 codes from 0.
    encoder: TableEncoder  # Fitted.
    findings: DataDiagnostics
    row_mask: np.ndarray  # The mask of the input rows that are included.
    monotonic_signs: MonotonicSigns = ()
    validation: ValidationSet | None = None  # Its rows follow those of `row_mask`.
    parent: Dataset | None = None  # With several targets: the rows of all, which define the folds.

    @property
    def validation_row_count(self) -> int:
        return 0 if self.validation is None else len(self.validation.indices)


class _EncodedTarget(NamedTuple):
    y: np.ndarray
    row_mask: np.ndarray
    spec: TargetSpec
    schema: ColumnSchema | None
    findings: DataDiagnostics


def build_dataset(
    X: Any, y: Any, *, encoder: TableEncoder | None = None, **options: Any
) -> Dataset:
    """Call `build_datasets` for one target."""
    return build_datasets(X, [y], encoders=[] if encoder is None else [encoder], **options)[0]


def build_datasets(
    X: Any,
    targets: Sequence[Any],
    *,
    classify: bool,
    sample_weight: Any = None,
    groups: Any = None,
    time_column: Any = None,
    column_types: Any = None,
    ignore: Any = (),
    pos_label: Any = None,
    allows_text: bool = True,
    encoders: Sequence[TableEncoder] = (),
) -> list[Dataset]:
    """Validate a table and its targets, infer the column types, and encode the table once.

    Unfitted `encoders`, one for each target, supply the schemas instead. `allows_text=False` drops
    text columns.
    """
    if len(shape := getattr(X, "shape", ())) == 2:
        check_shape(*shape)  # Before anything is converted.
    table = Table(X)
    check_shape(row_count := table.row_count, table.column_count)
    weight = None if sample_weight is None else parse_sample_weight(X, sample_weight, row_count)
    encoded = []
    for index, y in enumerate(targets):
        with name_target_in_errors(name := get_target_name(y), len(targets)):
            check_alignment(X, y, check_target(y), "y", row_count)
            column_types, target_type = split_column_types(column_types, name, table)
            values: np.ndarray | None = None
            schema: ColumnSchema | None = None
            if not classify and encoders:
                values = parse_numeric_target(y, schema := encoders[index].target_schema)
            elif not classify:
                values, schema = fit_numeric_target(y, table, target_type)
            label = pos_label.get(name) if isinstance(pos_label, Mapping) else pos_label
            encoded.append(_encode_target(y, values, schema, weight, label))
    if isinstance(pos_label, Mapping) and not encoders:
        names = list(map(get_target_name, targets))
        if unknown := [key for key in pos_label if key not in names]:
            raise ValueError(f"pos_label names {unknown[0]!r}, but the targets are {names}.")
    row_mask, strata = combine_targets([t.row_mask for t in encoded], [t.y for t in encoded])
    findings = DataDiagnostics(task := encoded[0].spec.task)
    group_codes = None if groups is None else parse_groups(X, groups, row_mask, findings)

    table.select_rows(row_mask)
    if encoders:
        encoder = encoders[0]
    else:
        inference = SchemaInference(table, findings, column_types, ignore)
        encoder = create_encoder(inference, strata, classify, time_column, allows_text)
    blocks = encoder.fit_transform(table)
    if listed := format_names(encoder.sentinel_columns_):
        text = f"Missing-value codes, such as -9999, are treated as missing in: {listed}."
        findings.add_note(DiagnosticCode.MISSING_VALUES, text)
    weight = None if weight is None else weight[row_mask]
    shared = Dataset(
        blocks, strata, task, None, None, weight, group_codes, encoder, findings, row_mask
    )
    return [_select_target(shared, target, len(targets) > 1) for target in encoded]


def _encode_target(
    y: Any,
    values: np.ndarray | None,
    schema: ColumnSchema | None,
    weight: np.ndarray | None,
    pos_label: Any,
) -> _EncodedTarget:
    """`values` is the parsed target of a regression, and None for classification."""
    findings = DataDiagnostics("regression")
    is_labeled = get_labeled_mask(y) if values is None else ~np.isnan(values)
    row_mask = select_training_rows(is_labeled, weight, findings)
    classes, target = (
        encode_classes(y, row_mask, findings) if values is None else (None, values[row_mask])
    )
    spec = TargetSpec(classes, find_positive_index(classes, pos_label, findings))
    if target.min() == target.max():
        text = f"The target is {target[0]:g} in every row."
        findings.add_note(DiagnosticCode.TARGET, text, prominent=True)
    return _EncodedTarget(target, row_mask, spec, schema, findings)


def _select_target(shared: Dataset, target: _EncodedTarget, has_siblings: bool) -> Dataset:
    """Return the rows of `shared` that have `target`, and check them for leakage."""
    blocks, weight, groups, spec = shared.blocks, shared.weight, shared.groups, target.spec
    if len(target.y) < len(shared.y):
        rows = np.flatnonzero(target.row_mask[shared.row_mask])
        blocks = take_rows(blocks, rows, keep_sparse=True)
        weight = None if weight is None else weight[rows]
        groups = None if groups is None else pd.factorize(groups[rows])[0].astype(np.int32)
    encoder, classify = copy.copy(shared.encoder), spec.classes is not None
    encoder.target_schema = target.schema
    notes = target.findings.notes + shared.findings.notes
    findings = replace(shared.findings, task=spec.task, notes=notes)
    if encoder.columns:
        report_target_leakage(blocks, target.y, classify, encoder, findings)
    if groups is None and encoder.time_schema is None:
        report_group_leakage(blocks, target.y, classify, encoder, findings)
    labels, parent = (spec.classes, spec.positive_index), shared if has_siblings else None
    return Dataset(
        blocks,
        target.y,
        spec.task,
        *labels,
        weight,
        groups,
        encoder,
        findings,
        target.row_mask,
        parent=parent,
    )


def split_column_types(
    column_types: Any, target_name: str, table: Table
) -> tuple[dict[Any, str], str | None]:
    """Return the declared types of the features, and that of the target."""
    if column_types is not None and not isinstance(column_types, Mapping):
        raise ValueError(f"column_types must map columns to types, got {column_types!r}.")
    types = dict(column_types or {})
    if target_name not in types or target_name in table.get_names():
        return types, None
    if (target_type := types.pop(target_name)) not in NUMERIC_TYPES:
        raise ValueError(
            f"The type of the target {target_name!r} must be one of {NUMERIC_TYPES}, got "
            f"{target_type!r}."
        )
    return types, target_type


def create_encoder(
    inference: SchemaInference, y: np.ndarray, classify: bool, time_column: Any, allows_text: bool
) -> TableEncoder:
    position = None if time_column is None else inference.get_position(time_column, "time_column")
    schemas = inference.infer_schemas(y, classify, position, allows_text)
    time_schema = None if position is None else inference.schemas[position]
    if time_schema and time_schema.column_type not in ("number", "date"):
        raise ValueError(
            f"time_column={time_schema.name!r} must hold dates or numbers. If it holds dates in "
            "an unusual format, give that format in `column_types`."
        )
    if not schemas:
        text = "No column is usable, so every row gets the same prediction."
        inference.findings.add_note(DiagnosticCode.DROPPED_COLUMNS, text, prominent=True)
    table = inference.table
    return TableEncoder(schemas, table.column_count, table.header is not None, time_schema)


def take_raw_rows(X: Any, rows: Any) -> Any:
    """Return the rows at these indices, in the table's own type."""
    if isinstance(X, Mapping):
        return {name: take_raw_rows(column, rows) for name, column in X.items()}
    return safe_indexing(X.tocsr() if sparse.issparse(X) else X, rows)


def check_alignment(X: Any, argument: Any, values: np.ndarray, name: str, row_count: int) -> None:
    """Check that the per-row `argument`, converted to `values`, has the rows of `X`."""
    if values.shape != (row_count,):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {row_count:,} "
            f"rows, so {name} should have the shape {(row_count,)}, but it has {values.shape}."
        )
    has_indexes = isinstance(X, pd.DataFrame) and isinstance(argument, pd.Series | pd.DataFrame)
    if has_indexes and not X.index.equals(argument.index):
        raise ValueError(
            f"X and {name} have different indexes, so their rows may not correspond. Pass "
            f"{name}.loc[X.index] to align them by index, or {name}.to_numpy() by position."
        )


def parse_sample_weight(X: Any, sample_weight: Any, row_count: int) -> np.ndarray:
    values = to_label_array(sample_weight)
    values = np.full(row_count, values) if values.ndim == 0 else values
    check_alignment(X, sample_weight, values, "sample_weight", row_count)
    column = to_column_data(values)
    if isinstance(column, StringColumn):
        column = parse_number_column(column, get_decimal_hint(sample_weight)).parsed.values[
            column.codes
        ]
    weight = (
        np.full(row_count, np.nan) if isinstance(column, TimestampColumn) else column.astype(float)
    )
    if (is_invalid := ~(weight >= 0) | np.isinf(weight)).any():
        raise ValueError(
            f"sample_weight must hold finite numbers that are not negative, but "
            f"{is_invalid.sum():,} of {row_count:,} rows do not: the first is "
            f"{values[is_invalid][:1].tolist()[0]!r}, at index {is_invalid.argmax()}."
        )
    if not weight.any():
        raise ValueError("Every sample weight is zero: at least one must be positive.")
    return weight


def select_training_rows(
    is_labeled: np.ndarray, weight: np.ndarray | None, findings: DataDiagnostics
) -> np.ndarray:
    if not is_labeled.any():
        raise ValueError("Input y contains NaN or another missing value in every row.")
    row_mask = is_labeled if weight is None else is_labeled & (weight > 0)
    for mask, reason in (
        (~is_labeled, "a missing target"),
        (is_labeled & ~row_mask, "a weight of zero"),
    ):
        if count := np.count_nonzero(mask):
            text = f"Excluded {count:,} of {len(row_mask):,} rows with {reason}."
            findings.add_note(DiagnosticCode.EXCLUDED_ROWS, text)
    if (count := np.count_nonzero(row_mask)) < 2:
        raise ValueError(f"There is {count} sample to train on, and at least 2 are required.")
    return row_mask


def parse_groups(
    X: Any, groups: Any, row_mask: np.ndarray, findings: DataDiagnostics
) -> np.ndarray:
    values = to_label_array(groups)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    check_alignment(X, groups, values, "groups", len(row_mask))
    codes, missing_count = encode_groups(values[row_mask])
    if missing_count:
        text = f"The {missing_count:,} rows with a missing group are treated as one group."
        findings.add_note(DiagnosticCode.MISSING_VALUES, text)
    return codes


def report_target_leakage(
    blocks: Blocks, y: np.ndarray, classify: bool, encoder: TableEncoder, findings: DataDiagnostics
) -> None:
    if leaks := find_leaks(blocks, y, classify):
        names = {block: encoder.get_block_names(block) for block in {block for block, _ in leaks}}
        listed = format_names([repr(names[block][index]) for block, index in leaks])
        text = (
            f"Possible target leakage in {listed}: one column alone predicts the target almost "
            "perfectly. If it is not available at prediction time, add it to `ignore`, or the "
            "score will be too optimistic."
        )
        findings.add_note(DiagnosticCode.TARGET_LEAKAGE, text, prominent=True)
        warnings.warn(text, LeakWarning, stacklevel=2)


def report_group_leakage(
    blocks: Blocks, y: np.ndarray, classify: bool, encoder: TableEncoder, findings: DataDiagnostics
) -> None:
    for block in ("numbers", "categories") if encoder.has_names else ():
        for index, name in enumerate(encoder.get_block_names(block)):
            if not has_identifier_name(name):
                continue
            ids = blocks[block][:, index]
            ids = ids if block == "numbers" else np.where(ids < FIRST_CATEGORY_CODE, np.nan, ids)
            if has_group_leakage(ids, y, classify):
                findings.add_note(
                    DiagnosticCode.GROUP_LEAKAGE,
                    f"Rows that share a value of {name!r} have similar targets and occur in both "
                    "training and validation, so the score holds only for ids seen in training. To "
                    "score new ids, group the rows by this column (groups=, or --group).",
                    prominent=True,
                )
