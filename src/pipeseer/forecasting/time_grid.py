"""Infer the frequency of a time column, and convert between times and integer ticks."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pipeseer.data.parsing.date_columns import MIXED_TIME_ZONES, to_datetime_index
from pipeseer.runtime.text import format_count

HOUR, DAY = 3600, 86_400
MICROSECONDS = 1_000_000
ALL_WEEKDAYS = "1111111"
MAX_DAILY_JITTER = 3 * HOUR  # Covers daylight saving in times that were converted to UTC.
MIN_STEP_FRACTION = 0.05  # A rarer difference between times is an error, not the frequency.
_FIRST_DAY = np.datetime64("0001-01-01")  # A Monday, and tick 0 of the unit "day".


class Times(NamedTuple):
    """Distinct times in ascending order, as seconds since 1970 or as plain numbers."""

    utc: np.ndarray
    local: np.ndarray


class Transitions(NamedTuple):
    """The distinct pairs of consecutive times within a series, as indices into `Times`."""

    earlier: np.ndarray
    later: np.ndarray
    counts: np.ndarray

    def get_differences(self, values: np.ndarray) -> np.ndarray:
        return values[self.later] - values[self.earlier]

    def get_modal_difference(self, values: np.ndarray) -> Any:
        return _get_mode(self.get_differences(values), self.counts)


@dataclass(frozen=True)
class TimeGrid:
    """Maps times to ticks. Consecutive observations of a series are `step` ticks apart.

    Attributes
    ----------
    unit : what one tick is. Days and months follow the local calendar.
    time_zone : the zone of the forecast's timestamps, or None for naive ones.
    is_local : whether microsecond ticks count local time instead of UTC.
    offset : the seconds after midnight for days and months, or the number at tick 0.
    resolution : the size of a tick of the unit "number".
    day_of_month : clipped to the length of each month.
    weekmask : the weekdays that have ticks, from Monday.
    """

    unit: Literal["number", "microsecond", "day", "month"]
    step: int = 1
    time_zone: str | None = None
    is_local: bool = True
    offset: float = 0.0
    resolution: float = 1.0
    day_of_month: int = 1
    weekmask: str = ALL_WEEKDAYS

    def to_ticks(self, times: Times) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest ticks, and the mask of the times that lie on a tick."""
        if self.unit == "microsecond":
            exact = (times.local if self.is_local else times.utc) * MICROSECONDS
            return exact.round().astype(np.int64), np.ones(len(exact), bool)
        is_number = self.unit == "number"
        exact = (times.local - self.offset) / (self.resolution if is_number else DAY)
        ticks = exact.round().astype(np.int64)
        is_valid = np.abs(exact - ticks) <= MAX_DAILY_JITTER / DAY
        if is_number:
            return ticks, is_valid
        days = ticks.astype("M8[D]")
        if self.unit == "month":
            return days.astype("M8[M]").astype(np.int64), is_valid
        is_valid &= np.is_busday(days, self.weekmask)
        return np.busday_count(_FIRST_DAY, days, self.weekmask), is_valid

    def to_index(self, ticks: np.ndarray) -> pd.Index:
        """Convert one-dimensional ticks to numbers or timestamps."""
        if self.unit == "number":
            is_integer = self.resolution == 1 and float(self.offset).is_integer()
            numbers = ticks * self.resolution + self.offset
            return pd.Index(numbers.astype(np.int64) if is_integer else numbers)
        if self.unit == "microsecond":
            index = pd.DatetimeIndex(ticks.astype("M8[us]"))
        else:
            index = to_datetime_index(self._to_days(ticks).astype(np.int64) * DAY + self.offset)
        if self.time_zone is None:
            return index
        if not self.is_local:
            return index.tz_localize("UTC").tz_convert(self.time_zone)
        is_summer_time = np.ones(len(index), bool)
        return index.tz_localize(self.time_zone, is_summer_time, nonexistent="shift_forward")

    def _to_days(self, ticks: np.ndarray) -> np.ndarray:
        if self.unit == "day":
            return np.busday_offset(_FIRST_DAY, ticks, "forward", self.weekmask)
        first_days = ticks.astype("M8[M]").astype("M8[D]")
        next_first_days = (ticks + 1).astype("M8[M]").astype("M8[D]")
        one_day = np.timedelta64(1, "D")
        return np.minimum(first_days + (self.day_of_month - 1) * one_day, next_first_days - one_day)

    def format_tick(self, tick: int) -> str:
        return str(self.to_index(np.array([tick]))[0]).removesuffix(" 00:00:00")

    def get_calendar_features(self, ticks: np.ndarray) -> list[np.ndarray]:
        """Return the local calendar fields that vary at this frequency, in the shape of `ticks`."""
        if self.unit == "number" or (self.unit == "month" and self.step >= 12):
            return []
        codes, distinct = pd.factorize(ticks.ravel())
        index: Any = self.to_index(distinct)
        phases, fields = [(index.day_of_year - 1) / 365.25], []
        if self.unit != "month":
            fields.append(index.day / 31)
        if self.unit == "microsecond" or (self.unit == "day" and self.step < 7):
            phases.append(index.day_of_week / 7)
            fields.append(index.day_of_week >= 5)
        if self.unit == "microsecond":
            phases.append((index.hour + index.minute / 60) / 24)
        fields += [function(2 * np.pi * p) for p in phases for function in (np.sin, np.cos)]
        return [np.asarray(field, np.float32)[codes].reshape(ticks.shape) for field in fields]

    def get_calendar_seasons(self) -> tuple[int, ...]:
        """Return the lengths in steps of the calendar's cycles, shortest first."""
        if self.unit == "microsecond":
            cycles = [seconds * MICROSECONDS for seconds in (HOUR, DAY, 7 * DAY)]
            cycles = cycles[:2] if self.step <= 60 * MICROSECONDS else cycles[1:]
        elif self.unit == "day":
            week = self.weekmask.count("1")
            cycles = [week, round(365.25 * week / 7)] if self.step == 1 else [364]
        else:
            cycles = [12] if self.unit == "month" else []
        return tuple(c // self.step for c in cycles if c > self.step and c % self.step == 0)

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.step * self.resolution:g}"
        if self.weekmask != ALL_WEEKDAYS:
            names = zip(
                ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], self.weekmask, strict=True
            )
            return f"1 day ({', '.join(name for name, flag in names if flag == '1')})"
        sizes = {
            "month": {"year": 12, "quarter": 3, "month": 1},
            "day": {"week": 7, "day": 1},
            "microsecond": {
                "hour": HOUR * MICROSECONDS,
                "minute": 60 * MICROSECONDS,
                "second": MICROSECONDS,
                "microsecond": 1,
            },
        }[self.unit]
        name = next(name for name, size in sizes.items() if self.step % size == 0)
        return format_count(self.step // sizes[name], name)


def infer_time_grid(
    times: Times, transitions: Transitions, is_date: bool, time_zone: str | None
) -> TimeGrid:
    """Return the coarsest grid for the times. The caller reports any time that is not on it."""
    grid = _infer_date_unit(times, transitions, time_zone) if is_date else _infer_resolution(times)
    differences = transitions.get_differences(grid.to_ticks(times)[0])
    step = max(1, int(_get_mode(differences, transitions.counts)))
    divisor = max(1, int(np.gcd.reduce(differences)))
    divisor_count = transitions.counts[differences == divisor].sum()
    if divisor_count >= max(2, MIN_STEP_FRACTION * transitions.counts.sum()):
        step = divisor
    grid = replace(grid, step=step)
    if grid.unit == "day" and step == 1 and np.ptp(times.local) >= 21 * DAY:
        weekdays = grid.to_ticks(times)[0] % 7
        weekmask = "".join("1" if (weekdays == day).any() else "0" for day in range(7))
        grid = replace(grid, weekmask=weekmask)
    return grid


def _infer_resolution(times: Times) -> TimeGrid:
    numbers = times.local
    if (numbers == numbers.round()).all():
        return TimeGrid("number")
    differences = np.diff(numbers)
    tick_counts = (differences / np.median(differences)).round()
    resolution = float(np.ptp(numbers) / tick_counts.sum())
    return TimeGrid("number", offset=float(numbers[0]), resolution=resolution)


def _infer_date_unit(times: Times, transitions: Transitions, time_zone: str | None) -> TimeGrid:
    has_mixed_offsets = time_zone == MIXED_TIME_ZONES
    local_zone = None if has_mixed_offsets else time_zone
    daily = TimeGrid("day", time_zone=local_zone, offset=float(_get_mode(times.local % DAY)))
    days, is_daily = daily.to_ticks(times)
    if transitions.get_modal_difference(times.local) < DAY - HOUR or not is_daily.all():
        utc_zone = "UTC" if has_mixed_offsets else time_zone
        if not _is_regular(times.utc, transitions) and _is_regular(times.local, transitions):
            return TimeGrid("microsecond", time_zone=local_zone)
        return TimeGrid("microsecond", time_zone=utc_zone, is_local=False)
    if transitions.get_modal_difference(days) < 28:
        return daily
    dates: Any = daily.to_index(days)
    if dates.is_month_end.all():
        return replace(daily, unit="month", day_of_month=31)
    if dates.day.nunique() == 1 or not _is_regular(days, transitions):
        return replace(daily, unit="month", day_of_month=int(_get_mode(dates.day.to_numpy())))
    return daily


def _is_regular(values: np.ndarray, transitions: Transitions) -> bool:
    differences, step = (
        transitions.get_differences(values),
        transitions.get_modal_difference(values),
    )
    return bool(step > 0 and (differences > 0).all() and not (differences % step).any())


def _get_mode(values: np.ndarray, counts: np.ndarray | None = None) -> Any:
    """The smallest value wins a tie."""
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct[np.bincount(codes, counts).argmax()]
