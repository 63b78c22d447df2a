"""Cross-validation splits: which rows train and which validate."""

from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import TimeSeriesSplit, check_cv

from pipeseer.data.blocks import Blocks
from pipeseer.evaluation.duplicates import (
    group_unexplained_duplicates,
    hash_rows,
    is_oversampled,
    merge_groups,
)

Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class SplitPlan:
    """The row sets on which each pipeline is trained, one model for each.

    Attributes
    ----------
    folds : the training and validation indices of each fold.
    final_train_indices : the rows of one more model, which is not validated and alone predicts new
        rows. If None, the mean of the fold models predicts them.
    """

    folds: list[Split]
    final_train_indices: np.ndarray | None = None

    @cached_property
    def train_indices(self) -> list[np.ndarray]:
        """The training rows of each model."""
        final = [] if self.final_train_indices is None else [self.final_train_indices]
        return [train for train, _ in self.folds] + final

    @property
    def model_count(self) -> int:
        return len(self.train_indices)

    @property
    def max_train_size(self) -> int:
        return max(map(len, self.train_indices))

    @property
    def predictor_indices(self) -> list[int]:
        """The indices of the models that predict new rows."""
        fold_count = len(self.folds)
        return list(range(fold_count)) if self.final_train_indices is None else [fold_count]

    @cached_property
    def validation_indices(self) -> np.ndarray:
        """The validation rows, fold after fold: the order of all out-of-fold predictions."""
        return np.concatenate([validation for _, validation in self.folds])

    @cached_property
    def fold_ends(self) -> np.ndarray:
        """The offset in `validation_indices` at which each fold ends."""
        return np.cumsum([len(validation) for _, validation in self.folds])

    def restrict(self, mask: np.ndarray, y: np.ndarray) -> SplitPlan:
        """Return the same splits for the rows in `mask`, whose targets are `y`."""
        indices, folds = np.cumsum(mask) - 1, []
        for pair in self.folds:
            train, validation = (indices[rows[mask[rows]]] for rows in pair)
            can_train = len(train) and (y.dtype.kind != "i" or np.ptp(y[train]))
            if can_train and (len(validation) or not len(pair[1])):
                folds.append((train, validation))
        if not folds:
            raise ValueError(
                "A target has too few labeled rows, or rows of a second class, to train and "
                "validate on any of the folds that the targets share."
            )
        return SplitPlan(folds, None if self.final_train_indices is None else np.arange(len(y)))

    def get_validation_indices(self, model_index: int) -> np.ndarray | None:
        return self.folds[model_index][1] if model_index < len(self.folds) else None


def subsample_indices(indices: np.ndarray, max_count: int | None) -> np.ndarray:
    """Return at most `max_count` of `indices`. A larger sample contains every smaller one."""
    if max_count is None or max_count >= len(indices):
        return indices
    return indices[np.sort(np.random.default_rng(0).permutation(len(indices))[:max_count])]


