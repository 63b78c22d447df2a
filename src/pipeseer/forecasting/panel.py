"""Series of different lengths in flat arrays, and the windows of them that models read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from pipeseer.data.schema import ColumnSchema
from pipeseer.forecasting.time_grid import TimeGrid

TASK: Any = "forecasting"  # In findings and stores, whose `Task` type lists the tabular tasks.

type CovariateRole = Literal["static", "known", "past"]


@dataclass(frozen=True)
class Covariate:
    """A numeric column, or a categorical one that is stored as indices into `categories`."""

    column: ColumnSchema
    role: CovariateRole
    categories: tuple[str, ...] = ()
    has_missing: bool = False


@dataclass(frozen=True)
class PanelSchema:
    """How to read a long table, and what to forecast from it.

    Attributes
    ----------
    integer_date_format : the `strptime` format of a time column of integers such as 202401.
    seasons : the seasonal periods in steps, shortest first.
    context_length : the number of steps before a forecast origin that models read.
    """

    time_column: ColumnSchema
    integer_date_format: str | None
    id_names: tuple[str, ...]
    target: ColumnSchema
    covariates: tuple[Covariate, ...]
    grid: TimeGrid
    horizon: int
    seasons: tuple[int, ...] = ()
    context_length: int = 0

    @property
    def main_season(self) -> int:
        return self.seasons[0] if self.seasons else 1

    @property
    def covariate_width(self) -> int:
        """The number of covariate columns after one-hot encoding."""
        return sum(len(covariate.categories) or 1 for covariate in self.covariates)

    def get_covariate_indices(self, *roles: CovariateRole) -> list[int]:
        return [index for index, item in enumerate(self.covariates) if item.role in roles]

    def get_covariate_names(self, role: CovariateRole) -> list[str]:
        return [item.column.name for item in self.covariates if item.role == role]

    def encode_one_hot(self, values: np.ndarray, indices: list[int]) -> np.ndarray:
        """Expand the categorical ones among the covariates `indices`, along the last axis."""
        columns = [values[..., :0]]
        for position, index in enumerate(indices):
            column = values[..., position, None]
            if category_count := len(self.covariates[index].categories):
                column = np.where(np.isnan(column), column, column == np.arange(category_count))
            columns.append(column)
        return np.concatenate(columns, axis=-1)


class Origins(NamedTuple):
    """Forecast `i` is for the series `series[i]`, from its first `lengths[i]` steps."""

    series: np.ndarray
    lengths: np.ndarray

    def take(self, indices: np.ndarray | slice) -> Origins:
        return Origins(self.series[indices], self.lengths[indices])


@dataclass(frozen=True, eq=False)
class Panel:
    """Series on a regular grid. A gap is NaN, and every series starts with an observation.

    Attributes
    ----------
    ids : one array of shape (n_series,) for each id column.
    start_ticks, lengths : arrays of shape (n_series,).
    values : the targets of all series, concatenated.
    covariates : float32 array of shape (len(values), n_covariates).
    """

    ids: tuple[np.ndarray, ...]
    start_ticks: np.ndarray
    lengths: np.ndarray
    values: np.ndarray
    covariates: np.ndarray

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def _observed_indices(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.values))

    def get_final_origins(self) -> Origins:
        return Origins(np.arange(len(self.lengths)), self.lengths)

    def get_ticks(self, origins: Origins, steps: np.ndarray, step_size: int) -> np.ndarray:
        """Step 0 is the first one after the origin."""
        first_ticks = self.start_ticks[origins.series] + origins.lengths * step_size
        return first_ticks[:, None] + steps * step_size

    def take_steps(
        self, array: np.ndarray, origins: Origins, start: int, stop: int, limits: np.ndarray
    ) -> np.ndarray:
        """Return steps `start` to `stop` from each origin; NaN outside the first `limits` steps."""
        steps = origins.lengths[:, None] + np.arange(start, stop)
        taken = array.take(self.offsets[origins.series][:, None] + steps, axis=0, mode="clip")
        taken[(steps < 0) | (steps >= limits[origins.series][:, None])] = np.nan
        return taken

    def get_history(self, origins: Origins, length: int) -> np.ndarray:
        """Return the last `length` targets before each origin, with at least one observation."""
        history = self.take_steps(self.values, origins, -length, 0, self.lengths)
        if (is_empty := np.isnan(history).all(axis=1)).any():
            history[is_empty, -1] = self.get_last_observations(origins.take(is_empty))
        return history

    def get_last_observations(self, origins: Origins) -> np.ndarray:
        ends = self.offsets[origins.series] + origins.lengths
        positions = np.searchsorted(self._observed_indices, ends) - 1
        return self.values[self._observed_indices[positions]]


def take_tails(panel: Panel, schema: PanelSchema) -> Panel:
    """Keep the steps that forecasts and the latest backtest read."""
    lengths = np.minimum(panel.lengths, schema.context_length + schema.horizon)
    if not (skipped := panel.lengths - lengths).any():
        return panel
    indices = expand_ranges(panel.offsets + skipped, lengths)
    start_ticks = panel.start_ticks + skipped * schema.grid.step
    tails = Panel(panel.ids, start_ticks, lengths, panel.values[indices], panel.covariates[indices])
    origins = Origins(np.arange(len(lengths)), skipped + 1)
    tails.values[tails.offsets] = panel.get_last_observations(origins)
    return tails


def expand_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + count)` for each pair."""
    shifts = starts - (np.cumsum(counts) - counts)
    return np.arange(counts.sum()) + np.repeat(shifts, counts)


