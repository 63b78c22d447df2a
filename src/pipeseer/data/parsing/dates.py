"""Parse date strings."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from pipeseer.data.columns import to_seconds

SERIAL_DATE_OF_1970, MAX_SERIAL_YEAR_DISTANCE = 25_569, 30
ISO_FORMAT = "ISO8601"
ISO_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d[\d:.]*)?)?")
MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
SEPARATED_DATE = re.compile(
    r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6})(?P<weekday_separator>,? ))?"
    rf"(?P<a>\d{{4}}|\d\d?|{MONTH_NAME})(?P<ab>[-/. 年]|\. |(?=[a-z]{{3}}\d)|(?<=[a-z])(?=\d{{4}}))"
    rf"(?:(?P<b>\d\d?|{MONTH_NAME})(?P<bc>[-/. 月]|[.,] |(?<=[a-z])))?(?P<c>\d{{4}}|\d\d?)"
    r"(?P<suffix>日?)(?:(?P<time_separator>[-T:_]|,? )\d\d?(?P<colon>[:.])\d\d"
    r"(?P<seconds>[:.]\d\d(?P<fraction>[.,]\d+)?)?(?P<meridiem> ?[ap]m)?)?",
    re.IGNORECASE,
)
BASIC_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
FIXED_FORMATS = {
    re.compile(pattern): date_format
    for pattern, date_format in {
        BASIC_DATE: "%Y%m%d",
        BASIC_DATE + r"[0-2]\d[0-5]\d[0-5]\d": "%Y%m%d%H%M%S",
        BASIC_DATE + r"T\d{4}": "%Y%m%dT%H%M",
        BASIC_DATE + r"T\d{6}": "%Y%m%dT%H%M%S",
        BASIC_DATE + r"T\d{6}\.\d+": "%Y%m%dT%H%M%S.%f",
        BASIC_DATE + r" \d\d:\d\d:\d\d": "%Y%m%d %H:%M:%S",
        BASIC_DATE + r"_\d{6}": "%Y%m%d_%H%M%S",
        r"(?:19|20)\d\d[mM](?:0?[1-9]|1[0-2])": "%Ym%m",
        r"(?:[A-Z][a-z]{2} ){2}\d\d [\d:]{8} [-+]\d{4} \d{4}": "%a %b %d %H:%M:%S %z %Y",
        "(?:JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[0-9]{2}": "%b%y",
        r"\d{4}-W\d\d-\d": "%G-W%V-%u",
    }.items()
}
QUARTER = re.compile(r"((?:19|20)\d\d)[- ]?[qQ]([1-4])")
UTC_OFFSET_HOURS: dict[str, float] = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
}
UTC_OFFSET_HOURS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
UTC_OFFSET_HOURS |= {"PDT": -7, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10}
UTC_OFFSET_HOURS |= {"AEDT": 11, "IST": 5.5, "NZST": 12, "NZDT": 13}
# The zone must follow a time, so that the year of `01-02-2021` is no offset.
ZONED_TIME = re.compile(
    r"^(?P<local>.*(?:\d:\d\d|T\d\d)[\d:.,]*(?: ?[AaPp][Mm])?) ?"
    rf"(?P<zone>(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?|{'|'.join(UTC_OFFSET_HOURS)})$"
)


def split_utc_offsets(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the local times without their zones, and each UTC offset in seconds or NaN."""
    values = pc.utf8_trim_whitespace(values)
    offsets = np.full(len(values), np.nan)
    if not pc.any(pc.match_substring_regex(values, r"(?:[A-Z]|[:T].*[-+][\d:]+)$")).as_py():
        return values, offsets
    parts = pc.extract_regex(values, ZONED_TIME.pattern)
    zones = pc.struct_field(parts, "zone").fill_null("").dictionary_encode()
    zone_offsets = np.fromiter(map(parse_utc_offset, zones.dictionary.to_pylist()), float)
    return pc.coalesce(pc.struct_field(parts, "local"), values), zone_offsets[zones.indices]


def parse_utc_offset(zone: str) -> float:
    if parts := re.search(r"([-+])(\d\d):?(\d\d)?", zone):
        return int(parts[1] + "1") * (int(parts[2]) * 3600 + int(parts[3] or 0) * 60)
    return UTC_OFFSET_HOURS.get(zone, np.nan) * 3600


def normalize_date(text: str) -> str:
    """Remove the zone, and rewrite what `strptime` cannot parse: `3rd`, `Sept` and quarters."""
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|(?<=\bSep)t\b", "", text, flags=re.IGNORECASE)
    text = " ".join(text.split())
    if quarter := QUARTER.fullmatch(text):
        return f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}"
    return zoned["local"] if (zoned := ZONED_TIME.match(text)) else text


