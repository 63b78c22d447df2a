"""Encode labeled rows that are not trained on, with the encoder of the training rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pipeseer.data.blocks import BLOCK_NAMES, Blocks, SparseBlock, count_rows, take_rows
from pipeseer.data.dataset import Dataset, ValidationSet, check_alignment, parse_sample_weight
from pipeseer.data.encoder import TableEncoder
from pipeseer.data.findings import DiagnosticCode
from pipeseer.data.target import check_target, match_target


class LabeledRows(NamedTuple):
    """`blocks` has every input row. `y` and `weight` have those at `indices`, which are usable."""

    blocks: Blocks
    indices: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None


def encode_labeled_rows(
    encoder: TableEncoder, classes: np.ndarray | None, X: Any, y: Any, sample_weight: Any
) -> LabeledRows:
    """Encode `X` and `y` as in training. A usable row has a target and a positive weight."""
    blocks, values = encoder.transform(X), check_target(y)
    check_alignment(X, y, values, "y", count_rows(blocks))
    weight = None if sample_weight is None else parse_sample_weight(X, sample_weight, len(values))
    target, is_labeled = match_target(y, classes, encoder.target_schema)
    indices = np.flatnonzero(is_labeled if weight is None else is_labeled & (weight > 0))
    if not len(indices):
        raise ValueError("No row has a target to score against.")
    return LabeledRows(
        blocks, indices, target[indices], None if weight is None else weight[indices]
    )


def add_validation_set(dataset: Dataset, X: Any, y: Any, sample_weight: Any) -> Dataset:
    """Append the rows of `X_val`, if it is given. They then replace the cross-validation."""
    if X is None and y is None and sample_weight is None:
        return dataset
    if X is None or y is None:
        missing = "X_val" if X is None else "y_val"
        raise ValueError(f"A validation set needs both X_val and y_val, but {missing} is None.")
    if dataset.groups is not None:
        raise ValueError(
            "groups (--group) defines cross-validation folds, which X_val (--validation) replaces. "
            "Pass only one of them."
        )
    try:
        rows = encode_labeled_rows(dataset.encoder, dataset.classes, X, y, sample_weight)
    except ValueError as error:
        raise ValueError(f"In the validation set: {error}") from error
    weight, findings = None, dataset.findings
    if dataset.weight is not None or rows.weight is not None:
        parts = dataset, rows
        weight = np.concatenate(
            [np.ones(len(p.y)) if p.weight is None else p.weight for p in parts]
        )
    findings.notes = [n for n in findings.notes if n.code is not DiagnosticCode.GROUP_LEAKAGE]
    if excluded_count := count_rows(rows.blocks) - len(rows.y):
        text = f"Excluded {excluded_count:,} validation rows with a missing target or zero weight."
        findings.add_note(DiagnosticCode.EXCLUDED_ROWS, text)
    if dataset.classes is not None and not np.ptp(rows.y):
        raise ValueError(
            f"y_val holds only the class {dataset.classes.tolist()[rows.y[0]]!r}, which would "
            "select and calibrate a model that always predicts it. At least two are required."
        )
    blocks = take_rows(rows.blocks, rows.indices, keep_sparse=True)
    return replace(
        dataset,
        blocks={name: _stack_blocks(dataset.blocks[name], blocks[name]) for name in BLOCK_NAMES},
        y=np.concatenate([dataset.y, rows.y.astype(dataset.y.dtype)]),
        weight=weight,
        validation=ValidationSet(X, rows.indices),
        parent=None,
    )


def _stack_blocks(train: Any, validation: Any) -> Any:
    if not isinstance(train, SparseBlock):
        return np.concatenate([train, np.asarray(validation)])
    matrix = validation.matrix if isinstance(validation, SparseBlock) else validation
    return SparseBlock(sparse.vstack([train.matrix, sparse.csr_array(matrix)], "csr"))
