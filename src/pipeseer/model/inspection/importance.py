"""Permutation importance: the increase in validation loss when a column is permuted."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from pipeseer.data.blocks import Blocks, count_rows, take_rows
from pipeseer.model.feature_distribution import match_similar_predictions
from pipeseer.model.fit_summary import Importance, ValidationSample
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.inspection.perturbation import (
    get_column_positions,
    iter_batches,
    iter_timed_batches,
    mix_blocks,
    predict_by_fold,
)

MAX_ROWS, MAX_CELLS = 500, 100_000
MAX_MEASURED_COLUMNS = 30  # Further columns are only screened.
PREDICTION_BUDGET = 20_000  # For the measured columns. Each row is permuted at least once.
MAX_REPEATS = 8
SCREENING_ROWS, SCREENING_GROUPS, REFINED_GROUPS = 64, 128, 24
CPU_SECONDS = 2.0  # For the measured columns. Screening gets half as much.

# The cache is outside the model, so that reading importances does not change its attributes.
_CACHE: WeakKeyDictionary[ValidationSample, Importance] = WeakKeyDictionary()


def get_importance(model: FittedModel) -> Importance:
    """Return the stored importance, or compute it once."""
    sample = model.summary.held_out
    if sample.importance is None and sample not in _CACHE:
        _CACHE[sample] = _compute_importance(model)
    return sample.importance or _CACHE[sample]


def remove_validation_rows(model: FittedModel, *, with_importance: bool = True) -> FittedModel:
    """Return the model with its sample of feature rows replaced by aggregates.

    If `with_importance` is false, the importance is later estimated from synthetic rows.
    """
    sample = model.summary.held_out
    if sample.blocks is None:
        return model
    importance = get_importance(model) if with_importance else None
    sample = replace(
        sample,
        blocks=None,
        folds=None,
        distribution=sample.get_distribution(),
        importance=importance,
    )
    return replace(model, summary=replace(model.summary, held_out=sample))


def _compute_importance(model: FittedModel) -> Importance:
    positions = get_column_positions(model.ensemble)
    increases, errors = np.zeros((2, model.ensemble.encoder_.column_count))
    permuter = _Permuter(model, len(positions))
    columns, row_count = np.arange(len(positions)), 0
    if len(positions) > MAX_MEASURED_COLUMNS:
        effects = _screen_columns(permuter)
        for effect in effects:
            increases[positions[effect.columns]] = effect.loss_increase / len(effect.columns)
            errors[positions[effect.columns]] = effect.standard_error / len(effect.columns)
        columns = np.concatenate([effect.columns for effect in effects])[:MAX_MEASURED_COLUMNS]
    if len(columns):
        repeats = max(1, PREDICTION_BUDGET // (len(columns) * len(permuter.y)))
        for effect in permuter.measure(list(columns[:, None]), repeats * len(permuter.y)):
            increases[positions[effect.columns]] = effect.loss_increase
            errors[positions[effect.columns]] = effect.standard_error
            row_count = effect.row_count
    loss, is_synthetic = permuter.losses @ permuter.weight, model.summary.held_out.blocks is None
    return Importance(increases, errors, float(loss), row_count, is_synthetic)


@dataclass(frozen=True)
class _PermutationEffect:
    """The result of permuting `columns` together. `shift` is the mean change in the predictions."""

    columns: np.ndarray
    loss_increase: float
    standard_error: float
    shift: float
    row_count: int


class _Permuter:
    """Uses the same pairs of a row and its donor for all columns, which reduces the variance."""

    def __init__(self, model: FittedModel, column_count: int) -> None:
        sample, rng = model.summary.held_out, np.random.default_rng(0)
        self.ensemble, self.objective = model.ensemble, model.metric.objective
        self.column_count = column_count
        row_count = min(MAX_ROWS, max(20, MAX_CELLS // max(column_count, 1)))
        self.blocks: Blocks
        if sample.blocks is None or sample.folds is None:
            self.blocks = sample.get_distribution().sample(row_count, rng)
            self.folds = np.resize(self.ensemble.predictor_indices_, row_count)
            self.predictions = predict_by_fold(self.ensemble, self.blocks, self.folds)
            self.y = sample.y[match_similar_predictions(self.predictions, sample.predictions, rng)]
            weight = np.ones(row_count)
        else:
            self.blocks = take_rows(sample.blocks, slice(row_count))
            row_count = count_rows(self.blocks)
            self.folds, self.y = sample.folds[:row_count], sample.y[:row_count]
            self.predictions = predict_by_fold(self.ensemble, self.blocks, self.folds)
            weight = np.ones(row_count) if sample.weight is None else sample.weight[:row_count]
        self.weight = weight / weight.sum()
        self.losses = self.objective.compute_row_losses(self.y, self.predictions)
        self.donors = rng.choice(row_count, MAX_REPEATS * row_count, p=self.weight)

    def measure(
        self, groups: list[np.ndarray], pair_count: int, cpu_seconds: float = CPU_SECONDS
    ) -> list[_PermutationEffect]:
        masks = np.zeros((len(groups), self.column_count), bool)
        for mask, group in zip(masks, groups, strict=True):
            mask[group] = True
        batches = iter_timed_batches(min(pair_count, len(self.donors)), cpu_seconds)
        increases, shifts = np.concatenate([self._permute(masks, b) for b in batches], axis=2)
        rows = np.arange(increases.shape[1]) % len(self.y)
        weight = self.weight[rows] / self.weight[rows].sum()
        effects = []
        for group, increase, shift in zip(groups, increases, shifts, strict=True):
            mean = increase @ weight
            deviations = np.bincount(rows, weight * (increase - mean))
            error = float(np.linalg.norm(deviations))
            effects.append(_PermutationEffect(group, mean, error, shift @ weight, len(deviations)))
        return effects

    def _permute(self, masks: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Return the loss increases and the prediction shifts, each `[groups, pairs]`."""
        changes = np.empty((2, len(masks) * len(pairs)))
        for batch in iter_batches(changes.shape[1], self.column_count + self.predictions[0].size):
            groups, indices = np.divmod(batch, len(pairs))
            rows, donors = pairs[indices] % len(self.y), self.donors[pairs[indices]]
            base, donor = take_rows(self.blocks, rows), take_rows(self.blocks, donors)
            blocks = mix_blocks(base, donor, masks[groups])
            predictions = predict_by_fold(self.ensemble, blocks, self.folds[rows])
            losses = self.objective.compute_row_losses(self.y[rows], predictions)
            shifts = np.abs(predictions - self.predictions[rows]).reshape(len(batch), -1)
            changes[:, batch] = losses - self.losses[rows], shifts.sum(axis=1)
        return changes.reshape(2, len(masks), len(pairs))


def _screen_columns(permuter: _Permuter) -> list[_PermutationEffect]:
    """Partition the columns into groups, ordered by how far they shift a few rows' predictions.

    The groups with the largest shifts are split until they are single columns.
    """
    count = permuter.column_count
    groups = np.array_split(np.arange(count), min(count, SCREENING_GROUPS))
    top = permuter.measure(groups, SCREENING_ROWS, CPU_SECONDS / 2)
    row_count, rest = top[0].row_count, list[_PermutationEffect]()
    while True:
        top.sort(key=lambda effect: -effect.shift)
        top, rest = top[:REFINED_GROUPS], rest + top[REFINED_GROUPS:]
        coarse = [effect.columns for effect in top if len(effect.columns) > 1]
        if not coarse:
            return top + sorted(rest, key=lambda effect: -effect.shift / len(effect.columns))
        groups = [part for group in coarse for part in np.array_split(group, min(len(group), 4))]
        top = [effect for effect in top if len(effect.columns) == 1]
        top += permuter.measure(groups, row_count, np.inf)