def infer_date_directives(parts: re.Match[str], day_first: bool) -> list[str] | None:
    """Return the `strptime` directives of the two or three date fields."""
    a, b, c = parts["a"], parts["b"], parts["c"]
    year = "%Y" if len(c) == 4 else "%y"
    month_name = "%b" if len(a if a.isalpha() else b or "") == 3 else "%B"
    if b is None:
        if len(c) == 4 and (a.isalpha() or (len(a) < 3 and parts["ab"] == "/")):
            return [month_name if a.isalpha() else "%m", year]
        return None
    if a.isalpha():
        return [month_name, "%d", year] if b.isdigit() else None
    if b.isalpha():
        return ["%Y", month_name, "%d"] if len(a) == 4 else ["%d", month_name, year]
    if parts["ab"] == " " or (parts["ab"] != parts["bc"] and not parts["suffix"]):
        return None
    if len(a) == 4:
        return ["%Y", "%m", "%d"]
    if len(c) == 1 or (len(c) == 2 and parts["ab"] == "." and len(a + b) < 4):
        return None  # More likely a version number, such as 1.2.10.
    return ["%d", "%m", year] if day_first else ["%m", "%d", year]


def infer_date_format(text: str, day_first: bool) -> str | None:
    """Return the format of a normalized date, or None if `text` is not shaped like one."""
    if ISO_DATE.fullmatch(text):
        return ISO_FORMAT
    parts = SEPARATED_DATE.fullmatch(text)
    directives = parts and infer_date_directives(parts, day_first)
    if not parts or not directives:
        return infer_other_date_format(text) if 5 <= len(text) <= 40 else None
    pattern = directives[0] + parts["ab"] + (parts["bc"] or "").join(directives[1:])
    pattern += parts["suffix"]
    if weekday := parts["weekday"]:
        pattern = ("%a" if len(weekday) == 3 else "%A") + parts["weekday_separator"] + pattern
    if parts["time_separator"]:
        pattern += (
            f"{parts['time_separator']}{'%I' if parts['meridiem'] else '%H'}{parts['colon']}%M"
        )
        pattern += parts["seconds"][0] + "%S" if parts["seconds"] else ""
        pattern += parts["fraction"][0] + "%f" if parts["fraction"] else ""
        pattern += re.sub(r"\S+", "%p", parts["meridiem"] or "")
    return pattern


def infer_other_date_format(text: str) -> str | None:
    """pandas guesses liberally, so it gets only strings with a month name, a time and a year."""
    for pattern, date_format in FIXED_FORMATS.items():
        if pattern.fullmatch(text):
            return date_format
    if not re.match(rf"(?i)(?=.*\b{MONTH_NAME}\b)(?=.*\d:\d\d).*\b\d{{4}}\b", text):
        return None
    with warnings.catch_warnings(action="ignore"):
        return guess_datetime_format(text)


def is_day_first(date_format: str | None) -> bool | None:
    """Return whether the format parses 03/04/2021 as 3 April, or None if it does not apply."""
    order = re.match(r"[^%]*(?:%[aA][^%]*)?%([dm])[^%]*%[dm]", date_format or "")
    return order[1] == "d" if order else None


