"""Encode any table with the column schemas of training."""

import warnings
from collections import Counter
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, UNSEEN_CODE, Blocks, SparseBlock
from pipeseer.data.categories import (
    MIN_SHARED_ROWS,
    count_categories,
    digest_label,
    factorize_labels,
    find_label_aliases,
    is_sentence,
    lookup_category_codes,
    lookup_numeric_codes,
    to_text_array,
)
from pipeseer.data.columns import MAX_EXACT_INTEGER, ColumnData, StringColumn
from pipeseer.data.distributions import ColumnDistributions
from pipeseer.data.findings import DriftWarning
from pipeseer.data.parsing.date_columns import convert_to_timestamps
from pipeseer.data.parsing.number_columns import convert_to_numbers
from pipeseer.data.schema import BLOCK_COLUMN_TYPES, ColumnSchema
from pipeseer.data.sentinels import (
    compute_sentinel_limits,
    find_sentinels,
    infer_sentinel_limits,
    is_sentinel_value,
)
from pipeseer.data.table import Table, compute_column_bounds, limit_sample_size, sample_evenly

MAX_ABS_VALUE = 1e18  # The product of two such numbers still fits float32.
MIN_DRIFT_ROWS = 5
MIN_VIEW_CELLS = 4_000_000  # A smaller numeric block is always a dense copy.


