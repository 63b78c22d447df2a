"""Parse numeric strings, with either decimal mark."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeseer.data.columns import StringColumn

OTHER_DECIMAL_MARK = {".": ",", ",": "."}
WHITESPACE = " \t\r\n\u00a0\u202f\u2009"
# The ISO 4217 codes that each symbol can denote.
CURRENCY_SYMBOLS = {
    "$": "USD CAD AUD NZD SGD HKD MXN BRL TWD ARS CLP COP",
    "US$": "USD",
    "C$": "CAD",
    "CA$": "CAD",
    "A$": "AUD",
    "AU$": "AUD",
    "NZ$": "NZD",
    "S$": "SGD",
    "HK$": "HKD",
    "MX$": "MXN",
    "R$": "BRL",
    "NT$": "TWD",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY CNY",
    "円": "JPY",
    "元": "CNY",
    "₹": "INR",
    "Rs": "INR PKR LKR",
    "₩": "KRW",
    "₽": "RUB",
    "₺": "TRY",
    "₪": "ILS",
    "₫": "VND",
    "₴": "UAH",
    "฿": "THB",
    "zł": "PLN",
    "Kč": "CZK",
    "kr": "SEK NOK DKK ISK",
    "Fr": "CHF",
    "₱": "PHP",
    "₦": "NGN",
}
CURRENCY_CODES = sorted({*" ".join(CURRENCY_SYMBOLS.values()).split(), "ZAR", "AED", "HUF", "IDR"})
MARKER_PATTERN = (
    rf"[A-Z]{{0,2}}\$|[%¢{''.join(s for s in CURRENCY_SYMBOLS if len(s) == 1)}]|zł|Kč|kr\.?|Rs\.?"
    rf"|Fr\.|{'|'.join(CURRENCY_CODES)}"
)
MAGNITUDE_SUFFIXES = {"k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6, "B": 1e9, "bn": 1e9}
MAGNITUDE_UNIT = "K/M/B"
WITH_UNIT = re.compile(r"[-+]?[0-9][0-9.,]*\s?((?:°|[^\W\d])[^\s\d]{0,9})")
AFFIXED_NUMBER = re.compile(
    rf"(?P<bound>[<>]=?|[≤≥])?\s*(?P<outer>[-+(]?)\s*(?P<prefix>{MARKER_PATTERN})?\s*"
    r"(?P<inner>[-+(]?)(?P<digits>[0-9.,](?:[0-9.,'’\s]*[0-9])?(?:[eE][-+]?[0-9]+)?)"
    rf"\s*(?P<magnitude>{'|'.join(MAGNITUDE_SUFFIXES)})??\s*(?P<suffix>{MARKER_PATTERN})?"
    r"\s*(?P<trailing>[-+)]?)"
)
CENSORED_PATTERN = r"^\s*[<>≤≥]|\d\+\s*$"
CENSORING_OFFSET = 2.0**-22  # Keeps `<5` below 5 in float32.
LEDGER_ENTRY = re.compile(r"([^-+(].*[.,]\d\d)\s?(?:(dr)|cr)\.?", re.IGNORECASE)
DURATION = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?"
    r"(?P<first>\d{1,3}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)?"
    r"\s*(?P<meridiem>[AP]M)?",
    re.IGNORECASE,
)
PERCENT, SHORT_DURATION, LONG_DURATION = "%", "h:mm", "h:mm:ss"
# Full-width forms and the minus sign. NFKC would also convert 10² to 102.
ASCII_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
ASCII_FORMS |= str.maketrans("−￥\u3000", "-¥ ")
NUMBER_WORDS = {"true": 1.0, "false": 0.0, "inf": np.inf, "infinity": np.inf, "∞": np.inf}
NUMBER_WORDS |= {"+inf": np.inf, "-inf": -np.inf, "-infinity": -np.inf, "-∞": -np.inf}
MIN_VECTORIZED_VALUES, MAX_VECTORIZED_AFFIXES = 200, 8


class ParsedNumbers(NamedTuple):
    """The distinct values of a column as numbers, or NaN.

    Each marker is a currency, `PERCENT`, `SHORT_DURATION`, `LONG_DURATION` or "".
    """

    values: np.ndarray
    markers: np.ndarray


def build_numeral_pattern(decimal: str) -> str:
    """Match digits in groups of three (or Indian grouping), a fraction and an exponent."""
    mark, separator = f"[{decimal}]", f"[{OTHER_DECIMAL_MARK[decimal]}' ]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"
    indian = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    integer = f"(?:[0-9]+|{grouped}{indian})"
    return f"^[-+]?(?:{integer}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


NUMERALS = {decimal: re.compile(build_numeral_pattern(decimal)) for decimal in OTHER_DECIMAL_MARK}


def parse_number(text: str, decimal: str) -> float:
    """Return the value or NaN. `(5)`, `5-` and `5.00 DR` are -5, `12%` is 12, `0:30` is 1800."""
    return parse_marked_number(text, decimal)[0]


def parse_marked_number(text: str, decimal: str) -> tuple[float, str]:
    if len(text) > 1000:
        return np.nan, ""
    text = (text if text.isascii() else text.translate(ASCII_FORMS)).strip(WHITESPACE)
    if NUMERALS[decimal].match(text):
        for separator in (OTHER_DECIMAL_MARK[decimal], "'", " "):
            text = text.replace(separator, "")
        return float(text.replace(",", ".")), ""
    if duration := DURATION.fullmatch(text):
        return parse_duration(duration)
    is_debit = False
    if entry := LEDGER_ENTRY.fullmatch(text):
        text, is_debit = entry[1], bool(entry[2])
    # A price without cents, such as `12,-`.
    text = text.replace(decimal + "-", "").replace(decimal + "–", "") if text[-1:] in "-–" else text
    parts = AFFIXED_NUMBER.fullmatch(text) if len(text) < 64 else None
    if parts is None:
        return NUMBER_WORDS.get(text.lower(), np.nan), ""
    marker = (parts["suffix"] or parts["prefix"] or "").removesuffix(".")
    bound, trailing = parts["bound"] or "", parts["trailing"]
    if trailing == "+":  # `90+` includes its bound, like `>=90`.
        bound, trailing = ">=", ""
    signs = parts["outer"] + parts["inner"] + trailing
    digits = re.sub(r"[\s’]", " ", parts["digits"])
    # Without a currency, `5m` may be meters and `12B` a seat.
    has_unit = parts["magnitude"] and marker in ("", PERCENT)
    if signs not in ("", "+", "-", "()") or has_unit or not NUMERALS[decimal].match(digits):
        return np.nan, ""
    value = parse_number(digits, decimal) * MAGNITUDE_SUFFIXES.get(parts["magnitude"], 1)
    value = -value if is_debit or signs in ("-", "()") else value
    return value * (1 + {"<": -1, ">": 1}.get(bound, 0) * np.sign(value) * CENSORING_OFFSET), marker


def parse_duration(parts: re.Match[str]) -> tuple[float, str]:
    first, second = int(parts["first"]), int(parts["second"])
    fraction = float(parts["fraction"] or 0)
    if parts["meridiem"]:
        first = first % 12 + 12 * (parts["meridiem"][0] in "Pp")
    elif not parts["third"] and not parts["days"]:
        if parts["fraction"]:  # Only seconds are written with a fraction.
            return first * 60 + second + fraction, LONG_DURATION
        return first * 3600 + second * 60, SHORT_DURATION
    hours = 24 * int(parts["days"] or 0) + first
    return hours * 3600 + second * 60 + int(parts["third"] or 0) + fraction, LONG_DURATION


def parse_plain_numbers(values: pa.Array, decimal: str, is_signed: bool = True) -> np.ndarray:
    """Parse numerals without affixes, vectorized. `parse_number` agrees on all that this parses."""
    pattern = NUMERALS[decimal].pattern
    pattern = pattern if is_signed else pattern.replace("^[-+]?", "^")
    characters = bytes(values.buffers()[2] or b"")
    values = pc.if_else(pc.match_substring_regex(values, pattern), values, None)
    for separator in (OTHER_DECIMAL_MARK[decimal], "'", " "):
        if separator.encode() in characters:
            values = pc.replace_substring(values, separator, "")
    if decimal == ",":
        values = pc.replace_substring(values, ",", ".")
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def parse_affix_group(values: pa.Array, decimal: str) -> tuple[np.ndarray, str]:
    """Parse the `values` that have the prefix and suffix of the first, vectorized."""
    parts = re.fullmatch(r"([^\d.,]*)[\d.,](?:.*\d)?(\D*)", values[0].as_py())
    prefix, suffix = parts.groups() if parts else ("", "")
    factor, marker = parse_marked_number(f"{prefix}1{decimal}00{suffix}", decimal)
    if not prefix and not suffix:
        return parse_plain_numbers(values, decimal), ""
    has_affixes = pc.and_(pc.starts_with(values, prefix), pc.ends_with(values, suffix))
    stop = -len(suffix.encode()) or 2**31 - 1
    binary = pc.if_else(has_affixes, values, None).cast(pa.large_binary())
    digits = pc.binary_slice(binary, len(prefix.encode()), stop).cast(pa.large_string())
    return parse_plain_numbers(digits, decimal, is_signed=False) * factor, marker


def parse_numbers(column: StringColumn, decimal: str) -> ParsedNumbers:
    """Parse each distinct value of `column`."""
    values = column.values
    numbers, markers = np.full(len(values), np.nan), np.full(len(values), "", object)
    pending = np.arange(len(values))
    for _ in range(MAX_VECTORIZED_AFFIXES):
        if len(pending) <= MIN_VECTORIZED_VALUES:
            break
        group = values if len(pending) == len(values) else values.take(pending)
        numbers[pending], marker = parse_affix_group(group, decimal)
        is_parsed = ~np.isnan(numbers[pending])
        markers[pending[is_parsed]] = marker
        pending = np.roll(pending[~is_parsed], -1)  # An unparsable first value moves to the end.
    texts = values if len(pending) == len(values) <= MIN_VECTORIZED_VALUES else values.take(pending)
    for index, text in zip(pending.tolist(), texts.to_pylist(), strict=True):
        numbers[index], markers[index] = parse_marked_number(text, decimal)
    if column.is_numeric is not None and decimal == ",":  # Python formatted these, with a point.
        indices = np.flatnonzero(column.is_numeric)
        numbers[indices] = parse_numbers(StringColumn(indices, values.take(indices)), ".").values
    return ParsedNumbers(numbers, markers)


def strip_unit(column: StringColumn, unit: str | None) -> StringColumn:
    """Convert `12 kg` to `12`, or with `MAGNITUDE_UNIT`, `1.2K` to `1.2e3`."""
    if not unit:
        return column
    values = pc.utf8_trim(column.values, WHITESPACE)
    if unit == MAGNITUDE_UNIT:
        for suffix, exponent in (("[kK]", 3), ("M", 6), ("B", 9)):
            values = pc.replace_substring_regex(values, rf"(\d) ?{suffix}$", rf"\1e{exponent}")
        return column._replace(values=values)
    stripped = pc.utf8_rtrim(pc.utf8_slice_codeunits(values, 0, -len(unit)), WHITESPACE)
    return column._replace(values=pc.if_else(pc.ends_with(values, unit), stripped, values))


def find_currencies(markers: np.ndarray) -> list[str]:
    """Return the currencies in `markers`, and `PERCENT` if it occurs beside one."""
    currencies = set(markers.tolist()) - {"", SHORT_DURATION, LONG_DURATION}
    return [] if currencies == {PERCENT} else sorted(currencies)


def are_same_currency(currencies: list[str]) -> bool:
    codes = [set(CURRENCY_SYMBOLS.get(currency, currency).split()) for currency in currencies]
    return len(codes) < 2 or bool(set.intersection(*codes))
