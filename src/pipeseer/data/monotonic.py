"""Resolve the `monotonic_cst` parameter against an encoded dataset."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pipeseer.data.dataset import Dataset
from pipeseer.data.findings import DiagnosticCode, format_names
from pipeseer.data.type_inference import find_column_position


def add_monotonic_constraints(dataset: Dataset, monotonic_cst: Mapping[Any, int] | None) -> Dataset:
    """Return `dataset` with `monotonic_signs`, and describe them in its findings."""
    directions = _parse_directions(dataset, monotonic_cst or {})
    if not directions:
        return dataset
    if dataset.task == "multiclass":
        raise ValueError(
            "monotonic_cst needs a numeric target or two classes, because more classes have no "
            "order for a probability to follow."
        )
    encoder, signs = dataset.encoder, []
    for index, schema in enumerate(encoder.get_block_columns("numbers")):
        if direction := directions.get(schema.position):
            signs.append((index, -direction if dataset.positive_index == 0 else direction))
            if schema.name not in encoder.sentinel_columns_:
                # Otherwise a new value such as 99999 would be missing, and break the order.
                schema.is_declared, encoder.sentinel_limits_[:, index] = True, (-np.inf, np.inf)
    subject = "The prediction"
    if dataset.classes is not None:
        subject = f"The probability of {dataset.classes.tolist()[dataset.positive_index or 0]!r}"
    for direction, verb in ((1, "falls"), (-1, "rises")):
        columns = dataset.findings.columns
        if names := [columns[key].name for key, value in directions.items() if value == direction]:
            text = f"{subject} never {verb} with an increase in: {format_names(names)}."
            dataset.findings.add_note(DiagnosticCode.MONOTONIC, text)
    return replace(dataset, monotonic_signs=tuple(signs))


def _parse_directions(dataset: Dataset, monotonic_cst: Mapping[Any, int]) -> dict[int, int]:
    """Return 1 or -1 by column position. A dropped column satisfies any constraint."""
    columns, directions = dataset.findings.columns, {}
    names = [column.name for column in columns]
    for key, direction in monotonic_cst.items():
        column = columns[position := find_column_position(names, key, "monotonic_cst")]
        if isinstance(direction, bool) or direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst[{key!r}] must be 1 (increasing), -1 (decreasing) or 0 (no "
                f"constraint); got {direction!r}."
            )
        if direction and column.column_type not in ("number", "dropped"):
            raise ValueError(
                f"monotonic_cst needs numeric columns, but {column.name!r} has the type "
                f"{column.column_type!r}. Encode its order as numbers or, if it holds numbers, "
                f"pass column_types={{{column.name!r}: 'number'}}."
            )
        if direction:
            directions[position] = int(direction)
    return directions
