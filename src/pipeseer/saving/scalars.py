"""Codecs for the non-JSON types that class labels, column names and parameters can have."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd


class ScalarCodec(NamedTuple):
    """`decode(*encode(value))` equals `value`. The encoded items may be scalars themselves."""

    cls: type
    encode: Callable[[Any], tuple]
    decode: Callable[..., Any]


def _encode_zone(timestamp: Any) -> Any:
    """Return the key of a named time zone, or else the timestamp's UTC offset."""
    key = getattr(timestamp.tzinfo, "key", None) or getattr(timestamp.tzinfo, "zone", None)
    return key or timestamp.utcoffset()


def _decode_zone(zone: str | dt.timedelta) -> dt.tzinfo:
    return ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)


def _decode_datetime(text: str, zone: Any) -> dt.datetime:
    value = dt.datetime.fromisoformat(text)
    return value if zone is None else value.astimezone(_decode_zone(zone))


def _decode_timestamp(utc_time: np.datetime64, zone: Any) -> pd.Timestamp:
    value = pd.Timestamp(utc_time)
    return value if zone is None else value.tz_localize("UTC").tz_convert(_decode_zone(zone))


def _encode_random_state(generator: np.random.RandomState) -> tuple:
    state: Any = generator.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":  # It only supplies seeds, so any generator will do.
        generator = np.random.RandomState(0)
    return (generator.get_state(),)


def _decode_random_state(state: tuple) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


SCALAR_CODECS = {
    "bytes": ScalarCodec(bytes, lambda v: (v.hex(),), bytes.fromhex),
    "complex": ScalarCodec(complex, lambda v: (v.real, v.imag), complex),
    "date": ScalarCodec(dt.date, lambda v: (v.isoformat(),), dt.date.fromisoformat),
    "datetime": ScalarCodec(
        dt.datetime, lambda v: (v.isoformat(), _encode_zone(v)), _decode_datetime
    ),
    "decimal": ScalarCodec(Decimal, lambda v: (str(v),), Decimal),
    "duration": ScalarCodec(pd.Timedelta, lambda v: (v.to_timedelta64(),), pd.Timedelta),
    "fraction": ScalarCodec(Fraction, Fraction.as_integer_ratio, Fraction),
    "interval": ScalarCodec(pd.Interval, lambda v: (v.left, v.right, v.closed), pd.Interval),
    "period": ScalarCodec(
        pd.Period,
        lambda v: (v.ordinal, v.freqstr),
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "random_state": ScalarCodec(np.random.RandomState, _encode_random_state, _decode_random_state),
    "range": ScalarCodec(range, lambda v: (v.start, v.stop, v.step), range),
    "time": ScalarCodec(dt.time, lambda v: (v.isoformat(),), dt.time.fromisoformat),
    "timedelta": ScalarCodec(
        dt.timedelta, lambda v: (v.days, v.seconds, v.microseconds), dt.timedelta
    ),
    "timestamp": ScalarCodec(
        pd.Timestamp, lambda v: (v.to_datetime64(), _encode_zone(v)), _decode_timestamp
    ),
    "uuid": ScalarCodec(UUID, lambda v: (str(v),), UUID),
}