@dataclass(frozen=True)
class Windows:
    """All that a model may read for a batch of origins. It holds no target after an origin.

    Attributes
    ----------
    values : array of shape (n_origins, context_length), left-padded with NaN.
    covariates : array of shape (n_origins, context_length, n_covariates), for the same steps.
    future : the known covariates, of shape (n_origins, horizon, n_known), or None if the pipeline
        does not read them.
    ticks : the times to forecast, of shape (n_origins, horizon).
    """

    schema: PanelSchema
    values: np.ndarray
    covariates: np.ndarray
    future: np.ndarray | None
    ticks: np.ndarray

    def with_values(self, values: np.ndarray) -> Windows:
        return replace(self, values=values)

    def without_future(self) -> Windows:
        return replace(self, future=None)

    def get_covariates(self, roles: tuple[CovariateRole, ...], step_count: int) -> np.ndarray:
        """Return the last `step_count` steps of the covariates with `roles`, one-hot encoded."""
        indices = self.schema.get_covariate_indices(*roles)
        return self.schema.encode_one_hot(self.covariates[:, -step_count:, indices], indices)

    def get_future_covariates(self) -> np.ndarray:
        if self.future is None:
            return np.empty((*self.ticks.shape, 0), np.float32)
        return self.schema.encode_one_hot(self.future, self.schema.get_covariate_indices("known"))


def create_windows(
    schema: PanelSchema, panel: Panel, origins: Origins, future: np.ndarray | None
) -> Windows:
    length = schema.context_length
    if schema.covariates:
        covariates = panel.take_steps(panel.covariates, origins, -length, 0, panel.lengths)
    else:
        covariates = np.empty((len(origins.series), length, 0), np.float32)
    ticks = panel.get_ticks(origins, np.arange(schema.horizon), schema.grid.step)
    return Windows(schema, panel.get_history(origins, length), covariates, future, ticks)


def get_recorded_future(schema: PanelSchema, panel: Panel, origins: Origins) -> np.ndarray:
    """Return the known covariates after origins that lie inside their series."""
    future = panel.take_steps(panel.covariates, origins, 0, schema.horizon, panel.lengths)
    return future[:, :, schema.get_covariate_indices("known")]
