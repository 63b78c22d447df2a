"""Format 1 classes of the `data` package."""

from typing import Any

import numpy as np

from pipeseer.data.encoder import TableEncoder
from pipeseer.data.findings import ColumnFinding, DataDiagnostics, Diagnostic, DiagnosticCode
from pipeseer.data.schema import ColumnSchema
from pipeseer.saving.migrations.rules import ClassMigration, rename_keys
from pipeseer.saving.registry import State

_SCHEMA_KEYS = {
    "kind": "column_type",
    "whole": "is_integer",
    "format": "date_format",
    "repeated": "is_duplicate_name",
}


def _convert_schema(column: dict[str, Any]) -> ColumnSchema:
    fields = rename_keys(column, _SCHEMA_KEYS)
    if fields.get("source") == "moment":
        fields["source"] = "timestamp"
    if fields.pop("percent", False):
        fields["notation"] = "percent"
    if fields.pop("blanks", None):  # The unparsable values themselves, without their counts.
        fields["unparsed_fraction"] = 0.02
    if years := fields.pop("years", None):
        fields["year_range"] = tuple(years)
    if fields["column_type"] == "date":  # Format 1 took naive times for UTC.
        fields["time_zone"] = "UTC"
    elif fields.get("source") == "string":  # Format 1 took `12:30` for hours and minutes.
        fields["duration_unit"] = 3600
    # Format 1 neither detected missing-value codes nor compared currencies.
    return ColumnSchema(**fields, is_declared=True)


def _add_fitted_attributes(state: State) -> None:
    if "categories_" in state:
        numeric_count = sum(schema.column_type == "number" for schema in state["columns"])
        state["sentinel_limits_"] = np.tile([[-np.inf], [np.inf]], numeric_count)
        state["sentinel_columns_"] = []
        state["frequent_category_counts_"] = [0] * len(state["categories_"])


MIGRATIONS = {
    "ColumnFinding": ClassMigration(ColumnFinding, renamed={"kind": "column_type"}),
    "Findings": ClassMigration(DataDiagnostics),
    "Note": ClassMigration(Diagnostic, added={"code": DiagnosticCode.OTHER}),
    "TableEncoder": ClassMigration(
        TableEncoder,
        renamed={
            "n_columns": "column_count",
            "named": "has_names",
            "time": "time_schema",
            "levels_": "categories_",
            "spellings_": "category_aliases_",
            "extremes_": "clip_values_",
            "gaps_": "missing_rates_",
        },
        converted={
            "columns": lambda columns: [_convert_schema(column) for column in columns],
            "time_schema": lambda column: column and _convert_schema(column),
        },
        update=_add_fitted_attributes,
    ),
}
