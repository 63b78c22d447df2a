"""Cell values as labels: categories, free text and missing-value tokens."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, MISSING_CODE, UNSEEN_CODE
from pipeseer.data.columns import MAX_EXACT_INTEGER, ColumnData, StringColumn, TimestampColumn
from pipeseer.data.parsing.numerals import parse_number

MIN_SHARED_ROWS = 5  # A value that fewer rows share may identify a person.
MISSING_TOKENS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "(null)", "<na>", "\\n", "(blank)"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# These are missing values in a numeric or date column, and categories in a categorical one.
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {"-", "--", "---", "–", "—", ".", ".."}
NUMERIC_MISSING_TOKENS |= {"none", "missing", "unknown"}
PROPER_NOUNS = frozenset({"Na", "Nan", "Nat"})  # No program writes a missing value in this case.
BOOLEAN_LABELS = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
BOOLEAN_PAIRS = (("yes", "no"), ("true", "false"), ("y", "n"), ("t", "f"), ("1", "0"))
BOOLEAN_VALUES = {word: word == pair[0] for pair in BOOLEAN_PAIRS for word in pair}


def format_number(value: float | np.generic) -> str:
    text = "" if value != value else str(value).removesuffix(".0")
    return "0" if text == "-0" else text


def normalize_label(text: str) -> str:
    text = text.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]
    return BOOLEAN_LABELS.get(text, text)


def normalize_category(label: str) -> str:
    """Remove letter case, and the leading zeros that a spreadsheet strips from a code."""
    return label.lstrip("0") or "0" if label.isdecimal() else label.lower()


def is_missing_token(label: str) -> bool:
    return len(label) < 8 and label.lower() in MISSING_TOKENS


def factorize_labels(column: ColumnData) -> tuple[np.ndarray, list[str]]:
    """Return codes into normalized labels, where 1, 1.0 and " 1" are equal. Labels may repeat."""
    if isinstance(column, TimestampColumn):
        codes, seconds = pd.factorize(column.seconds, use_na_sentinel=False)
        timestamps = pd.to_datetime((seconds * 1e6).round(), unit="us")
        return codes, ["" if t is pd.NaT else str(t).removesuffix(" 00:00:00") for t in timestamps]
    if isinstance(column, np.ndarray):
        codes, numbers = pd.factorize(column, use_na_sentinel=False)
        return codes, [format_number(number) for number in numbers]
    return column.codes, [normalize_label(text) for text in column.values.to_pylist()]


def to_string_column(column: ColumnData) -> StringColumn:
    if isinstance(column, StringColumn):
        return column
    codes, labels = factorize_labels(column)
    return StringColumn(codes, pa.array(labels, pa.string()))


def to_text_array(column: ColumnData) -> np.ndarray:
    codes, labels = factorize_labels(column)
    return np.array(["" if is_missing_token(text) else text for text in labels], object)[codes]


def find_missing_labels(labels: Collection[str]) -> set[str]:
    """Return the labels that denote a missing value. "NA" among "EU" and "APAC" does not."""
    missing = {label for label in labels if is_missing_token(label)} - PROPER_NOUNS
    if "NA" in missing:
        others = set(labels) - missing
        are_codes = all(re.fullmatch("[A-Z]{2,5}", label) for label in others)
        if others and are_codes and not others & {"YES", "TRUE", "FALSE"}:
            missing.remove("NA")
    return missing


def count_labels(codes: np.ndarray, labels: list[str]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for label, count in zip(labels, np.bincount(codes).tolist(), strict=False):
        counts[label] = counts.get(label, 0) + count
    return counts


def count_categories(codes: np.ndarray, labels: list[str]) -> dict[str, int]:
    """Return the row count of each category, without missing values."""
    counts = count_labels(codes, labels)
    for label in find_missing_labels(counts):
        del counts[label]
    return counts


def has_boolean_pair(labels: Collection[str]) -> bool:
    """Return whether every label is a boolean, and one notation occurs with both values.

    A letter from another notation is a code of its own: `N` beside `T` and `F` is a third value.
    """
    if len(labels) > 30:
        return False
    words = {label.lower() for label in labels}
    initials = {word[0] for pair in BOOLEAN_PAIRS if words >= set(pair) for word in pair}
    letters = {word for word in words if len(word) == 1 and word.isalpha()}
    return words <= BOOLEAN_VALUES.keys() and bool(initials) and letters <= initials


def find_label_aliases(counts: Mapping[str, int]) -> dict[str, str]:
    """Map labels that differ only in letter case or boolean notation to the most frequent form.

    Case is significant in a column with several irregular variants of one label (`AaBb`, `aaBb`),
    or with frequent variants that are irregular or short (`hId`, `hid`; `a`, `A`).
    """
    is_boolean = has_boolean_pair(counts)
    keys = [BOOLEAN_VALUES[label.lower()] if is_boolean else label.lower() for label in counts]
    if len(set(keys)) == len(keys):
        return {}
    groups: dict[str | bool, list[str]] = {}
    for key, label in sorted(zip(keys, counts, strict=True), key=lambda p: (-counts[p[1]], p[1])):
        groups.setdefault(key, []).append(label)
    aliases = {alias: group[0] for group in groups.values() for alias in group[1:]}
    if is_boolean or groups.keys() == {"m", "f"}:
        return aliases
    doubtful_rows = 0
    for group in groups.values():
        irregular_count = sum(
            v not in (v.lower(), v.upper(), v.title(), v.capitalize()) for v in group
        )
        if irregular_count > 1:
            return {}
        if irregular_count or len(group[0]) < 3:
            doubtful_rows += sum(counts[alias] for alias in group[1:])
    return {} if doubtful_rows > 0.1 * sum(counts.values()) else aliases


def is_sentence(label: str) -> bool:
    return len(label) > 60 or (len(label) >= 20 and label.count(" ") >= 2)


def digest_label(label: str) -> str:
    """Return a stand-in that matches `label` but does not disclose it."""
    return "#" + hashlib.blake2b(label.lower().encode(errors="replace"), digest_size=8).hexdigest()


def lookup_category_codes(labels: list[str], categories: list[str]) -> list[int]:
    """Match each label exactly, then by normalized form, digest or boolean value."""
    if len(labels) > 4:
        exact = {category: code for code, category in enumerate(categories, FIRST_CATEGORY_CODE)}
    else:  # For a few rows, a linear search is faster than a dict of every category.
        exact = {
            label: categories.index(label) + FIRST_CATEGORY_CODE
            for label in labels
            if label in categories
        }
    codes = [
        exact.get(label) or (MISSING_CODE if is_missing_token(label) else UNSEEN_CODE)
        for label in labels
    ]
    if UNSEEN_CODE not in codes:
        return codes
    # Reversed, so that the most frequent of several equivalent categories wins.
    by_rarity = [*enumerate(categories, FIRST_CATEGORY_CODE)][::-1]
    normalized = {normalize_category(category): code for code, category in by_rarity}
    has_boolean_words = any(normalized.keys() >= set(pair) for pair in BOOLEAN_PAIRS[:2])
    if has_boolean_words or normalized.keys() <= BOOLEAN_VALUES.keys():
        by_value = {BOOLEAN_VALUES.get(category.lower()): code for code, category in by_rarity}
        normalized = {
            w: by_value[v] for w, v in BOOLEAN_VALUES.items() if v in by_value
        } | normalized
    for index, label in enumerate(labels):
        if codes[index] == UNSEEN_CODE:
            codes[index] = normalized.get(normalize_category(label), UNSEEN_CODE)
        if codes[index] == UNSEEN_CODE and is_sentence(label):
            codes[index] = normalized.get(digest_label(label), UNSEEN_CODE)
    return codes


def lookup_numeric_codes(labels: list[str], categories: list[str], codes: list[int]) -> list[int]:
    """Match the labels that are unseen in `codes` by numeric value: 7 may be "007" or "7.00"."""
    numbers = enumerate((parse_number(label, ".") for label in categories), FIRST_CATEGORY_CODE)
    by_number = {number: code for code, number in numbers if abs(number) < MAX_EXACT_INTEGER}
    return [
        by_number.get(parse_number(label, "."), code) if code == UNSEEN_CODE else code
        for code, label in zip(codes, labels, strict=True)
    ]


def count_unparsed_values(column: StringColumn, parsed: np.ndarray) -> dict[str, int]:
    """Return the row count of each value that is NaN in `parsed` but no missing-value token."""
    failed = np.flatnonzero(np.isnan(parsed))
    if not len(failed):
        return {}
    row_counts = column.count_occurrences()[failed].tolist()
    unparsed: dict[str, int] = {}
    for text, count in zip(column.values.take(failed).to_pylist(), row_counts, strict=True):
        if (text := text.strip()).lower() not in NUMERIC_MISSING_TOKENS:
            unparsed[text] = unparsed.get(text, 0) + count
    return unparsed
