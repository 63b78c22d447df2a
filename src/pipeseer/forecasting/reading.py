"""Infer the schema of a long training table, and convert the table to a panel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pipeseer.data.dataset import check_alignment, split_column_types
from pipeseer.data.findings import ColumnFinding, DataDiagnostics, DiagnosticCode, format_names
from pipeseer.data.limits import check_shape
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.table import Table, format_column_name, sample_evenly
from pipeseer.data.target import check_target, fit_numeric_target, get_target_name
from pipeseer.data.type_inference import SchemaInference
from pipeseer.forecasting import columns
from pipeseer.forecasting.panel import TASK, Covariate, CovariateRole, Panel, PanelSchema
from pipeseer.forecasting.rows import Rows, build_panel, sort_rows
from pipeseer.forecasting.seasonality import detect_season
from pipeseer.forecasting.time_grid import Times, Transitions, infer_time_grid
from pipeseer.runtime.text import format_count

MIN_CONTEXT_LENGTH, MAX_CONTEXT_LENGTH = 96, 5000


@dataclass(frozen=True)
class TableOptions:
    """The parameters of `AutoForecaster` that describe the table."""

    horizon: int
    time_column: Any
    id_column: Any = None
    known_covariates: Any = None
    seasons: Any = None
    column_types: Any = None
    ignore: Any = ()


def to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if pd.api.types.is_list_like(value) else [value]


def read_training_table(
    X: Any, y: Any, options: TableOptions
) -> tuple[PanelSchema, Panel, DataDiagnostics]:
    """Infer the frequency, the seasons and the covariates' roles, and build the panel."""
    key_names = [options.time_column, *to_list(options.id_column)]
    table = columns.create_table(X, key_names)
    check_shape(table.row_count, table.column_count)
    check_alignment(X, y, check_target(y), "y", table.row_count)
    column_types, target_type = split_column_types(options.column_types, get_target_name(y), table)
    options = replace(options, column_types=column_types)
    values, target = fit_numeric_target(y, table, target_type)
    if np.isnan(values).all():
        raise ValueError("y is missing in every row.")
    findings = DataDiagnostics(TASK)
    time_column, id_names, schemas = _infer_columns(table, y, values, options, findings)
    # Inference replaces columns by their parsed values, which lack the offsets of local times.
    table = columns.create_table(X, key_names)
    date_format = columns.infer_integer_date_format(table, time_column)
    series, ids = columns.read_ids(table, id_names, "X")
    time_codes, times = columns.read_times(table, time_column, date_format, "X")
    order = sort_rows(series, time_codes)
    series, time_codes = series[order], time_codes[order]
    is_date = time_column.column_type == "date" or date_format is not None
    transitions = _count_transitions(series, time_codes, times)
    grid = infer_time_grid(times, transitions, is_date, time_column.time_zone)
    known_names = _resolve_known_names(table, options)
    covariates, matrix = [], np.empty((table.row_count, len(schemas)), np.float32)
    for index, schema in enumerate(schemas):
        categories = columns.find_frequent_categories(table, schema)
        column = matrix[:, index] = columns.read_covariate(table, schema, categories, "X")[order]
        role = _infer_role(column, series, schema.name, known_names)
        covariates.append(Covariate(schema, role, categories, bool(np.isnan(column).any())))
    panel_schema = PanelSchema(
        time_column, date_format, id_names, target, tuple(covariates), grid, int(options.horizon)
    )
    rows = Rows.from_times(panel_schema, ids, series, time_codes, times, values[order], matrix)
    panel = build_panel(panel_schema, rows, findings)
    panel_schema = _add_seasons(panel_schema, panel, options.seasons)
    _describe_panel(panel_schema, panel, findings)
    return panel_schema, panel, findings


def _infer_columns(
    table: Table, y: Any, values: np.ndarray, options: TableOptions, findings: DataDiagnostics
) -> tuple[ColumnSchema, tuple[str, ...], list[ColumnSchema]]:
    """Return the time column, the names of the id columns, and the covariates."""
    locate = SchemaInference(table, findings, {}, ()).get_position
    time_position, names = locate(options.time_column, "time_column"), table.get_names()
    id_positions = [locate(key, "id_column") for key in to_list(options.id_column)]
    if time_position in id_positions:
        raise ValueError(f"{options.time_column!r} cannot be both time_column and id_column.")
    reasons = {names[position]: "series id" for position in id_positions}
    if (target_name := get_target_name(y)) in names and getattr(y, "name", None) is not None:
        reasons[target_name] = "the target"
    ignored = [*to_list(options.ignore), *reasons]
    inference = SchemaInference(table, findings, options.column_types, ignored)
    schemas = inference.infer_schemas(np.nan_to_num(values), False, time_position, False)
    time_column = inference.schemas[time_position]
    if time_column.column_type not in ("number", "date"):
        raise ValueError(
            f"time_column={time_column.name!r} must hold at least two dates or numbers. If it "
            "holds dates in an unusual format, give that format in `column_types`."
        )
    schemas = [schema for schema in schemas if schema.position != time_position]
    reasons |= {s.name: "dates are not covariates" for s in schemas if s.column_type == "date"}
    findings.columns = [
        ColumnFinding(column.name, "dropped", reasons[column.name])
        if column.name in reasons
        else column
        for position, column in enumerate(findings.columns)
        if position not in id_positions
    ]
    id_names = tuple(names[position] for position in id_positions)
    return time_column, id_names, [schema for schema in schemas if schema.name not in reasons]