class TableEncoder(TransformerMixin, BaseEstimator):
    """Convert a raw table to one array per column type.

    Parameters
    ----------
    columns : list of ColumnSchema
        The columns in use. Those of one type are in the order of their block.
    column_count : int
        The width of the training table, which a table without column names must match.
    has_names : bool, default=True
        Whether the training table had column names.
    time_schema : ColumnSchema, optional
        A numeric or date column that `fit_transform` also returns as the block "time".
    target_schema : ColumnSchema, optional
        The notation of a regression target.

    Attributes
    ----------
    categories_ : list of list of str
        For each categorical column, the labels of the codes from `FIRST_CATEGORY_CODE` on, by
        descending frequency. A sentence that fewer than five rows share is replaced by its digest.
    frequent_category_counts_ : list of int
        For each categorical column, how many leading categories occur in five rows or more.
    category_aliases_ : list of list of str
        For each categorical column, the other forms in which training wrote its categories.
    clip_values_ : float32 array of shape (2, numeric columns)
        Values just outside the training range, after offset and scale. They replace values beyond
        `MAX_ABS_VALUE`, including infinities.
    sentinel_limits_ : float64 array of shape (2, numeric columns)
        The limits beyond which a missing-value code such as -9999 is treated as missing.
    sentinel_columns_ : list of str
        The columns that held missing-value codes in training.
    missing_rates_ : dict of arrays
        For each block, the expected fraction of missing or unseen values in each column.
    distributions_ : ColumnDistributions
        The aggregates against which new rows are checked for drift and unit errors.
    """

    def __init__(
        self,
        columns: list[ColumnSchema],
        column_count: int,
        has_names: bool = True,
        time_schema: ColumnSchema | None = None,
        target_schema: ColumnSchema | None = None,
    ) -> None:
        self.columns = columns
        self.column_count = column_count
        self.has_names = has_names
        self.time_schema = time_schema
        self.target_schema = target_schema

    def __sklearn_clone__(self) -> Self:
        # The schemas are never modified, and copying 100,000 of them would take seconds.
        return type(self)(**self.get_params(deep=False))

    def get_block_columns(self, block_name: str) -> list[ColumnSchema]:
        """Return the schemas of a block. The constant of a table without columns has none."""
        column_type = BLOCK_COLUMN_TYPES[block_name]
        return [schema for schema in self.columns if schema.column_type == column_type]

    def get_block_names(self, block_name: str) -> list[str]:
        if block_name == "numbers" and not self.columns:
            return ["(constant)"]
        return [schema.name for schema in self.get_block_columns(block_name)]

    def get_string_column_names(self) -> list[str]:
        """Return the columns that a file reader must not convert, for `1.200` or `007`."""
        return [schema.name for schema in self.columns if schema.source == "string"]

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Blocks:
        table = X if isinstance(X, Table) else Table(X)
        time = self._encode_time(table, self.time_schema) if self.time_schema else None
        self.categories_: list[list[str]] = []
        self.frequent_category_counts_: list[int] = []
        self.category_aliases_: list[list[str]] = []
        blocks = self._encode(table, is_fitting=True)
        self.distributions_ = ColumnDistributions.from_blocks(
            blocks, self.get_block_columns("numbers")
        )
        self.missing_rates_ = compute_missing_rates(blocks)
        for index, codes in enumerate(blocks["categories"].T):
            # Good-Turing: unseen categories are about as frequent as those seen once.
            if len(self.categories_[index]) > len(codes) / 20:
                singleton_count = np.count_nonzero(np.bincount(codes)[FIRST_CATEGORY_CODE:] == 1)
                self.missing_rates_["categories"][index] += singleton_count / len(codes)
        return blocks if time is None else blocks | {"time": time}

    def transform(self, X: Any) -> Blocks:
        table = X if isinstance(X, Table) else Table(X)
        blocks = self._encode(table, is_fitting=False)
        if factors := self.distributions_.find_unit_errors(blocks["numbers"]):
            self._warn_of_unit_errors(factors)
        if table.row_count >= MIN_DRIFT_ROWS:
            self._warn_of_drift(blocks, table.row_count)
        return blocks

    def _locate_columns(self, table: Table, schemas: list[ColumnSchema]) -> list[int]:
        """Return the position in `table` of each of `schemas`."""
        header = table.header
        if self.has_names and header is not None:
            positions = {name: position for position, name in enumerate(table.get_names())}
            absent = [repr(schema.name) for schema in schemas if schema.name not in positions]
            if not absent:
                check_duplicate_names(header, schemas)
                return [positions[schema.name] for schema in schemas]
            if header != [str(position) for position in range(self.column_count)]:
                raise ValueError(
                    f"The table lacks columns that the model needs: {join_first(absent)}."
                )
        if table.column_count != self.column_count:
            raise ValueError(
                f"X has {table.column_count} features, but pipeseer is expecting "
                f"{self.column_count} features as input."
            )
        return [schema.position for schema in schemas]

    def _encode(self, table: Table, is_fitting: bool) -> Blocks:
        positions: dict[str, list[int]] = {name: [] for name in BLOCK_COLUMN_TYPES.values()}
        for schema, position in zip(
            self.columns, self._locate_columns(table, self.columns), strict=True
        ):
            positions[schema.column_type].append(position)
        blocks = {"numbers": self._encode_numbers(table, positions["number"], is_fitting)}
        for name, dtype in (("categories", np.int32), ("dates", float), ("texts", object)):
            block_positions = positions[BLOCK_COLUMN_TYPES[name]]
            block = np.empty((len(block_positions), table.row_count), dtype)
            for index, schema in enumerate(self.get_block_columns(name) if block_positions else ()):
                column = table.get_column(block_positions[index])
                if name == "categories" and is_fitting:
                    block[index] = self._fit_categories(column)
                elif name == "categories":
                    block[index] = encode_categories(column, schema, self.categories_[index])
                elif name == "dates":
                    block[index] = convert_to_timestamps(column, schema)
                else:
                    block[index] = to_text_array(column)
            blocks[name] = np.ascontiguousarray(block.T)
        return blocks

    def _encode_numbers(self, table: Table, positions: list[int], is_fitting: bool) -> np.ndarray:
        schemas = self.get_block_columns("numbers")
        offset = np.array([schema.offset for schema in schemas])
        scale = np.array([schema.scale for schema in schemas])
        is_adjusted = (offset != 0) | (scale != 1)
        for index, (schema, position) in enumerate(zip(schemas, positions, strict=True)):
            needs_conversion = schema.notation or not table.is_numeric(position)
            if needs_conversion and position not in table.parsed_positions:
                value_range = None if is_fitting else self._get_value_range(index, schema)
                column = table.get_column(position)
                table.cache_parsed(
                    position, convert_to_numbers(column, schema, table.decimal, value_range)
                )
        block = None
        if table.row_count * len(schemas) >= MIN_VIEW_CELLS and not is_adjusted.any():
            block = table.get_float32_view(positions)
        if block is None:
            block = np.zeros((table.row_count, len(schemas) if self.columns else 1), np.float32)
            with np.errstate(over="ignore"):
                for rows, columns, tile in table.iter_tiles(positions):
                    if is_adjusted[columns].any():
                        tile = (tile - offset[columns]) * scale[columns]
                    block[rows, columns] = tile
        bounds = compute_column_bounds(block)
        if is_fitting:
            candidates = is_sentinel_value(bounds).any(axis=0)[: len(schemas)] | is_adjusted
        else:
            low, high = bounds[:, : len(schemas)] / scale + offset
            candidates = (low < self.sentinel_limits_[0]) | (high > self.sentinel_limits_[1])
        detected: dict[int, np.ndarray] = {}
        for index in np.flatnonzero(candidates).tolist():
            if not schemas[index].is_declared:
                values = np.asarray(table.get_column(positions[index]))
                limits = (
                    infer_sentinel_limits(values) if is_fitting else self.sentinel_limits_[:, index]
                )
                if limits is not None and (mask := find_sentinels(values, limits)).any():
                    block, detected[index] = set_missing(block, mask, index), limits
        if is_fitting:
            self._fit_ranges(block, bounds, detected, offset, scale)
        if (np.abs(bounds) > MAX_ABS_VALUE).any():
            block = np.require(np.asarray(block), requirements="W")
            np.copyto(block, self.clip_values_[0], where=block < -MAX_ABS_VALUE)
            np.copyto(block, self.clip_values_[1], where=block > MAX_ABS_VALUE)
        return block

    def _fit_ranges(
        self,
        block: np.ndarray,
        bounds: np.ndarray,
        detected_limits: dict[int, np.ndarray],
        offset: np.ndarray,
        scale: np.ndarray,
    ) -> None:
        """Learn the range of each numeric column, without infinities and missing-value codes."""
        schemas, bounds = self.get_block_columns("numbers"), bounds.copy()
        for index in [
            *np.flatnonzero((np.abs(bounds) > MAX_ABS_VALUE).any(axis=0)),
            *detected_limits,
        ]:
            ordinary = (values := block[:, index])[np.abs(values) <= MAX_ABS_VALUE]
            bounds[:, index] = (ordinary.min(), ordinary.max()) if len(ordinary) else 0
        low, high = bounds = np.nan_to_num(bounds)
        margin = np.where(high > low, high - low, np.abs(high) + 1) / 2
        self.clip_values_: np.ndarray = np.array([low - margin, high + margin], np.float32)
        limits = compute_sentinel_limits(*bounds[:, : len(schemas)] / scale + offset)
        limits[:, [schema.is_declared for schema in schemas]] = [[-np.inf], [np.inf]]
        if self.time_schema is not None:  # Later times lie above the training range.
            limits[1, [s.position == self.time_schema.position for s in schemas]] = np.inf
        for index, column_limits in detected_limits.items():
            limits[:, index] = column_limits
        self.sentinel_limits_: np.ndarray = limits
        self.sentinel_columns_ = [schemas[index].name for index in detected_limits]

    def _get_value_range(self, index: int, schema: ColumnSchema) -> tuple[float, float]:
        """`clip_values_` lie half the training range beyond each of its bounds."""
        low, high = self.clip_values_[:, index].astype(float) / schema.scale + schema.offset
        return low + (high - low) / 4, high - (high - low) / 4

    def _fit_categories(self, column: ColumnData) -> np.ndarray:
        codes, labels = factorize_labels(column)
        counts = count_categories(codes, labels)
        for alias, label in find_label_aliases(counts).items():
            counts[label] += counts.pop(alias)
        categories = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
        label_codes = np.array(lookup_category_codes(labels, categories), np.int32)
        frequent_count = sum(count >= MIN_SHARED_ROWS for count in counts.values())
        aliases = set(column.values.to_pylist()) if isinstance(column, StringColumn) else set()
        aliases = {alias for alias in aliases.difference(categories) if not is_sentence(alias)}
        categories[frequent_count:] = [
            digest_label(label) if is_sentence(label) else label
            for label in categories[frequent_count:]
        ]
        self.categories_.append(categories)
        self.frequent_category_counts_.append(frequent_count)
        self.category_aliases_.append(sorted(aliases))
        return label_codes[codes]

    def _encode_time(self, table: Table, schema: ColumnSchema) -> np.ndarray:
        [position] = self._locate_columns(table, [schema])
        column = table.get_column(position)
        if schema.column_type == "date":
            time = convert_to_timestamps(column, schema)
        else:
            time = convert_to_numbers(column, schema, table.decimal)
        if missing_count := np.count_nonzero(~np.isfinite(time)):
            raise ValueError(
                f"time_column={schema.name!r} is missing in {missing_count:,} of {len(time):,} "
                "rows, which therefore cannot be ordered. Fill in the values, or remove the rows."
            )
        return np.array(time, float).reshape(-1, 1)

    def _warn_of_unit_errors(self, factors: dict[int, float]) -> None:
        names = self.get_block_names("numbers")
        columns = [
            f"{names[index]!r} (about {float(f'{factor:.2g}'):g} times the training median)"
            for index, factor in factors.items()
        ]
        warnings.warn(
            "Columns are on another scale than in training, so predictions may be wrong. Check "
            f"their units: {join_first(columns)}.",
            DriftWarning,
            stacklevel=2,
        )

    def _warn_of_drift(self, blocks: Blocks, row_count: int) -> None:
        drifted = []
        for name, rates in compute_missing_rates(blocks).items():
            expected = self.missing_rates_[name].clip(0, 1)
            tolerance = np.maximum(4 * np.sqrt(expected * (1 - expected) / row_count), 0.3)
            indices = np.flatnonzero((rates > 0.5) & (rates - expected > tolerance))
            names = self.get_block_names(name) if len(indices) else []
            drifted += [f"{names[i]!r} ({rates[i]:.0%}, was {expected[i]:.0%})" for i in indices]
        if drifted:
            warnings.warn(
                "Columns hold mostly missing or unseen values, unlike in training, so predictions "
                f"may be inaccurate: {join_first(drifted)}.",
                DriftWarning,
                stacklevel=2,
            )


