"""Infer the schema of each column of a training table."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pipeseer.data.categories import (
    MIN_SHARED_ROWS,
    count_categories,
    count_unparsed_values,
    factorize_labels,
    to_string_column,
)
from pipeseer.data.columns import ColumnData, StringColumn, TimestampColumn
from pipeseer.data.findings import ColumnFinding, DataDiagnostics, DiagnosticCode, format_names
from pipeseer.data.float32_scaling import find_adjustments
from pipeseer.data.identifiers import (
    LONG_CODE_DIGITS,
    DropReason,
    are_long_codes,
    are_padded_codes,
    detect_identifier,
    has_identifier_name,
)
from pipeseer.data.limits import check_cell_length
from pipeseer.data.parsing.date_inference import fit_date_column, infer_year_range, resemble_dates
from pipeseer.data.parsing.number_inference import (
    DECIMAL_CHOICES,
    NumberParseResult,
    find_censored_value,
    fit_notation,
    infer_unit,
    meets_parse_threshold,
    parse_number_column,
    resemble_numbers,
    sample_texts,
)
from pipeseer.data.parsing.numerals import WITH_UNIT, strip_unit
from pipeseer.data.schema import BLOCK_COLUMN_TYPES, ColumnSchema
from pipeseer.data.table import Table, format_column_name, limit_sample_size, sample_evenly

NUMERIC_TYPES = ("number", *DECIMAL_CHOICES)
INFERENCE_COLUMNS = 2048  # Numeric columns examined at once.
UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


def find_column_position(names: list[str], key: Any, parameter: str) -> int:
    """Resolve a column name or, failing that, a position."""
    if (name := format_column_name(key)) in names:
        return names.index(name)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return int(key)
    raise ValueError(
        f"{parameter} names the column {key!r}, which the table does not have. "
        f"Its columns are: {format_names(names)}."
    )


class SchemaInference:
    """Infers the `ColumnSchema` of each column, and records the decisions in `findings`."""

    def __init__(
        self, table: Table, findings: DataDiagnostics, column_types: Mapping[Any, str], ignore: Any
    ) -> None:
        self.table, self.findings, self.names = table, findings, table.get_names()
        self.declared_types = {
            self.get_position(key, "column_types"): validate_column_type(key, column_type)
            for key, column_type in column_types.items()
        }
        ignore = [ignore] if isinstance(ignore, str | int) else () if ignore is None else ignore
        self.dropped = {self.get_position(key, "ignore"): DropReason.IGNORED for key in ignore}
        self.schemas: dict[int, ColumnSchema] = {}
        self._ambiguous: dict[int, tuple[StringColumn, NumberParseResult]] = {}
        self._decimal_marks: set[str] = set()  # From the columns that determine their own.
        self._category_sets: set[frozenset[str]] = set()  # Already found to be categorical.

    def get_position(self, key: Any, parameter: str) -> int:
        return find_column_position(self.names, key, parameter)

    def infer_schemas(
        self, y: np.ndarray, is_classification: bool, time_position: int | None, allows_text: bool
    ) -> list[ColumnSchema]:
        """Return the schemas of the columns that are not dropped."""
        for position, name in enumerate(self.names):
            if position not in self.dropped or position == time_position:
                schema = self.schemas[position] = ColumnSchema(name, position)
                if self.table.matrix is None or position in self.declared_types:
                    self._infer_type(schema)
                if not allows_text and schema.column_type == "text":
                    self.dropped.setdefault(position, DropReason.UNSUPPORTED_TEXT)
        self._resolve_decimal_marks()
        numeric = [key for key, schema in self.schemas.items() if schema.column_type == "number"]
        rows = sample_evenly(self.table.row_count, limit_sample_size(256, len(numeric)))
        candidates = [
            position
            for start in range(0, len(numeric), INFERENCE_COLUMNS)
            for position in self._examine_numbers(numeric[start : start + INFERENCE_COLUMNS], rows)
        ]
        for position in candidates:
            if position != time_position and self.schemas[position].column_type == "number":
                self._drop_if_identifier(position, y, is_classification)
        name_counts = Counter(self.table.header or ())
        for position, name in enumerate(self.names):
            if position in self.dropped:
                finding = ColumnFinding(name, "dropped", self.dropped[position].value)
            else:
                finding = ColumnFinding(name, self.schemas[position].column_type)
                self.schemas[position].is_duplicate_name = name_counts.get(name, 0) > 1
            self.findings.columns.append(finding)
        return [schema for position, schema in self.schemas.items() if position not in self.dropped]

    def _infer_type(self, schema: ColumnSchema) -> None:
        table, position = self.table, schema.position
        declared = self.declared_types.get(position)
        schema.is_declared = declared is not None
        if declared is None and table.is_categorical(position):
            declared = "category"
        if (declared is None or declared in NUMERIC_TYPES) and table.is_numeric(position):
            schema.decimal = DECIMAL_CHOICES.get(declared or "")
            return
        column = table.get_column(position)
        if isinstance(column, StringColumn):
            schema.source = "string"
            check_cell_length(column, schema.name)
        elif isinstance(column, TimestampColumn):
            schema.source = "timestamp"
        if declared in ("category", "text"):
            schema.column_type = "text" if declared == "text" else "category"
            self._drop_if_constant(position, column)
        elif isinstance(column, TimestampColumn) and declared not in NUMERIC_TYPES:
            schema.column_type, schema.time_zone = "date", column.time_zone
            schema.year_range = infer_year_range(column.seconds)
            self._drop_if_constant(position, column)
        elif declared is not None:
            self._parse_declared(schema, to_string_column(column), declared)
        else:
            self._infer_from_strings(schema, to_string_column(column))

    def _parse_declared(self, schema: ColumnSchema, column: StringColumn, declared: str) -> None:
        if declared in NUMERIC_TYPES:
            schema.unit = infer_unit(sample_texts(column))
            column = strip_unit(column, schema.unit)
            result = parse_number_column(column, self.table.decimal, DECIMAL_CHOICES.get(declared))
            values = result.parsed.values
            self._accept_numbers(schema, column, result)
        else:
            schema.date_format = None if declared == "date" else declared
            values = fit_date_column(column, schema)
            self._accept_dates(schema, column, values)
        if np.isnan(values).all() and (unparsed := count_unparsed_values(column, values)):
            raise ValueError(
                f"Column {schema.name!r} has the type {declared!r} in `column_types`, but none of "
                f"its values, such as {next(iter(unparsed))[:40]!r}, can be parsed that way."
            )

    def _infer_from_strings(self, schema: ColumnSchema, column: StringColumn) -> None:
        schema.column_type, row_count = "category", self.table.row_count
        # Wide tables repeat a few category sets, such as genotypes, in thousands of columns.
        is_small = len(column.values) <= min(10, row_count / 4)
        categories = frozenset(column.values.to_pylist()) if is_small else frozenset()
        if categories in self._category_sets:
            return
        texts = sample_texts(column)
        if self._try_numbers(schema, column, texts) or self._drop_if_constant(
            schema.position, column
        ):
            return
        if resemble_dates(texts) and self._try_dates(schema, column):
            return
        is_named_id = has_identifier_name(schema.name)
        if not is_named_id and is_free_text(texts, column):
            schema.column_type = "text"
            return
        unit_count = sum(bool(WITH_UNIT.fullmatch(t) and re.search(r"[\s.,]", t)) for t in texts)
        if not is_named_id and len(column.values) > 50 and unit_count > 0.9 * len(texts):
            self.findings.add_note(
                DiagnosticCode.NUMBER_FORMAT,
                f"{schema.name!r} seems to hold amounts in several units, so it is not numeric. "
                "Convert the values to one unit.",
                prominent=True,
            )
        if is_small:
            self._category_sets.add(categories)
        self._drop_if_unique(schema, len(column.values))

    def _try_numbers(self, schema: ColumnSchema, column: StringColumn, texts: list[str]) -> bool:
        if are_padded_codes(texts, column):
            return False
        if texts and all(t.isdecimal() and len(t) >= LONG_CODE_DIGITS for t in texts):
            integers = [int(t) for t in column.values.to_pylist() if t.isdecimal() and len(t) < 99]
            if are_long_codes(np.array(integers, object), self.table.row_count):
                return False
        unit = infer_unit(texts)
        stripped = strip_unit(column, unit)
        if not resemble_numbers(sample_texts(stripped) if unit else texts):
            return False
        if len(column.values) <= 10 and find_censored_value(column):  # Bins, such as 1, 2, 3, 4+.
            return False
        result = parse_number_column(stripped, self.table.decimal)
        # A few amounts in another unit are not comparable, so they become missing values.
        is_rare = unit and sum(result.unparsed.values()) <= 0.1 * self.table.row_count
        words = {
            t: n for t, n in result.unparsed.items() if not (is_rare and WITH_UNIT.fullmatch(t))
        }
        if not meets_parse_threshold(result.parsed.values, words, self.table.row_count):
            return False
        schema.unit = unit
        self._accept_numbers(schema, stripped, result)
        return True

    def _try_dates(self, schema: ColumnSchema, column: StringColumn) -> bool:
        trial = replace(schema, decimal=None, unparsed_fraction=0.0)
        seconds = fit_date_column(column, trial)
        unparsed = count_unparsed_values(column, seconds)
        if not meets_parse_threshold(seconds, unparsed, self.table.row_count):
            return False
        self.schemas[schema.position] = trial
        self._accept_dates(trial, column, seconds)
        return True

    def _accept_numbers(
        self, schema: ColumnSchema, column: StringColumn, result: NumberParseResult
    ) -> None:
        schema.column_type = "number"
        self._report_unparsed(schema, result.unparsed)
        if result.is_ambiguous:
            self._ambiguous[schema.position] = column, result
            return
        if result.decimal:
            self._decimal_marks.add(result.decimal)
        self.table.cache_parsed(schema.position, fit_notation(column, result, schema)[column.codes])

    def _accept_dates(
        self, schema: ColumnSchema, column: StringColumn, seconds: np.ndarray
    ) -> None:
        schema.column_type = "date"
        self._report_unparsed(schema, count_unparsed_values(column, seconds))
        timestamps = TimestampColumn(seconds[column.codes], schema.time_zone)
        self._drop_if_constant(schema.position, timestamps)
        if self.table.matrix is None:
            self.table.cache_parsed(schema.position, timestamps)

    def _report_unparsed(self, schema: ColumnSchema, unparsed: dict[str, int]) -> None:
        if not unparsed:
            return
        count, row_count = sum(unparsed.values()), self.table.row_count
        schema.unparsed_fraction = float(f"{count / row_count:.2g}")
        frequent = [
            text for text, rows in Counter(unparsed).most_common() if rows >= MIN_SHARED_ROWS
        ]
        self.findings.add_note(
            DiagnosticCode.MISSING_VALUES,
            f"In {schema.name!r}, values that are not {schema.column_type}s are treated as missing "
            f"({count:,} of {row_count:,} rows){': ' * bool(frequent)}{format_names(frequent)}.",
        )

    def _resolve_decimal_marks(self) -> None:
        """Columns like `1,234` follow the decimal mark of the other columns, if those agree."""
        for position, (column, result) in self._ambiguous.items():
            schema = self.schemas[position]
            if len(self._decimal_marks) == 1:
                result = parse_number_column(column, None, *self._decimal_marks)
            self.table.cache_parsed(position, fit_notation(column, result, schema)[column.codes])
            is_comma = result.decimal == ","
            if is_comma or any("," in text for text in sample_texts(column)):
                self.findings.add_note(
                    DiagnosticCode.NUMBER_FORMAT,
                    f"In {schema.name!r}, the decimal mark is taken to be {result.decimal!r}, so "
                    f"1,234 would be {1.234 if is_comma else 1234}. If that is wrong, set the "
                    f"column to 'decimal {'point' if is_comma else 'comma'}' in `column_types`.",
                )

    def _drop_if_constant(self, position: int, column: ColumnData) -> bool:
        """One value among missing values is not constant: its presence may be informative."""
        if isinstance(column, StringColumn):
            if len(column.values) > 50:
                return False
            counts = count_categories(*factorize_labels(column))
            is_empty, is_constant = not counts, list(counts.values()) == [self.table.row_count]
        else:
            values = column.seconds if isinstance(column, TimestampColumn) else column
            is_empty, is_constant = bool(np.isnan(values).all()), bool((values == values[0]).all())
        if is_empty or is_constant:
            self.dropped.setdefault(position, DropReason.EMPTY if is_empty else DropReason.CONSTANT)
        return is_empty or is_constant

    def _drop_if_unique(self, schema: ColumnSchema, distinct_count: int) -> None:
        if distinct_count > 0.95 * self.table.row_count:
            is_named_id = has_identifier_name(schema.name)
            reason = DropReason.IDENTIFIER if is_named_id else DropReason.UNIQUE_LABEL
            self.dropped.setdefault(schema.position, reason)

    def _examine_numbers(self, positions: list[int], rows: np.ndarray) -> list[int]:
        """Examine `rows` of numeric columns at once, and return the possible identifiers."""
        sample = self.table.stack_columns(positions, rows)
        sample.sort(axis=1)
        # Where the sample is constant, add the column's extremes to it.
        if len(flat := np.flatnonzero(~(sample[:, 0] < np.fmax.reduce(sample, axis=1)))):
            low, high = self.table.compute_bounds([positions[index] for index in flat])
            for index in flat[~(low < high)].tolist():
                self._drop_if_constant(positions[index], self.table.get_column(positions[index]))
            sample[flat, -1], sample[flat, len(rows) // 2 - 1] = high, low
            sample[flat] = np.sort(sample[flat], axis=1)
        is_integer = ((sample == np.floor(sample)) | np.isnan(sample)).all(axis=1)
        if self.table.decimal:  # Numbers parsed from a file: any fraction was written with a point.
            for position, holds_integers in zip(positions, is_integer.tolist(), strict=True):
                schema = self.schemas[position]
                schema.decimal = schema.decimal or (self.table.decimal if holds_integers else ".")
                schema.is_integer = holds_integers and not schema.is_declared
        largest = np.fmax.reduce(np.abs(sample), axis=1)
        for index in np.flatnonzero(is_integer & (largest > 19e6)).tolist():
            self._reinterpret_integers(self.schemas[positions[index]], sample[index])
        for index, adjustment in find_adjustments(sample).items():
            if (schema := self.schemas[positions[index]]).column_type == "number":
                schema.offset, schema.scale = adjustment
        is_varied = (sample[:, 1:] > sample[:, :-1]).mean(axis=1) > 0.5
        return [positions[index] for index in np.flatnonzero(is_integer & is_varied).tolist()]

    def _reinterpret_integers(self, schema: ColumnSchema, sample: np.ndarray) -> None:
        """Large integers may be dates such as 20240131, or codes that floats would merge."""
        if schema.is_declared or schema.position in self.dropped:
            return
        values = np.asarray(self.table.get_column(schema.position))
        distinct = np.unique(sample[~np.isnan(sample)])
        if np.abs(distinct).max() >= 10 ** (LONG_CODE_DIGITS - 1):
            if values.dtype.kind in "iu" and are_long_codes(
                codes := pd.unique(values), len(values)
            ):
                schema.column_type = "category"
                self._drop_if_unique(schema, len(codes))
        elif len(distinct) >= 5 and all(resemble_dates([f"{value:.0f}"]) for value in distinct):
            self._try_dates(schema, to_string_column(values.astype(float)))
        elif len(distinct) <= len(sample) / 4 and not (schema.unit or schema.notation):
            codes = pd.unique(values[~pd.isna(values)]).astype(float)
            if len(set((codes - np.median(codes)).astype(np.float32))) < 0.8 * len(codes):
                schema.column_type = "category"

    def _drop_if_identifier(self, position: int, y: np.ndarray, is_classification: bool) -> None:
        name, is_named_id = self.names[position], has_identifier_name(self.names[position])
        is_only_column = len(self.names) - len(self.dropped) == 1 and not is_named_id
        if position in self.declared_types or position in self.dropped or is_only_column:
            return
        values = np.asarray(self.table.get_column(position))
        if reason := detect_identifier(name, values, y, is_classification):
            self.dropped[position] = reason
        if reason is DropReason.SORTED_ROW_NUMBER and not is_named_id:
            self.findings.add_note(
                DiagnosticCode.DROPPED_COLUMNS,
                f"{name!r} numbers the rows in the order of the target, so it is dropped. If it "
                "is a measurement, set it to 'number' in `column_types`.",
                prominent=True,
            )


def validate_column_type(key: Any, column_type: Any) -> str:
    choices = [*BLOCK_COLUMN_TYPES.values(), *DECIMAL_CHOICES]
    if isinstance(column_type, str) and column_type in choices:
        return column_type
    if isinstance(column_type, str) and "%" in column_type:
        try:
            pd.to_datetime(["0"], format=column_type, errors="coerce")
        except (ValueError, re.error) as error:
            raise ValueError(f"The date format of column {key!r} is invalid: {error}") from None
        return column_type
    raise ValueError(
        f"The type of column {key!r} must be one of {', '.join(map(repr, choices))}, or a date "
        f"format such as '%d/%m/%Y', got {column_type!r}."
    )


def is_free_text(texts: list[str], column: StringColumn) -> bool:
    """Return whether the words of the values are more informative than the values as categories."""
    distinct_count, row_count = len(column.values), len(column.codes)
    if distinct_count > 20:  # Most rows of a comment column may be empty, or say "no comment".
        row_count -= int(column.count_occurrences().max()) - 1
    fraction = distinct_count / row_count
    if not texts or (fraction < 0.3 and (distinct_count < 500 or fraction < 0.05)):
        return False
    word_counts = [len(text.split()) + len(UNSPACED_SCRIPTS.findall(text)) / 2 for text in texts]
    if np.mean(word_counts) >= (3 if fraction >= 0.3 else 5):
        return True
    # Codes have a fixed length. Titles, addresses and formulas do not.
    lengths = np.array([len(text) for text in texts])
    has_varied_length = lengths.mean() >= 10 and lengths.std() > 0.15 * lengths.mean()
    return fraction > 0.7 and distinct_count >= 50 and bool(has_varied_length)
