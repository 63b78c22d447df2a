"""Splits that random cross-validation does not cover: unseen entities, and later rows."""

from collections.abc import Iterator
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeseer.data.blocks import FIRST_CATEGORY_CODE
from pipeseer.data.dataset import Dataset
from pipeseer.evaluation.splitting import FoldSplitter, Split

MIN_ROWS, MAX_SAMPLE_ROWS, MAX_CANDIDATE_COLUMNS = 100, 20_000, 32
MIN_ENTITY_COUNT, MIN_REPEATED_ROWS = 20, 40
MAX_ROWS_PER_ENTITY = 50  # A column with larger groups is a category if it has few values.
MANY_ENTITIES = 100
MAX_DISAGREEMENT_RATIO = 0.8
MAX_DATE_COLUMNS, MIN_DATE_COUNT = 2, 8
FOLD_COUNT = 4


class Shift(StrEnum):
    UNSEEN_ENTITIES = auto()
    LATER_ROWS = auto()


class ShiftSplit(NamedTuple):
    shift: Shift
    column_name: str
    folds: list[Split]


def find_shift_splits(dataset: Dataset) -> Iterator[ShiftSplit]:
    """Yield a split by the likeliest entity column, and one in time for each date column."""
    if len(dataset.y) < MIN_ROWS or "time" in dataset.blocks or dataset.validation is not None:
        return
    if dataset.groups is None and (entity := _find_entity_column(dataset)):
        name, values = entity
        codes = pd.factorize(values)[0]
        codes = pd.factorize(np.where(codes < 0, len(codes) + np.arange(len(codes)), codes))[0]
        folds = FoldSplitter(FOLD_COUNT, FOLD_COUNT).split_stratified(dataset.y, codes)
        yield ShiftSplit(Shift.UNSEEN_ENTITIES, name, folds)
    names, dates = dataset.encoder.get_block_names("dates"), dataset.blocks["dates"].T
    for name, times in zip(names[:MAX_DATE_COLUMNS], dates, strict=False):
        known = times[~np.isnan(times)]
        if len(known) >= len(times) / 2 and len(np.unique(known)) >= MIN_DATE_COUNT:
            start = np.quantile(known, 1 - 1 / FOLD_COUNT)
            train, validation = np.flatnonzero(times < start), np.flatnonzero(times >= start)
            if len(train) >= len(known) / 4:
                yield ShiftSplit(Shift.LATER_ROWS, name, [(train, validation)])


def _find_entity_column(dataset: Dataset) -> tuple[str, np.ndarray] | None:
    """Return the column whose repeated values best identify the target, if any does."""
    y = dataset.y[:MAX_SAMPLE_ROWS]  # A contiguous sample keeps the repeats of a sorted table.
    is_classification = dataset.classes is not None
    target = y if is_classification else pd.Series(y).rank().to_numpy()
    best, min_ratio = None, MAX_DISAGREEMENT_RATIO
    for name, values in _iterate_identifier_columns(dataset):
        ratio = _compute_disagreement_ratio(values[: len(y)], target, is_classification)
        if ratio < min_ratio:
            best, min_ratio = (name, values), ratio
    return best


def _iterate_identifier_columns(dataset: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the categorical, text and integer columns as floats, with NaN for a missing value."""
    blocks, get_names = dataset.blocks, dataset.encoder.get_block_names
    codes = blocks["categories"]
    has_many = codes[:MAX_SAMPLE_ROWS].max(axis=0, initial=0) >= MIN_ENTITY_COUNT
    for index in np.flatnonzero(has_many)[:MAX_CANDIDATE_COLUMNS]:
        values = np.where(codes[:, index] < FIRST_CATEGORY_CODE, np.nan, codes[:, index])
        yield get_names("categories")[index], values
    for name, texts in zip(get_names("texts"), blocks["texts"].T, strict=True):
        yield name, np.where(texts == "", np.nan, pd.factorize(texts)[0])
    sample = blocks["numbers"][:: 1 + len(dataset.y) // 200]
    is_integer = ~(sample > np.floor(sample)).any(axis=0)
    has_many = np.fmax.reduce(sample) - np.fmin.reduce(sample) >= MIN_ENTITY_COUNT
    for index in np.flatnonzero(is_integer & has_many)[:MAX_CANDIDATE_COLUMNS]:
        yield get_names("numbers")[index], blocks["numbers"][:, index]


def _compute_disagreement_ratio(
    values: np.ndarray, target: np.ndarray, is_classification: bool
) -> float:
    """Compare the targets of rows with equal `values` to those of rows with adjacent values.

    The ratio is near 1 for a measurement, whose effect is smooth, and low for an identifier. It is
    an upper confidence bound, and infinite for a column that has too few values or repeats.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    rows = rows[np.argsort(values[rows], kind="stable")]
    is_equal, steps = np.diff(values[rows]) == 0, np.diff(target[rows])
    value_count = np.count_nonzero(~is_equal) + 1
    min_count = np.clip(len(rows) / MAX_ROWS_PER_ENTITY, MIN_ENTITY_COUNT, MANY_ENTITIES)
    if value_count < min_count or is_equal.sum() < MIN_REPEATED_ROWS:
        return np.inf
    disagreements = (steps != 0).astype(float) if is_classification else steps**2
    within, between = disagreements[is_equal], disagreements[~is_equal]
    standard_error = np.sqrt(within.var() / len(within) + between.var() / len(between))
    if not between.mean() - within.mean() > 3 * standard_error:
        return np.inf
    return float(within.mean() / between.mean())