def set_missing(block: Any, mask: np.ndarray, index: int) -> Any:
    """Set the `mask` rows of column `index` to NaN. A view of the user's table is copied first."""
    if isinstance(block, SparseBlock):
        block.matrix[np.flatnonzero(mask), index] = np.nan
    else:
        block = np.require(block, requirements="W")
        block[mask, index] = np.nan
    return block


def join_first(items: list[str], max_count: int = 10) -> str:
    omitted = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + omitted


def check_duplicate_names(header: list[str], schemas: list[ColumnSchema]) -> None:
    if len(set(header)) < len(header):
        counts, required = Counter(header), {schema.name for schema in schemas}
        for schema in schemas:
            name = schema.name
            if counts[name] > 1 and not schema.is_duplicate_name and f"{name}.1" not in required:
                raise ValueError(f"The table has {counts[name]} columns named {name!r}: keep one.")


def encode_categories(
    column: ColumnData, schema: ColumnSchema, categories: list[str]
) -> np.ndarray:
    codes, labels = factorize_labels(column)
    label_codes = lookup_category_codes(labels, categories)
    if UNSEEN_CODE not in label_codes:
        return np.array(label_codes, np.int32)[codes]
    is_numeric = isinstance(column, np.ndarray)
    has_long_codes = any(len(label) > 15 and label.isdecimal() for label in categories[:5])
    floats: Any = column if isinstance(column, np.ndarray) and column.dtype.kind == "f" else None
    if has_long_codes and floats is not None and (np.abs(floats) > MAX_EXACT_INTEGER).any():
        raise ValueError(
            f"Column {schema.name!r} holds long integer codes as floats, which have lost their "
            "last digits. Pass them as strings or with the dtype 'Int64'."
        )
    # If either side was numeric, its notation is lost: 7 may be "007", and 1 may be "True".
    is_other_source = is_numeric != (schema.source == "number")
    if is_other_source or (is_numeric and len(categories) <= 2):
        label_codes = lookup_numeric_codes(labels, categories, label_codes)
    return np.array(label_codes, np.int32)[codes]


def compute_missing_rates(blocks: Blocks) -> dict[str, np.ndarray]:
    """Estimate the fraction of missing or unseen values of each column, from a sample of rows."""
    rows = sample_evenly(len(blocks["numbers"]), limit_sample_size(500, blocks["numbers"].shape[1]))
    masks = {
        "numbers": np.isnan(blocks["numbers"][rows]),
        "categories": blocks["categories"][rows] < FIRST_CATEGORY_CODE,
        "dates": np.isnan(blocks["dates"][rows]),
        "texts": blocks["texts"][rows] == "",
    }
    return {name: mask.sum(axis=0) / max(len(rows), 1) for name, mask in masks.items()}