class FoldSplitter(BaseEstimator):
    """Partitions the rows into `fold_count` parts, and validates on `validation_fold_count`.

    Parts are stratified, and keep groups and artificial duplicates together. A class that only one
    row or group holds is always trained on. With a time column, the parts are periods, the last
    ones validate after training on all earlier ones, and a final model trains on every row. A
    splitter `cv` replaces the partitioning. `group_duplicates` overrides the test for artificial
    duplicates. With `has_validation_set`, one model trains on all rows that precede that set.
    """

    def __init__(
        self,
        fold_count: int = 5,
        validation_fold_count: int = 5,
        cv: Any = None,
        seed: int = 0,
        group_duplicates: bool | None = None,
        has_validation_set: bool = False,
    ) -> None:
        self.fold_count = fold_count
        self.validation_fold_count = validation_fold_count
        self.cv = cv
        self.seed = seed
        self.group_duplicates = group_duplicates
        self.has_validation_set = has_validation_set

    def split(
        self,
        blocks: Blocks,
        y: np.ndarray,
        groups: np.ndarray | None,
        row_mask: np.ndarray,
        X: Any = None,
    ) -> SplitPlan:
        """Split rows whose targets `y` are class indices or floats.

        `row_mask` marks these rows in the caller's table `X`, which a custom splitter receives.
        Any further rows are the validation set.
        """
        self.hashes_ = hash_rows(blocks, y)
        row_codes = pd.factorize(self.hashes_)[0]
        self.duplicate_count_ = len(y) - int(row_codes.max()) - 1
        self.groups_duplicates_ = False
        if self.has_validation_set:
            train_count = np.count_nonzero(row_mask)
            return SplitPlan([(np.arange(train_count), np.arange(train_count, len(y)))])
        times = blocks["time"][:, 0] if "time" in blocks else None
        if self.cv is not None:
            folds = self._apply_custom_splitter(X, y, groups, times, row_mask)
        elif times is not None:
            folds = self._split_by_time(times, groups)
        else:
            folds = self._split_randomly(blocks, y, groups, row_codes)
        if y.dtype.kind == "i":
            folds = [fold for fold in folds if np.ptp(y[fold[0]]) > 0]
            if not folds:
                raise ValueError("no fold can be made whose training rows hold two classes")
        is_temporal = times is not None or isinstance(self.cv, TimeSeriesSplit)
        return SplitPlan(folds, np.arange(len(y)) if is_temporal else None)

    def _split_randomly(
        self, blocks: Blocks, y: np.ndarray, groups: np.ndarray | None, row_codes: np.ndarray
    ) -> list[Split]:
        copies = originals = None
        if self.duplicate_count_ and self.group_duplicates is not False:
            if self.group_duplicates or is_oversampled(y, row_codes):
                copies = row_codes
            elif (copies := group_unexplained_duplicates(blocks, y, row_codes)) is not None:
                originals = np.unique(copies, return_index=True)[1]
        if copies is not None:
            self.groups_duplicates_ = True
            groups = copies if groups is None else merge_groups(groups, copies)
        folds = self.split_stratified(y, np.arange(len(y)) if groups is None else groups)
        if originals is None:
            return folds
        # A copy is no further evidence, so only its first occurrence validates.
        return [(train, np.intersect1d(validation, originals)) for train, validation in folds]

    def split_stratified(self, y: np.ndarray, groups: np.ndarray) -> list[Split]:
        sizes = np.bincount(groups)
        if len(sizes) < 2:
            raise ValueError("validation needs two rows or groups, and there is only 1 sample")
        is_train_only = np.zeros(len(sizes), bool)
        if y.dtype.kind == "i":
            rarity = np.argsort(np.argsort(np.bincount(y), kind="stable"))  # Rarest first.
            strata = np.full(len(sizes), len(rarity))
            np.minimum.at(strata, groups, rarity[y])  # A group counts as its rarest class.
            class_group = np.empty(y.max() + 1, int)
            class_group[y] = groups
            is_train_only[class_group[np.bincount(y, class_group[y] != groups) == 0]] = True
        else:
            means = np.bincount(groups, y) / sizes
            levels = np.linspace(0, 1, 2 + min(len(sizes) // (4 * self.fold_count), 10))[1:-1]
            strata = np.quantile(means[:: 1 + len(sizes) // 10_000], levels).searchsorted(means)
        order = np.random.default_rng(self.seed).permutation(np.flatnonzero(~is_train_only))
        if not len(order):
            raise ValueError("no row can be validated: each class has one row or one group only")
        if len(sizes) < len(y):
            order = order[np.argsort(-sizes[order], kind="stable")]
        order = order[np.argsort(strata[order].astype(np.int16), kind="stable")]
        group_folds = np.full(len(sizes), -1, np.int32)
        group_folds[order] = np.arange(len(order)) % self.fold_count
        fold_indices = range(min(self.validation_fold_count, len(order)))
        masks = (group_folds[groups] == index for index in fold_indices)
        return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]

    def _split_by_time(self, times: np.ndarray, groups: np.ndarray | None) -> list[Split]:
        sorted_times = np.sort(times)
        later = sorted_times[sorted_times > sorted_times[0]]
        if not len(later):
            raise ValueError("time_column holds one value only, so no row is later than another")
        period_count = max(
            self.fold_count, self.validation_fold_count + 1
        )  # The first only trains.
        periods = np.arange(period_count - self.validation_fold_count, period_count)
        starts = np.unique(np.maximum(sorted_times[periods * len(times) // period_count], later[0]))
        folds = []
        for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
            train, validation = times < start, (times >= start) & (times < end)
            if groups is not None:
                validation &= ~np.isin(groups, groups[train])
            if validation.any():
                folds.append((np.flatnonzero(train), np.flatnonzero(validation)))
        if not folds:
            raise ValueError(
                "every group among the later rows has earlier rows too, so nothing can be "
                "validated with both groups and time_column: pass one of them"
            )
        return folds

    def _apply_custom_splitter(
        self,
        X: Any,
        y: np.ndarray,
        groups: np.ndarray | None,
        times: np.ndarray | None,
        row_mask: np.ndarray,
    ) -> list[Split]:
        indices = np.maximum(np.cumsum(row_mask) - 1, 0)  # The splitter counts the caller's rows.
        X = indices[:, None] if X is None else pd.DataFrame(X) if isinstance(X, dict) else X
        splitter = copy(check_cv(self.cv))  # The same rows must get the same folds again.
        if hasattr(splitter, "random_state"):
            state = splitter.random_state
            splitter.random_state = self.seed if state is None else deepcopy(state)
        folds: list[Split] = []
        for pair in splitter.split(X, y[indices], None if groups is None else groups[indices]):
            train, validation = (indices[rows][row_mask[rows]] for rows in pair)
            if len(train) and len(validation):
                _check_custom_fold(len(folds), train, validation, groups, times)
                folds.append((train, validation))
        if not folds:
            raise ValueError("cv gave no split with both training and validation rows")
        return folds

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "hashes_"}


def _check_custom_fold(
    index: int,
    train: np.ndarray,
    validation: np.ndarray,
    groups: np.ndarray | None,
    times: np.ndarray | None,
) -> None:
    if overlap_count := np.isin(validation, train).sum():
        raise ValueError(
            f"cv validates on {overlap_count:,} rows that it also trains on, in split {index}."
        )
    if groups is not None and (shared := len(np.intersect1d(groups[validation], groups[train]))):
        raise ValueError(
            f"cv puts {shared:,} values of `groups` in both the training and validation sets of "
            f"split {index}. Pass GroupKFold or an integer cv."
        )
    if times is not None and times[validation].min() < times[train].max():
        raise ValueError(
            f"cv validates on earlier rows than it trains on, by time_column, in split {index}."
        )


def resolve_splitter(cv: Any, seed: int) -> FoldSplitter:
    """Resolve a fold count, a scikit-learn splitter, or an iterable of index pairs."""
    if isinstance(cv, FoldSplitter):
        return clone(cv)
    if isinstance(cv, Integral):
        return FoldSplitter(int(cv), int(cv), seed=seed)
    return FoldSplitter(cv=cv if hasattr(cv, "split") else list(cv), seed=seed)