def _count_transitions(series: np.ndarray, time_codes: np.ndarray, times: Times) -> Transitions:
    is_transition = (series[1:] == series[:-1]) & (time_codes[1:] != time_codes[:-1])
    if not is_transition.any():
        raise ValueError(
            "The frequency cannot be inferred, because no series has rows at two different times. "
            "Check that time_column and id_column name the right columns."
        )
    pairs = time_codes[:-1] * len(times.utc) + time_codes[1:]
    counts = pd.Series(pairs[is_transition]).value_counts(sort=False)
    earlier, later = np.divmod(counts.index.to_numpy(), len(times.utc))
    return Transitions(earlier, later, counts.to_numpy())


def _resolve_known_names(table: Table, options: TableOptions) -> set[str] | None:
    if options.known_covariates is None:
        return None
    names = set(map(format_column_name, to_list(options.known_covariates)))
    for name in sorted(names.difference(table.get_names())):
        raise ValueError(
            f"known_covariates names the column {name!r}, which X does not have. Its columns are: "
            f"{format_names(table.get_names())}."
        )
    return names


def _infer_role(
    column: np.ndarray, series: np.ndarray, name: str, known_names: set[str] | None
) -> CovariateRole:
    if known_names is not None and name in known_names:
        return "known"
    is_missing = np.isnan(column)
    is_equal = (column[1:] == column[:-1]) | (is_missing[1:] & is_missing[:-1])
    if (is_equal | (series[1:] != series[:-1])).all():
        return "static"
    return "known" if known_names is None else "past"


def _add_seasons(schema: PanelSchema, panel: Panel, declared: Any) -> PanelSchema:
    max_length = int(panel.lengths.max())
    if declared is not None:
        periods = to_list(declared)
        if not all(isinstance(period, int | np.integer) and period >= 1 for period in periods):
            raise ValueError(f"seasons must hold positive integers, got {declared!r}.")
        seasons = tuple(sorted({int(period) for period in periods} - {1}))
    elif schema.grid.unit == "number":
        origins = panel.get_final_origins().take(sample_evenly(len(panel.lengths), 200))
        seasons = detect_season(panel.get_history(origins, min(max_length, 1500)))
    else:
        calendar = enumerate(schema.grid.get_calendar_seasons())
        seasons = tuple(s for index, s in calendar if max_length >= (1.5 * s if index else s))
    length = max(MIN_CONTEXT_LENGTH, 2 * schema.horizon)
    if seasons:
        length = max(length, min(8 * seasons[0], 400), 3 * seasons[-1] + seasons[0])
    length = min(length, MAX_CONTEXT_LENGTH, max_length + 2 * schema.horizon)
    return replace(schema, seasons=seasons, context_length=length)


def _describe_panel(schema: PanelSchema, panel: Panel, findings: DataDiagnostics) -> None:
    low, high = panel.lengths.min(), panel.lengths.max()
    lengths = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    seasons = ", ".join(map(str, schema.seasons)) or "none"
    text = f"Frequency: {schema.grid}. Seasons: {seasons}."
    findings.add_note(
        DiagnosticCode.OTHER, f"{len(panel.lengths):,} series of {lengths} steps. {text}"
    )
    if gap_count := np.count_nonzero(np.isnan(panel.values)):
        findings.add_note(
            DiagnosticCode.MISSING_VALUES,
            f"No observation at {format_count(int(gap_count), 'step')} of {len(panel.values):,}. "
            "A gap is a missing value, not a zero.",
        )
    descriptions: dict[CovariateRole, str] = {
        "static": "Static covariates",
        "known": "Covariates whose future values can be passed for the forecast",
        "past": "Covariates that are used only lagged",
    }
    for role, description in descriptions.items():
        if names := schema.get_covariate_names(role):
            findings.add_note(DiagnosticCode.OTHER, f"{description}: {format_names(names)}.")
