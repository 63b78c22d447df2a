"""Place the rows of a long table on the time grid, and validate them."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from pipeseer.data.dataset import check_alignment
from pipeseer.data.findings import DataDiagnostics, DiagnosticCode, format_names
from pipeseer.data.limits import check_shape
from pipeseer.data.parsing.date_columns import to_datetime_index
from pipeseer.data.table import Table
from pipeseer.data.target import check_target, parse_numeric_target
from pipeseer.forecasting import columns
from pipeseer.forecasting.panel import TASK, Panel, PanelSchema, expand_ranges
from pipeseer.forecasting.time_grid import Times
from pipeseer.runtime.text import format_count

MAX_STEPS_PER_ROW, MIN_STEP_LIMIT = 30, 1_000_000


@dataclass(frozen=True)
class Rows:
    """Rows sorted by series, then by time. `series` holds indices into `ids`."""

    ids: tuple[np.ndarray, ...]
    series: np.ndarray
    ticks: np.ndarray
    values: np.ndarray
    covariates: np.ndarray

    @classmethod
    def from_times(
        cls,
        schema: PanelSchema,
        ids: tuple[np.ndarray, ...],
        series: np.ndarray,
        time_codes: np.ndarray,
        times: Times,
        values: np.ndarray,
        covariates: np.ndarray,
    ) -> Rows:
        """Reject a duplicate time, and one that is not a whole number of steps from the others."""
        distinct_ticks, is_on_grid = schema.grid.to_ticks(times)
        ticks = distinct_ticks[time_codes]
        differences, is_same_series = np.diff(ticks), series[1:] == series[:-1]
        is_off_grid = ~is_on_grid[time_codes]
        is_off_grid[1:] |= is_same_series & (differences % schema.grid.step != 0)

        def describe_row(row: Any) -> str:
            time = times.local[time_codes[row], None]
            text = f"{time[0]:.15g}" if schema.grid.unit == "number" else to_datetime_index(time)[0]
            return str(text).removesuffix(" 00:00:00") + columns.format_id(ids, series[row])

        if (is_duplicate := is_same_series & (differences == 0) & ~is_off_grid[1:]).any():
            advice = "Aggregate the rows, or pass the columns that identify a series as id_column."
            if schema.grid.unit == "microsecond" and schema.grid.time_zone is None:
                advice += " If daylight saving repeats this hour, give the times a time zone."
            raise ValueError(
                f"Duplicate timestamp in {schema.time_column.name!r}: "
                f"{describe_row(is_duplicate.argmax() + 1)} has several rows "
                f"({is_duplicate.sum():,} duplicates in total). {advice}"
            )
        if is_off_grid.any():
            _raise_off_grid(schema, describe_row(is_off_grid.argmax()))
        return cls(ids, series, ticks, values, covariates)

    def take(self, rows: np.ndarray | slice) -> Rows:
        arrays = (self.series, self.ticks, self.values, self.covariates)
        return Rows(self.ids, *(array[rows] for array in arrays))

    def get_first_rows(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.series, prepend=-1))


def _raise_off_grid(schema: PanelSchema, description: str) -> NoReturn:
    raise ValueError(
        f"The time {description} in {schema.time_column.name!r} does not match the frequency, "
        f"which is {schema.grid}. Correct it, or resample the table to a regular frequency."
    )


def sort_rows(series: np.ndarray, time_codes: np.ndarray) -> np.ndarray | slice:
    keys = series * (time_codes.max() + 1) + time_codes
    return slice(None) if (keys[1:] >= keys[:-1]).all() else keys.argsort()


def build_panel(schema: PanelSchema, rows: Rows, findings: DataDiagnostics) -> Panel:
    """Leave out rows before a series' first observation, and rows after the table's last."""
    if (is_missing := np.isnan(rows.values)).any():
        rows = _remove_unobserved_rows(rows, is_missing, findings)
    step, first_rows = schema.grid.step, rows.get_first_rows()
    row_counts = np.diff(first_rows, append=len(rows.series))
    start_ticks = rows.ticks[first_rows]
    lengths = (rows.ticks[first_rows + row_counts - 1] - start_ticks) // step + 1
    ids = tuple(column[rows.series[first_rows]] for column in rows.ids)
    if lengths.sum() > max(MIN_STEP_LIMIT, MAX_STEPS_PER_ROW * len(rows.series)):
        longest = int(lengths.argmax())
        raise ValueError(
            f"At the frequency {schema.grid}, {len(rows.series):,} rows span {lengths.sum():,} "
            f"steps. Check the first time{columns.format_id(ids, longest)}, "
            f"{schema.grid.format_tick(start_ticks[longest])}, or resample the table."
        )
    values, covariates = rows.values, rows.covariates
    if lengths.sum() > len(values):
        offsets = np.cumsum(lengths) - lengths
        indices = (rows.ticks - np.repeat(start_ticks, row_counts)) // step
        indices += np.repeat(offsets, row_counts)
        values = np.full(lengths.sum(), np.nan)
        covariates = np.full((len(values), covariates.shape[1]), np.nan, np.float32)
        values[indices], covariates[indices] = rows.values, rows.covariates
    panel = Panel(ids, start_ticks, lengths, values, covariates)
    for index in schema.get_covariate_indices("static"):
        column = covariates[:, index]
        constants = np.repeat(np.fmax.reduceat(column, panel.offsets), lengths)
        np.copyto(column, constants, where=np.isnan(column))
    return panel


def _remove_unobserved_rows(rows: Rows, is_missing: np.ndarray, findings: DataDiagnostics) -> Rows:
    if is_missing.all():
        raise ValueError("The target is missing in every row.")
    latest_observed_series = np.maximum.accumulate(np.where(is_missing, -1, rows.series))
    is_future = rows.ticks > rows.ticks[~is_missing].max()
    if is_future.any():
        findings.add_note(
            DiagnosticCode.EXCLUDED_ROWS,
            f"Left out {format_count(int(is_future.sum()), 'row')} without a target after the last "
            "observation. The forecast starts there.",
        )
    if len(empty := np.setdiff1d(rows.series[is_missing], rows.series[~is_missing])):
        names = [", ".join(key) for key in columns.get_id_keys(rows.ids, empty)]
        text = f"Left out series without any observation: {format_names(names)}."
        findings.add_note(DiagnosticCode.EXCLUDED_ROWS, text, prominent=True)
    return rows.take((latest_observed_series == rows.series) & ~is_future)


def read_rows(
    schema: PanelSchema, table: Table, values: np.ndarray, indices: list[int], table_name: str
) -> Rows:
    """Read a table as in training. Covariates other than those at `indices` are NaN."""
    check_shape(table.row_count, table.column_count)
    series, ids = columns.read_ids(table, schema.id_names, table_name)
    date_format = schema.integer_date_format
    time_codes, times = columns.read_times(table, schema.time_column, date_format, table_name)
    covariates = np.full((table.row_count, len(schema.covariates)), np.nan, np.float32)
    for index in indices:
        column, categories = schema.covariates[index].column, schema.covariates[index].categories
        covariates[:, index] = columns.read_covariate(table, column, categories, table_name)
    order = sort_rows(series, time_codes)
    arrays = values[order], covariates[order]
    return Rows.from_times(schema, ids, series[order], time_codes[order], times, *arrays)


def open_table(schema: PanelSchema, X: Any) -> Table:
    return columns.create_table(X, [schema.time_column.name, *schema.id_names])


def read_history(schema: PanelSchema, stored: Panel, history: Any) -> Panel:
    """Return the series of `history`, each preceded by its earlier steps in `stored`."""
    X, y = history if isinstance(history, tuple) else (history, None)
    table = open_table(schema, X)
    if y is None:
        if schema.target.name not in table.get_names():
            raise ValueError(
                f"history lacks the target column {schema.target.name!r}. Add it, or pass "
                "history=(X, y)."
            )
        y = X[schema.target.name]
    check_alignment(X, y, check_target(y), "y", table.row_count)
    indices = [
        index
        for index, covariate in enumerate(schema.covariates)
        if covariate.role != "static" or covariate.column.name in table.get_names()
    ]
    rows = read_rows(schema, table, parse_numeric_target(y, schema.target), indices, "history")
    first_ticks, step = rows.ticks[rows.get_first_rows()], schema.grid.step
    matches = columns.match_ids(rows.ids, stored.ids)
    distances = np.where(matches >= 0, first_ticks - stored.start_ticks[matches], 0)
    for series in np.flatnonzero((distances > 0) & (distances % step != 0)):
        time = schema.grid.format_tick(first_ticks[series])
        _raise_off_grid(schema, time + columns.format_id(rows.ids, int(series)))
    counts = (distances // step).clip(0, stored.lengths[matches])
    sources = expand_ranges(stored.offsets[matches], counts)
    steps = expand_ranges(np.zeros_like(counts), counts)
    earlier = (
        np.repeat(np.arange(len(counts)), counts),
        np.repeat(stored.start_ticks[matches], counts) + steps * step,
        stored.values[sources],
        stored.covariates[sources],
    )
    pairs = zip(earlier, (rows.series, rows.ticks, rows.values, rows.covariates), strict=True)
    merged = Rows(rows.ids, *map(np.concatenate, pairs))
    merged = merged.take(merged.series.argsort(kind="stable"))
    return build_panel(schema, merged, DataDiagnostics(TASK))


def read_future_rows(schema: PanelSchema, X_future: Any) -> Rows:
    """Return rows whose `covariates` are the known ones."""
    table, indices = open_table(schema, X_future), schema.get_covariate_indices("known")
    absent = [name for name in schema.get_covariate_names("known") if name not in table.get_names()]
    if absent:
        raise ValueError(
            f"The future table lacks the covariates {', '.join(map(repr, absent))}. If they are "
            "not known in advance, fit with known_covariates set to those that are."
        )
    rows = read_rows(schema, table, np.zeros(table.row_count), indices, "the future table")
    return replace(rows, covariates=rows.covariates[:, indices])


def align_future_covariates(schema: PanelSchema, rows: Rows, first_ticks: np.ndarray) -> np.ndarray:
    """Return an array of shape (n_series, horizon, n_known), and reject any missing entry."""
    covariates = [schema.covariates[index] for index in schema.get_covariate_indices("known")]
    steps, remainders = np.divmod(rows.ticks - first_ticks[rows.series], schema.grid.step)
    is_used = (remainders == 0) & (steps >= 0) & (steps < schema.horizon)
    future = np.full((len(first_ticks), schema.horizon, len(covariates)), np.nan, np.float32)
    has_row = np.zeros(future.shape[:2], bool)
    cells = rows.series[is_used], steps[is_used]
    future[cells], has_row[cells] = rows.covariates[is_used], True
    # A covariate with missing values in training may have them in the future too.
    is_optional = np.array([covariate.has_missing for covariate in covariates], bool)
    is_missing = np.isnan(future) & ~(is_optional & has_row[..., None])
    for series, step, index in np.argwhere(is_missing)[:1]:
        time = schema.grid.format_tick(first_ticks[series] + step * schema.grid.step)
        cause = "is missing" if has_row[series, step] else "has no row"
        raise ValueError(
            f"The future covariate {covariates[index].column.name!r} {cause} at {time}"
            f"{columns.format_id(rows.ids, int(series))}. It is required for each of the "
            f"horizon={schema.horizon} steps after the end of the series."
        )
    return future