def parse_with_format(values: pa.Array, date_format: str, max_year: int = 2068) -> np.ndarray:
    """Return seconds since 1970, or NaN. Two-digit years fall in the century up to `max_year`."""
    seconds = np.full(len(values), np.nan)
    if date_format == ISO_FORMAT:  # Arrow is much faster than pandas, but fails on any bad value.
        nullable = pc.if_else(pc.equal(values, ""), None, values) if len(values) > 1 else values
        with suppress(pa.ArrowInvalid):
            nullable[:20].cast(pa.timestamp("us"))
            return to_seconds(nullable.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False))
        values = pc.if_else(pc.match_substring_regex(values, r"^\d{4}-\d\d"), values, None)
    elif "%Y%m%d" in date_format:  # `strptime` would also accept unpadded fields, as in 202111.
        values = pc.if_else(pc.match_substring_regex(values, r"\d{8}"), values, None)
    elif not re.search("%[^dmYHMS]", date_format) and "%d" in date_format and "%Y" in date_format:
        parsed = pc.strptime(values, date_format, "s", error_is_null=True)
        timestamps = parsed.to_numpy(zero_copy_only=False)
        # Arrow rolls 30 February over into March and parses 21 as the year 21: pandas does not.
        is_valid = timestamps - timestamps.astype("M8[M]") >= np.timedelta64(3, "D")
        is_valid &= timestamps >= np.datetime64("1000")
        seconds[is_valid] = to_seconds(timestamps[is_valid])
    pending = np.flatnonzero(np.isnan(seconds))
    if len(pending):
        texts = values.take(pending).to_numpy(zero_copy_only=False)
        texts[(texts == "now") | (texts == "today")] = None  # pandas would read the clock.
        parsed = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
        seconds[pending] = to_seconds(parsed.tz_localize(None).to_numpy())
    if "%y" in date_format:
        seconds = add_centuries(seconds, (max_year - get_years(seconds)) // 100)
    return seconds


def get_years(seconds: np.ndarray) -> np.ndarray:
    years = np.floor(seconds).astype("M8[s]").astype("M8[Y]").astype(float) + 1970
    return np.where(np.isnan(seconds), np.nan, years)


def add_centuries(seconds: np.ndarray, century_counts: np.ndarray) -> np.ndarray:
    months = np.floor(seconds).astype("M8[s]").astype("M8[M]")
    shifted = months + (1200 * np.nan_to_num(century_counts)).astype("m8[M]")
    return seconds + (to_seconds(shifted) - to_seconds(months))


def parse_dates(
    values: pa.Array, date_format: str | None, day_first: bool | None = None, max_year: int = 2068
) -> np.ndarray:
    """Parse local times by `date_format`, then by any format with the same day and month order."""
    local_format = re.sub(r" ?(?:%z|%Z|Z|UTC|GMT)$", "", date_format or ISO_FORMAT)
    seconds = parse_with_format(values, local_format, max_year)
    pending = np.flatnonzero(np.isnan(seconds))
    if not len(pending):
        return seconds
    day_first = is_day_first(date_format) if day_first is None else day_first
    texts_by_format: dict[str | None, dict[int, str]] = {}
    for index, text in zip(pending.tolist(), values.take(pending).to_pylist(), strict=True):
        text = normalize_date(text)
        texts_by_format.setdefault(infer_date_format(text, bool(day_first)), {})[index] = text
    for other, texts in texts_by_format.items():
        if other and (day_first is not None or is_day_first(other) is None):
            seconds[list(texts)] = parse_with_format(pa.array([*texts.values()]), other, max_year)
    return seconds


def parse_serial_dates(values: pa.Array, year_range: tuple[int, int]) -> np.ndarray:
    """Convert spreadsheet day counts to seconds, or to NaN if they are far from `year_range`.

    Other programs count days from 1960 or 1970, and such counts fall outside that range.
    """
    values = pc.replace_substring(values, ",", ".")
    serials = pc.if_else(pc.match_substring_regex(values, r"^[1-9]\d{4}(\.\d+)?$"), values, None)
    days = serials.cast(pa.float64()).to_numpy(zero_copy_only=False) - SERIAL_DATE_OF_1970
    years = 1970 + days / 365.25
    is_near = np.abs(years - years.clip(*year_range)) < MAX_SERIAL_YEAR_DISTANCE
    return np.where(is_near, (days * 86_400).round(), np.nan)


def infer_day_order(texts: Iterable[str], name: str) -> str | None:
    """Return the format of the values shaped like 25/03/2021, or None if there are none."""
    ambiguous, examples = None, dict[bool, str]()
    for text in map(normalize_date, texts):
        parts = SEPARATED_DATE.fullmatch(text)
        if parts and is_day_first(infer_date_format(text, True)):
            a, b = int(parts["a"]), int(parts["b"])
            if min(a, b) <= 12 < max(a, b) <= 31:
                examples.setdefault(a > 12, text)
            elif 1 <= min(a, b) <= max(a, b) <= 12:
                ambiguous = ambiguous or text
    if len(examples) == 2:
        raise ValueError(
            f"Column {name!r} has dates with the day first ({examples[True]!r}) and with the month "
            f"first ({examples[False]!r}). Write them in one format."
        )
    for day_first, text in examples.items():
        return infer_date_format(text, day_first)
    if ambiguous is None:
        return None
    formats = [infer_date_format(ambiguous, day_first) for day_first in (True, False)]
    if re.match(r"\d+\.", ambiguous):  # Every locale that separates with dots puts the day first.
        return formats[0]
    raise ValueError(
        f"The dates in column {name!r} are ambiguous: in {ambiguous!r} the day could be first or "
        f"second, and no day is above 12. Write them year first, or set the column in "
        f"`column_types` to {formats[0]!r} (day first), {formats[1]!r} (month first) or 'category'."
    )
